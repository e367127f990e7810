"""Assignment of each call of a processor to the batch of texts that it continues."""

import threading
import weakref
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from offlist.plumbing.errors import OfflistError
from offlist.processors.generation_context import UNSUPPORTED_MODE_MESSAGE, GenerationContext
from offlist.processors.recorder import BatchRecord

# A custom decoding loop may interleave up to this many batches per thread.
MAX_OPEN_BATCHES = 64
REORDERED_ROWS_MESSAGE = (
    f"The rows of `input_ids` were reordered, repeated or dropped. {UNSUPPORTED_MODE_MESSAGE} "
    "If new texts start at this step, call start_texts() first."
)


@dataclass
class BatchState:
    """The rows of one `generate` call, or of one run of a custom decoding loop."""

    num_return_sequences: int
    is_eos_known: bool
    is_finished: np.ndarray  # [batch_size]
    record: BatchRecord
    temperature: float = 1
    # The latest step.
    step: int = 0
    input_ids: np.ndarray = field(init=False)  # [batch_size, sequence_length]
    call_length: int = 0  # as in `GenerationContext`
    # What a search keeps between steps.
    selected_ids: np.ndarray | None = None  # [batch_size]
    batch_reward: Any = None  # a `BatchReward`, if the reward has `start_batch`
    search_state: Any = None


class ThreadState(threading.local):
    """The open batches of one thread's custom loop, and the arguments of its `start_texts`."""

    def __init__(self) -> None:
        self.batches: deque[BatchState] = deque(maxlen=MAX_OPEN_BATCHES)
        self.prompt_options: dict[str, Any] = {}


class BatchTracker:
    """Holds the open batches, the latest first. A pickled or deep-copied tracker is empty."""

    def __init__(self) -> None:
        self.thread_state = ThreadState()
        self._batches_by_call: dict[int, deque[BatchState]] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return BatchTracker, ()

    def get_open_batches(self, context: GenerationContext) -> deque[BatchState]:
        """Return the batches of the running `generate` call, or else of this thread's loop."""
        if context.config is None:
            return self.thread_state.batches
        if (key := id(context.config)) not in self._batches_by_call:
            self._batches_by_call[key] = deque()
            # The config lives as long as the call, so this frees a reward's cache when it returns.
            weakref.finalize(context.config, self._batches_by_call.pop, key)
        return self._batches_by_call[key]

    def find_continued_batch(
        self, input_ids: np.ndarray, context: GenerationContext
    ) -> BatchState | None:
        """Return the open batch that `input_ids` extends by one token, or None."""
        batches, prefix = self.get_open_batches(context), input_ids[:, :-1]
        if not (batches and input_ids.shape[1]):
            return None
        # Slices with equal rows are called in the order in which they started.
        for batch in reversed(batches) if context.is_slice else batches:
            # A loop may also pass a sliding window that advances by one token.
            is_shifted = prefix.size and np.array_equal(prefix, batch.input_ids[:, 1:])
            is_next_step = batch.call_length != context.call_length or not context.is_slice
            if is_next_step and (is_shifted or np.array_equal(prefix, batch.input_ids)):
                return batch
        if context.is_finished is not None and not context.is_slice:
            raise OfflistError(UNSUPPORTED_MODE_MESSAGE)
        latest_ids = batches[0].input_ids
        if (
            prefix.shape[1] == latest_ids.shape[1]
            and (prefix[:, None] == latest_ids).all(2).any(1).all()
        ):
            raise OfflistError(REORDERED_ROWS_MESSAGE)
        return None
