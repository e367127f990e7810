"""Bounds that follow from the weight of a tail, as `summaries` defines both."""

import numpy as np

from offlist.search.groups import count_true

# Unbounded exponents are clipped to this value, whose exponentials still sum within float64.
MAX_EXPONENT = 300
# A weight is summed in float32, so a count that is derived from it has this relative margin.
WEIGHT_TOLERANCE = 1e-4


def compute_clipped_exp(exponents: np.ndarray) -> np.ndarray:
    """Return exp(`exponents`) without overflow."""
    return np.exp(np.minimum(exponents, MAX_EXPONENT))


def bound_weight(
    weight: np.ndarray, max_count: np.ndarray | int, power: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Bound Σ w^`power` over at most `max_count` values w in [0, 1] whose sum is `weight`.

    One of the values must be 1, unless there is none. By convexity, the extremes are equal values,
    and values that are all 0 or 1.
    """
    count = np.maximum(max_count, 1)
    uniform_weight = np.where(power == 1, weight, count * (weight / count) ** power)
    lower = np.maximum(np.minimum(weight, uniform_weight), np.minimum(weight, 1))
    return lower, np.maximum(weight, uniform_weight)


def bound_count(
    weight: np.ndarray, exponent: np.ndarray, max_count: np.ndarray | int
) -> np.ndarray:
    """Return how many values of a sum `weight` can be at least exp(-`exponent`)."""
    count = (weight * (1 + WEIGHT_TOLERANCE) + 1e-30) * compute_clipped_exp(exponent)
    return np.minimum(count, max_count).astype(np.int64)


def bound_tail_weight(
    summaries: np.ndarray, tail_size: int, temperature: float
) -> tuple[np.ndarray, np.ndarray]:
    """Bound the weight of the tail's scores at `temperature`, relative to the head's last score."""
    weight, power = summaries["tail_weight"], summaries["temperature"] / temperature
    lower, upper = bound_weight(weight + 1, tail_size + 1, power)
    is_exact = (power == 1) | (summaries["scores"][:, -1] == -np.inf) | (tail_size == 0)
    # Below this weight, the float32 sum or the addition of 1 may have lost the whole tail.
    upper = np.maximum(upper - 1, tail_size * (1e-15 / max(tail_size, 1)) ** power)
    return np.where(is_exact, weight, lower - 1), np.where(is_exact, weight, upper)


def count_tail_scores(summaries: np.ndarray, tail_size: int, min_score: np.ndarray) -> np.ndarray:
    """Return an upper bound on the number of the tail's finite scores that are >= `min_score`."""
    last_score = summaries["scores"][:, -1].astype(np.float64)
    is_possible = (last_score > -np.inf) & (last_score >= min_score)
    gap = np.subtract(last_score, min_score, out=np.zeros_like(last_score), where=is_possible)
    count = bound_count(summaries["tail_weight"], gap / summaries["temperature"], tail_size)
    return np.where(is_possible, count, 0)


def bound_truncation_size(
    summaries: np.ndarray, tail_size: int, rule: str, fraction: float, temperature: float
) -> tuple[np.ndarray, np.ndarray]:
    """Bound the length of each position's list, for `rule` "top_p" or "min_p" at `fraction`."""
    scores = summaries["scores"].astype(np.float64)
    if rule == "min_p":
        min_score = scores[:, 0] + (temperature * np.log(fraction) if fraction else -np.inf)
        head_count = count_true((scores >= min_score[:, None]) & (scores > -np.inf))
        return head_count, head_count + count_tail_scores(summaries, tail_size, min_score)

    weights, sizes = np.exp((scores - scores[:, :1]) / temperature), []
    suffix_weights = weights[:, ::-1].cumsum(1)[:, ::-1]
    tail_bounds = bound_tail_weight(summaries, tail_size, temperature)
    for is_upper, relative_weight in enumerate(tail_bounds):
        tail_weight = relative_weight * weights[:, -1]
        dropped_weight = (1 - fraction) * (suffix_weights[:, 0] + tail_weight)
        head_count = count_true(suffix_weights + tail_weight[:, None] > dropped_weight[:, None])
        # The kept part of the tail is shortest if its scores equal the head's last, and longest if
        # all of the tail's scores are equal.
        unit_weight = tail_weight / max(tail_size, 1) if is_upper else weights[:, -1]
        tail_count = (tail_weight - dropped_weight).clip(0) / unit_weight.clip(1e-300)
        sizes.append(head_count.clip(1) + np.ceil(tail_count.clip(max=tail_size)).astype(np.int64))
    return sizes[0], sizes[1]
