"""An audit from position summaries: exact where they determine a statistic, otherwise bounds."""

from typing import NamedTuple

import numpy as np

from offlist.auditing.arrays import aggregate_blocks
from offlist.auditing.measures import Columns
from offlist.auditing.options import AuditOptions
from offlist.auditing.result import Audit
from offlist.auditing.tail_bounds import (
    bound_count,
    bound_tail_weight,
    bound_truncation_size,
    bound_weight,
    compute_clipped_exp,
    count_tail_scores,
)
from offlist.plumbing.errors import OfflistError
from offlist.search.groups import count_true
from offlist.search.statistics import compute_relative_threshold, gather_per_row

HEAD_VALUES_PER_BLOCK = 2**19


class EnergyBounds(NamedTuple):
    """What a block of summaries says about the energies."""

    upper: np.ndarray  # [positions, head_size]; +inf for an action that was not evaluated
    lower: np.ndarray  # [positions, head_size]; equal to `upper` for an evaluated action
    unevaluated_tail: np.ndarray  # [positions]: a lower bound for the tail's unevaluated actions
    tail_size: int


def audit_summaries(summaries: np.ndarray, action_count: int, options: AuditOptions) -> Audit:
    """Audit an array of position summaries. A bound's name ends in `_at_least` or `_at_most`."""
    invalid_positions_by_cause = {
        "the scores hold NaN, or the processed ones hold +inf or no finite value": np.isnan(
            summaries["min_energy"]
        ),
        "the highest score is not finite, and `top_p` and `min_p` need logits": (
            ~np.isfinite(summaries["scores"][:, 0]) & bool(options.truncations)
        ),
    }
    for cause, is_invalid in invalid_positions_by_cause.items():
        if is_invalid.any():
            raise OfflistError(f"At position {is_invalid.argmax()}, {cause}.")
    block_size = max(1, HEAD_VALUES_PER_BLOCK // summaries["scores"].shape[1])
    blocks = (
        (action_count, _measure_block(summaries[start : start + block_size], action_count, options))
        for start in range(0, len(summaries), block_size)
    )
    return aggregate_blocks(blocks, options)


def _measure_block(
    summaries: np.ndarray, action_count: int, options: AuditOptions
) -> tuple[Columns, Columns]:
    energies, max_reward = summaries["energies"], summaries["max_weighted_reward"]
    is_unevaluated = np.isnan(energies)
    bounds = EnergyBounds(
        np.where(is_unevaluated, np.inf, energies),
        np.where(is_unevaluated, _bound_energy(summaries["scores"], max_reward[:, None]), energies),
        _bound_energy(summaries["unevaluated_score"], max_reward),
        action_count - energies.shape[1],
    )
    temperature = float(options.temperature or 1)
    sizes = [
        bound_truncation_size(summaries, bounds.tail_size, rule, fraction, temperature)
        for rule, fraction in options.truncations
    ]
    columns = {name: summaries[name] for name in ("minimum", "rank")}
    columns |= _name_bounds("rank", _bound_rank(summaries, bounds))
    columns |= _name_bounds("near_minima", _bound_near_minima(summaries, bounds, options.tolerance))
    for index, size_bounds in enumerate(sizes):
        columns |= _name_bounds(f"size_{index}", size_bounds)
    regrets = np.array([_bound_regret(summaries, bounds, k) for k in options.list_sizes])
    sums = _name_bounds("regret", tuple(regrets.sum(2).T))
    if options.mass:
        for side, mass in enumerate(_bound_mass(summaries, bounds, temperature)):
            suffix, head_size = ("at_least", "at_most")[side], energies.shape[1]
            columns_by_size = np.minimum(np.arange(action_count), head_size)
            columns_by_size[-1] = head_size + 1
            sums[f"mass_by_size_{suffix}"] = mass.sum(0)[columns_by_size]
            sums[f"truncated_mass_{suffix}"] = np.array(
                [gather_per_row(mass, columns_by_size[size[side] - 1]).sum() for size in sizes]
            )
    return columns, sums


def _name_bounds(name: str, bounds: tuple[np.ndarray, ...]) -> Columns:
    return {f"{name}_at_least": bounds[0], f"{name}_at_most": bounds[1]}


def _bound_energy(scores: np.ndarray, max_weighted_reward: np.ndarray) -> np.ndarray:
    """Return the lowest energy that unevaluated actions with these `scores` can have."""
    lower = np.full(scores.shape, np.inf)
    return np.subtract(-scores, max_weighted_reward, out=lower, where=scores > -np.inf)


def _bound_rank(summaries: np.ndarray, bounds: EnergyBounds) -> tuple[np.ndarray, np.ndarray]:
    rank, best, ranks = summaries["rank"], summaries["min_energy"], np.arange(bounds.lower.shape[1])
    could_win = (bounds.lower < best[:, None]) | (
        (bounds.lower == best[:, None]) & (ranks < rank[:, None])
    )
    candidate_ranks = np.where(could_win, ranks, rank[:, None])
    first, last = np.minimum(candidate_ranks.min(1), rank), np.maximum(candidate_ranks.max(1), rank)
    could_tail_win = (bounds.unevaluated_tail < best) | (
        (bounds.unevaluated_tail == best) & (summaries["unevaluated_rank"] < rank)
    )
    min_score = -best - summaries["max_weighted_reward"]
    last_tail_rank = ranks[-1] + count_tail_scores(summaries, bounds.tail_size, min_score)
    return (
        np.where(could_tail_win, np.minimum(first, summaries["unevaluated_rank"]), first),
        np.where(could_tail_win, np.maximum(last, last_tail_rank), last),
    )


def _bound_near_minima(
    summaries: np.ndarray, bounds: EnergyBounds, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    best, tail_energies = summaries["min_energy"], summaries["tail_energies"]
    lowest = np.minimum.reduce([bounds.lower.min(1), bounds.unevaluated_tail, best]).clip(-1e300)
    # The threshold is piecewise linear in the minimum with a kink at 0, so these give its extrema.
    thresholds = compute_relative_threshold(
        np.stack([lowest, best, np.clip(0, lowest, best)]), tolerance
    )
    low, high = thresholds.min(0), thresholds.max(0)
    at_least = count_true(np.hstack([bounds.upper, tail_energies]) <= low[:, None])
    gap = (high - tail_energies[:, 0]) / summaries["temperature"]
    evaluated_count = np.where(
        tail_energies[:, -1] <= high,
        bound_count(summaries["tail_energy_weight"], gap, summaries["tail_count"]),
        count_true(tail_energies <= high[:, None]),
    )
    min_score = -high - summaries["max_weighted_reward"]
    # The tail's scores that can reach `min_score` include those of its evaluated first ranks.
    unevaluated_count = count_tail_scores(summaries, bounds.tail_size, min_score) - (
        summaries["unevaluated_rank"] - bounds.lower.shape[1]
    )
    tail_count = evaluated_count + np.where(bounds.unevaluated_tail <= high, unevaluated_count, 0)
    head_count = count_true(bounds.lower <= high[:, None])
    return at_least.clip(1), head_count + tail_count.clip(0, bounds.tail_size)


def _bound_regret(
    summaries: np.ndarray, bounds: EnergyBounds, k: int
) -> tuple[np.ndarray, np.ndarray]:
    best, is_covered = summaries["min_energy"], summaries["rank"] < k
    known_minimum = summaries["running_energies"].min(
        1, initial=np.inf, where=summaries["running_ranks"] < k
    )
    known_minimum = np.where(is_covered, best, known_minimum)
    list_upper = np.minimum(bounds.upper[:, :k].min(1), known_minimum)
    list_lower = np.minimum(bounds.lower[:, :k].min(1), known_minimum)
    tail_lower = np.minimum(summaries["tail_energies"][:, 0], bounds.unevaluated_tail)
    list_lower = np.minimum(
        list_lower, np.where(k > summaries["running_minima_end"], tail_lower, np.inf)
    )
    off_list_lower = np.minimum(bounds.lower[:, k:].min(1, initial=np.inf), best)
    if k < bounds.lower.shape[1] + bounds.tail_size:
        off_list_lower = np.minimum(off_list_lower, bounds.unevaluated_tail)
    return (list_lower - best).clip(0), list_upper - off_list_lower


def _bound_mass(
    summaries: np.ndarray, bounds: EnergyBounds, temperature: float
) -> tuple[np.ndarray, np.ndarray]:
    """Bound the top-k lists' mass of softmax(-energy / temperature).

    Each bound is [positions, head_size + 2]: a column for each k in the head, one for any longer
    list, and one for all actions.
    """
    best = summaries["min_energy"]

    def compute_weights(energies: np.ndarray) -> np.ndarray:
        return compute_clipped_exp((best[:, None] - energies) / temperature)

    min_tail, max_tail = compute_weights(summaries["tail_energies"])[:, 0] * bound_weight(
        summaries["tail_energy_weight"],
        summaries["tail_count"],
        summaries["temperature"] / temperature,
    )
    last_lower = _bound_energy(
        summaries["scores"][:, -1:], summaries["max_weighted_reward"][:, None]
    )
    max_tail = max_tail + np.minimum(
        compute_weights(last_lower)[:, 0]
        * bound_tail_weight(summaries, bounds.tail_size, temperature)[1],
        compute_weights(bounds.unevaluated_tail[:, None])[:, 0] * bounds.tail_size,
    )
    min_weights, max_weights = compute_weights(bounds.upper), compute_weights(bounds.lower)
    lower = _compute_list_mass(min_weights, max_weights, max_tail)
    upper = _compute_list_mass(max_weights, min_weights, min_tail)
    ones = np.ones((len(best), 1))
    return np.hstack([lower, lower[:, -1:], ones]), np.hstack([upper, ones, ones])


def _compute_list_mass(
    on_list: np.ndarray, off_list: np.ndarray, tail_weight: np.ndarray
) -> np.ndarray:
    """Return the probability mass of the top-k list for each k in the head.

    An action's weight, in order of rank, is `on_list` within the top k and `off_list` beyond.
    """
    list_weight = on_list.cumsum(1)
    other_weight = np.hstack([off_list[:, 1:], tail_weight[:, None]])[:, ::-1].cumsum(1)[:, ::-1]
    return list_weight / (list_weight + other_weight)
