"""A fixed-size summary of one position, from which an audit is computed or bounded later.

The head is the highest-scoring actions in order of rank, and the tail is all others. The weight of
a set of values is the sum of exp((value - reference) / temperature).
"""

from functools import cache

import numpy as np

# The number of lowest energies, and of running minima, that are kept from the tail.
TAIL_SAMPLE_SIZE = 32


@cache
def build_summary_dtype(head_size: int) -> np.dtype:
    """Return the structured dtype of one position."""
    return np.dtype(
        [
            ("scores", "f4", (head_size,)),
            ("energies", "f8", (head_size,)),  # NaN for an action that was not evaluated
            ("temperature", "f8"),  # of both weights
            ("tail_weight", "f8"),  # of the tail's scores, relative to the head's last score
            # The lowest-energy action among the evaluated ones. Ties go to the lower rank.
            ("minimum", "i8"),
            ("rank", "i8"),
            ("min_energy", "f8"),  # NaN for a position with invalid input
            ("evaluations", "i8"),
            ("certified", "?"),
            # The evaluated actions of the tail.
            ("tail_count", "i8"),
            ("tail_energies", "f8", (TAIL_SAMPLE_SIZE,)),  # the lowest, in ascending order
            ("tail_energy_weight", "f8"),  # of the negative energies, relative to the highest
            # All running minima of the tail whose rank is below `running_minima_end`.
            ("running_ranks", "i4", (TAIL_SAMPLE_SIZE,)),
            ("running_energies", "f8", (TAIL_SAMPLE_SIZE,)),
            ("running_minima_end", "i8"),
            # An action that was not evaluated has an energy >= -score - `max_weighted_reward`. In
            # the tail, its score is <= `unevaluated_score` and its rank is >= `unevaluated_rank`.
            ("max_weighted_reward", "f8"),
            ("unevaluated_score", "f8"),
            ("unevaluated_rank", "i8"),
        ],
        align=True,
    )


def create_summaries(head_scores: np.ndarray, temperature: float) -> np.ndarray:
    """Return one summary per row of `head_scores`, with an empty tail and no evaluated action."""
    row_count, head_size = head_scores.shape
    summaries = np.zeros(row_count, build_summary_dtype(head_size))
    summaries["scores"], summaries["temperature"] = head_scores, temperature
    summaries["energies"], summaries["unevaluated_score"] = np.nan, -np.inf
    summaries["tail_energies"] = summaries["running_energies"] = np.inf
    summaries["running_minima_end"] = summaries["unevaluated_rank"] = head_size
    return summaries


def find_running_minima(energies: np.ndarray, initial: float) -> np.ndarray:
    """Return the indices of the `energies` that are below `initial` and all earlier ones."""
    return np.flatnonzero(energies < np.minimum.accumulate(np.append(initial, energies))[:-1])


def store_running_minima(summary: np.void, ranks: np.ndarray, energies: np.ndarray) -> None:
    """Write the tail's first running minima to `summary`. Any others shorten the exact range."""
    count = min(len(ranks), TAIL_SAMPLE_SIZE)
    summary["running_ranks"][:count] = ranks[:count]
    summary["running_energies"][:count] = energies[:count]
    if len(ranks) > count:
        summary["running_minima_end"] = ranks[count]
