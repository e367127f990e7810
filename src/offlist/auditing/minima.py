"""Each row's minimum and its rank: by group extrema for long rows, otherwise by a full scan."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from offlist.auditing.inputs import check_values
from offlist.search.groups import LONG_ROW_LENGTH, GroupedExtrema
from offlist.search.statistics import (
    build_groups,
    compute_rank,
    compute_relative_threshold,
    compute_row_ranks,
    count_within_threshold,
    find_minimum,
    gather_columns,
    gather_per_row,
    round_down,
    select_top_k,
    select_top_k_from_groups,
)

# If more than this fraction of a row's groups match, scanning the whole row is faster.
MAX_MATCHING_GROUP_FRACTION = 1 / 16


class MinimumLocation(NamedTuple):
    minimum: np.ndarray  # [positions]: the lowest-energy action
    rank: np.ndarray  # [positions]: its rank by score
    near_minima: np.ndarray  # [positions]: the number of actions within the tolerance
    regret: np.ndarray  # [list sizes]: summed over the positions


def locate_minima(
    scores: np.ndarray,
    energy: np.ndarray,
    sizes: Sequence[int],
    tolerance: float,
    position_indices: np.ndarray,
) -> MinimumLocation:
    """Return each row's minimum, its rank and its near-minimum count, and the total regret.

    The regret is summed over the rows, for each list size in `sizes`.
    `scores` and `energy` are [positions, actions]. `position_indices` holds each row's index in the
    input, for error messages.
    """
    locate = _locate_by_groups if scores.shape[1] >= LONG_ROW_LENGTH else _locate_by_full_scan
    return locate(scores, energy, np.array(sizes), tolerance, position_indices)


def _locate_by_groups(
    scores: np.ndarray,
    energy: np.ndarray,
    sizes: np.ndarray,
    tolerance: float,
    position_indices: np.ndarray,
) -> MinimumLocation:
    """Read each array once, and again only the rows where too many groups match."""
    row_count, action_count = scores.shape
    # Reduce the energies first, while they are still in the CPU cache from the caller's pass.
    energy_groups = GroupedExtrema(energy, LONG_ROW_LENGTH // 4, use_minimum=True)
    score_groups = build_groups(scores, sizes.max(where=sizes < action_count, initial=1))
    check_values(score_groups.extrema, energy_groups.extrema, position_indices)
    min_energy = energy_groups.extrema.min(1).astype(np.float64)
    threshold = compute_relative_threshold(min_energy, tolerance)
    rows, actions, values, skipped_rows = energy_groups.find_matches(
        round_down(threshold, energy.dtype),
        int(MAX_MATCHING_GROUP_FRACTION * energy_groups.group_count),
    )
    near_counts, minimum = np.bincount(rows, minlength=row_count), np.empty(row_count, np.intp)
    for row in skipped_rows:
        near_counts[row] = count_within_threshold(energy[row, None], threshold[row, None])[0]
    is_lowest = values == min_energy[rows]
    minimum[rows[is_lowest]] = actions[is_lowest]
    for row in np.flatnonzero(np.bincount(rows[is_lowest], minlength=row_count) != 1):
        minimum[row] = find_minimum(scores[row, None], energy[row, None])[0]

    argmin_score = gather_per_row(scores, minimum)
    rows, actions, values, skipped_rows = score_groups.find_matches(
        argmin_score, int(MAX_MATCHING_GROUP_FRACTION * score_groups.group_count)
    )
    rank = np.bincount(
        rows[(values > argmin_score[rows]) | (actions < minimum[rows])], minlength=row_count
    )
    for row in skipped_rows:
        rank[row] = compute_rank(scores[row], minimum[row])

    regret = np.zeros(len(sizes))
    for rows, is_missed in _group_rows_by_missed_lists(rank, sizes):
        candidate_ids = select_top_k_from_groups(
            score_groups.select_rows(rows), sizes[is_missed].max()
        )
        candidate_energy = energy.take(rows[:, None] * action_count + candidate_ids)
        regret[is_missed] += [
            (candidate_energy[:, :k].min(1) - min_energy[rows]).sum() for k in sizes[is_missed]
        ]
    return MinimumLocation(minimum, rank, near_counts, regret)


def _locate_by_full_scan(
    scores: np.ndarray,
    energy: np.ndarray,
    sizes: np.ndarray,
    tolerance: float,
    position_indices: np.ndarray,
) -> MinimumLocation:
    minimum = find_minimum(scores, energy)
    min_energy = gather_per_row(energy, minimum).astype(np.float64)
    if np.isnan(scores.max()) or not np.isfinite(min_energy).all():
        check_values(scores, energy, position_indices)
    near_counts = count_within_threshold(energy, compute_relative_threshold(min_energy, tolerance))
    rank, regret = compute_row_ranks(scores, minimum), np.zeros(len(sizes))
    for rows, is_missed in _group_rows_by_missed_lists(rank, sizes):
        list_minima = _compute_list_minima(
            scores.take(rows, 0), energy.take(rows, 0), sizes[is_missed]
        )
        regret[is_missed] += [
            (list_minimum - min_energy[rows]).sum() for list_minimum in list_minima
        ]
    return MinimumLocation(minimum, rank, near_counts, regret)


def _group_rows_by_missed_lists(
    rank: np.ndarray, sizes: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (rows, mask over `sizes`) for each set of lists that miss. Only a miss has regret."""
    miss_counts = np.sort(sizes).searchsorted(rank, side="right")
    for count in range(1, len(sizes) + 1):
        if len(rows := np.flatnonzero(miss_counts == count)):
            yield rows, sizes <= rank[rows[0]]


def _compute_list_minima(
    scores: np.ndarray, energy: np.ndarray, sizes: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield each row's lowest energy on the top-k list, for each k in `sizes`.

    Sorting the scores is far cheaper than an argsort, and gives each list's cutoff score. Only rows
    whose best action is tied across the cutoff need the exact list.
    """
    action_count = scores.shape[1]
    is_short = action_count < 4 * sizes.max() + 256
    top_scores = scores if is_short else _select_largest_values(scores, sizes.max() + 1)
    sorted_scores = np.sort(top_scores, axis=1)
    for size in sizes:
        cutoff, next_score = sorted_scores[:, -size], sorted_scores[:, -size - 1]
        # +inf off the list and −inf on it. `np.where` is slower, as it branches at every action.
        buffer = np.subtract(scores < cutoff[:, None], 0.5, dtype=energy.dtype)
        masked_energy = np.maximum(energy, np.multiply(buffer, np.inf, out=buffer), out=buffer)
        best_action = masked_energy.argmin(1)
        min_energy = gather_per_row(masked_energy, best_action)
        is_ambiguous = (cutoff == next_score) & (gather_per_row(scores, best_action) == cutoff)
        if is_ambiguous.any():
            min_energy[is_ambiguous] = gather_columns(
                energy[is_ambiguous], select_top_k(scores[is_ambiguous], size)
            ).min(1)
        yield min_energy


def _select_largest_values(scores: np.ndarray, count: int) -> np.ndarray:
    return np.partition(scores, -count, axis=1)[:, -count:]
