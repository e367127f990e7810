"""What a search adds to `generate` when its reward costs nothing."""

import time
from collections.abc import Iterator
from functools import partial, wraps
from statistics import median
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

import offlist
from benchmarks.guided_models import SHORT_PROMPT_LENGTH, Decoder, load_role
from benchmarks.timing import Row, time_wall_and_cpu
from benchmarks.workload import Workload
from offlist.processors.reward_search import RewardSearch

SEARCH_OPTIONS: dict[str, dict[str, Any]] = {
    "`CertifiedSearch`, sampling the top 20": {"top_k": 20},
    "the same with `record=False`": {"top_k": 20, "record": False},
    "`CertifiedSearch`, sampling all tokens": {},
    "`AwareSearch`, sampling": {},
}
# Three copies of GPT-2's vocabulary have 150,771 tokens.
VOCAB_COPY_COUNT = 3
# (batch_size, round_count)
SIZES = [(16, 3), (1, 5)]


def benchmark_overhead(workload: Workload) -> Iterator[Row]:
    """Time each search with a lookup table as its reward, against greedy `generate` alone.

    The note gives the CPU time inside the search relative to the rest of the same call, which
    varies much less than the ratio of two calls.
    """
    model, tokenizer = load_role(workload, "expert")
    embeddings = nn.Parameter(model.lm_head.weight.repeat(VOCAB_COPY_COUNT, 1), False)
    model.lm_head.weight = model.get_input_embeddings().weight = embeddings
    model.config.vocab_size = len(embeddings)
    decoder = Decoder(model, tokenizer, workload)
    table = torch.rand(len(embeddings), generator=torch.Generator().manual_seed(0))

    def look_up_reward(input_ids: Tensor, rows: Tensor, candidate_ids: Tensor) -> Tensor:
        return table[candidate_ids]

    def build_search(name: str) -> Any:
        options = SEARCH_OPTIONS[name] | {"temperature": 1, "batched": True}
        if "AwareSearch" in name:
            return offlist.AwareSearch(look_up_reward, 10, table, **options)
        return offlist.CertifiedSearch(look_up_reward, 10, **options)

    for batch_size, round_count in workload.select_size(SIZES, tiny=[(2, 1)]):
        prompt_ids = decoder.sample_prompts(batch_size, SHORT_PROMPT_LENGTH)
        decoder.generate_tokens(prompt_ids, max_new_tokens=1)
        reference_times = []
        runs: dict[str, list[tuple[float, float]]] = {name: [] for name in SEARCH_OPTIONS}
        for _ in range(round_count):
            reference_times.append(_time_generation(decoder, prompt_ids)[0])
            for name in SEARCH_OPTIONS:
                runs[name].append(_time_generation(decoder, prompt_ids, build_search(name)))
        for name in SEARCH_OPTIONS:
            seconds, overhead = map(median, zip(*runs[name], strict=True))
            yield Row(
                f"{name}, batch of {batch_size}",
                "`generate` alone",
                median(reference_times),
                seconds,
                f"{overhead:+.1%} inside the search",
            )


def _time_generation(decoder: Decoder, prompt_ids: Tensor, *searches: Any) -> tuple[float, float]:
    """Return the seconds of `generate`, and the CPU time inside `searches` over that outside."""
    step_times, run_step = [], RewardSearch.__call__

    @wraps(run_step)
    def run_timed_step(*arguments: Any) -> Tensor:
        start_time = time.process_time()
        scores = run_step(*arguments)
        step_times.append(time.process_time() - start_time)
        return scores

    with patch.object(RewardSearch, "__call__", run_timed_step):
        seconds, cpu_seconds, _ = time_wall_and_cpu(
            partial(decoder.generate_tokens, prompt_ids, *searches)
        )
    return seconds, sum(step_times) / (cpu_seconds - sum(step_times))
