"""Print the tables of docs/performance.md that time whole calls of `generate` with a search."""

import argparse
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import torch
import transformers as hf

import offlist
from benchmarks.guided_models import (
    SHORT_PROMPT_LENGTH,
    Decoder,
    build_random_models,
    fit_reward_models,
    load_role,
)
from benchmarks.reranks import ReplicatedCacheRerank, Rerank
from benchmarks.search_overhead import benchmark_overhead
from benchmarks.search_timing import Rule, Size, compare_with_rerank, time_processors
from benchmarks.timing import Row, print_table, time_call
from benchmarks.workload import FULL_WORKLOAD, Workload
from offlist.pipeline.config.loading import load_config

LONG_PROMPT_LENGTH = 256
TOPIC_WEIGHT = 30


RAD = Rule("RAD's rule, β = 30", 20, 30, True, "clamp")
WEAK_RAD = Rule("RAD's rule, β = 10", 20, 10, True, "clamp")
SIGMOID = Rule("a sigmoid for the clamp, β = 30", 20, 30, True, "probability")
ARGS = Rule("ARGS's rule", 10, 1.5, False, "logit")
CACHED_CASES = [
    (RAD, Size(16, SHORT_PROMPT_LENGTH, 2)),
    (WEAK_RAD, Size(16, SHORT_PROMPT_LENGTH, 2)),
    (SIGMOID, Size(16, SHORT_PROMPT_LENGTH, 1)),
    (RAD, Size(1, SHORT_PROMPT_LENGTH, 8)),
    (RAD, Size(4, LONG_PROMPT_LENGTH, 1)),
    (ARGS, Size(16, SHORT_PROMPT_LENGTH, 1)),
    (ARGS, Size(1, SHORT_PROMPT_LENGTH, 6)),
    (ARGS, Size(4, LONG_PROMPT_LENGTH, 1)),
]
ENCODER_RULE = Rule("encoder's probability", 20, 10, True, "probability")
ENCODER_SIZES = [Size(8, SHORT_PROMPT_LENGTH, 1), Size(1, SHORT_PROMPT_LENGTH, 4)]
GPU_CASES = [
    (rule, Size(batch_size, length, 5))
    for rule, length, batch_size in product(
        (RAD, ARGS), (SHORT_PROMPT_LENGTH, LONG_PROMPT_LENGTH), (1, 16, 64)
    )
]


def compare_causal_rewards(
    workload: Workload, decoder: Decoder, models: dict[str, Any], cases: list[tuple[Rule, Size]]
) -> Iterator[Row]:
    """Time each case against a cache for each candidate. `models` is keyed by transform."""
    for rule, size in cases:
        reward = offlist.ClassifierReward(
            models[rule.transform], decoder.tokenizer, include_prompt=True, transform=rule.transform
        )
        size = workload.select_size(size, tiny=Size(2, min(size.prompt_length, 12), 1))
        yield compare_with_rerank(decoder, reward, ReplicatedCacheRerank, rule, size)


def benchmark_causal_reward(workload: Workload) -> Iterator[Row]:
    """GPT-2 is the decoder, and with a fitted head the reward model."""
    decoder = Decoder(*load_role(workload, "expert"), workload)
    models = fit_reward_models(decoder, workload)
    yield from compare_causal_rewards(workload, decoder, models, CACHED_CASES)


def benchmark_random_weights(workload: Workload) -> Iterator[Row]:
    """Both models have 1.5 billion random weights, on a GPU."""
    device = torch.device(workload.select_size("cuda", tiny="cpu"))
    cases = workload.select_size(GPU_CASES, tiny=[GPU_CASES[0], GPU_CASES[-1]])
    decoder, model = build_random_models(workload, device)
    models = {rule.transform: model for rule, _ in cases}
    yield from compare_causal_rewards(workload, decoder, models, cases)


def benchmark_encoder_reward(workload: Workload) -> Iterator[Row]:
    """An encoder has no cache, so both sides read the whole text for each candidate."""
    decoder = Decoder(*load_role(workload, "expert"), workload)
    sentiment = load_role(workload, "sentiment", hf.AutoModelForSequenceClassification)
    reward = offlist.ClassifierReward(
        *sentiment, decoder.tokenizer, include_prompt=True, label="positive"
    )
    for size in workload.select_size(ENCODER_SIZES, tiny=[Size(2, SHORT_PROMPT_LENGTH, 1)]):
        yield compare_with_rerank(decoder, reward, Rerank, ENCODER_RULE, size)


def benchmark_aware_search(workload: Workload) -> Iterator[Row]:
    """Time `AwareSearch` against reranking the top 200, and compare their final rewards."""
    decoder = Decoder(*load_role(workload, "expert"), workload)
    size = Size(2, SHORT_PROMPT_LENGTH, 1)
    goal = next(iter(load_config(workload.config_overrides).guided.goals.values()))
    encoder = load_role(workload, "topic", hf.AutoModel)
    reward = offlist.EmbeddingReward(*encoder, decoder.tokenizer, goal, include_prompt=True)
    setup_seconds, guess = time_call(
        partial(offlist.compute_similarity_guess, decoder.model, decoder.tokenizer, goal)
    )
    seconds, cpu_note, outputs = time_processors(
        decoder,
        size,
        partial(Rerank, reward, TOPIC_WEIGHT, 200, do_sample=False),
        partial(offlist.AwareSearch, reward, TOPIC_WEIGHT, guess),
    )
    rerank_reward, search_reward = (
        reward(ids[:, :-1], torch.arange(len(ids)), ids[:, -1]).mean() for ids in outputs
    )
    yield Row(
        f"`AwareSearch` of 20, encoder's cosine, batch of {size.batch_size}",
        "reranking 200",
        seconds[0],
        seconds[1],
        f"final reward {search_reward:.2f} against {rerank_reward:.2f}; "
        f"the guess takes {setup_seconds:.1f} s; {cpu_note}",
    )


BENCHMARKS = {
    "causal": benchmark_causal_reward,
    "encoder": benchmark_encoder_reward,
    "aware": benchmark_aware_search,
    "overhead": benchmark_overhead,
    "gpu": benchmark_random_weights,
}


def main(argv: list[str] | None = None, workload: Workload = FULL_WORKLOAD) -> None:
    """Run the benchmarks that the command line `argv` selects, on one torch thread."""
    parser = argparse.ArgumentParser(description=__doc__)
    default_names = [name for name in BENCHMARKS if name != "gpu"]
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=default_names)
    names = parser.parse_args(argv).only
    if "gpu" in names and not (workload.is_tiny or torch.cuda.is_available()):
        parser.error("--only gpu needs a CUDA device.")
    torch.set_num_threads(1)
    print_table(row for name in names for row in BENCHMARKS[name](workload))


if __name__ == "__main__":
    main()
