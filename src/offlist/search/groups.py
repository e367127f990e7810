"""Threshold queries on long rows through per-group extrema, which avoid a second full scan."""

from copy import copy
from typing import NamedTuple, Self

import numpy as np

# Larger groups leave fewer extrema to search, but more values to read in each matching group.
MAX_GROUP_SIZE = 16
# Up to the first length a row's count fits in uint8; from the second, a loop over rows is fastest.
SHORT_ROW_LENGTH, LONG_ROW_LENGTH = 255, 4096


def count_true(mask: np.ndarray) -> np.ndarray:
    """Count the true values in each row of a 2-D boolean `mask`; return int64 of shape [rows].

    Several times faster than `np.count_nonzero` with an axis, which sums bytes.
    """
    if mask.shape[1] <= SHORT_ROW_LENGTH:
        return np.einsum("ij->i", mask.view(np.uint8)).astype(np.int64)
    if mask.shape[1] >= LONG_ROW_LENGTH:
        return np.array([np.count_nonzero(row) for row in mask], np.int64)
    return np.bitwise_count(np.packbits(mask, axis=1)).sum(1, dtype=np.int64)


class ThresholdMatches(NamedTuple):
    """The matches in coordinate format: `rows`, `actions` and `values` have one entry each."""

    rows: np.ndarray
    actions: np.ndarray
    values: np.ndarray
    skipped_rows: np.ndarray  # rows without entries, as they have too many matching groups


class GroupedExtrema:
    """The maximum of each group of a row, or with `use_minimum` the minimum.

    `values` is [rows, actions] and `extrema` is [rows, group_count]. Action a is in group
    a mod `group_count`, so a row reshapes to [layers, groups], which NumPy reduces at memory
    bandwidth. A NaN propagates to its group's extremum.
    """

    def __init__(self, values: np.ndarray, min_groups: int, use_minimum: bool = False) -> None:
        row_count, self.row_length = values.shape
        reduction = np.minimum if use_minimum else np.maximum
        self._compare = np.less_equal if use_minimum else np.greater_equal
        self._values, self._row_indices = np.ascontiguousarray(values), np.arange(row_count)
        layer_count = max(1, min(MAX_GROUP_SIZE, self.row_length // min_groups))
        self.group_count = self.row_length // layer_count
        full_layers, last_layer = (
            values[:, : layer_count * self.group_count],
            values[:, layer_count * self.group_count :],
        )
        self.extrema = reduction.reduce(
            full_layers.reshape(row_count, layer_count, self.group_count), axis=1
        )
        last_layer_extrema = self.extrema[:, : last_layer.shape[1]]
        reduction(last_layer_extrema, last_layer, out=last_layer_extrema)

    def select_rows(self, rows: np.ndarray) -> Self:
        """Return a shallow copy restricted to `rows`, reindexed from 0. No values are copied."""
        subset = copy(self)
        subset._row_indices, subset.extrema = self._row_indices[rows], self.extrema[rows]
        return subset

    def get_row(self, index: int) -> np.ndarray:
        """Return all values of row `index`, with shape [actions]."""
        return self._values[self._row_indices[index]]

    def find_matches(self, threshold: np.ndarray, max_groups: int) -> ThresholdMatches:
        """Find every value >= its row's `threshold` (<= with `use_minimum`).

        `threshold` is [rows]. A row with more than `max_groups` matching groups is returned in
        `skipped_rows`, for the caller to scan in full.
        """
        is_matching_group = self._compare(self.extrema, threshold[:, None])
        counts = count_true(is_matching_group)
        skipped_rows = np.flatnonzero(counts > max_groups)
        is_matching_group[skipped_rows], counts[skipped_rows] = False, 0
        rows = np.arange(len(counts)).repeat(counts)
        groups = np.flatnonzero(is_matching_group) - rows * self.group_count
        layer_offsets = np.arange(0, self.row_length, self.group_count)
        group_offsets = self._row_indices[rows] * self.row_length + groups
        members = self._values.take(layer_offsets[:, None] + group_offsets, mode="clip")
        is_match = self._compare(members, threshold[rows])
        # The last layer may be short, so drop the members that were read past its end.
        is_match[-1] &= groups < self.row_length - layer_offsets[-1]
        match_indices = np.flatnonzero(is_match)
        layer_indices = match_indices // max(1, len(rows))
        group_indices = match_indices - layer_indices * len(rows)
        return ThresholdMatches(
            rows[group_indices],
            layer_offsets[layer_indices] + groups[group_indices],
            members.take(match_indices),
            skipped_rows,
        )
