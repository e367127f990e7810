"""Calling a user's reward function, validating its output and collecting one step's results."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from offlist.plumbing.errors import OfflistError
from offlist.processors.device_operations import TopTokens, gather_scores
from offlist.rewards.protocol import PromptBatch
from offlist.search.tensors import is_tensor, to_float_array

UNBOUNDED_RANGE = (-math.inf, math.inf)


class RewardFunction(NamedTuple):
    """A user's reward behind one calling convention, whether it is batched or not."""

    function: Callable[..., Any]
    batched: bool
    reward_range: tuple[float, float] = UNBOUNDED_RANGE

    @torch.no_grad()
    def __call__(
        self, input_ids: Tensor, row_indices: np.ndarray, token_ids: np.ndarray
    ) -> np.ndarray:
        """Return float64 rewards of shape [pair_count] for (row_indices[i], token_ids[i]).

        `input_ids` is [batch_size, sequence_length]. The pairs of one row must be adjacent.
        """
        candidate_ids = torch.tensor(token_ids, device=input_ids.device)
        if self.batched:
            row_tensor = torch.tensor(row_indices, device=input_ids.device)
            return self._validate_rewards(
                self.function(input_ids, row_tensor, candidate_ids), row_indices
            )
        starts = [0, *(np.flatnonzero(np.diff(row_indices)) + 1).tolist()]
        return np.concatenate(
            [
                self._validate_rewards(
                    self.function(input_ids[row_indices[start]], candidate_ids[start:end]),
                    row_indices[start:end],
                )
                for start, end in zip(starts, [*starts[1:], len(row_indices)], strict=True)
            ]
        )

    def _validate_rewards(self, output: Any, row_indices: np.ndarray) -> np.ndarray:
        """Return `output` as a flat float64 array, with rounding errors clipped to the range."""
        parts = output if isinstance(output, list | tuple) else [output]
        tensors = list(filter(is_tensor, parts))
        if tensors and parts is output:
            output = np.concatenate([to_float_array(part).ravel() for part in parts])
        rewards = to_float_array(output).astype(np.float64)
        if rewards.size != len(row_indices):
            raise OfflistError(
                f"`reward` must return one value for each of {len(row_indices)} candidates, "
                f"got shape {rewards.shape}."
            )
        rewards, (low, high) = rewards.ravel(), self.reward_range
        # A cosine can come out as 1.0000002, and further off in half precision.
        float_dtypes = {tensor.dtype for tensor in tensors if tensor.is_floating_point()}
        tolerance = max([1e-5, *(2 * torch.finfo(dtype).eps for dtype in float_dtypes)])
        is_in_range = (rewards >= low - tolerance * max(1, abs(low))) & (
            rewards <= high + tolerance * max(1, abs(high))
        )
        is_rejected = rewards == -np.inf
        if len(
            invalid_indices := np.flatnonzero(~(is_rejected | (is_in_range & (rewards < np.inf))))
        ):
            reason = f"outside `reward_range` ({low}, {high}), on which the certificate depends"
            if self.reward_range == UNBOUNDED_RANGE:
                reason = "expected a finite number or -inf"
            raise OfflistError(
                f"`reward` returned {rewards[invalid_indices[0]]} in row "
                f"{row_indices[invalid_indices[0]]}, {reason}."
            )
        return np.where(is_rejected, -np.inf, rewards.clip(low, high))


class BatchReward:
    """Calls a reward that has `start_batch` with the whole texts of one batch."""

    def __init__(self, reward: Any, prompts: PromptBatch) -> None:
        self._reward, self._prompts, self._sequences = reward, prompts, prompts.input_ids
        self._function: Callable[..., Any] | None = reward.start_batch(prompts)

    def append_tokens(self, input_ids: Tensor) -> None:
        """Append the last column of `input_ids`, which may be a sliding window of the texts."""
        self._sequences = torch.cat([self._sequences, input_ids[:, -1:]], dim=1)

    def release_cache(self) -> None:
        """Drop the reward's state. If the batch continues after all, the state is rebuilt."""
        self._function = None

    def __call__(self, input_ids: Tensor, rows: Tensor, candidate_ids: Tensor) -> Any:
        if self._function is None:
            self._function = self._reward.start_batch(self._prompts)
        return self._function(self._sequences, rows, candidate_ids)


class Evaluations(NamedTuple):
    """The (row, token) pairs that one step evaluated. Each array is [pair_count]."""

    row_indices: np.ndarray
    token_ids: np.ndarray
    log_probs: np.ndarray
    weighted_rewards: np.ndarray


class StepEvaluator:
    """Evaluates the reward for the unfinished rows of one step, and keeps the results.

    Its methods index rows among the unfinished ones. A token's weighted reward is weight·reward,
    or −inf if the reward rejects the token.

    Attributes:
        batch_rows: Each unfinished row's index in `input_ids`, [row_count].
        log_probs: Their log-probabilities on the scores' device, [row_count, vocab_size].
        head: Their most probable tokens, on the host.
    """

    def __init__(
        self,
        reward: RewardFunction,
        weight: float,
        input_ids: Tensor,
        batch_rows: np.ndarray,
        log_probs: Tensor,
        head: TopTokens,
    ) -> None:
        self._reward, self._weight, self._input_ids = reward, weight, input_ids
        self.batch_rows, self.log_probs, self.head = batch_rows, log_probs, head
        self._evaluations: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def evaluate_candidates(
        self, candidate_ids: np.ndarray, mask: np.ndarray, rows: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the weighted rewards of `candidate_ids`, and -inf where `mask` is False.

        Both are [len(rows), count]. By default, `rows` is all unfinished rows.
        """
        weighted_rewards = np.full(candidate_ids.shape, -np.inf)
        if mask.any():
            row_indices = mask.nonzero()[0] if rows is None else rows[mask.nonzero()[0]]
            token_ids = candidate_ids[mask]
            values = self._reward(self._input_ids, self.batch_rows[row_indices], token_ids)
            values[values > -np.inf] *= self._weight
            self._evaluations.append((row_indices, token_ids, values))
            weighted_rewards[mask] = values
        return weighted_rewards

    def collect_evaluations(self) -> Evaluations:
        """Return all pairs that have been evaluated."""
        rows, token_ids, weighted_rewards = map(
            np.concatenate, zip(*self._evaluations, strict=True)
        )
        log_probs = gather_scores(self.log_probs, rows, token_ids)
        return Evaluations(rows, token_ids, log_probs, weighted_rewards)
