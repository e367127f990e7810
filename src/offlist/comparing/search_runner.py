"""The logits processor that applies a search to one batch, and measures its ranks and cost."""

import copy
import inspect
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import LogitsProcessor, LogitsProcessorList

from offlist.comparing.prompts import Prompted
from offlist.processors.recording_processor import RecordingLogitsProcessor
from offlist.rewards.protocol import PromptBatch


def list_processors(search: Any) -> list[Any]:
    """Return the logits processors of `search`: None, a processor, a list or a `Prompted`."""
    if isinstance(search, Prompted):
        search = search.search
    if search is None:
        return []
    return list(search) if isinstance(search, list | tuple) else [search]


def select_prompts(component: Any, prompt_indices: Sequence[int]) -> Any:
    """Restrict a reward or a processor to `prompt_indices`, if it has per-prompt values."""
    if _get_own_attribute(component, "select_prompts"):
        return component.select_prompts(list(prompt_indices))
    if hasattr(_get_own_attribute(component, "reward"), "select_prompts"):
        component = copy.copy(component)
        component.reward = component.reward.select_prompts(list(prompt_indices))
    return component


def _get_own_attribute(component: Any, name: str) -> Any:
    """Return the attribute or None, ignoring those that a `Probe` forwards to its processor."""
    return inspect.getattr_static(component, name, None)


class CountingReward:
    """A proxy for a reward that counts the evaluated candidates of each row in `counts`.

    An unbatched call does not identify its row, and counts under the key None. `start_batch`
    passes on `prompts`, whose attention mask a processor may not know.
    """

    def __init__(self, reward: Any, prompts: PromptBatch, counts: Counter[int | None]) -> None:
        self._reward, self._counts = reward, counts

        if hasattr(reward, "start_batch"):
            self.start_batch = lambda _: CountingReward(
                reward.start_batch(prompts), prompts, counts
            )

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_reward"), name)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        match arguments:
            case (Tensor(), Tensor(ndim=1) as rows, Tensor(ndim=1)):
                self._counts.update(rows.tolist())
            case (Tensor(), Tensor(ndim=1) as candidate_ids):
                self._counts[None] += len(candidate_ids)
        return self._reward(*arguments, **options)


class SearchRunner(LogitsProcessor):
    """Applies `processors` to one batch, as if the model's input had started with `prompts`.

    Args:
        input_length: The padded length of the model's prompts, with any instruction.
        eos_token_ids: The token ids that end a row.
    """

    def __init__(
        self,
        processors: Sequence[Any],
        prompts: PromptBatch,
        input_length: int,
        eos_token_ids: list[int],
    ) -> None:
        self._prompt_ids, self._input_length = prompts.input_ids, input_length
        self._evaluation_counts: Counter[int | None] = Counter()
        self._processors = LogitsProcessorList()
        for processor in processors:
            if isinstance(processor, RecordingLogitsProcessor):
                # Without the instructions, it cannot match its rows to those of `generate`.
                processor = copy.copy(processor)
                processor.eos_token_id = eos_token_ids
                processor.start_texts(attention_mask=prompts.attention_mask)
            elif callable(_get_own_attribute(processor, "reward")):
                processor = copy.copy(processor)
            if callable(_get_own_attribute(processor, "reward")):
                processor.reward = CountingReward(
                    processor.reward, prompts, self._evaluation_counts
                )
            self._processors.append(processor)
        self._step_ranks: list[Tensor] = []
        self._previous_scores: Tensor | None = None

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        self._append_ranks(input_ids[:, -1])
        self._previous_scores = scores.clone()  # a processor may modify `scores` in place
        text_ids: Any = torch.cat([self._prompt_ids, input_ids[:, self._input_length :]], 1)
        return self._processors(text_ids, scores)

    def collect_ranks(self, reply_ids: Tensor) -> Tensor:
        """Return the 0-based ranks of `reply_ids` [batch_size, step_count], after the last step."""
        self._append_ranks(reply_ids[:, -1])
        # On a GPU, `generate` may run one more step than it returns.
        return torch.stack(self._step_ranks[: reply_ids.shape[1]], 1)

    def compute_evaluations_per_token(self, reply_lengths: np.ndarray) -> np.ndarray:
        """Return each row's evaluations per token; unbatched calls add their mean to every row."""
        counts = self._evaluation_counts
        row_counts = np.array([counts[row] for row in range(len(reply_lengths))])
        return row_counts / reply_lengths + counts[None] / reply_lengths.sum()

    def _append_ranks(self, selected_ids: Tensor) -> None:
        """Rank `selected_ids` [batch_size] in the previous step's scores, ties to the lower id."""
        if (scores := self._previous_scores) is None:
            return
        selected_scores = scores.gather(1, selected_ids[:, None])
        has_lower_id = torch.arange(scores.shape[1], device=scores.device) < selected_ids[:, None]
        is_ahead = (scores > selected_scores) | ((scores == selected_scores) & has_lower_id)
        self._step_ranks.append(is_ahead.count_nonzero(1))
