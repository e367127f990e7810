"""Means, proportions and paired differences over prompts, with 95% intervals.

NaN marks a missing value, such as the perplexity of an empty reply. It is left out, and the
estimate's `n` counts the rest.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from offlist.intervals import (
    Estimate,
    estimate_clustered_mean,
    get_unit_range,
    share_of_positions,
)


def estimate_mean(
    values: ArrayLike, unit: str = "amount", clusters: ArrayLike | None = None
) -> Estimate:
    """Return the mean of the 1-D `values`, with a t interval.

    Args:
        unit: See `Estimate`.
        clusters: A label for each value, equal where values are dependent, as the steps of one
            text are. By default each value is an independent prompt.
    """
    values = np.asarray(values, np.float64)
    is_present = ~np.isnan(values)
    if not is_present.any():
        return Estimate(math.nan, *get_unit_range(unit), 0, unit, "undefined")
    labels = _get_cluster_labels(len(values), clusters)
    return estimate_clustered_mean(values[None, is_present], labels[is_present], unit)


def estimate_proportion(hits: ArrayLike, clusters: ArrayLike | None = None) -> Estimate:
    """Return the proportion of true values in the 1-D `hits`. See `estimate_mean`."""
    hits = np.asarray(hits, bool)
    if not len(hits):
        return estimate_mean([], "share")
    return share_of_positions(hits[None], _get_cluster_labels(len(hits), clusters))


def estimate_paired_difference(
    values: ArrayLike, baseline_values: ArrayLike, clusters: ArrayLike | None = None
) -> Estimate:
    """Return the mean of `values` minus `baseline_values`, which are paired by index.

    The unit is "points" if both are boolean, and "amount" otherwise.
    """
    pairs = np.stack([np.asarray(values), np.asarray(baseline_values)])
    unit = "points" if pairs.dtype == bool else "amount"
    with np.errstate(invalid="ignore"):  # two rewards of -inf have no difference
        return estimate_mean(np.subtract(*pairs.astype(np.float64)), unit, clusters)


def _get_cluster_labels(value_count: int, clusters: ArrayLike | None) -> np.ndarray:
    return np.arange(value_count) if clusters is None else np.asarray(clusters)
