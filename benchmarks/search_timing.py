"""Timing a search against a rerank, on the same prompts and with the same noise."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor

import offlist
from benchmarks.guided_models import (
    Decoder,
)
from benchmarks.reranks import ReplicatedCacheRerank, Rerank
from benchmarks.timing import Row, time_wall_and_cpu
from offlist.rewards import classifier
from offlist.rewards.prefix_cache import PrefixCache


class Rule(NamedTuple):
    """A rerank's list size and weight, and the `transform` of its reward."""

    name: str
    k: int
    weight: float
    do_sample: bool
    transform: str


class Size(NamedTuple):
    batch_size: int
    prompt_length: int
    batch_count: int


def time_processors(
    decoder: Decoder, size: Size, *factories: Callable[[], Any]
) -> tuple[list[float], str, list[Tensor]]:
    """Run a new processor from each of `factories` in turn on each batch, after a warm-up.

    Returns each one's mean seconds for a batch, a note of its CPU time, and its token ids.
    """
    batches = decoder.sample_prompts(size.batch_size * size.batch_count, size.prompt_length).split(
        size.batch_size
    )
    for factory in factories:
        # A GPU selects or builds its kernels for each new shape.
        if decoder.model.device.type == "cuda":
            decoder.generate_tokens(batches[0], factory())
        else:
            decoder.generate_tokens(batches[0][:1, :2], factory(), max_new_tokens=1)
    runs = [
        [
            time_wall_and_cpu(partial(decoder.generate_tokens, prompt_ids, factory()))
            for factory in factories
        ]
        for prompt_ids in batches
    ]
    seconds, cpu_seconds = torch.tensor([[run[:2] for run in row] for row in runs]).mean(0).T
    token_ids = [torch.cat([run[2] for run in column]) for column in zip(*runs, strict=True)]
    cpu_note = " against ".join(f"{value:.3g} s" for value in reversed(cpu_seconds.tolist()))
    return seconds.tolist(), f"CPU time {cpu_note}", token_ids


def compare_with_rerank(
    decoder: Decoder, reward: Any, rerank_class: type[Rerank], rule: Rule, size: Size
) -> Row:
    """Time `CertifiedSearch` against a rerank by the same rule, and compare their texts."""
    searches = []
    # A cache can take gigabytes, so only the last run's are kept.
    latest: dict[str, Any] = {}

    def build_rerank() -> Rerank:
        latest["rerank"] = rerank_class(reward, rule.weight, rule.k, rule.do_sample)
        return latest["rerank"]

    def build_search() -> Any:
        temperature = 1 if rule.do_sample else None
        search = offlist.CertifiedSearch(reward, rule.weight, top_k=rule.k, temperature=temperature)
        searches.append(search)
        return search

    def build_prefix_cache(*arguments: Any) -> PrefixCache:
        latest["cache"] = PrefixCache(*arguments)
        return latest["cache"]

    with patch.object(classifier, "PrefixCache", build_prefix_cache):
        seconds, cpu_note, (expected_ids, token_ids) = time_processors(
            decoder, size, build_rerank, build_search
        )
    is_equal = (token_ids == expected_ids).all(1)
    # A reward's last bits depend on its batch, and that may decide a near tie. In bfloat16 it
    # often does, and the texts diverge from there on.
    if decoder.model.dtype == torch.float32:
        assert is_equal.float().mean() >= 0.9
    else:
        assert (token_ids == expected_ids)[:, size.prompt_length].float().mean() >= 0.5
    evaluation_count = sum(search.evaluations for search in searches[1:])
    notes = [f"{evaluation_count / len(is_equal) / decoder.step_count:.1f} evaluations a token"]
    notes += [f"{is_equal.sum()} of {len(is_equal)} texts equal", cpu_note]
    reference = f"reranking {rule.k}"
    if rerank_class is ReplicatedCacheRerank:
        reference += ", a cache for each"
        byte_count = sum(tensor.nbytes for tensor in latest["cache"].store.tensors)
        reference_count = latest["rerank"].count_cache_bytes()
        notes.append(f"cache {byte_count / 1e6:,.0f} MB against {reference_count / 1e6:,.0f} MB")
    name = f"{rule.name}, batch of {size.batch_size}, prompts of {size.prompt_length}"
    return Row(name, reference, seconds[0], seconds[1], "; ".join(notes))
