"""The reranks that the searches are timed against, as logits processors.

When they sample, they draw the same noise as `CertifiedSearch`, so both generate the same text.
"""

import math
from typing import Any

import torch
from torch import Tensor

from offlist.processors.device_operations import sample_gumbel_noise
from offlist.rewards.protocol import PromptBatch


class Rerank:
    """Adds the weighted reward to the top `k` scores, and masks the others. For one batch."""

    def __init__(self, reward: Any, weight: float, k: int, do_sample: bool) -> None:
        self.reward, self._weight, self._k, self._do_sample = reward, weight, k, do_sample
        self._batch_reward: Any = None

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        top_k = scores.topk(self._k)
        totals = top_k.values + self._weight * self.compute_rewards(input_ids, top_k.indices)
        if self._do_sample:
            totals += sample_gumbel_noise(tuple(totals.shape), None).to(totals.device)
        return torch.full_like(scores, -math.inf).scatter_(1, top_k.indices, totals)

    def compute_rewards(self, input_ids: Tensor, candidate_ids: Tensor) -> Tensor:
        """Return the rewards of `candidate_ids` [batch_size, k], from one call of the adapter."""
        self._batch_reward = self._batch_reward or self.reward.start_batch(
            PromptBatch(input_ids, torch.ones_like(input_ids))
        )
        rows = torch.arange(len(input_ids)).repeat_interleave(self._k)
        return self._batch_reward(input_ids, rows, candidate_ids.flatten()).view(-1, self._k)


class ReplicatedCacheRerank(Rerank):
    """Runs the reward's model as RAD and ARGS do, with a key/value cache for each candidate.

    At each step the selected candidate's cache is copied over the others, and each candidate is one
    new token. Unlike their code, this reads a prompt once instead of `k` times, and stays in token
    ids. It uses only the `model` and the `transform` of `reward`. Prompts must not be padded.
    """

    _cache: Any = None
    _candidate_ids: Tensor

    @torch.inference_mode()
    def compute_rewards(self, input_ids: Tensor, candidate_ids: Tensor) -> Tensor:
        model = self.reward.model
        source_rows = torch.arange(len(input_ids), device=input_ids.device)
        if self._cache is None:
            self._cache = model.base_model(input_ids, use_cache=True).cache
        else:
            selected_indices = (self._candidate_ids == input_ids[:, -1:]).int().argmax(1)
            source_rows = source_rows * self._k + selected_indices
        self._cache.reorder_cache(source_rows.repeat_interleave(self._k))
        self._candidate_ids = candidate_ids
        output = model.base_model(candidate_ids.reshape(-1, 1), cache=self._cache, use_cache=True)
        rewards = model.score(output.last_hidden_state).view(-1, self._k).float()
        if self.reward.transform == "clamp":
            return rewards.clamp(0, 1)
        return rewards.sigmoid() if self.reward.transform == "probability" else rewards

    def count_cache_bytes(self) -> int:
        """Return the size of the keys and values."""
        return sum(layer.keys.nbytes + layer.values.nbytes for layer in self._cache.layers)
