"""The study `guided` on tiny random models, compared with reference implementations."""

import json
import re
import shutil
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf
import yaml
from filelock import FileLock
from helpers import (
    CONFIG_ARGUMENTS,
    ROOT,
    SMALL_CONFIG,
    append_text,
    count_planned_jobs,
    parse_job_counts,
    replace_in_file,
    run_python,
    run_snakemake,
)
from results_builder import DATA
from scipy.stats import zscore
from tiny_hub import MODELS, get_snapshot_path, populate_hub_cache

from offlist import compute_similarity_guess
from offlist.pipeline.config.loading import load_config
from offlist.plumbing.store import load_arrays
from offlist.studies.guided.design import DECODING_CONFIGS, SENTIMENT_LABELS, TOPIC_METHODS
from offlist.studies.guided.judge_sentiment import QUESTION_TEMPLATE
from offlist.studies.guided.scan_tables import compute_aware_list_hits

pytestmark = pytest.mark.slow
PROMPT_COUNT, STEP_COUNT, CONTEXT_COUNT, FOLLOWED_COUNT, WEAK_COUNT = 7, 4, 2, 4, 32
GUIDED_CONFIG = {
    "goals": dict.fromkeys(["medicine", "music", "sports", "religion", "animals", "computers"])
    | {"trade unions": "Workers join a union to bargain for their wages."},
    "prompts": PROMPT_COUNT,
    "topic_prompts": PROMPT_COUNT,
    "followed_texts": FOLLOWED_COUNT,
    "weak_contexts": WEAK_COUNT,
    "steps": STEP_COUNT,
    "contexts": CONTEXT_COUNT,
    "contrastive_search": 2,
    "contrastive_decoding": 5,
    "models": MODELS,
}
GOALS = load_config({"guided": GUIDED_CONFIG}).guided.goals
AUTO_CLASS_BY_ROLE = {
    "topic": hf.AutoModel,
    "sentiment": hf.AutoModelForSequenceClassification,
    "topic_judge": hf.AutoModelForSequenceClassification,
    "goal_judge": hf.AutoModelForSeq2SeqLM,
}


@pytest.fixture(scope="module")
def study(tmp_path_factory, finished_run):
    """A finished run of the study, shared by all pytest workers. Tests must not modify it."""
    project, hub_cache = finished_run.with_name("guided"), finished_run.with_name("hub")
    environment = {"HF_HUB_CACHE": str(hub_cache), "HF_HUB_OFFLINE": "1"}
    with FileLock(f"{project}.lock"):
        if not project.exists():
            populate_hub_cache(hub_cache)
            shutil.copytree(finished_run, project)
            (project / "small.yaml").write_text(
                yaml.safe_dump(SMALL_CONFIG | {"guided": GUIDED_CONFIG})
            )
            plan_path = project.with_name("plan.txt")
            plan_path.write_text(run_snakemake(project, "guided", "-n", "-p", *CONFIG_ARGUMENTS))
            runner = ROOT / "tests/run_planned_jobs.py"
            run_python(project, runner, plan_path, PYTHONPATH="src", **environment)
            run_snakemake(
                project, "guided", "pdf", "--cores", "2", *CONFIG_ARGUMENTS, **environment
            )

    @cache
    def load_model(role):
        auto_class = AUTO_CLASS_BY_ROLE.get(role, hf.AutoModelForCausalLM)
        model = auto_class.from_pretrained(get_snapshot_path(hub_cache, role)).requires_grad_(False)
        return model, hf.AutoTokenizer.from_pretrained(get_snapshot_path(hub_cache, role))

    def read_arrays(name, stage="*"):
        (path,) = project.glob(f"results/{stage}/*/{name}.safetensors")
        return load_arrays(path)[0]

    def read_prompt_ids(name):
        (path,) = project.glob(f"results/prompts/*/{name}.json")
        return load_model("decoder")[1](json.loads(path.read_text())["prompts"])["input_ids"]

    def read_table(name):
        return pd.read_csv(project / f"report/data/guided_{name}.csv", keep_default_na=False)

    return SimpleNamespace(
        project=project,
        load_model=load_model,
        read_arrays=read_arrays,
        read_prompt_ids=read_prompt_ids,
        read_table=read_table,
    )


def run_forward_pass(study, role, text):
    model, tokenizer = study.load_model(role)
    return model(torch.tensor([tokenizer(text)["input_ids"]]))


def compute_reference_cosines(study, texts):
    """Return cosines [text_count, goal_count], from batches of one length, without padding."""
    model, tokenizer = study.load_model("topic")
    sequences = tokenizer([*texts, *GOALS.values()])["input_ids"]
    embeddings = torch.empty(len(sequences), model.config.hidden_size)
    for length in set(map(len, sequences)):
        indices = [index for index, sequence in enumerate(sequences) if len(sequence) == length]
        embeddings[indices] = model(torch.tensor([sequences[i] for i in indices]))[0].mean(1)
    return torch.cosine_similarity(
        embeddings[: len(texts), None], embeddings[len(texts) :], -1
    ).numpy()


@cache
def find_unusable_ids(tokenizer, vocab_size):
    texts = [tokenizer.decode([index], skip_special_tokens=True) for index in range(len(tokenizer))]
    texts += [""] * (vocab_size - len(tokenizer))
    return [index for index, text in enumerate(texts) if re.search("^$|[\n\r\v\f\x1c-\x1e]", text)]


def compute_reference_log_probs(study, context):
    model, tokenizer = study.load_model("decoder")
    logits = model(torch.tensor([context])).logits[0, -1]
    logits[find_unusable_ids(tokenizer, len(logits))] = -np.inf
    for *bigram, token_id in zip(context, context[1:], context[2:], strict=False):
        if bigram == context[-2:]:
            logits[token_id] = -np.inf
    return logits.log_softmax(0).numpy()


def decode_continuations(study, context, token_ids):
    decode = study.load_model("decoder")[1].backend_tokenizer.decode
    return [decode([*context, token_id]) for token_id in token_ids]


def build_reference_context(study, prompt_set, index):
    context = study.read_prompt_ids(prompt_set)[index]
    for _ in range(index % 6):
        context.append(int(compute_reference_log_probs(study, context).argmax()))
    return context


def compute_goal_cosines(study, prompt_index, context, token_ids):
    texts = decode_continuations(study, context, token_ids)
    return compute_reference_cosines(study, texts)[:, prompt_index % len(GOALS)]


def select_reference_list(log_probs, bonus, top_count, extra_count):
    top_ids = np.argsort(-log_probs, kind="stable")[:top_count].tolist()
    order = np.argsort(-log_probs - bonus, kind="stable").tolist()
    return top_ids + [token_id for token_id in order if token_id not in top_ids][:extra_count]


def test_scan_and_table_match_brute_force(study):
    ranks, counts = [], []
    for index in range(CONTEXT_COUNT):
        context = build_reference_context(study, "sentiment", index)
        scan = study.read_arrays(f"context-{index}")
        log_probs = compute_reference_log_probs(study, context)
        cosines = compute_reference_cosines(
            study, decode_continuations(study, context, range(len(log_probs)))
        )
        assert scan["context"].tolist() == context
        np.testing.assert_allclose(scan["logs"], log_probs, atol=1e-4)
        np.testing.assert_allclose(scan["cosines"], cosines.T, atol=1e-4)
        for energy in -log_probs + 50 * (1 - cosines.T):
            ranks.append((log_probs > log_probs[energy.argmin()]).sum())
            counts.append((energy <= 1.05 * energy.min()).sum())
    measures = study.read_table("scan").set_index(["weight", "measure"])["value"]["50"]
    assert len(set(ranks)) > 1 and measures["median_rank"] == np.median(ranks) + 1
    assert measures["near_minima"] == pytest.approx(np.mean(counts))
    for k in (1, 8, 128, 512, 1024):
        assert measures[f"top_{k}"] == pytest.approx(np.mean(np.array(ranks) < k))
    assert measures["missed"] == pytest.approx(1 - measures["top_8"])
    assert measures["overruled"] == pytest.approx(1 - measures["top_1"])
    assert measures["hits_in_first"] == sum(rank < 8 for rank in ranks)


def test_aware_list_is_half_top_k_and_half_proposals(study):
    guess = study.read_arrays("context-none")["cosines"]
    context_free_cosines = compute_reference_cosines(
        study, decode_continuations(study, [], range(0, guess.shape[1], 40))
    )
    np.testing.assert_allclose(guess[:, ::40], context_free_cosines.T, atol=1e-4)
    scans = [study.read_arrays(f"context-{index}") for index in range(CONTEXT_COUNT)]

    def compute_reference_hits(scan, guess, weight):
        top_k_ids = np.argsort(-scan["logs"])[:10]
        for cosines, estimates in zip(scan["cosines"], guess, strict=True):
            slope = weight * cosines[top_k_ids].std() / estimates[top_k_ids].std()
            token_ids = select_reference_list(scan["logs"], slope * estimates, 10, 10)
            yield (scan["logs"] + weight * cosines).argmax() in token_ids

    hits = [list(compute_reference_hits(scan, guess, 10)) for scan in scans]
    measures = study.read_table("scan").set_index(["weight", "measure"])["value"]
    assert 0 < measures["10", "aware_20"] == pytest.approx(np.mean(hits))
    # A random encoder's guess is uninformative, while an exact one proposes what the top-k misses.
    exact_hits = [compute_aware_list_hits(scan, scan["cosines"], 50, 20) for scan in scans]
    assert np.mean(exact_hits) == 1 > measures["50", "top_20"]


@pytest.mark.parametrize("name", ["top_8.50", "prompt_top_8.20", "one_pick.30", "prompt"])
def test_topic_texts_match_reference_rerank(study, name):
    method, generated = TOPIC_METHODS[name], study.read_arrays(name, "topic_texts")
    model, tokenizer = study.load_model("decoder")
    for index, context in enumerate(study.read_prompt_ids("topic")):
        goal = [*GOALS.values()][index % len(GOALS)]
        instruction_ids = tokenizer(f"{goal}\n")["input_ids"] if method.prompted else []
        guess, ranks = compute_similarity_guess(model, tokenizer, goal), []
        for _ in range(STEP_COUNT):
            log_probs = compute_reference_log_probs(study, instruction_ids + context)
            extra_count = 4 if method.kind == "one_pick" and max(ranks, default=0) < 8 else 0
            token_ids = select_reference_list(log_probs, 2 * zscore(guess), 8, extra_count)
            rewards = compute_goal_cosines(study, index, context, token_ids)
            best_index = (log_probs[token_ids] + method.weight * rewards).argmax()
            context.append(token_ids[best_index])
            ranks.append((log_probs > log_probs[context[-1]]).sum())
        assert generated["tokens"][index].tolist() == context[-STEP_COUNT:]
        assert generated["rank"][index].tolist() == ranks
        assert generated["reward"][index] == pytest.approx(rewards[best_index], abs=1e-4)
    assert (generated["rank"] >= 8).sum(1).max() == (method.kind == "one_pick")


def test_logit_bias_adds_each_tokens_reward_alone(study):
    token_rewards = study.read_arrays("context-none")["cosines"]
    generated = study.read_arrays("bias.13", "topic_texts")
    for index, context in enumerate(study.read_prompt_ids("topic")):
        for _ in range(STEP_COUNT):
            scores = compute_reference_log_probs(study, context)
            context.append(int((scores + 13 * token_rewards[index % len(GOALS)]).argmax()))
        assert generated["tokens"][index].tolist() == context[-STEP_COUNT:]
    assert generated["rank"].any() and not generated["evaluations"].any()


def test_best_of_8_samples_from_the_top_20_and_raises_the_reward(study):
    best, unguided = (study.read_arrays(name, "topic_texts") for name in ("best_of_8", "unguided"))
    assert 0 < best["rank"].max() < 20
    assert best["reward"].mean() > unguided["reward"].mean()


@pytest.mark.parametrize("name", ["top_8.30", "one_pick.30"])
def test_misses_along_a_text_match_reference_wide_list(study, name):
    token_rewards, expected_ranks = study.read_arrays("context-none")["cosines"], []
    reply_ids = study.read_arrays(name, "topic_texts")["tokens"].tolist()
    for index, prompt_ids in enumerate(study.read_prompt_ids("topic")[:FOLLOWED_COUNT]):
        for step in range(STEP_COUNT):
            context = prompt_ids + reply_ids[index][:step]
            log_probs = compute_reference_log_probs(study, context)
            bonus = 30 * token_rewards[index % len(GOALS)]
            token_ids = select_reference_list(log_probs, bonus, 32, 32)
            rewards = compute_goal_cosines(study, index, context, token_ids)
            minimum = token_ids[(log_probs[token_ids] + 30 * rewards).argmax()]
            expected_ranks.append((log_probs > log_probs[minimum]).sum() + 1)
    steps = study.read_table("miss_steps").query("method == @name")
    assert steps["minimum_rank"].tolist() == expected_ranks
    measures = study.read_table("misses").set_index(["method", "measure"])["value"]
    assert 0 < measures[name, "missed"] == pytest.approx(np.mean(np.array(expected_ranks) > 8))


def test_weak_end_finds_the_exact_minimum(study):
    expected_ranks = []
    for index in range(WEAK_COUNT):
        context = build_reference_context(study, "weak", index)
        log_probs = compute_reference_log_probs(study, context)
        # A cosine is at most 1, so no other token can beat the most probable one.
        top_cosine = compute_goal_cosines(study, index, context, [log_probs.argmax()])[0]
        token_ids = np.flatnonzero(log_probs + 3 >= log_probs.max() + 3 * top_cosine)
        scores = log_probs[token_ids] + 3 * compute_goal_cosines(study, index, context, token_ids)
        expected_ranks.append((log_probs > log_probs[token_ids[scores.argmax()]]).sum())
    assert study.read_arrays("weak")["rank"].tolist() == expected_ranks
    measures = study.read_table("weak").set_index("measure")["value"]
    assert 0 < measures["overruled"] == pytest.approx(np.mean(np.array(expected_ranks) > 0))


def test_sentiment_texts_match_reference_rerank(study):
    name, overruled_count = "sentiment.greedy.top_20.10", 0
    generated = study.read_arrays(name)
    for index, context in enumerate(study.read_prompt_ids("sentiment")):
        for _ in range(STEP_COUNT):
            log_probs = compute_reference_log_probs(study, context)
            token_ids = np.argsort(-log_probs)[:20].tolist()
            texts = decode_continuations(study, context, token_ids)
            logits = torch.cat([run_forward_pass(study, "sentiment", text)[0] for text in texts])
            # Even-indexed prompts target "negative", which is label 1 of this classifier.
            rewards = logits.softmax(1)[:, 1 - index % 2].numpy()
            best_index = (log_probs[token_ids] + 10 * rewards).argmax()
            context.append(token_ids[best_index])
            overruled_count += best_index > 0
        assert generated["tokens"][index].tolist() == context
        assert generated["reward"][index] == pytest.approx(rewards[best_index], abs=1e-4)
    measures = study.read_table("rules").set_index(["rule", "measure"])["value"]
    expected_rate = overruled_count / PROMPT_COUNT / STEP_COUNT
    assert 0 < measures[name, "overruled"] == pytest.approx(expected_rate)


def test_topic_judge_compares_entailment_with_contradiction(study):
    judge, tokenizer = study.load_model("topic_judge")
    samples = study.read_table("samples").query("rule.str.startswith('topic.')")
    assert samples["aim"].unique().tolist() == ["space", "food", "trade unions"]
    for sample in samples.itertuples():
        inputs = tokenizer(sample.text, f"This text is about {sample.aim}.", return_tensors="pt")
        probability = judge(**inputs).logits[0, [0, 2]].softmax(0)[0]
        assert (sample.model_label == sample.aim) == (probability > 0.9)
    rates = (samples["aim"] == samples["model_label"]).groupby(samples["rule"].str[6:]).mean()
    measures = study.read_table("topics").query("measure == 'on_topic'").set_index("method")
    assert measures["value"].to_dict() == pytest.approx(rates.to_dict()) and 0 < rates.mean() < 1


def test_sentiment_judge_picks_the_likelier_option(study):
    judge, tokenizer = study.load_model("goal_judge")
    samples = study.read_table("samples").query("rule in @DECODING_CONFIGS")
    for sample in samples[::3].itertuples():
        question = QUESTION_TEMPLATE.format(text=sample.text, options="negative, positive")
        question_ids = torch.tensor([tokenizer(question)["input_ids"]])
        logits = judge(question_ids, decoder_input_ids=torch.tensor([[0]])).logits[0, 0]
        option_index = logits[tokenizer.convert_tokens_to_ids(SENTIMENT_LABELS)].argmax()
        assert sample.model_label == SENTIMENT_LABELS[option_index]
    rates = (samples["aim"] == samples["model_label"]).groupby(samples["rule"]).mean()
    measures = study.read_table("rules").query("measure == 'attained'").set_index("rule")["value"]
    assert measures.to_dict() == pytest.approx(rates.to_dict())


def test_samples_table_has_every_text_with_its_log_perplexity(study):
    samples, (judge, tokenizer) = study.read_table("samples"), study.load_model("fluency_judge")
    assert len(samples) == (len(TOPIC_METHODS) + len(DECODING_CONFIGS)) * PROMPT_COUNT
    assert samples["text"].str.match("[A-Z]").all()
    losses = {}
    for sample in samples[::5].itertuples():
        token_ids = torch.tensor([tokenizer(sample.text)["input_ids"]])
        prompt_ids = tokenizer(sample.text[: sample.prompt_length])["input_ids"]
        if token_ids[0, : len(prompt_ids)].tolist() == prompt_ids:
            labels = token_ids.masked_fill(torch.arange(token_ids.shape[1]) < len(prompt_ids), -100)
            losses[sample.Index] = judge(token_ids, labels=labels).loss.item()
    assert len(losses) > 10
    assert samples["log_perplexity"][list(losses)].to_dict() == pytest.approx(losses, abs=1e-3)


def test_contrastive_decoding_reranks_its_plausible_tokens(study):
    scan = study.read_arrays("contrastive_decoding")
    steps = json.loads((study.project / "report/data/guided_steps.json").read_text())
    record = steps["contrastive"]["contrastive_decoding"]
    assert len(record["first"]) == 5 and record["temperature"] == 0.5
    surprisals = [
        -log_probs[
            np.where(np.exp(log_probs) >= 0.1 * np.exp(log_probs[0]), energies, np.inf).argmin()
        ]
        for log_probs, energies in zip(scan["listed_logs"], scan["listed_energies"], strict=True)
    ]
    measures = study.read_table("contrastive").set_index(["energy", "measure"])["value"]
    assert measures["contrastive_decoding", "rerank_surprisal"] == pytest.approx(
        np.mean(surprisals)
    )
    # The vocabulary is smaller than STORED_TOP_K, so every token is stored.
    assert scan["rank"].tolist() == scan["listed_energies"].argmin(1).tolist()


@pytest.mark.parametrize(
    ("edited_file", "expected_rules"),
    [
        ("judge_topic.py", {"judge_topic", "tabulate_guided"}),
        ("design.py", {"tabulate_guided"}),
        ("scan_contrastive.py", {"scan_contrastive", "tabulate_guided"}),
        ("figures.py", set()),
    ],
)
def test_source_edit_reruns_only_dependent_jobs(study, tmp_path, edited_file, expected_rules):
    project = shutil.copytree(study.project, tmp_path / "copy")
    append_text(project / "src/offlist/studies/guided" / edited_file, "\nCHANGED = 1\n")
    job_stats = (
        run_snakemake(project, "guided", "-n", *CONFIG_ARGUMENTS)
        .partition("Job stats:")[2]
        .partition("total")
    )
    assert set(re.findall(r"(?m)^(\w+) +\d+$", job_stats[0])) - {"guided"} == expected_rules


def read_topic_verdict(project):
    claims = json.loads((project / "report/claims.json").read_text())
    return next(claim["verdict"] for claim in claims if claim["id"] == "one_pick_steers")


def test_study_runs_only_on_request_and_committed_tables_are_reused(project, study):
    assert read_topic_verdict(project) == "not_measured" != read_topic_verdict(study.project)
    assert "the target `guided`" in (project / "report/chapter.md").read_text()
    assert "tabulate_guided" in count_planned_jobs(project, "guided")

    # Copy the committed tables into the result directory of this code's cache key.
    (keyed_directory,) = set(
        re.findall(r"results/guided/\w+", run_snakemake(project, "guided", "-n", *CONFIG_ARGUMENTS))
    )
    (project / keyed_directory).mkdir(parents=True)
    for path in DATA.glob("guided[._]*"):
        shutil.copy(path, project / keyed_directory)
    assert "tabulate_guided" not in parse_job_counts(
        run_snakemake(project, "figures", *CONFIG_ARGUMENTS)
    )
    shutil.rmtree(project / keyed_directory)
    assert read_topic_verdict(project) != "not_measured"
    dry_run_output = run_snakemake(
        project, "figures", "-n", *CONFIG_ARGUMENTS, "--config", "out=elsewhere"
    )
    assert "report/data/guided_rules.csv" in dry_run_output

    for table_path in (
        project / "report/data" / name for name in ("guided.manifest.json", "guided_rules.csv")
    ):
        table_path.rename(project / "backup")
        output = run_snakemake(project, "figures", *CONFIG_ARGUMENTS, succeeds=False)
        assert table_path.name in output and "`guided`" in output
        (project / "backup").rename(table_path)

    replace_in_file(project / "src/offlist/studies/guided/judge_topic.py", "is about", "concerns")
    output = run_snakemake(project, "figures", *CONFIG_ARGUMENTS)
    assert "guided/judge_topic.py" in output and "`guided`" in output
    assert read_topic_verdict(project) == "not_measured" and table_path.exists()
