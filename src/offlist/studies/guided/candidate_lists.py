"""Candidate lists that extend the most probable tokens with the help of a guess."""

import numpy as np

from offlist.search.statistics import select_top_k

# The wide list has this many of the most probable tokens, and as many others.
WIDE_LIST_HALF = 32


def select_extended_list(
    log_probs: np.ndarray, bonus: np.ndarray, top_count: int, extra_count: int
) -> np.ndarray:
    """Return the top `top_count` token ids, then the `extra_count` best others by log p + `bonus`.

    Both arrays are [row_count, vocab_size], and the result is [row_count, top_count + extra_count].
    """
    top_ids, proposal_scores = select_top_k(log_probs, top_count), log_probs + bonus
    np.put_along_axis(proposal_scores, top_ids, -np.inf, 1)
    return np.hstack([top_ids, select_top_k(proposal_scores, extra_count)])


def select_wide_list(log_probs: np.ndarray, token_rewards: np.ndarray, weight: float) -> np.ndarray:
    """Return the list that stands in for the vocabulary along a text, given each token's reward."""
    return select_extended_list(log_probs, weight * token_rewards, WIDE_LIST_HALF, WIDE_LIST_HALF)
