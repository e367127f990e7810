"""The base class of the two searches: the reward's protocol, the step, and the output scores."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from offlist.auditing.options import check_temperature
from offlist.auditing.result import Audit
from offlist.plumbing.errors import OfflistError
from offlist.processors.batch_tracker import BatchState
from offlist.processors.device_operations import (
    TopTokens,
    sample_gumbel_noise,
    select_rows,
    select_top_tokens,
    to_device,
)
from offlist.processors.generation_context import GenerationContext
from offlist.processors.recording_processor import RecordingLogitsProcessor
from offlist.processors.reward_evaluation import (
    UNBOUNDED_RANGE,
    BatchReward,
    RewardFunction,
    StepEvaluator,
)
from offlist.processors.summarizing import summarize_search
from offlist.processors.validation import check_search_is_last
from offlist.rewards.protocol import PromptBatch
from offlist.search.tensors import to_float_array

# A score at or below this is a mask: `remove_invalid_values` replaces -inf with the lowest float.
MAX_MASKED_SCORE = -1e30


class RewardSearch(RecordingLogitsProcessor):
    """Masks all tokens but the argmax of log p + weight·reward, plus Gumbel noise if sampling."""

    default_reward_range = UNBOUNDED_RANGE
    top_k: int | None = None

    def __init__(
        self,
        reward: Callable[..., Any],
        weight: float,
        temperature: float | None,
        generator: torch.Generator | None,
        batched: bool | None,
        eos_token_id: Any,
        record: bool,
        head_size: int,
    ) -> None:
        super().__init__(eos_token_id, record, head_size)
        self.reward, self.weight, self._batched = reward, weight, batched
        self.temperature, self.generator = temperature, generator
        self._reward_range: tuple[float, float] | None = None

    @property
    def batched(self) -> bool:
        """The argument of that name, or else the reward's attribute."""
        return getattr(self.reward, "batched", False) if self._batched is None else self._batched

    @batched.setter
    def batched(self, value: bool | None) -> None:
        self._batched = value

    @property
    def reward_range(self) -> tuple[float, float]:
        """The argument of that name, or else the reward's attribute."""
        if self._reward_range is None:
            return getattr(self.reward, "reward_range", self.default_reward_range)
        return self._reward_range

    @reward_range.setter
    def reward_range(self, value: tuple[float, float] | None) -> None:
        self._reward_range = value

    @property
    def evaluations(self) -> int:
        """The number of candidate tokens that have been passed to the reward."""
        return self._recorder.evaluation_count

    def select_prompts(self, indices: Sequence[int]) -> Self:
        """Return a shallow copy for the prompts at `indices`, which shares this search's record.

        Its reward's per-prompt goals, and a per-prompt `guess`, are restricted to those prompts.
        """
        clone = copy.copy(self)
        if hasattr(self.reward, "select_prompts"):
            clone.reward = self.reward.select_prompts(indices)
        return clone

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Any:
        self._validate_attributes()
        batch, row_indices = self._update_batch_state(input_ids, scores)
        if batch.batch_reward and batch.step:
            batch.batch_reward.append_tokens(input_ids)
        if not len(row_indices):
            return scores
        head_size = max(self._get_list_size(), self.head_size if self.record else 1)
        log_probs, head = _rank_tokens(scores, row_indices, head_size)
        function, batched = (
            (batch.batch_reward, True) if batch.batch_reward else (self.reward, self.batched)
        )
        reward = RewardFunction(function, batched, self.reward_range)
        evaluator = StepEvaluator(reward, self.weight, input_ids, row_indices, log_probs, head)
        selected_ids, is_certified = self._select_tokens(evaluator, batch)
        batch.selected_ids = np.zeros(len(scores), np.int64)
        batch.selected_ids[row_indices] = selected_ids

        evaluations = evaluator.collect_evaluations()
        self._recorder.count_evaluations(len(evaluations.token_ids))
        if self.record:
            summaries = summarize_search(
                log_probs, head.truncate(self.head_size), evaluations, self.temperature or 1
            )
            summaries["certified"] = is_certified
            summaries["max_weighted_reward"] = self._get_max_weighted_reward()
            self._record_step(batch, row_indices, summaries, scores.shape[1])

        is_selected = evaluations.token_ids == selected_ids[evaluations.row_indices]
        rows, token_ids, token_log_probs, weighted_rewards = (
            values[is_selected] for values in evaluations
        )
        # Reusing the buffer avoids the page faults of a second allocation on the CPU.
        is_reusable = log_probs.shape == scores.shape and log_probs.dtype == scores.dtype
        output_scores = (log_probs if is_reusable else torch.empty_like(scores)).fill_(-math.inf)
        if len(row_indices) < len(scores):
            finished_rows = to_device(np.flatnonzero(batch.is_finished), scores)
            output_scores[finished_rows] = scores[finished_rows]
        # Half precision may overflow.
        selected_scores = scores.new_tensor(token_log_probs + weighted_rewards).nan_to_num()
        indices = to_device(np.stack([row_indices[rows], token_ids]), scores)
        return output_scores.index_put_(tuple(indices), selected_scores)

    def _get_list_size(self) -> int:
        """Return how many of the most probable tokens `_select_tokens` needs in the head."""
        raise NotImplementedError

    def _select_tokens(
        self, evaluator: StepEvaluator, batch: BatchState
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's token id, which must have been evaluated, and if it is certified."""
        raise NotImplementedError

    def _get_max_weighted_reward(self) -> float:
        return max(self.weight * bound for bound in self.reward_range) if self.weight else 0

    def _add_gumbel_noise(self, log_probs: Tensor) -> Tensor:
        """Add Gumbel noise scaled by the temperature T, unless the search is greedy.

        The argmax of the result + weight·reward is a sample from
        softmax((log p + weight·reward) / T).
        """
        if self.temperature is None:
            return log_probs
        noise = sample_gumbel_noise(tuple(log_probs.shape), self.generator, log_probs.device)
        return noise.mul_(self.temperature).add_(log_probs)

    def _validate_attributes(self) -> None:
        """Check the public attributes, which may be set between any two steps."""
        if not callable(self.reward):
            raise OfflistError(f"`reward` must be callable, got {type(self.reward).__name__}.")
        if not math.isfinite(self.weight):
            raise OfflistError(f"`weight` must be finite, got {self.weight}.")
        if self._batched is False and hasattr(self.reward, "start_batch"):
            raise OfflistError("`batched` must not be False for a reward that has `start_batch`.")
        check_temperature(self.temperature)

    def _prepare_batch(
        self, batch: BatchState, prompts: PromptBatch, context: GenerationContext
    ) -> None:
        check_search_is_last(context, self.temperature, self.top_k)
        # A custom loop does not signal the end of a batch, so a new batch frees the earlier caches.
        for open_batch in self._tracker.thread_state.batches:
            if open_batch.batch_reward:
                open_batch.batch_reward.release_cache()
        if hasattr(self.reward, "start_batch"):
            batch.batch_reward = BatchReward(self.reward, prompts)

    def _complete_audit(self, result: Audit, summaries: np.ndarray) -> None:
        result.columns["evaluations"] = summaries["evaluations"].copy()


def _rank_tokens(
    scores: Tensor, row_indices: np.ndarray, head_size: int
) -> tuple[Tensor, TopTokens]:
    """Return the float32 log-softmax of the rows at `row_indices`, and its head.

    Every masked token has a log-probability of -inf.
    """
    threshold = max(MAX_MASKED_SCORE, torch.finfo(scores.dtype).min / 2)
    rows = select_rows(scores.detach(), row_indices)
    log_probs = torch.threshold_(rows.float().log_softmax(-1), threshold, -math.inf)
    is_invalid = np.isnan(log_probs[:, 0].cpu().numpy())
    if not is_invalid.any():
        head = select_top_tokens(log_probs, head_size)
        max_scores = rows.gather(1, to_device(head.token_ids[:, :1], rows))
        is_invalid = to_float_array(max_scores)[:, 0] <= threshold
    for row in np.flatnonzero(is_invalid):
        is_masked = bool((rows[row] <= threshold).all())
        raise OfflistError(
            f"Row {row_indices[row]} of `scores` "
            + ("allows no token: all are masked." if is_masked else "contains NaN or +inf.")
        )
    return log_probs, head
