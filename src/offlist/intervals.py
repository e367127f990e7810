"""Point estimates with 95% intervals, or with the range over seeds."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

CONFIDENCE = 0.95
TAIL_PROBABILITY = (1 - CONFIDENCE) / 2
UNIT_RANGES = {"share": (0.0, 1.0), "points": (-1.0, 1.0), "count": (0.0, math.inf)}


class Estimate(NamedTuple):
    """A value and its interval, from `n` observations. The fields are the tables' columns."""

    value: float
    low: float
    high: float
    n: int
    unit: str  # share, points (a difference of shares), count, ratio or amount
    # Where low and high come from: documents, wilson, seeds, none (an exact value), or undefined
    # (the sample gives no interval, so they are the unit's whole range, which may be infinite).
    interval: str


def exact(value: float, unit: str, n: int = 1) -> Estimate:
    """Return an `Estimate` of `value` without an interval, from `n` observations."""
    return Estimate(float(value), float(value), float(value), n, unit, "none")


def estimate_seed_mean(values: Sequence[float] | np.ndarray, unit: str) -> Estimate:
    """Return the mean of one value per seed, with their minimum and maximum as its interval."""
    low, high = float(np.min(values)), float(np.max(values))
    return Estimate(float(np.mean(values)), low, high, len(values), unit, "seeds")


def estimate_median(values: np.ndarray) -> Estimate:
    """Return the median of [seeds, positions] `values`, with the range of the per-seed medians."""
    medians = estimate_seed_mean(np.median(values, axis=1), "count")
    return medians._replace(value=float(np.median(values)), n=values.shape[1])


def compute_wilson_limits(proportion: float, trial_count: int) -> tuple[float, float]:
    """Return Wilson's interval for a `proportion` of `trial_count` independent trials."""
    z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
    center = proportion + z * z / (2 * trial_count)
    half_width = (
        z
        * (proportion * (1 - proportion) / trial_count + z * z / (4 * trial_count * trial_count))
        ** 0.5
    )
    scale = 1 + z * z / trial_count
    # The outer bounds keep rounding from pushing a limit past the proportion.
    return (
        min(proportion, max(0.0, (center - half_width) / scale)),
        max(proportion, min(1.0, (center + half_width) / scale)),
    )


def get_unit_range(unit: str) -> tuple[float, float]:
    """Return the lowest and the highest value that an estimate in `unit` can have."""
    return UNIT_RANGES.get(unit, (-math.inf, math.inf))


def estimate_clustered_mean(values: np.ndarray, documents: np.ndarray, unit: str) -> Estimate:
    """Return the mean of `values`, with a cluster-jackknife t interval.

    Args:
        values: [seeds, positions]. The seeds are averaged at each position.
        documents: [positions] cluster labels.
        unit: See `Estimate`. The interval stays within the unit's range.
    """
    position_means = values.mean(0, dtype=np.float64)
    mean, position_count = float(position_means.mean()), len(documents)
    minimum, maximum = get_unit_range(unit)
    if values.max() > maximum:  # a cost can exceed the total that it is a fraction of
        maximum = math.inf
    undefined = Estimate(mean, minimum, maximum, position_count, unit, "undefined")
    totals, sizes = _sum_by_cluster(position_means, documents)
    if len(sizes) < 2 or not math.isfinite(mean):
        return undefined
    if math.isinf(maximum) and np.ptp(position_means) == 0:
        return undefined  # neither a variance nor a range limits the mean
    # The design effect is at least 1.
    variance = max(
        _compute_jackknife_variance(totals, sizes), position_means.var(ddof=1) / position_count
    )
    margin = _compute_t_quantile(_compute_degrees_of_freedom(sizes)) * math.sqrt(variance)
    low, high = max(mean - margin, minimum), min(mean + margin, maximum)
    if unit == "count":
        # A count's standard error grows with its mean. Solve high = mean + margin * high / mean,
        # up to twice the margin.
        high = mean + margin / max(1 - margin / mean, 0.5)
    estimate = Estimate(mean, low, high, position_count, unit, "documents")
    if math.isinf(maximum):
        return estimate
    return _apply_minimum_margin(estimate, position_means, documents)


def share_of_positions(hits: np.ndarray, documents: np.ndarray | None) -> Estimate:
    """Return the proportion of true `hits`, with Korn and Graubard's interval.

    Args:
        hits: [seeds, positions] booleans.
        documents: [positions] cluster labels. With None the positions are independent, and the
            interval is Wilson's.
    """
    proportion, position_count = float(hits.mean()), hits.shape[1]
    if documents is None:
        low, high = compute_wilson_limits(proportion, position_count)
        return Estimate(proportion, low, high, position_count, "share", "wilson")
    position_means = hits.mean(0, dtype=np.float64)
    totals, sizes = _sum_by_cluster(position_means, documents)
    if len(sizes) < 2:
        return Estimate(proportion, 0.0, 1.0, position_count, "share", "undefined")
    low = high = proportion
    if 0 < proportion < 1:
        low, high = _compute_korn_graubard_limits(proportion, totals, sizes)
    estimate = Estimate(proportion, low, high, position_count, "share", "documents")
    return _apply_minimum_margin(estimate, position_means, documents)


def estimate_coverage(ranks: np.ndarray, list_size: int, documents: np.ndarray | None) -> Estimate:
    """Return the proportion of the 0-based [seeds, positions] `ranks` below `list_size`."""
    return share_of_positions(ranks < list_size, documents)


def _sum_by_cluster(values: np.ndarray, documents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each document's total of `values` and its position count."""
    _, cluster_indices, sizes = np.unique(documents, return_inverse=True, return_counts=True)
    return np.bincount(cluster_indices, values), sizes


def _compute_jackknife_variance(totals: np.ndarray, sizes: np.ndarray) -> float:
    """Return the delete-one-cluster (CR3) variance of `totals.sum() / sizes.sum()`."""
    mean = totals.sum() / sizes.sum()
    deviations = (totals - mean * sizes) / (sizes.sum() - sizes)
    return float((len(sizes) - 1) / len(sizes) * (deviations @ deviations))


def _compute_degrees_of_freedom(sizes: np.ndarray) -> float:
    """Return Kish's effective cluster count minus 1, which is `len(sizes) - 1` at equal sizes."""
    weights = sizes / sizes.sum()
    return max(1.0, float(1 / (weights @ weights)) - 1)


def _compute_t_quantile(degrees_of_freedom: float) -> float:
    # Imported lazily: SciPy's import takes longer than an audit without `documents`.
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, 1 - TAIL_PROBABILITY))


def _apply_minimum_margin(
    estimate: Estimate, position_means: np.ndarray, documents: np.ndarray
) -> Estimate:
    """Widen a bounded estimate whose variance is zero or comes from only a few documents.

    If all values are equal, the design effect is unknown, so each document counts as one trial:
    up to the Clopper-Pearson limit for 0 events, other documents may have any value in the unit's
    range. That margin is divided by 1 + the number of documents with a value off the median.
    """
    varying_count = len(np.unique(documents[position_means != np.median(position_means)]))
    fraction = (1 - TAIL_PROBABILITY ** (1 / len(np.unique(documents)))) / (1 + varying_count)
    mean = estimate.value
    low, high = (mean + fraction * (limit - mean) for limit in get_unit_range(estimate.unit))
    return estimate._replace(low=min(estimate.low, low), high=max(estimate.high, high))


def _compute_korn_graubard_limits(
    proportion: float, totals: np.ndarray, sizes: np.ndarray
) -> tuple[float, float]:
    """Return the Clopper-Pearson limits at the effective sample size, for 0 < proportion < 1."""
    from scipy.special import betaincinv

    position_count = int(sizes.sum())
    binomial_variance = proportion * (1 - proportion) / position_count
    design_effect = max(1.0, _compute_jackknife_variance(totals, sizes) / binomial_variance)
    cluster_quantile = _compute_t_quantile(_compute_degrees_of_freedom(sizes))
    quantile_ratio = _compute_t_quantile(position_count - 1) / cluster_quantile
    effective_size = position_count / design_effect * quantile_ratio**2
    successes, failures = effective_size * proportion, effective_size * (1 - proportion)
    return (
        float(betaincinv(successes, failures + 1, TAIL_PROBABILITY)),
        float(betaincinv(successes + 1, failures, 1 - TAIL_PROBABILITY)),
    )
