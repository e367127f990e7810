"""Branch and bound over scores that stay on their device, in few calls of the reward."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from offlist.processors.device_operations import TopTokens
from offlist.processors.reward_evaluation import StepEvaluator
from offlist.search.statistics import gather_per_row

# A search that exhausts the sorted tokens fetches this many times as many from the device.
FETCH_GROWTH_FACTOR = 8
MIN_LONG_ROUND_SIZE = 16


class SearchResult(NamedTuple):
    """One value per row. `best_scores` is -inf where the reward rejected every evaluated token."""

    token_ids: np.ndarray
    best_scores: np.ndarray
    is_certified: np.ndarray  # False where the search stopped at `max_evaluations`


def plan_round_size(open_counts: np.ndarray, evaluated_count: int, call_overhead: float) -> int:
    """Return how many tokens each row evaluates next, for the least expected time.

    A short round may prune tokens that a longer one evaluates, at the cost of one more call.

    Args:
        open_counts: For each active row, the number of tokens that the bound has not pruned.
        evaluated_count: The number of tokens that each of those rows has evaluated.
        call_overhead: The fixed cost of a call, in evaluations.
    """
    row_count = len(open_counts)
    if evaluated_count:
        size = max(evaluated_count / 2, (call_overhead + 1) / 2)
    else:
        # The first token prunes the most. A longer first round pays only if it ends most steps.
        size = call_overhead / 2 / row_count
        size = size if size >= MIN_LONG_ROUND_SIZE else 1
    size = int(min(max(size, 1), open_counts.max()))
    # The additional call prunes about half of the deferred tokens, and is the likelier to be needed
    # the more rows there are.
    deferred_count = (open_counts - size).clip(0).sum()
    is_worth_deferring = deferred_count > call_overhead * min(2, row_count / 2)
    return size if is_worth_deferring else int(open_counts.max())


def search_sorted_tokens(
    evaluator: StepEvaluator,
    candidates: TopTokens,
    fetch_candidates: Callable[[np.ndarray, int], TopTokens] | None,
    max_weighted_reward: float,
    call_overhead: float,
    max_evaluations: int | None,
) -> SearchResult:
    """Maximize score + weighted reward in each row. Ties go to the earlier candidate.

    The result does not depend on the rounds.

    Args:
        evaluator: Calls the reward.
        candidates: The first tokens of each row, in descending order of score.
        fetch_candidates: Maps (row indices, count) to that many first tokens of those rows. None
            if `candidates` is complete.
        max_weighted_reward: The bound. If it is +inf, one round evaluates all `candidates`.
        call_overhead: The fixed cost of a call of the reward, in evaluations.
        max_evaluations: The limit per row.
    """
    (row_count, vocab_size), (token_ids, scores) = evaluator.log_probs.shape, candidates
    result = SearchResult(
        np.zeros(row_count, np.int64), np.full(row_count, -np.inf), np.ones(row_count, bool)
    )
    rows, start, limit = np.arange(row_count), 0, max_evaluations or vocab_size
    if max_weighted_reward == np.inf:
        call_overhead = np.inf
    while True:
        if fetch_candidates and start == scores.shape[1] < vocab_size:
            token_ids, scores = fetch_candidates(rows, FETCH_GROWTH_FACTOR * start)
        remaining = scores[:, start:].astype(np.float64)
        upper_bounds = np.add(remaining, max_weighted_reward, remaining, where=remaining > -np.inf)
        open_counts = (upper_bounds > result.best_scores[rows, None]).sum(1)
        if not (is_active := open_counts > 0).all():
            rows, token_ids, scores, open_counts = (
                values[is_active] for values in (rows, token_ids, scores, open_counts)
            )
        if not len(rows) or start == limit:
            result.is_certified[rows] = False
            return result
        size = plan_round_size(open_counts.clip(max=limit - start), start, call_overhead)
        round_ids, mask = token_ids[:, start : start + size], np.arange(size) < open_counts[:, None]
        totals = scores[:, start : start + size] + evaluator.evaluate_candidates(
            round_ids, mask, rows
        )
        best_indices, best_totals = totals.argmax(1), totals.max(1)
        is_improved = best_totals > result.best_scores[rows]
        result.token_ids[rows[is_improved]] = gather_per_row(round_ids, best_indices)[is_improved]
        result.best_scores[rows[is_improved]] = best_totals[is_improved]
        start += size
