"""The processors' small record: its audits against a full-vocabulary reference, and its size."""

import json
import math
import multiprocessing
import pickle
import threading

import numpy as np
import pytest
import torch
from tiny_decoder import (
    PROMPTS,
    REWARD_TABLE,
    VOCAB_SIZE,
    build_reward_processor,
    compute_table_reward,
    run_generate,
)
from transformers import LogitsProcessorList, TemperatureLogitsWarper, TopKLogitsWarper

import offlist
from offlist.processors.device_operations import compute_ranks, count_finite, select_top_tokens

KINDS = ["probe", "certified", "capped", "listed", "sampled", "aware"]


def draw_position(seed):
    """Return logits with masks, rewards with rejections, and settings. Odd seeds have ties."""
    rng = np.random.default_rng(seed)
    vocab_size = int(rng.choice([3, 40, 300]))
    logits = rng.normal(size=vocab_size) * rng.choice([0.2, 2, 8])
    rewards = rng.random(vocab_size) ** rng.choice([1, 6])
    if seed % 5 == 0:  # a running minimum at almost every rank
        rewards = np.argsort(np.argsort(-logits)) / vocab_size
    if seed % 2:
        logits, rewards = logits.round(), (4 * rewards).round() / 4
    logits[1:][rng.random(vocab_size - 1) < rng.choice([0, 0.3, 0.95])] = -np.inf
    rewards[(rng.random(vocab_size) < rng.choice([0, 0.3])) & (logits < logits.max())] = -np.inf
    settings = {
        "weight": float(rng.choice([0.5, 4, 64])),
        "head_size": int(rng.choice([1, 4, 32, 256])),
        "temperature": float(rng.choice([1, 0.5])),
    }
    options = {
        "list_sizes": [1, 3, 20, 100, 300],
        "tolerance": float(rng.choice([0, 0.05, 3])),
        "top_p": [0, 0.531, 0.9713],
        "min_p": [0, 0.013],
        "mass": True,
        "temperature": float(rng.choice([1, 0.5, 2])),
    }
    return torch.tensor(logits).float()[None], torch.tensor(rewards).float(), settings, options


def audit_processor(kind, logits, rewards, options, weight, head_size, temperature):
    """Return the processor's audit of one position, and the exhaustive audit."""
    input_ids = torch.zeros(1, 1, dtype=torch.long)
    if kind == "probe":
        probe = offlist.Probe(lambda _, scores: scores + weight * rewards, head_size=head_size)
        LogitsProcessorList([probe, TemperatureLogitsWarper(temperature)])(input_ids, logits)
        energy = -(logits + weight * rewards).double().log_softmax(1)
        return probe.audit(**options), offlist.audit(logits, energy, **options)

    def look_up_rewards(context_ids, candidate_ids):
        return rewards[candidate_ids]

    if kind == "aware":
        search = offlist.AwareSearch(look_up_rewards, weight, rewards, 50, head_size=head_size)
        search.reward_range = (0, 1) if weight > 1 else None
    else:
        arguments = {
            "certified": {},
            "capped": {"max_evaluations": 45},
            "listed": {"top_k": 50, "temperature": temperature},
            "sampled": {"temperature": temperature},
        }[kind]
        generator = torch.Generator().manual_seed(0)
        search = offlist.CertifiedSearch(
            look_up_rewards, weight, head_size=head_size, generator=generator, **arguments
        )
    search(input_ids, logits)
    log_probs = logits.log_softmax(1)
    energy = -log_probs.double() - weight * rewards.double()
    return search.audit(**options), offlist.audit(log_probs, energy, **options)


def collect_bounds(audit):
    """Return (lower, upper) for each statistic that does not need an interval."""
    columns, means = audit.columns, audit.means
    names = ["rank", "near_minima", "regret", "mass_by_size", "truncated_mass"]
    names += [f"size_{index}" for index in range(len(audit.options.truncations))]
    values = columns | means
    return {
        name: [
            values.get(f"{name}_{suffix}", values.get(name)) for suffix in ("at_least", "at_most")
        ]
        for name in names
    }


@pytest.mark.parametrize("kind", KINDS)
def test_bounds_contain_exhaustive_audit(kind):
    for seed in range(60):
        logits, rewards, settings, options = draw_position(seed)
        actual, expected = audit_processor(kind, logits, rewards, options, **settings)
        bounds = collect_bounds(actual)
        for name, (value, _) in collect_bounds(expected).items():
            if name == "truncated_mass" and seed % 2:
                continue  # transformers' top-p breaks a tie at its cutoff in no specified order
            lower, upper = bounds[name]
            assert ((lower - 1e-5 <= value) & (value <= upper + 1e-5)).all(), (seed, name)

        exact_names = []
        if kind in ("probe", "certified"):
            assert actual.columns["minimum"] == expected.columns["minimum"], seed
            exact_names += ["rank", "regret"] if seed % 5 else ["rank"]
        if settings["head_size"] >= logits.shape[1]:
            exact_names += bounds if kind == "probe" else [f"size_{index}" for index in range(5)]
        for name in exact_names:
            np.testing.assert_allclose(*bounds[name], atol=1e-5, err_msg=f"{seed} {name}")


PROCESSOR_FACTORIES = [
    lambda **options: offlist.Probe(TopKLogitsWarper(9), **options),
    lambda **options: offlist.CertifiedSearch(compute_table_reward, 5, **options),
    lambda **options: offlist.AwareSearch(compute_table_reward, 5, REWARD_TABLE[0], **options),
]


@pytest.mark.parametrize("kind", ["probe", "search"])
def test_record_takes_few_kilobytes_per_token_at_any_vocabulary_size(kind):
    # The search's reward never reaches its bound, so it evaluates every token.
    search = offlist.CertifiedSearch(torch.eq, 99, reward_range=(0, 2))
    processor = search if kind == "search" else offlist.Probe(torch.add)
    scores = torch.randn(1, 20_000, generator=torch.Generator().manual_seed(0))
    for length in range(4):
        processor(torch.full((1, 1), length), scores)
    assert len(pickle.dumps(processor)) < 4 * 5000
    assert len(processor.audit().positions) == 4


@pytest.mark.parametrize("build_processor", PROCESSOR_FACTORIES)
def test_record_false_keeps_nothing_and_changes_no_text(build_processor):
    recording, processor = build_processor(), build_processor(record=False)
    assert torch.equal(run_generate(processor), run_generate(recording))
    assert getattr(processor, "evaluations", 0) == getattr(recording, "evaluations", 0)
    size = len(pickle.dumps(processor))
    run_generate(processor)
    assert len(pickle.dumps(processor)) <= size + 1  # a larger count of evaluations
    with pytest.raises(ValueError, match="record=False"):
        processor.audit()


@pytest.mark.parametrize("build_processor", PROCESSOR_FACTORIES)
def test_used_processor_starts_no_thread_and_can_be_pickled(build_processor):
    threads = set(threading.enumerate())
    expected = run_generate(processor := build_processor())
    assert set(threading.enumerate()) <= threads
    clone = pickle.loads(pickle.dumps(processor))
    assert clone.audit().positions.equals(processor.audit().positions)
    assert torch.equal(run_generate(clone), expected)
    assert len(clone.audit().positions) == 2 * len(processor.audit().positions)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("earlier_rows", [[], [5]])
def test_forked_workers_audit_their_own_texts(earlier_rows):
    def send_minima(row):
        torch.set_num_threads(1)  # OpenMP's thread pool does not survive a fork
        probe(PROMPTS[:1], REWARD_TABLE[row, None])
        barrier.wait(30)
        queue.put((row, probe.audit().columns["minimum"].tolist()))

    probe, context = offlist.Probe(lambda _, scores: scores), multiprocessing.get_context("fork")
    for row in earlier_rows:
        probe(PROMPTS[:1], REWARD_TABLE[row, None])
    barrier, queue = context.Barrier(2), context.Queue()
    workers = [context.Process(target=send_minima, args=(row,), daemon=True) for row in (1, 2)]
    for worker in workers:
        worker.start()
    assert dict(queue.get(timeout=30) for _ in workers) == {
        row: REWARD_TABLE[[*earlier_rows, row]].argmax(1).tolist() for row in (1, 2)
    }
    for worker in workers:
        worker.join()


def test_probe_reports_bounds_beyond_its_head():
    options = {"list_sizes": [2, 100], "top_p": [0.99], "mass": True}
    audits = []
    for head_size in (4, VOCAB_SIZE):
        run_generate(probe := offlist.Probe(build_reward_processor(6), head_size=head_size))
        audits.append(probe.audit(**options))
    bounded, exact = audits
    assert "mean_size_at_most" not in exact.truncations and not bounded.is_partial
    columns = ["coverage", "regret"]
    np.testing.assert_allclose(bounded.coverage[columns], exact.coverage[columns], atol=1e-6)
    assert bounded.coverage["mass"][0] == pytest.approx(exact.coverage["mass"][0])
    row = bounded.truncations.iloc[0]
    assert row["mean_size_at_least"] < exact.truncations["mean_size"][0] < row["mean_size_at_most"]
    assert math.isnan(row["mean_size"]) and math.isnan(bounded.coverage["mass"][1])
    assert f"{row['mean_size_at_most']:,.1f} long" in str(bounded)
    assert json.dumps(bounded.to_dict(), allow_nan=False)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_probe_passes_invalid_scores_on_and_its_audit_rejects_them(value):
    output_scores = REWARD_TABLE[:3].index_fill(0, torch.tensor([1]), value)
    probe = offlist.Probe(lambda input_ids, scores: output_scores)
    assert probe(PROMPTS, REWARD_TABLE[:3]) is output_scores
    with pytest.raises(ValueError, match="At position 1"):
        probe.audit()


def test_record_rejects_change_of_vocabulary_size():
    probe = offlist.Probe(lambda input_ids, scores: scores)
    probe(PROMPTS, REWARD_TABLE[:3])
    with pytest.raises(ValueError, match=r"vocabulary size.*reset\(\)"):
        probe(PROMPTS, REWARD_TABLE[:3, :300])


class AcceleratorTensor(torch.Tensor):
    """A CPU tensor that takes the code paths of other devices."""

    is_cpu = False


@pytest.mark.parametrize("tensor_class", [torch.Tensor, AcceleratorTensor])
def test_ranking_matches_stable_sort_on_every_device_path(tensor_class):
    values = torch.tensor([-math.inf, -3e38, -2, -0.0, 0.0, 1e-40, 0.5, math.inf])
    scores = values[torch.randint(8, (3, 500), generator=torch.Generator().manual_seed(0))]
    expected = scores.sort(descending=True, stable=True)
    device_scores = scores.as_subclass(tensor_class)
    for count in (1, 70, 600):
        token_ids, top_scores = select_top_tokens(device_scores, count)
        np.testing.assert_array_equal(token_ids, expected.indices[:, :count])
        np.testing.assert_array_equal(top_scores, expected.values[:, :count])
    rows, ranks = np.array([0, 2, 2]), [499, 0, 123]
    assert (
        compute_ranks(device_scores, rows, expected.indices[rows, ranks].numpy()).tolist() == ranks
    )
    assert count_finite(device_scores).tolist() == (scores > -math.inf).sum(1).tolist()
