"""The interface that searches require of a model, and their shared loop over positions."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from offlist.plumbing.log import track_progress
from offlist.plumbing.store import Arrays

POSITIONS_PER_BLOCK = 16


class Block(Protocol):
    """A model evaluated at a batch of positions."""

    @property
    def policy(self) -> np.ndarray:
        """[positions, actions]: −log π."""

    def compute_terms(self, row: int, actions: np.ndarray | None = None) -> Arrays:
        """Return each term of `EnergyWeights` at position `row`, by default for all actions."""

    def compute_candidate_terms(self, actions: np.ndarray, rows: slice = ...) -> Arrays:
        """Return each term except `policy` for the [positions, candidates] ids `actions`."""


class Searchable(Protocol):
    """A model that the scans and searches can evaluate."""

    def at(self, contexts: np.ndarray, goals: np.ndarray, next_contexts: np.ndarray) -> Block:
        """Evaluate the model at a batch of positions.

        Each argument is [positions, time] token ids. `next_contexts` is `contexts` shifted by one
        token, so it ends in the true next token.
        """


def iterate_blocks(
    model: Searchable, passages: np.ndarray, goals: np.ndarray, label: str
) -> Iterator[tuple[slice, Block]]:
    """Yield the row slice and the `Block` of each batch of positions, computed lazily.

    Args:
        model: The model to evaluate.
        passages: [positions, time + 1] token ids: each context and its true next token.
        goals: [positions, time] token ids.
        label: The prefix of the progress messages.
    """
    for start in track_progress(range(0, len(passages), POSITIONS_PER_BLOCK), label):
        rows = slice(start, start + POSITIONS_PER_BLOCK)
        yield rows, model.at(passages[rows, :-1], goals[rows], passages[rows, 1:])


def compute_all_terms(block: Block) -> Arrays:
    """Return each term for all actions, as [positions, actions]."""
    columns = PositionArrays(len(block.policy))
    for row in range(len(block.policy)):
        for name, values in block.compute_terms(row).items():
            columns.set_rows(name, row, values[None])
    return columns.arrays


class PositionArrays:
    """Named result arrays with one row per position.

    Each is allocated once at full size, because small arrays among large ones fragment the heap.
    """

    def __init__(self, position_count: int) -> None:
        self._position_count = position_count
        self.arrays: Arrays = {}

    def set_rows(self, name: str, first_row: int, rows: Any) -> None:
        """Write `rows` into the array `name` from index `first_row`, allocating it if new."""
        values = np.asarray(rows)
        if name not in self.arrays:
            self.arrays[name] = np.empty((self._position_count, *values.shape[1:]), values.dtype)
        self.arrays[name][first_row : first_row + len(values)] = values
