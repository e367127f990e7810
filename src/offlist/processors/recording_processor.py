"""The base class of the processors: it tracks each row's text and step, and audits the record."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from transformers import LogitsProcessor

from offlist.auditing.options import AuditOptions, document_audit_options
from offlist.auditing.partial import audit_summaries
from offlist.auditing.result import Audit
from offlist.plumbing.errors import OfflistError
from offlist.processors.batch_tracker import BatchState, BatchTracker
from offlist.processors.generation_context import GenerationContext
from offlist.processors.recorder import UNKNOWN_EOS_MESSAGE, BatchRecord, Recorder, StepRecord
from offlist.processors.validation import check_count
from offlist.rewards.protocol import PromptBatch

DEFAULT_HEAD_SIZE = 256


class RecordingLogitsProcessor(LogitsProcessor):
    """Tracks the text and step of each row, and audits the summaries that a subclass records."""

    def __init__(self, eos_token_id: Any, record: bool, head_size: int) -> None:
        check_count("head_size", head_size)
        self.eos_token_id, self.record, self.head_size = eos_token_id, record, head_size
        self._recorder, self._tracker = Recorder(), BatchTracker()

    def reset(self) -> None:
        """Discard all recorded positions, and the state of all open batches."""
        self._recorder.clear()
        self._tracker = BatchTracker()

    def start_texts(
        self, attention_mask: Any = None, num_return_sequences: int | None = None
    ) -> None:
        """In a custom decoding loop, start new texts at the next step, even if it extends one.

        It also frees the reward's cache for this thread's earlier texts.

        Args:
            attention_mask: The mask of the next step's `input_ids`, with 0 for padding.
            num_return_sequences: The number of consecutive rows for each prompt.
        """
        options: dict[str, Any] = {}
        if attention_mask is not None:
            options["attention_mask"] = torch.as_tensor(attention_mask).long().clone()
        if num_return_sequences is not None:
            check_count("num_return_sequences", num_return_sequences)
            options["num_return_sequences"] = num_return_sequences
        self._tracker.thread_state.batches.clear()
        self._tracker.thread_state.prompt_options = options

    def __copy__(self) -> Self:
        """Return a shallow copy with separate batch state that shares the recorder."""
        clone = object.__new__(type(self))
        vars(clone).update(vars(self), _tracker=BatchTracker())
        return clone

    @document_audit_options
    def audit(self, *arguments: Any, **options: Any) -> Audit:
        """Audit all texts recorded so far, and return an `Audit` ordered by text and step.

        It may be called again with other options.
        """
        audit_options = AuditOptions(*arguments, **options)
        if audit_options.documents is not None:
            raise OfflistError("`documents` must be None: each generated text is one document.")
        if audit_options.attention_mask is not None:
            raise OfflistError("`attention_mask` must be None: a processor records no padding.")
        if not (self.record or self._recorder.batches):
            raise OfflistError("Nothing is recorded, since this processor has record=False.")
        positions = self._recorder.collect_positions(self._get_eos_token_ids())
        if audit_options.temperature is None and audit_options.uses_temperature:
            temperatures = np.unique(positions.summaries["temperature"]).tolist()
            if len(temperatures) > 1:
                raise OfflistError(
                    f"The texts were sampled at the temperatures {temperatures}: pass one "
                    "`temperature` to audit()."
                )
            audit_options = replace(audit_options, temperature=temperatures[0])
        result = audit_summaries(positions.summaries, self._recorder.vocab_size, audit_options)
        result.columns |= {"text": positions.text_indices, "step": positions.steps}
        result.documents = positions.text_indices
        self._complete_audit(result, positions.summaries)
        return result

    def _complete_audit(self, result: Audit, summaries: np.ndarray) -> None:
        """Add the columns and means that are specific to the subclass."""
        raise NotImplementedError

    def _prepare_batch(
        self, batch: BatchState, prompts: PromptBatch, context: GenerationContext
    ) -> None:
        """Validate the call of a new `batch`, and initialize the subclass's fields of it."""
        raise NotImplementedError

    def _update_batch_state(
        self, input_ids: Tensor, scores: Tensor
    ) -> tuple[BatchState, np.ndarray]:
        """Advance or start the batch of `input_ids`. Return it and its unfinished rows' indices."""
        context, token_ids = GenerationContext(input_ids), input_ids.cpu().numpy().copy()
        if batch := self._tracker.find_continued_batch(token_ids, context):
            batch.step += 1
        else:
            batch = self._start_batch(input_ids, scores.shape[1], context)
        batch.input_ids, batch.call_length = token_ids, context.call_length
        if context.is_finished is not None:
            batch.is_finished = context.is_finished
            _check_written_tokens(batch)
        elif batch.step:
            batch.is_finished |= np.isin(token_ids[:, -1], self._get_eos_token_ids() or [])
        return batch, np.flatnonzero(~batch.is_finished)

    def _start_batch(
        self, input_ids: Tensor, vocab_size: int, context: GenerationContext
    ) -> BatchState:
        row_count, thread_state = len(input_ids), self._tracker.thread_state
        is_eos_known = (
            context.is_finished is not None
            or self.eos_token_id is not None
            or (row_count == 1 and not context.is_slice)
        )
        if context.config is not None and not is_eos_known:
            raise OfflistError(UNKNOWN_EOS_MESSAGE)
        options, thread_state.prompt_options = thread_state.prompt_options, {}
        prompts = context.build_prompt_batch(vocab_size)._replace(**options)
        if (mask := prompts.attention_mask) is not None:
            if mask.shape != input_ids.shape:
                raise OfflistError(
                    f"The `attention_mask` of start_texts() has shape {tuple(mask.shape)}, "
                    f"expected that of `input_ids`, {tuple(input_ids.shape)}."
                )
            prompts = prompts._replace(attention_mask=mask.to(input_ids.device))
        batch = BatchState(
            prompts.num_return_sequences,
            is_eos_known,
            np.zeros(row_count, bool),
            BatchRecord(row_count),
        )
        self._prepare_batch(batch, prompts, context)
        self._tracker.get_open_batches(context).appendleft(batch)
        return batch

    def _record_step(
        self, batch: BatchState, row_indices: np.ndarray, summaries: np.ndarray, vocab_size: int
    ) -> None:
        needs_eos_check = batch.step > 0 and not batch.is_eos_known
        unchecked_token_ids = batch.input_ids[:, -1].copy() if needs_eos_check else None
        step = StepRecord(batch.step, row_indices, summaries, unchecked_token_ids)
        self._recorder.append_step(batch.record, step, vocab_size)

    def _get_eos_token_ids(self) -> list[int] | None:
        if self.eos_token_id is None:
            return None
        return torch.as_tensor(self.eos_token_id, dtype=torch.long).flatten().tolist()


def _check_written_tokens(batch: BatchState) -> None:
    """Raise if `generate` did not append a search's tokens, as a wrapper changed its output."""
    if batch.selected_ids is None:
        return
    written_ids = batch.input_ids[:, -1]
    for row in np.flatnonzero((written_ids != batch.selected_ids) & ~batch.is_finished):
        raise OfflistError(
            f"In row {row}, the search selected token {batch.selected_ids[row]}, but generate "
            f"wrote {written_ids[row]}. Apply all other processing before the search."
        )
