"""Counting one model's near-minima from its scan."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from offlist.plumbing.store import Arrays
from offlist.search.statistics import (
    compute_relative_threshold,
    compute_shift_free_threshold,
    count_within_threshold,
)


@dataclass(frozen=True)
class NearMinimaCounts:
    """One model's near-minimum counts under each definition of the threshold."""

    relative: np.ndarray  # [positions]
    shift_free: np.ndarray  # [positions]
    is_near_minimum: np.ndarray  # [positions, queries], by the relative definition


def count_near_minima(
    head: Arrays, query_ids: np.ndarray, tolerance: float, rescan: Callable[[int], np.ndarray]
) -> NearMinimaCounts:
    """Count the near-minima at each position among the lowest energies that the scan stored.

    Args:
        head: `head_energies` and `head_actions` [positions, head_size], and `median` [positions].
        query_ids: [positions, queries] token ids to test for being a near-minimum.
        tolerance: The relative tolerance of both definitions.
        rescan: Returns all [actions] energies at a position. It is called only where every stored
            energy is a near-minimum, since there may then be more.
    """
    energies, median = head["head_energies"], head["median"]
    query_energies = np.where(
        head["head_actions"][:, None] == query_ids[..., None], energies[:, None], np.inf
    ).min(-1)
    counts = _count_within_thresholds(energies, query_energies, median, tolerance)
    for position in np.flatnonzero(
        np.maximum(counts.relative, counts.shift_free) == energies.shape[1]
    ):
        energy = rescan(int(position))[None]
        full_counts = _count_within_thresholds(
            energy, energy[:, query_ids[position]], median[[position]], tolerance
        )
        for name, values in vars(full_counts).items():
            getattr(counts, name)[position] = values[0]
    return counts


def _count_within_thresholds(
    energy: np.ndarray, query_energies: np.ndarray, median: np.ndarray, tolerance: float
) -> NearMinimaCounts:
    min_energy = energy.min(1).astype(np.float64)
    threshold = compute_relative_threshold(min_energy, tolerance)
    return NearMinimaCounts(
        count_within_threshold(energy, threshold),
        count_within_threshold(energy, compute_shift_free_threshold(min_energy, median, tolerance)),
        query_energies <= threshold[:, None],
    )
