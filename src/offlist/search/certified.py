"""Certified search: branch and bound over the actions in descending order of probability."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from offlist.plumbing.errors import OfflistError
from offlist.search.statistics import gather_per_row, select_top_k
from offlist.search.tensors import is_tensor, to_float_array

# Each step evaluates this fraction of the actions evaluated so far, which bounds the overshoot.
STEP_GROWTH_RATE = 0.5
# Rounding error can make a negative log-probability slightly negative.
LOG_PROB_TOLERANCE = 1e-6
# Only a prefix of each row is sorted: this many actions at first, and more on demand.
MIN_SORTED_ACTIONS = 64


class CertifiedResult(NamedTuple):
    """The lowest-energy action, its energy, and the number of actions that were evaluated."""

    minimum: int
    lowest: float
    evaluations: int


class BranchAndBoundResult(NamedTuple):
    """One value per row. `lowest` is +inf where every evaluated energy was +inf."""

    minimum: np.ndarray
    lowest: np.ndarray
    evaluations: np.ndarray
    certified: np.ndarray  # False where the search stopped at `max_evaluations`


def certified_search(
    policy: Any, distances: Callable[[Any], Mapping[str, Any]], weights: Mapping[str, float]
) -> CertifiedResult:
    """Find the exact minimum of a weighted sum of non-negative terms, at one position.

    Ties go to the more probable action.

    Args:
        policy: −log π of every action, as a 1-D array or tensor. +inf masks an action.
        distances: Maps action ids (a tensor if `policy` is one, else an array) to the other terms
            at those actions, by name.
        weights: The non-negative weight of "policy" and of each other term, by name.
    """
    if negative_names := [name for name, weight in weights.items() if not weight >= 0]:
        raise OfflistError(
            f"The weight of `{negative_names[0]}` is {weights[negative_names[0]]}, expected at "
            "least 0. Otherwise the policy term is no lower bound on the energy."
        )
    neg_log_probs = to_float_array(policy)
    if (
        neg_log_probs.ndim != 1
        or not neg_log_probs.size
        or not -LOG_PROB_TOLERANCE <= neg_log_probs.min() < np.inf
    ):
        raise OfflistError(
            "`policy` must be one row of negative log-probabilities, at least 0 and not all "
            f"infinite; got shape {neg_log_probs.shape} with a minimum of "
            f"{neg_log_probs.min(initial=np.inf)}. Pass -log_softmax(logits), with that sign."
        )
    weight = weights.get("policy", 0)

    def compute_lower_bound(scores: np.ndarray) -> np.ndarray:
        return (
            -weight * scores
            if weight
            else np.where(scores > -np.inf, np.zeros_like(scores), np.inf)
        )

    def compute_energy(rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        terms = distances(
            policy.new_empty(0).long().new_tensor(actions) if is_tensor(policy) else actions
        )
        energy = compute_lower_bound(-neg_log_probs[actions])
        for name, weight in weights.items():
            if name != "policy" and weight:
                term = to_float_array(terms[name])
                if term.shape != actions.shape or not (term >= 0).all():
                    raise OfflistError(
                        f"Certified search needs `{name}` to be at least 0, in shape "
                        f"{actions.shape}; got shape {term.shape} with a minimum of "
                        f"{term.min(initial=np.inf)}."
                    )
                energy = energy + weight * term
        return energy

    def get_step_size(evaluated_count: int, row_count: int) -> int:
        # Without a policy term nothing can be pruned, so one large step is the cheapest.
        return max(1, int((STEP_GROWTH_RATE if weight else len(neg_log_probs)) * evaluated_count))

    result = run_branch_and_bound(
        -neg_log_probs[None], compute_lower_bound, compute_energy, get_step_size
    )
    return CertifiedResult(
        int(result.minimum[0]), float(result.lowest[0]), int(result.evaluations[0])
    )


def run_branch_and_bound(
    scores: np.ndarray,
    compute_lower_bound: Callable[[np.ndarray], np.ndarray],
    compute_energy: Callable[[np.ndarray, np.ndarray], np.ndarray],
    get_step_size: Callable[[int, int], int],
    max_evaluations: int | None = None,
) -> BranchAndBoundResult:
    """Evaluate each row's actions in descending order of score, until the bound prunes the rest.

    Args:
        scores: [rows, actions].
        compute_lower_bound: Maps scores to the lowest energy that actions with those scores can
            have. It must be non-increasing.
        compute_energy: Maps (rows, actions), both [pairs], to the energies of those pairs.
        get_step_size: Maps (actions evaluated so far, number of active rows) to the number of
            actions that each active row evaluates next.
        max_evaluations: The limit per row. A row that it stops is not `certified`.
    """
    row_count, action_count = scores.shape
    max_count = min(max_evaluations or action_count, action_count)
    result = BranchAndBoundResult(
        np.zeros(row_count, np.int64),
        np.full(row_count, np.inf),
        np.zeros(row_count, np.int64),
        np.ones(row_count, bool),
    )
    rows, order, evaluated_count = np.arange(row_count), np.empty((row_count, 0), np.int64), 0

    def peek_actions(size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the next `size` actions of each active row, and a mask of those not pruned."""
        nonlocal order
        if order.shape[1] < (end := evaluated_count + size):
            active_scores = scores if len(rows) == row_count else scores[rows]
            order = select_top_k(active_scores, min(action_count, max(MIN_SORTED_ACTIONS, 8 * end)))
        actions = order[:, evaluated_count:end]
        lower_bounds = compute_lower_bound(scores[rows[:, None], actions])
        return actions, lower_bounds < result.lowest[rows, None]

    while evaluated_count < action_count:
        is_active = peek_actions(1)[1][:, 0]
        rows, order = rows[is_active], order[is_active]
        if not len(rows) or evaluated_count == max_count:
            result.certified[rows] = False
            break
        step_size = min(get_step_size(evaluated_count, len(rows)), max_count - evaluated_count)
        actions, could_win = peek_actions(step_size)
        energy = np.full(actions.shape, np.inf)
        energy[could_win] = compute_energy(rows[could_win.nonzero()[0]], actions[could_win])
        best_index = energy.argmin(1)
        best_energy = gather_per_row(energy, best_index)
        is_improved = (best_energy < result.lowest[rows]) | (evaluated_count == 0)
        result.minimum[rows[is_improved]] = actions[is_improved, best_index[is_improved]]
        result.lowest[rows[is_improved]] = energy[is_improved, best_index[is_improved]]
        result.evaluations[rows] += could_win.sum(1)
        evaluated_count += actions.shape[1]
    return result
