"""The held-out positions at which searches are compared."""

from dataclasses import dataclass

import numpy as np

from offlist.data.tokens import Split
from offlist.plumbing.errors import OfflistError


@dataclass(frozen=True)
class Positions:
    """A sample of positions, each with its context, its next token and a goal."""

    passages: np.ndarray  # [positions, context + 1]: the context, then the true next token
    goals: np.ndarray  # [positions, context]: another passage, whose last state is the goal
    documents: np.ndarray  # [positions]

    @property
    def next_token_ids(self) -> np.ndarray:
        return self.passages[:, -1]


def count_positions_per_document(split: Split, context_length: int) -> np.ndarray:
    """Return, for each document, how many tokens have `context_length` tokens before them."""
    return np.maximum(split.lengths - context_length, 0)


def sample_positions(split: Split, position_count: int, context_length: int) -> Positions:
    """Sample positions uniformly among those whose context lies within one document.

    The sample is deterministic, and a smaller `position_count` gives a prefix of a larger one.
    """
    position_counts = count_positions_per_document(split, context_length)
    if position_counts.sum() < position_count:
        raise OfflistError(
            f"The corpus is too small: expected {position_count:,} positions with a context of "
            f"{context_length} tokens, got {position_counts.sum():,}."
        )
    order = np.random.default_rng(0).permutation(position_counts.sum())
    cumulative_counts = position_counts.cumsum()
    document_starts = (split.lengths + 1).cumsum() - (split.lengths + 1)

    def locate_positions(flat_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        documents = np.searchsorted(cumulative_counts, flat_indices, side="right")
        return documents, document_starts[documents] + flat_indices - (
            cumulative_counts - position_counts
        )[documents]

    documents, starts = locate_positions(order[:position_count])
    # The goal's offset starts after the position's own document, so it lies in another one.
    other_position_counts = position_counts.sum() - position_counts[documents]
    uniform_draws = np.random.default_rng(1).random(position_count)
    offsets = (
        uniform_draws
        * np.where(other_position_counts > 0, other_position_counts, position_counts.sum())
    ).astype(np.int64)
    _, goal_starts = locate_positions(
        (cumulative_counts[documents] + offsets) % position_counts.sum()
    )
    return Positions(
        split.gather_windows(starts, context_length + 1),
        split.gather_windows(goal_starts, context_length),
        documents,
    )
