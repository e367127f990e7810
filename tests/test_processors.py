"""The processors' batch tracking inside `generate` and their audits, on a tiny random model."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier

import numpy as np
import pytest
import torch
import transformers
from helpers import extract_pdf_text, read_readme_examples
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from reward_reference import get_tiny_classifier
from tiny_decoder import (
    MAX_NEW_TOKENS,
    PROMPTS,
    REWARD_TABLE,
    VOCAB_SIZE,
    build_reward_processor,
    compute_table_reward,
    get_tiny_model,
    run_generate,
)
from tokenizers import Tokenizer

import offlist


@pytest.mark.parametrize("do_sample", [False, True])
@pytest.mark.parametrize("pass_eos_token_id", [False, True])
def test_probe_preserves_output_and_audits_unfinished_rows(do_sample, pass_eos_token_id):
    eos_token_id = int(run_generate(build_reward_processor(6), do_sample=do_sample)[1, 6])
    options = {
        "do_sample": do_sample,
        "eos_token_id": eos_token_id,
        "return_dict_in_generate": True,
    }
    reference = run_generate(build_reward_processor(6), output_logits=True, **options)
    probe = offlist.Probe(
        build_reward_processor(6), eos_token_id=[eos_token_id] if pass_eos_token_id else None
    )
    assert torch.equal(run_generate(probe, **options).sequences, reference.sequences)

    is_eos = reference.sequences[:, 4:] == eos_token_id
    is_unfinished, logits = is_eos.cumsum(1) - is_eos.long() == 0, torch.stack(reference.logits, 1)
    assert not is_unfinished.all()
    # The processor has modified `logits` in place.
    scores = logits - 6 * REWARD_TABLE[reference.sequences[:, 3:-1]]
    audit_options = {"list_sizes": [1, 3, 50], "top_p": [0.8], "min_p": [0.1], "mass": True}
    expected = offlist.audit(
        scores[is_unfinished],
        -logits[is_unfinished],
        documents=is_unfinished.nonzero()[:, 0],
        **audit_options,
    )
    actual = probe.audit(**audit_options)
    assert actual.positions["rank"].equals(expected.positions["rank"])
    assert (
        actual.positions[["text", "step"]].to_numpy().tolist() == is_unfinished.nonzero().tolist()
    )
    np.testing.assert_allclose(actual.coverage, expected.coverage, atol=1e-5)
    assert actual.truncations["coverage"].equals(expected.truncations["coverage"])


def test_probe_accumulates_calls_until_reset():
    probe = offlist.Probe(transformers.LogitsProcessorList([transformers.TopKLogitsWarper(9)]))
    for text_count in (3, 6):
        run_generate(probe)
        assert (
            probe.audit().positions.groupby("text").size().tolist() == [MAX_NEW_TOKENS] * text_count
        )
    probe.reset()
    with pytest.raises(ValueError, match="`logits_processor`"):
        probe.audit()


def test_custom_loop_stops_row_at_eos_and_rejects_reordering():
    probe, input_ids = (
        offlist.Probe(build_reward_processor(1), eos_token_id=9),
        torch.tensor([[1, 9, 4], [2, 3, 5]]),
    )
    for length in (1, 2):
        probe(input_ids[:, :length], torch.zeros(2, VOCAB_SIZE))
    assert probe.audit().positions["text"].tolist() == [0, 1, 1]
    with pytest.raises(ValueError, match=r"`input_ids`.*beam search"):
        probe(input_ids.flip(0), torch.zeros(2, VOCAB_SIZE))
    probe.start_texts()
    probe(input_ids.flip(0), torch.zeros(2, VOCAB_SIZE))
    assert get_text_lengths(probe) == [1, 2, 1, 1]


@pytest.mark.parametrize(
    "build_processor",
    [
        lambda: offlist.Probe(build_reward_processor(1)),
        lambda: offlist.CertifiedSearch(compute_table_reward, 1),
    ],
)
def test_processor_rejects_beam_search_and_assisted_decoding(build_processor):
    with pytest.raises(ValueError, match="beam search"):
        run_generate(build_processor(), num_beams=2)
    with pytest.raises(ValueError, match="assisted"):
        get_tiny_model().generate(
            PROMPTS[1:2],
            logits_processor=[build_processor()],
            prompt_lookup_num_tokens=2,
            max_new_tokens=9,
        )


@pytest.mark.parametrize("weight", [0, 1, 6, 100, -4])
def test_certified_search_matches_brute_force_output_and_audit(weight):
    evaluated_ids = []

    def record_candidates(context, candidates):
        evaluated_ids.extend(candidates.tolist())
        return compute_table_reward(context, candidates).tolist()

    search, probe = (
        offlist.CertifiedSearch(record_candidates, weight),
        offlist.Probe(build_reward_processor(weight)),
    )
    assert torch.equal(
        run_generate(search, bad_words_ids=[[7]]), run_generate(probe, bad_words_ids=[[7]])
    )
    assert search.evaluations == len(evaluated_ids) and (
        abs(weight) > 1 or len(evaluated_ids) < 10 * 3 * MAX_NEW_TOKENS
    )
    actual, expected = search.audit([1, 4], top_p=[0.5]), probe.audit([1, 4], top_p=[0.5])
    assert actual.positions["certified"].all()
    np.testing.assert_allclose(actual.coverage[[*expected.coverage]], expected.coverage, atol=1e-4)
    assert actual.truncations["coverage"].equals(expected.truncations["coverage"])


SEARCH_FACTORIES = {
    "capped": lambda: offlist.CertifiedSearch(compute_table_reward, 8, max_evaluations=3),
    "top 5": lambda: offlist.CertifiedSearch(compute_table_reward, 8, top_k=5),
    "sampled": lambda: offlist.CertifiedSearch(compute_table_reward, 8, temperature=0.7),
    "aware": lambda: offlist.AwareSearch(compute_table_reward, 8, REWARD_TABLE.mean(0), k=6),
}


def is_within_bounds(value, estimate):
    bounds = (
        estimate if isinstance(estimate, offlist.Bounds) else offlist.Bounds(estimate, estimate)
    )
    return bounds.at_least - 1e-4 <= value <= bounds.at_most + 1e-4


@pytest.mark.parametrize("name", SEARCH_FACTORIES)
def test_partial_search_bounds_contain_exact_values(name):
    search = SEARCH_FACTORIES[name]()
    output = run_generate(search, output_logits=True, return_dict_in_generate=True)
    log_probs = torch.stack(output.logits, 1).log_softmax(-1)
    audit_options = {
        "list_sizes": [1, 2, 8, VOCAB_SIZE],
        "top_p": [0.9],
        "min_p": [0.2],
        "mass": True,
    }
    energy = -log_probs - 8 * REWARD_TABLE[output.sequences[:, 3:-1]]
    exact, actual = (
        offlist.audit(log_probs, energy, **audit_options, temperature=search.temperature),
        search.audit(**audit_options),
    )
    for column in ("rank", "near_minima"):
        bounds = (actual.positions[f"{column}_{suffix}"] for suffix in ("at_least", "at_most"))
        assert exact.positions[column].between(*bounds).all()
    exact_summary, actual_summary = exact.build_summary(), actual.build_summary()
    for table in ("coverage", "truncations"):
        for exact_row, row in zip(exact_summary[table], actual_summary[table], strict=True):
            assert all(
                is_within_bounds(exact_row[key], row[key])
                for key in row.keys() - {"low", "high", "rule"}
            )
    for group in ("smallest_k", "texts_with_a_miss", "near_minima"):
        assert all(
            is_within_bounds(exact_summary[group][key], actual_summary[group][key])
            for key in exact_summary[group]
        )
    assert is_within_bounds(exact.overruled, actual.overruled) and is_within_bounds(
        exact_summary["median_rank"], actual_summary["median_rank"]
    )
    assert is_within_bounds(exact.smallest_k(0.8, of="mass"), actual.smallest_k(0.8, of="mass"))
    assert actual_summary["coverage"][-1]["coverage"] == 1 and isinstance(
        actual_summary["coverage"][2]["mass"], offlist.Bounds
    )
    assert json.dumps(actual.to_dict(), allow_nan=False)


@pytest.mark.slow
def test_summary_plot_and_report_show_bounds(tmp_path):
    search = offlist.CertifiedSearch(
        lambda context, candidate_ids: 0 * candidate_ids, 50, max_evaluations=20
    )
    run_generate(search)
    actual = search.audit([8])
    assert actual.positions["evaluations"].eq(20).all() and not actual.positions["certified"].any()
    assert "Texts with a miss: 0.0% to 100.0%" in str(
        actual
    ) and f"50%: k = 1 to {VOCAB_SIZE}" in str(actual)
    row = actual.coverage.iloc[0]
    assert (row["at_least"], row["at_most"], row["regret_at_least"]) == (0, 1, 0) and np.isnan(
        row["regret"]
    )
    axes = Figure().subplots()
    assert actual.plot(axes) is axes
    assert {"minimum, at least", "minimum, at most"} <= set(axes.get_legend_handles_labels()[1])
    actual.report(tmp_path)
    text = extract_pdf_text(tmp_path / "audit.pdf")
    assert "at 0% to 100% of 30 positions" in text and "exhaustive" not in text


def get_text_lengths(processor):
    return processor.audit().positions.groupby("text").size().tolist()


PROCESSOR_FACTORIES = [
    partial(offlist.Probe, build_reward_processor(1)),
    partial(offlist.CertifiedSearch, compute_table_reward, 1),
]


@pytest.mark.parametrize("build_processor", PROCESSOR_FACTORIES)
def test_each_generate_call_starts_new_texts(build_processor):
    first_output = run_generate(processor := build_processor())
    second_output = run_generate(processor, first_output)
    run_generate(processor, second_output.flip(0))
    sequences = run_generate(build_processor(), PROMPTS[1:2].expand(4, -1))
    run_generate(processor, PROMPTS[1:2].expand(4, -1))
    run_generate(processor, sequences[:1].expand(4, -1))
    assert get_text_lengths(processor) == [MAX_NEW_TOKENS] * 17


@pytest.mark.parametrize("build_processor", PROCESSOR_FACTORIES)
def test_finished_text_can_continue_in_second_call(build_processor):
    eos_token_id = int(run_generate(build_processor(), PROMPTS[1:2])[0, 6])
    processor = build_processor(eos_token_id=eos_token_id)
    first_output = run_generate(processor, PROMPTS[1:2], eos_token_id=eos_token_id)
    second_output = run_generate(processor, first_output, eos_token_id=eos_token_id)
    assert get_text_lengths(processor) == [
        first_output.shape[1] - 4,
        second_output.shape[1] - first_output.shape[1],
    ]


def run_greedy_loop(
    model, input_ids, logits_processor, stopping_criteria, generation_config, **kwargs
):
    is_finished = torch.zeros(len(input_ids), dtype=torch.bool)
    while not is_finished.all():
        scores = logits_processor(input_ids, model(input_ids).logits[:, -1])
        input_ids = torch.cat(
            [input_ids, scores.argmax(1).masked_fill(is_finished, 0)[:, None]], dim=1
        )
        is_finished |= stopping_criteria(input_ids, scores)
    return input_ids


@pytest.mark.parametrize("build_processor", PROCESSOR_FACTORIES)
def test_custom_loop_requires_eos_token_id(build_processor):
    eos_token_id = int(
        run_generate(build_processor(eos_token_id=[]), custom_generate=run_greedy_loop)[1, 6]
    )
    with pytest.raises(ValueError, match="`eos_token_id`"):
        run_generate(build_processor(), custom_generate=run_greedy_loop, eos_token_id=eos_token_id)
    sequences = run_generate(
        processor := build_processor(eos_token_id=eos_token_id),
        custom_generate=run_greedy_loop,
        eos_token_id=eos_token_id,
    )
    is_eos = sequences[:, 4:] == eos_token_id
    expected = (is_eos.cumsum(1) - is_eos.long() == 0).sum(1).tolist()
    assert get_text_lengths(processor) == expected and min(expected) < MAX_NEW_TOKENS

    # Outside generate, only audit() needs `eos_token_id`, which can still be set then.
    processor_without_eos = build_processor()
    for length in range(4, sequences.shape[1]):
        processor_without_eos(sequences[:, :length], torch.zeros(3, VOCAB_SIZE))
    with pytest.raises(ValueError, match="`eos_token_id`"):
        processor_without_eos.audit()
    processor_without_eos.eos_token_id = eos_token_id
    assert get_text_lengths(processor_without_eos) == expected


def test_custom_loop_allows_padding_and_sliding_window_but_rejects_dropped_rows():
    sequences = torch.tensor([[1, 2, 3, 0, 0, 0, 0], [4, 5, 6, 0, 0, 0, 0]])
    for window in (9, 2):
        probe = offlist.Probe(build_reward_processor(1), eos_token_id=0)
        for length in range(1, 8):
            probe(sequences[:, :length][:, -window:], torch.zeros(2, VOCAB_SIZE))
        assert get_text_lengths(probe) == [3, 3]
    probe(sequences[:, :1], torch.zeros(2, VOCAB_SIZE))
    with pytest.raises(ValueError, match="`input_ids`"):
        probe(sequences[:1, :2], torch.zeros(1, VOCAB_SIZE))


def test_shallow_copy_shares_recorder_after_reset():
    clone = copy.copy(probe := offlist.Probe(build_reward_processor(1)))
    run_generate(clone)
    probe.reset()
    run_generate(clone, PROMPTS[:1])
    assert get_text_lengths(probe) == [MAX_NEW_TOKENS]
    with pytest.raises(ValueError, match="`documents`"):
        probe.audit(documents=[0] * MAX_NEW_TOKENS)


def test_custom_loop_can_interleave_batches():
    probe = offlist.Probe(build_reward_processor(1))
    for length in range(1, 5):
        for row in (1, 2):
            probe(PROMPTS[row, None, :length], torch.zeros(1, VOCAB_SIZE))
    assert get_text_lengths(probe) == [4, 4]


@pytest.mark.parametrize("build_processor", PROCESSOR_FACTORIES)
def test_threads_and_copies_track_texts_separately(build_processor):
    shared_processor, barrier = build_processor(), Barrier(4)

    def call_after_barrier(input_ids, scores):
        barrier.wait(30)
        return shared_processor(input_ids, scores)

    get_tiny_model()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: run_generate(call_after_barrier, PROMPTS[1:2]), range(4)))
    assert get_text_lengths(shared_processor) == [MAX_NEW_TOKENS] * 4
    deep_copy = copy.deepcopy(shared_processor)
    for _ in range(2):
        run_generate(copy.copy(shared_processor), PROMPTS[1:2])
    run_generate(deep_copy, PROMPTS[1:2])
    assert get_text_lengths(shared_processor) == [MAX_NEW_TOKENS] * 6
    assert deep_copy.audit().positions.equals(
        shared_processor.audit().positions[: 5 * MAX_NEW_TOKENS]
    )


def test_probe_rejects_duplicate_of_default_processor():
    def build_penalty():
        return transformers.RepetitionPenaltyLogitsProcessor(1.5)

    for wrapped in (build_penalty(), transformers.LogitsProcessorList([build_penalty()])):
        with pytest.raises(ValueError, match="RepetitionPenaltyLogitsProcessor"):
            run_generate(offlist.Probe(wrapped), repetition_penalty=1.2)
    assert torch.equal(
        run_generate(offlist.Probe(build_penalty())),
        run_generate(build_penalty(), repetition_penalty=1.2),
    )


def test_probe_accepts_warper_that_generate_also_adds_after_it():
    warper = transformers.TopKLogitsWarper(5)
    assert torch.equal(
        run_generate(offlist.Probe(warper), do_sample=True), run_generate(warper, do_sample=True)
    )


def test_probe_audit_defaults_to_sampling_temperature():
    probe, audit_options = (
        offlist.Probe(lambda input_ids, scores: scores),
        {"top_p": [0.9], "mass": True},
    )
    options = {"do_sample": True, "top_k": 0, "top_p": 0.9, "return_dict_in_generate": True}
    warped_scores = torch.stack(
        run_generate(probe, temperature=0.7, output_scores=True, **options).scores
    )
    mean_size = probe.audit(**audit_options).truncations["mean_size"][0]
    assert mean_size == pytest.approx(warped_scores.isfinite().sum(2).double().mean().item())
    row = probe.audit(**audit_options, temperature=1).truncations.iloc[0]
    assert mean_size < row["mean_size_at_least"]
    run_generate(probe)
    with pytest.raises(ValueError, match="`temperature`"):
        probe.audit(**audit_options)


def test_probe_forwards_attributes_to_wrapped_processor():
    probe = offlist.Probe(wrapped := transformers.SuppressTokensAtBeginLogitsProcessor([1], 2))
    probe.set_begin_index(7)
    assert wrapped.begin_index == 7
    probe.begin_index = 9
    assert wrapped.begin_index == 9 and not hasattr(probe, "absent")


def test_empty_audit_error_names_paged_cache():
    with pytest.raises(ValueError, match='cache_implementation="paged"'):
        offlist.Probe(build_reward_processor(1)).audit()


@pytest.mark.parametrize(
    ("reward_function", "options", "pattern"),
    [
        (
            lambda context, candidate_ids: 2 + compute_table_reward(context, candidate_ids),
            {},
            "`reward_range`",
        ),
        (
            lambda context, candidate_ids: np.nan * compute_table_reward(context, candidate_ids),
            {},
            "`reward_range`",
        ),
        (lambda context, candidate_ids: torch.ones(VOCAB_SIZE), {}, "`reward`.*shape"),
        (
            lambda context, candidate_ids: np.inf + compute_table_reward(context, candidate_ids),
            {},
            "`reward_range`",
        ),
        (compute_table_reward, {"do_sample": True}, "do_sample=False"),
    ],
)
def test_certified_search_rejects_invalid_reward_or_sampling(reward_function, options, pattern):
    with pytest.raises(ValueError, match=pattern):
        run_generate(offlist.CertifiedSearch(reward_function, 5), **options)


@pytest.mark.parametrize("names", [["Probe"], ["ClassifierReward", "compare_searches"]])
def test_readme_examples_run(tokens, monkeypatch, capsys, tmp_path, names):
    """A later example continues the earlier one."""
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(tokens.tokenizer_json)
    )
    classifier = copy.deepcopy(get_tiny_classifier("bert", vocab_size=VOCAB_SIZE))
    classifier.config.id2label = {0: "NEGATIVE", 1: "POSITIVE"}
    for auto_class, loaded in [
        (transformers.AutoModelForCausalLM, get_tiny_model()),
        (transformers.AutoModelForSequenceClassification, classifier),
        (transformers.AutoTokenizer, tokenizer),
    ]:
        monkeypatch.setattr(auto_class, "from_pretrained", lambda name, loaded=loaded: loaded)
    monkeypatch.chdir(tmp_path)
    variables = {}
    for name in names:
        (example,) = (source for source in read_readme_examples() if f"offlist.{name}(" in source)
        assert len(example.splitlines()) < 10
        exec(example, variables)
    assert "coverage" in capsys.readouterr().out
    assert (tmp_path / "comparison").is_dir() == ("compare_searches" in names)


OFFSET_PROCESSOR_FACTORIES = {
    "additive": lambda: offlist.Probe(build_reward_processor(2)),
    "scaling": lambda: offlist.Probe(
        lambda input_ids, scores: build_reward_processor(2)(input_ids, scores / 2)
    ),
    "normalising": lambda: offlist.Probe(
        lambda input_ids, scores: build_reward_processor(2)(input_ids, scores.log_softmax(-1))
    ),
    "certified": lambda: offlist.CertifiedSearch(compute_table_reward, 2),
    "aware": lambda: offlist.AwareSearch(compute_table_reward, 2, REWARD_TABLE.mean(0), k=6),
}


@pytest.mark.parametrize("name", OFFSET_PROCESSOR_FACTORIES)
@settings(max_examples=10)
@given(offsets=st.lists(st.integers(-200, 200), min_size=3, max_size=3))
def test_audit_is_invariant_to_per_position_logit_offset(name, offsets):
    # Multiples of 2**-10, so that adding an offset is exact in float32.
    logits = (4096 * REWARD_TABLE[:3]).round() / 1024
    audits = []
    for scores in (logits.clone(), logits + torch.tensor(offsets)[:, None]):
        processor = OFFSET_PROCESSOR_FACTORIES[name]()
        processor(PROMPTS, scores)
        audits.append(processor.audit([1, 8], top_p=[0.9], mass=True))
    assert audits[0].positions.equals(audits[1].positions)
    np.testing.assert_allclose(audits[0].coverage, audits[1].coverage, atol=1e-4)
    assert audits[0].truncations["mean_size"].equals(audits[1].truncations["mean_size"])


def test_probe_counts_near_minima_of_negative_log_probs():
    probs = torch.tensor([[0.3, 0.29, 0.28, 0.13]])  # 0.3**1.05 is 0.2825
    probe = offlist.Probe(lambda input_ids, scores: scores)
    probe(PROMPTS[:1], probs.log() - 100)
    assert probe.audit().positions["near_minima"].tolist() == [2]


def test_probe_normalisation_keeps_adjacent_floats_distinct():
    probe = offlist.Probe(lambda input_ids, scores: -scores)
    probe(PROMPTS[:1], 1e-9 * REWARD_TABLE[:1])
    assert probe.audit().positions["minimum"].tolist() == [REWARD_TABLE[0].argmin()]


@pytest.mark.parametrize("build_processor", PROCESSOR_FACTORIES)
def test_processor_audit_clusters_by_text(build_processor):
    run_generate(processor := build_processor(), PROMPTS[1:2])
    assert processor.audit().coverage_at(1).interval == "undefined"
    assert "95%" not in str(processor.audit())
    run_generate(processor, PROMPTS)
    assert processor.audit().to_dict()["texts"] == 4 and "95% interval" in str(processor.audit())
    with pytest.raises(ValueError, match="`attention_mask`"):
        processor.audit(attention_mask=np.ones(4 * MAX_NEW_TOKENS))
