"""Auditing a guided decoder from inside `generate`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor
from transformers import TemperatureLogitsWarper

from offlist.auditing.result import Audit
from offlist.plumbing.errors import OfflistError
from offlist.processors.batch_tracker import BatchState
from offlist.processors.device_operations import select_rows
from offlist.processors.generation_context import GenerationContext
from offlist.processors.recording_processor import DEFAULT_HEAD_SIZE, RecordingLogitsProcessor
from offlist.processors.summarizing import summarize_processor
from offlist.rewards.protocol import PromptBatch


class Probe(RecordingLogitsProcessor):
    """Wraps a processor that scores the whole vocabulary, and changes no output.

    The lists come from the scores that the processor receives, and the energy is the negative
    log-softmax of those that it returns, so no result depends on a per-position offset of either.
    The wrapped processor's attributes can be read and set on the probe.

    Args:
        processor: A `LogitsProcessor`, a `LogitsProcessorList` or a function with their signature.
        eos_token_id: The token ids that end a row, or [] if none does. `generate` exposes which
            rows are finished, so only a custom decoding loop needs it.
        record: Keep a summary of each position for `.audit()`. False only calls `processor`.
        head_size: The number of most probable tokens in a summary, at 12 bytes each. The length
            and mass of a longer list are bounded. The vocabulary's size makes every result exact.
    """

    def __init__(
        self,
        processor: Callable[[Tensor, Tensor], Tensor],
        eos_token_id: Any = None,
        *,
        record: bool = True,
        head_size: int = DEFAULT_HEAD_SIZE,
    ) -> None:
        if not callable(processor):
            raise OfflistError(
                "`processor` must be a LogitsProcessor, a LogitsProcessorList or a function, "
                f"got {type(processor).__name__}."
            )
        super().__init__(eos_token_id, record, head_size)
        self.processor = processor

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "processor" not in vars(self):
            raise AttributeError(name)
        return getattr(self.processor, name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_probe_attribute = name in vars(self) or hasattr(type(self), name)
        if not is_probe_attribute and hasattr(self, name):
            setattr(self.processor, name, value)
        else:
            super().__setattr__(name, value)

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Any:
        batch, row_indices = self._update_batch_state(input_ids, scores)
        if not (self.record and len(row_indices)):
            return self.processor(input_ids, scores)
        # A copy, since the processor may modify `scores` in place.
        input_scores = select_rows(scores.detach(), row_indices).float().clone()
        output_scores = self.processor(input_ids, scores)
        if not isinstance(output_scores, Tensor) or output_scores.shape != scores.shape:
            raise OfflistError(
                f"`processor` must return a tensor of shape {tuple(scores.shape)}, got "
                f"{type(output_scores).__name__} {tuple(getattr(output_scores, 'shape', ()))}."
            )
        processed_scores = select_rows(output_scores.detach(), row_indices).to(input_scores)
        summaries = summarize_processor(
            input_scores, processed_scores, self.head_size, batch.temperature
        )
        self._record_step(batch, row_indices, summaries, scores.shape[1])
        return output_scores

    def _prepare_batch(
        self, batch: BatchState, prompts: PromptBatch, context: GenerationContext
    ) -> None:
        self._reject_duplicate_processors(context.find_default_processors(self))
        batch.temperature = math.prod(
            warper.temperature
            for warper in context.find_later_processors()
            if type(warper) is TemperatureLogitsWarper
        )

    def _reject_duplicate_processors(self, default_processors: list[Any]) -> None:
        """`generate` drops its processor for the user's of the same type, which a probe hides."""
        wrapped_processors = (
            self.processor if isinstance(self.processor, list) else [self.processor]
        )
        if duplicate_types := {*map(type, wrapped_processors)} & {*map(type, default_processors)}:
            raise OfflistError(
                f"The generation config adds a {duplicate_types.pop().__name__}, which "
                "`processor` would replace without the probe, so both would run. Disable that "
                "setting in the call of generate, for example with repetition_penalty=1.0."
            )

    def _complete_audit(self, result: Audit, summaries: np.ndarray) -> None:
        columns = result.columns
        result.means["finite_count"] = summaries["evaluations"].mean()
        columns["near_minima"] = columns["near_minima_at_least"]
        for name in ("rank", "near_minima"):
            if np.array_equal(columns[f"{name}_at_least"], columns[f"{name}_at_most"]):
                del columns[f"{name}_at_least"], columns[f"{name}_at_most"]
