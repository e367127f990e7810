"""The in-memory record of a processor: one position summary for each step of each text."""

import threading
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from offlist.plumbing.errors import OfflistError

NOTHING_RECORDED_MESSAGE = (
    "Nothing is recorded: `generate` has not called this processor. Pass it in `logits_processor`, "
    'and do not set cache_implementation="paged", under which transformers drops all processors.'
)
UNKNOWN_EOS_MESSAGE = (
    "This decoding loop does not expose which rows are finished, so padding would count as text. "
    "Set this processor's `eos_token_id` to the token ids that end a row, or to [] if none does."
)


class StepRecord(NamedTuple):
    step: int
    row_indices: np.ndarray
    summaries: np.ndarray  # one for each of `row_indices`
    # Each row's previous token, if the EOS tokens were unknown when the step was recorded.
    unchecked_token_ids: np.ndarray | None


@dataclass
class BatchRecord:
    row_count: int
    steps: list[StepRecord] = field(default_factory=list)


class RecordedPositions(NamedTuple):
    """One entry per position, ordered by text and step."""

    text_indices: np.ndarray
    steps: np.ndarray
    summaries: np.ndarray


class Recorder:
    """Collects the batches of a processor and its shallow copies.

    Threads only append to lists and update their own counter, so there is no lock to pickle.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Discard all batches, and reset the count of evaluations."""
        self.batches: list[BatchRecord] = []
        self.vocab_size = self._head_size = 0
        self._evaluations_by_thread: dict[int, int] = {}

    @property
    def evaluation_count(self) -> int:
        return sum(self._evaluations_by_thread.copy().values())

    def count_evaluations(self, count: int) -> None:
        """Add `count` to `evaluation_count`."""
        counts, thread_id = self._evaluations_by_thread, threading.get_ident()
        counts[thread_id] = counts.get(thread_id, 0) + count

    def append_step(self, batch: BatchRecord, step: StepRecord, vocab_size: int) -> None:
        """Append `step` to `batch`, whose texts are numbered at its first step."""
        sizes = vocab_size, step.summaries["scores"].shape[1]
        if self.batches and sizes != (self.vocab_size, self._head_size):
            raise OfflistError(
                "The vocabulary size of `scores` and `head_size` changed from "
                f"{self.vocab_size, self._head_size} to {sizes}: call reset(), or use a new "
                "processor."
            )
        self.vocab_size, self._head_size = sizes
        batch.steps.append(step)
        if len(batch.steps) == 1:
            self.batches.append(batch)

    def collect_positions(self, eos_token_ids: list[int] | None) -> RecordedPositions:
        """Return all positions, without those after one of `eos_token_ids`."""
        if not self.batches:
            raise OfflistError(NOTHING_RECORDED_MESSAGE)
        parts, first_text_index = [], 0
        for batch in self.batches.copy():
            is_finished = np.zeros(batch.row_count, bool)
            for step, row_indices, summaries, unchecked_token_ids in batch.steps.copy():
                if unchecked_token_ids is not None:
                    if eos_token_ids is None:
                        raise OfflistError(f"{UNKNOWN_EOS_MESSAGE} Then call audit() again.")
                    is_finished |= np.isin(unchecked_token_ids, eos_token_ids)
                    is_kept = ~is_finished[row_indices]
                    row_indices, summaries = row_indices[is_kept], summaries[is_kept]
                parts.append(
                    (first_text_index + row_indices, np.full(len(row_indices), step), summaries)
                )
            first_text_index += batch.row_count
        text_indices, steps, summaries = map(np.concatenate, zip(*parts, strict=True))
        order = text_indices.argsort(kind="stable")
        return RecordedPositions(text_indices[order], steps[order], summaries[order])
