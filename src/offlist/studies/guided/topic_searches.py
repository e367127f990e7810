"""The logits processors of the topic methods that the library does not have."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from transformers import LogitsProcessor

from offlist.search.tensors import to_float_array
from offlist.studies.guided.candidate_lists import select_extended_list

# The off-list candidates of `OnePickFilter`: their number, and the nats per z-score of the guess.
OFF_LIST_COUNT, GUESS_SLOPE = 4, 2


class LogitBias(LogitsProcessor):
    """Adds `bias` [prompt_count, vocab_size] to the scores."""

    def __init__(self, bias: np.ndarray) -> None:
        self._bias = bias

    def select_prompts(self, indices: Sequence[int]) -> Self:
        return type(self)(self._bias[list(indices)])

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Any:
        return scores + torch.from_numpy(self._bias).to(scores)


class OnePickFilter(LogitsProcessor):
    """Masks all but the top `k` tokens and, until a row has picked one of them, a few others.

    Put it before a search. An instance serves one batch, so `select_prompts` returns a new one.

    Args:
        guess: An estimate of each token's reward, [prompt_count, vocab_size].
        k: The list size.
    """

    def __init__(self, guess: np.ndarray, k: int) -> None:
        self._guess, self._k = guess, k
        z_scores = (guess - guess.mean(1, keepdims=True)) / guess.std(1, keepdims=True)
        self._bonus = GUESS_SLOPE * z_scores
        self._has_picked = np.zeros(len(guess), bool)
        self._previous_top_ids: np.ndarray | None = None

    def select_prompts(self, indices: Sequence[int]) -> Self:
        return type(self)(self._guess[list(indices)], self._k)

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Any:
        if self._previous_top_ids is not None:
            self._has_picked |= (input_ids[:, -1:].cpu().numpy() != self._previous_top_ids).all(1)
        candidate_ids = select_extended_list(
            to_float_array(scores), self._bonus, self._k, OFF_LIST_COUNT
        )
        self._previous_top_ids = candidate_ids[:, : self._k]
        is_masked = np.ones(scores.shape, bool)
        np.put_along_axis(is_masked, candidate_ids[:, self._k :], self._has_picked[:, None], 1)
        np.put_along_axis(is_masked, self._previous_top_ids, False, 1)
        return scores.masked_fill(torch.from_numpy(is_masked).to(scores.device), -torch.inf)
