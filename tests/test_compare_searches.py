"""`offlist.compare_searches`: its tables, validation, plot, report and documentation page."""

import math
import re
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from helpers import ROOT
from matplotlib.figure import Figure
from pypdf import PdfReader
from scipy import stats
from tiny_chat import TEXT_PROMPTS, OffsetReward, build_model, build_tokenizer
from tiny_decoder import VOCAB_SIZE, build_reward_processor, compute_table_reward, get_tiny_model

import offlist
from offlist.comparing.fluency import compute_token_log_perplexities
from offlist.plumbing.errors import OfflistError

TOKENIZER = build_tokenizer()
MARKUP_LABEL, MARKUP_TOKEN = "=<b>$\\x_{$|*a* @b #c", "=SUM(<i>|#x"
CHAT = [{"role": "user", "content": "w5"}]


def build_rerank(top_k=3, reward=compute_table_reward, **options):
    return offlist.CertifiedSearch(reward, 10, top_k=top_k, **options)


def force_last_token(input_ids, scores):
    return scores.index_fill(1, torch.tensor(VOCAB_SIZE - 1), 99)


def compare(**arguments):
    defaults = {
        "model": get_tiny_model(),
        "tokenizer": TOKENIZER,
        "prompts": TEXT_PROMPTS,
        "reward": compute_table_reward,
        "searches": {"unguided": None},
        "max_new_tokens": 4,
        "batch_size": 2,
    }
    return offlist.compare_searches(**defaults | arguments)


@pytest.fixture(scope="module")
def comparison():
    searches = {
        "top-3": build_rerank(),
        "exact": build_rerank(None),
        "prompt": offlist.Prompted("w50 w51"),
    }
    return compare(searches=searches, judge=lambda prompt, reply: len(prompt + reply) % 2 == 0)


@pytest.fixture(scope="module")
def markup_comparison():
    """A comparison whose label and off-list token are markup in every output format."""
    searches = {"top-3": build_rerank(), MARKUP_LABEL: force_last_token}
    return compare(tokenizer=build_tokenizer([MARKUP_TOKEN]), searches=searches)


def test_summary_has_paired_t_intervals_of_the_texts(comparison):
    for measure in ("reward", "log_perplexity"):
        values = comparison.texts.pivot(index="prompt_index", columns="search", values=measure)
        assert list(comparison.summary.loc[("exact", measure)]) == pytest.approx(
            [
                values["exact"].mean(),
                *np.maximum(
                    stats.ttest_1samp(values["exact"], 0).confidence_interval(),
                    0 if measure == "log_perplexity" else -math.inf,
                ),
                (values["exact"] - values["top-3"]).mean(),
                *stats.ttest_rel(values["exact"], values["top-3"]).confidence_interval(),
            ]
        )
    assert comparison.summary.loc["top-3", "difference"].isna().all()


def test_paragraph_quotes_the_summary_in_order(comparison):
    results = comparison.paragraph.partition(" were ")[2].replace("−", "-")
    quoted = re.findall(r"([-+.\d]+)(?:%| points)? \(([-.\d]+) to ([-.\d]+)\)", results)
    rows = comparison.summary.query("measure in ['judge', 'reward', 'log_perplexity']").to_numpy()
    expected = np.vstack([rows[:3, :3], rows[3:, 3:]]) * np.tile([100, 1, 1], 3)[:, None]
    tolerances = 0.03 * (expected[:, 2] - expected[:, 1])
    assert (abs(np.array(quoted, float) - expected).max(1) < tolerances).all()


def test_reward_interval_stays_in_reward_range():
    summary = compare(prompts=["w5", "w6"], reward=OffsetReward([0, 1])).summary
    assert list(summary.loc[("unguided", "reward"), ["low", "high"]]) == [0, 1]


def test_judge_and_perplexity_see_no_instruction(comparison):
    texts = comparison.texts.query("search == 'prompt'")
    assert list(texts["judge"]) == list((TEXT_PROMPTS + texts["reply"]).str.len() % 2 == 0)
    assert list(texts["log_perplexity"]) == pytest.approx(
        compute_token_log_perplexities(
            get_tiny_model(), list(map(TOKENIZER.encode, TEXT_PROMPTS)), list(texts["token_ids"])
        ),
        rel=1e-5,
    )


def test_off_list_tokens_are_all_picks_beyond_the_baseline_list(comparison):
    tokens, texts = comparison.off_list_tokens, comparison.texts
    assert comparison.list_size == 3 and set(tokens["search"]) == {"exact"}
    assert len(tokens) == sum(rank >= 3 for ranks in texts["ranks"] for rank in ranks)
    for token in tokens.merge(texts, on=["search", "prompt_index"]).itertuples():
        assert token.before + token.token + token.after == token.reply
        assert token.token == f" w{token.token_ids[token.step]}"
        assert token.rank == token.ranks[token.step]


def test_list_size_without_baseline_list_is_next_list_or_default():
    assert compare(searches={"unguided": None, "top-7": build_rerank(7)}).list_size == 7
    assert compare(searches={"bias": build_reward_processor(1)}).list_size == 20


def test_uncounted_evaluations_are_unknown_and_probe_keeps_its_processor():
    processor = build_reward_processor(1)
    processor.reward = compute_table_reward
    probe = offlist.Probe(processor)
    result = compare(searches={"probe": probe, "built-in": transformers.TopKLogitsWarper(2)})
    evaluations = result.summary["value"].unstack()["evaluations"]
    assert math.isnan(evaluations["probe"]) and evaluations["built-in"] == 0
    assert "evaluations" not in result.paragraph and "unknown" in repr(result)
    assert processor.reward is compute_table_reward and len(probe.audit().positions) == 20


def test_texts_do_not_depend_on_batch_size():
    reward = OffsetReward([0, 50, 100, 150, 200])
    guess = np.random.default_rng(0).random((len(TEXT_PROMPTS), VOCAB_SIZE))
    searches = {"aware": offlist.AwareSearch(reward, 10, guess, 6, batched=True)}
    single, batched = (
        compare(reward=reward, searches=searches, batch_size=size).texts for size in (1, 3)
    )
    columns = ["reply", "reward", "log_perplexity", "evaluations"]
    pd.testing.assert_frame_equal(single[columns], batched[columns], rtol=1e-4)


@pytest.mark.parametrize("has_generator", [False, True])
def test_trial_step_changes_neither_samples_nor_record(has_generator):
    def build_sampler():
        torch.manual_seed(0)
        generator = torch.Generator().manual_seed(0) if has_generator else None
        return build_rerank(None, temperature=5, generator=generator)

    search = build_sampler()
    texts = compare(prompts=["w5 w9"], searches={"sampled": search}).texts
    expected_ids = get_tiny_model().generate(
        torch.tensor([[5, 9]]), logits_processor=[build_sampler()], max_new_tokens=4
    )
    assert texts["token_ids"][0] == expected_ids[0, 2:].tolist()
    assert len(search.audit().positions) == 4


def test_copies_of_one_prompt_give_no_interval():
    result = compare(prompts=["w5"] * 2, searches={"sampled": build_rerank(temperature=5)})
    assert result.summary[["low", "high"]].isna().all(axis=None)
    assert "no intervals" in result.paragraph and "nan" not in repr(result).lower()


def test_empty_replies_have_perplexity_and_show_eos_token():
    tokenizer = build_tokenizer(["stop"])
    tokenizer.add_special_tokens({"eos_token": "▁stop"})
    result = compare(
        model=build_model(eos_token_id=VOCAB_SIZE - 1),
        tokenizer=tokenizer,
        searches={"top-3": build_rerank(), "eos": force_last_token},
    )
    texts = result.texts.query("search == 'eos'")
    assert set(texts["reply"]) == {""} and np.isfinite(texts["log_perplexity"]).all()
    assert set(result.off_list_tokens["token"]) == {"▁stop"}


def test_rejected_replies_give_infinite_mean_reward():
    result = compare(
        reward=lambda context_ids, candidate_ids: [-math.inf],
        searches={"unguided": None, "top-3": build_rerank()},
    )
    assert "were −inf and" in result.paragraph
    assert len(result.plot(Figure().subplots()).containers) == 2


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.True_, "pass rate, final reward and log-perplexity were 100% (48 to 100),"),
        (torch.tensor([0.25]), "mean score, final reward and log-perplexity were 0.250,"),
        (4, "mean score, final reward and log-perplexity were 4,"),
    ],
)
def test_judge_may_return_boolean_or_number(value, expected):
    assert expected in compare(judge=lambda prompt, reply: value).paragraph


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompts": "w5"}, "`prompts` must be a list"),
        ({"prompts": []}, "`prompts` is empty"),
        ({"prompts": CHAT}, r"`prompts\[0\]` must be a text, or a chat"),
        ({"prompts": ["w5", [{"role": "system", "content": "w5"}]]}, r"`prompts\[1\]` must be"),
        ({"prompts": ["w5", ""]}, r"`prompts\[1\]` has no tokens"),
        ({"searches": [None]}, "`searches` must be a dict"),
        ({"searches": {8: None}}, "label .* got 8"),
        ({"searches": {"a": None, "b": "w5"}}, r"`searches\['b'\]` must be None"),
        ({"searches": {"a": offlist.Prompted(["w5"])}}, "1 instructions for 5 prompts"),
        ({"searches": {"a": offlist.Prompted("w5 " * 1018)}}, r"`prompts\[1\]` has 1022 tokens"),
        ({"reward": OffsetReward([0, 1])}, "`reward` does not cover 5 prompts"),
        ({"reward": 1}, "`reward` must be callable"),
        ({"reward": lambda context_ids, candidate_ids: [1, 2]}, "one value for each"),
        ({"judge": "w5"}, "`judge` must be callable"),
        ({"judge": lambda prompt, reply: "POSITIVE"}, "`judge` must return .* 'POSITIVE'"),
        ({"judge": lambda prompt, reply: math.nan}, "`judge` must return .* nan"),
        ({"batch_size": 0}, "`batch_size`"),
        ({"max_new_tokens": 1.5}, "`max_new_tokens`"),
        ({"model": build_model().train()}, r"model\.eval"),
        ({"model": build_model(stop_strings=["w5"])}, "stop_strings"),
        ({"model": build_model(cache_implementation="paged")}, "paged"),
        (
            {"searches": {"a": None, "b": build_rerank(reward=lambda _, ids: ids + 2)}},
            r"(?s)outside `reward_range`.*searches\['b'\]",
        ),
    ],
)
def test_invalid_argument_is_rejected_before_generation(arguments, message, capsys):
    with pytest.raises(OfflistError, match=message):
        compare(**arguments)
    assert "Generating" not in capsys.readouterr().err


def test_plot_places_each_search_at_its_summary_values(comparison):
    axes = comparison.plot(Figure().subplots())
    values = comparison.summary["value"].unstack().loc[comparison.labels]
    points = [container.lines[0].get_xydata()[0] for container in axes.containers]
    assert np.array(points) == pytest.approx(values[["log_perplexity", "judge"]].to_numpy())
    legend_texts = [text.get_text() for text in axes.get_legend().get_texts()]
    assert legend_texts == ["top-3 (baseline)", "exact", "prompt"]


def test_report_without_typesetter_keeps_markup_as_text(
    markup_comparison, tmp_path, monkeypatch, capsys
):
    monkeypatch.setitem(sys.modules, "offlist.paper.searches_pdf", None)
    (tmp_path / "comparison.pdf").write_text("an earlier report")
    markup_comparison.report(tmp_path)
    assert "no PDF" in capsys.readouterr().err and not (tmp_path / "comparison.pdf").exists()
    html = (tmp_path / "comparison.html").read_text("utf-8")
    assert "=&lt;b&gt;$" in html and "=SUM(&lt;i&gt;" in html and not re.search("<[bi]>", html)
    assert "data:image/svg+xml" in html
    tokens = pd.read_csv(tmp_path / "off_list_tokens.csv")
    assert set(tokens["search"] + tokens["token"]) == {f"'{MARKUP_LABEL}' {MARKUP_TOKEN}"}
    assert len(pd.read_csv(tmp_path / "texts.csv")) == 10
    markup_comparison.plot(Figure().subplots()).figure.draw_without_rendering()


@pytest.mark.slow
def test_pdf_keeps_markup_as_text(markup_comparison, tmp_path):
    markup_comparison.report(tmp_path)
    pages = PdfReader(tmp_path / "comparison.pdf").pages
    text = "".join("".join(page.extract_text() for page in pages).split())
    assert f"“{MARKUP_LABEL.replace(' ', '')}”changed" in text and f"·{MARKUP_TOKEN}" in text


def test_documentation_page_runs_on_tiny_models(tmp_path, monkeypatch, capsys):
    page = (ROOT / "docs/comparing-searches.md").read_text("utf-8").partition("## Arguments")[0]
    code = "".join(re.findall(r"(?s)```python\n(.*?)```", page))
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    models = {"MODEL": get_tiny_model()}
    for name, labels in {
        "CLASSIFIER": ["NEGATIVE", "POSITIVE"],
        "JUDGE": ["contradiction", "entailment"],
    }.items():
        torch.manual_seed(0)
        config = transformers.BertConfig(
            vocab_size=VOCAB_SIZE,
            intermediate_size=8,
            id2label=dict(enumerate(labels)),
            label2id={label: index for index, label in enumerate(labels)},
            **sizes,
        )
        models[name] = transformers.BertForSequenceClassification(config)
    tokenizer = build_tokenizer(["hotel.", "film.", "restaurant."])
    for name, model in models.items():
        model.save_pretrained(tmp_path / name)
        tokenizer.save_pretrained(tmp_path / name)
        code, count = re.subn(rf'(?m)^{name} = ".*"', f'{name} = "{tmp_path / name}"', code)
        assert count == 1
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "offlist.paper.searches_pdf", None)
    exec(code, namespace := {})
    texts = pd.read_csv("comparison/texts.csv")
    assert len(texts) == len(namespace["searches"]) * len(namespace["prompts"])
    assert "Paired differences" in capsys.readouterr().out
    html = (tmp_path / "comparison/comparison.html").read_text("utf-8")
    assert "decoding methods for MODEL on" in html and str(tmp_path) not in html
