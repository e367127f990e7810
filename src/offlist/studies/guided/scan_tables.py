"""Tables of the minimum's rank for each scanned context, goal and weight."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from offlist import AwareSearch
from offlist.intervals import (
    Estimate,
    estimate_clustered_mean,
    estimate_coverage,
    exact,
    share_of_positions,
)
from offlist.model.design import (
    ESSAY_POSITION_COUNT,
    ESSAY_TOLERANCE,
    LIST_SIZE,
    add_essay_list_sizes,
)
from offlist.pipeline.tabulate import Row, row
from offlist.plumbing.store import Arrays
from offlist.search.statistics import (
    Comparison,
    compare_with_minimum,
    compute_rank,
    compute_relative_threshold,
    count_within_threshold,
    find_minimum,
    gather_columns,
    select_top_k,
)
from offlist.studies.guided.candidate_lists import select_wide_list
from offlist.studies.guided.design import FUDGE_LIST_SIZE, HIGH_WEIGHT, RAD_LIST_SIZE, SCAN_WEIGHTS

# Passed as the weight, it makes the energy the cosine distance only.
DISTANCE_ONLY = "alone"
# `AwareSearch` needs a finite weight; at this one the log-probabilities are negligible.
DISTANCE_ONLY_WEIGHT = 1e6
STORED_NEAR_MINIMA = 12
LIST_SIZES = add_essay_list_sizes(
    [RAD_LIST_SIZE, FUDGE_LIST_SIZE, *(2**power for power in range(16))]
)


def compute_energies(scan: Arrays, weight: int | str) -> np.ndarray:
    """Return energies [goal_count, vocab_size]: −log p + weight·(1 − cosine).

    A suppressed token has energy +inf. With `weight=DISTANCE_ONLY` the −log p term is dropped.
    """
    distance = 1 - scan["cosines"].astype(np.float64)
    if isinstance(weight, str):
        return np.where(scan["logs"] > -np.inf, distance, np.inf)
    return weight * distance - scan["logs"]


def compute_aware_list_hits(
    scan: Arrays, context_free_cosines: np.ndarray, weight: int | str, k: int
) -> np.ndarray:
    """Return [goal_count] booleans: whether `AwareSearch`'s first `k` candidates hold a minimum.

    `context_free_cosines` [goal_count, vocab_size] are the search's reward estimates.
    """
    energies, cosines = compute_energies(scan, weight), torch.from_numpy(scan["cosines"])
    is_evaluated = np.zeros(energies.shape, bool)

    def record_and_score(_: Tensor, row_indices: Tensor, token_ids: Tensor) -> Tensor:
        is_evaluated[row_indices.numpy(), token_ids.numpy()] = True
        return cosines[row_indices, token_ids]

    finite_weight = DISTANCE_ONLY_WEIGHT if isinstance(weight, str) else weight
    search = AwareSearch(
        record_and_score, finite_weight, context_free_cosines, k, batched=True, eos_token_id=[]
    )
    search(*(torch.from_numpy(scan[name]).repeat(len(energies), 1) for name in ("context", "logs")))
    return np.where(is_evaluated, energies, np.inf).min(1) == energies.min(1)


def compute_wide_list_hits(
    scan: Arrays, context_free_cosines: np.ndarray, weight: int
) -> np.ndarray:
    """Return [goal_count] booleans: whether the wide list of `follow_texts` holds a minimum."""
    energies = compute_energies(scan, weight)
    log_probs = np.tile(scan["logs"], (len(energies), 1))
    token_ids = select_wide_list(log_probs, context_free_cosines, weight)
    return gather_columns(energies, token_ids).min(1) == energies.min(1)


def _compare_scan_with_minimum(scan: Arrays, weight: int | str) -> Comparison:
    return compare_with_minimum(
        np.tile(scan["logs"], (len(scan["cosines"]), 1)), compute_energies(scan, weight), [1]
    )


def build_scan_rows(scans: list[Arrays], context_free_cosines: np.ndarray) -> list[Row]:
    """Return a row for each weight and measure, with intervals clustered by context."""
    return [
        row(estimate, weight=weight, measure=measure)
        for weight in (*SCAN_WEIGHTS, DISTANCE_ONLY)
        for measure, estimate in _compute_scan_measures(scans, context_free_cosines, weight)
    ]


def _compute_scan_measures(
    scans: list[Arrays], context_free_cosines: np.ndarray, weight: int | str
) -> Iterator[tuple[str, Estimate]]:
    context_indices = np.repeat(np.arange(len(scans)), len(context_free_cosines))
    comparisons = [_compare_scan_with_minimum(scan, weight) for scan in scans]
    ranks = np.concatenate([comparison.rank for comparison in comparisons])[None]
    yield "overruled", share_of_positions(ranks > 0, context_indices)
    yield "missed", share_of_positions(ranks >= LIST_SIZE, context_indices)
    yield "median_rank", exact(float(np.median(ranks + 1)), "count", ranks.size)
    first_ranks = ranks[0, :ESSAY_POSITION_COUNT]
    yield "hits_in_first", exact((first_ranks < LIST_SIZE).sum(), "count", len(first_ranks))
    for k in LIST_SIZES:
        yield f"top_{k}", estimate_coverage(ranks, k, context_indices)
    for k in (LIST_SIZE, RAD_LIST_SIZE):
        hits = np.concatenate(
            [compute_aware_list_hits(scan, context_free_cosines, weight, k) for scan in scans]
        )
        yield f"aware_{k}", share_of_positions(hits[None], context_indices)
    if isinstance(weight, int):
        hits = np.concatenate(
            [compute_wide_list_hits(scan, context_free_cosines, weight) for scan in scans]
        )
        yield "wide_list", share_of_positions(hits[None], context_indices)
    near_minima_counts = [
        count_within_threshold(
            compute_energies(scan, weight),
            compute_relative_threshold(comparison.lowest, ESSAY_TOLERANCE),
        )
        for scan, comparison in zip(scans, comparisons, strict=True)
    ]
    yield (
        "near_minima",
        estimate_clustered_mean(np.concatenate(near_minima_counts)[None], context_indices, "count"),
    )


def build_step_records(
    scans: list[Arrays], topics: list[str], decode_tokens: Callable[[list[int]], str]
) -> Iterator[Row]:
    """Yield, for each context and goal, the top-k tokens and the minimum at each weight.

    `near_minima` are those at `HIGH_WEIGHT`: their count, and the first few in order of energy.
    """
    for scan in scans:
        top_k_ids = select_top_k(scan["logs"][None], LIST_SIZE)[0]
        energies = {weight: compute_energies(scan, weight) for weight in SCAN_WEIGHTS}
        thresholds = compute_relative_threshold(energies[HIGH_WEIGHT].min(1), ESSAY_TOLERANCE)
        near_counts = count_within_threshold(energies[HIGH_WEIGHT], thresholds).tolist()
        lowest_ids = select_top_k(-energies[HIGH_WEIGHT], STORED_NEAR_MINIMA)
        for index, topic in enumerate(topics):
            describe = partial(_describe_token, scan["logs"], scan["cosines"][index], decode_tokens)
            yield {
                "context": decode_tokens(scan["context"].tolist()),
                "goal": topic,
                "list": list(map(describe, top_k_ids)),
                "minima": {
                    weight: describe(find_minimum(scan["logs"][None], energy[index, None])[0])
                    for weight, energy in energies.items()
                },
                "near_minimum_count": near_counts[index],
                "near_minima": list(map(describe, lowest_ids[index, : near_counts[index]])),
            }


def _describe_token(
    log_probs: np.ndarray,
    cosines: np.ndarray,
    decode_tokens: Callable[[list[int]], str],
    token_id: int,
) -> dict[str, Any]:
    return {
        "word": decode_tokens([int(token_id)]),
        "log": round(float(log_probs[token_id]), 4),
        "cosine": round(float(cosines[token_id]), 4),
        "rank": int(compute_rank(log_probs, token_id)) + 1,
    }
