"""Top-k reranking compared with the exact minimum, on [positions, actions] arrays.

An action's rank is its 0-based index in descending order of score, with ties to the lower action.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from offlist.search.groups import LONG_ROW_LENGTH, GroupedExtrema, count_true


@dataclass(frozen=True)
class Comparison:
    """One row per position. The top-k list contains the minimum if and only if `rank < k`."""

    minimum: np.ndarray  # the action with the lowest energy; ties go to the lower rank
    lowest: np.ndarray  # its energy
    rank: np.ndarray  # its rank by score
    picks: np.ndarray  # [positions, list sizes]: the action that reranking picks
    regret: np.ndarray  # [positions, list sizes]: that action's energy minus `lowest`


def gather_per_row(values: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Return `values[i, actions[i]]` for each row i, with shape [positions]."""
    return gather_columns(values, actions[:, None])[:, 0]


def gather_columns(values: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Return `np.take_along_axis(values, actions, 1)`, [positions, n], at a third of its cost."""
    return values.take(actions + np.arange(0, values.size, values.shape[1])[:, None])


def build_groups(scores: np.ndarray, size: int) -> GroupedExtrema:
    """Split each row into enough groups that two of its top `size` actions seldom share one."""
    return GroupedExtrema(scores, max(4 * size, min(1024, scores.shape[1] // 4), 16))


def select_top_k(scores: np.ndarray, size: int) -> np.ndarray:
    """Return each row's `size` highest-scoring actions, in order of rank.

    The result is [positions, min(size, actions)].
    """
    if scores.shape[1] <= 4 * size:
        return _stable_argsort_prefix(-scores, size)
    return select_top_k_from_groups(build_groups(scores, size), size)


def select_top_k_from_groups(groups: GroupedExtrema, size: int) -> np.ndarray:
    """Return what `select_top_k` does, from the precomputed group maxima of the scores."""
    # `size` groups have a maximum >= this threshold, so all top-k scores are >= it too.
    threshold = np.partition(groups.extrema, -size, axis=1)[:, -size]
    *matches, skipped_rows = groups.find_matches(threshold, 2 * size + 64)
    parts = [matches]
    # Masks and half precision can tie most of a row at the threshold; keep the first `size` ties.
    for row in skipped_rows:
        scores = groups.get_row(row)
        above_ids, tied_ids = (
            np.flatnonzero(scores > threshold[row]),
            np.flatnonzero(scores == threshold[row]),
        )
        parts += [
            [np.full(len(ids), row), ids, scores[ids]] for ids in (above_ids, tied_ids[:size])
        ]
    rows, actions, values = map(np.concatenate, zip(*parts, strict=True))
    # A stable sort keeps tied scores in action order. It is fastest on a narrow integer dtype.
    order = rows.astype(np.min_scalar_type(len(threshold))).argsort(kind="stable")
    counts = np.bincount(rows)
    is_filled = np.arange(counts.max()) < counts[:, None]
    keys, candidates = (
        np.full(is_filled.shape, np.inf, values.dtype),
        np.zeros(is_filled.shape, np.intp),
    )
    keys[is_filled], candidates[is_filled] = -values[order], actions[order]
    return gather_columns(candidates, _stable_argsort_prefix(keys, size))


def _stable_argsort_prefix(keys: np.ndarray, size: int) -> np.ndarray:
    """Return the first `size` columns of a stable argsort, which is slow and run only on ties."""
    order = keys.argsort(1)[:, : size + 1]
    sorted_keys = gather_columns(keys, order)
    has_tie = (sorted_keys[:, 1:] == sorted_keys[:, :-1]).any(1)
    order[has_tie] = keys[has_tie].argsort(1, kind="stable")[:, : size + 1]
    return order[:, :size]


def compute_rank(scores: np.ndarray, action: Any) -> Any:
    """Return the rank of `action` in one row of `scores`, by counting instead of sorting."""
    action_score = scores[action]
    return np.count_nonzero(scores[:action] >= action_score) + np.count_nonzero(
        scores[action:] > action_score
    )


def compute_row_ranks(scores: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Return the rank of `actions[i]` in `scores[i]` for each row i, with shape [positions]."""
    if scores.shape[1] >= LONG_ROW_LENGTH:
        return np.fromiter(map(compute_rank, scores, actions), np.int64, len(scores))
    action_score = gather_per_row(scores, actions)[:, None]
    is_equal = scores == action_score
    rank = count_true(scores > action_score)
    if np.count_nonzero(is_equal) > len(is_equal):
        tied_rows = np.flatnonzero(count_true(is_equal) > 1)
        rank[tied_rows] += count_true(
            is_equal[tied_rows] & (np.arange(scores.shape[1]) < actions[tied_rows, None])
        )
    return rank


def find_minimum(scores: np.ndarray, energy: np.ndarray) -> np.ndarray:
    """Return each row's lowest-energy action, with shape [positions]. Ties go to the lower rank."""
    minimum = energy.argmin(1)
    is_lowest = energy == gather_per_row(energy, minimum)[:, None]
    if np.count_nonzero(is_lowest) > len(is_lowest):
        best_score = np.where(is_lowest, scores, -np.inf).max(1, keepdims=True)
        minimum = (is_lowest & (scores == best_score)).argmax(1)
    return minimum


def rerank_candidates(
    candidate_ids: np.ndarray, energy: np.ndarray, list_sizes: Sequence[int]
) -> np.ndarray:
    """Return the lowest-energy action among the first k candidates, for each k in `list_sizes`.

    `candidate_ids` is [positions, n], in order of rank. The result is [positions, list sizes].
    """
    candidate_energy = gather_columns(energy, candidate_ids)
    best_ranks = np.stack([candidate_energy[:, :size].argmin(1) for size in list_sizes], axis=1)
    return gather_columns(candidate_ids, best_ranks)


def compare_with_minimum(
    scores: np.ndarray,
    energy: np.ndarray,
    list_sizes: Sequence[int],
    candidate_ids: np.ndarray | None = None,
) -> Comparison:
    """Compare top-k reranking with exhaustive search, for each k in `list_sizes`.

    Pass `candidate_ids`, from `select_top_k`, to reuse one top-k selection for several energies.
    """
    if candidate_ids is None:
        candidate_ids = select_top_k(scores, max(list_sizes))
    minimum = find_minimum(scores, energy)
    min_energy = gather_per_row(energy, minimum).astype(np.float64)
    picks = rerank_candidates(candidate_ids, energy, list_sizes)
    regret = gather_columns(energy, picks) - min_energy[:, None]
    return Comparison(minimum, min_energy, compute_row_ranks(scores, minimum), picks, regret)


def compute_relative_threshold(min_energy: np.ndarray, tolerance: float) -> np.ndarray:
    """Return the essay's near-minimum threshold, `min_energy + tolerance * |min_energy|`.

    It is not shift-invariant: adding a constant to the energy changes which actions are below it.
    """
    return min_energy + tolerance * np.abs(min_energy)


def compute_shift_free_threshold(
    min_energy: np.ndarray, median: np.ndarray, tolerance: float
) -> np.ndarray:
    """Return the shift-invariant threshold at the fraction `tolerance` from minimum to median."""
    return min_energy + tolerance * (median - min_energy)


def round_down(threshold: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Round `threshold` down to `dtype`, so that comparing with it needs no float64 copy."""
    rounded = np.minimum(threshold, np.finfo(dtype).max).astype(dtype)
    return np.where(rounded > threshold, np.nextafter(rounded, -np.inf), rounded)


def count_within_threshold(energy: np.ndarray, threshold: np.ndarray) -> np.ndarray:
    """Count each row's energies <= its float64 `threshold`, the minimum included."""
    return count_true(energy <= round_down(threshold, energy.dtype)[:, None])
