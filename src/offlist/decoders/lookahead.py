"""Running every vocabulary entry one step past a context, against one shared prefix cache."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from offlist.rewards.prefix_cache import PrefixCache, find_max_shared_length

CANDIDATES_PER_BLOCK = 256
# Long rows waste work on masked attention between candidates, while each row needs a copy of the
# context's cache. So the longer the context, the longer the rows.
MIN_ROW_LENGTH = 32
# Context tokens in one block, for a model that needs a copy of the context for each candidate.
MAX_UNSHARED_TOKENS = 8192


class Lookahead:
    """Computes the hidden state that each candidate token would have after one context.

    An architecture that cannot share a prefix cache gives the same values from slower passes.

    Args:
        model: A causal language model.
        context: Token ids of shape [context_length].

    Attributes:
        context_states: The context's last hidden states, [context_length, hidden_size].
    """

    @torch.no_grad()
    def __init__(self, model: Any, context: Tensor) -> None:
        self._base_model, self._context = model.base_model, context
        self._context_ids = tuple(context.tolist())
        can_share = len(context) < find_max_shared_length(self._base_model)
        output = self._base_model(context[None], use_cache=not can_share)
        self.context_states: Tensor = output.last_hidden_state[0]
        self._model_cache = output.get("cache")
        self._prefix_cache = PrefixCache(self._base_model, row_count=1) if can_share else None
        self._row_count = max(1, CANDIDATES_PER_BLOCK // max(MIN_ROW_LENGTH, len(context) // 2))
        if self._prefix_cache:
            self._prefix_cache.compute_states([0], [(*self._context_ids, 0)])
            self._prefix_cache.repeat_row(self._row_count)

    def states(self, candidates: Tensor) -> Iterator[Tensor]:
        """Yield the last hidden states of the token ids `candidates`, in order.

        Each block has shape [block_size, hidden_size].
        """
        block_size = CANDIDATES_PER_BLOCK
        if not self._prefix_cache:
            block_size = min(block_size, max(1, MAX_UNSHARED_TOKENS // len(self._context)))
        for start in range(0, len(candidates), block_size):
            yield self._compute_block_states(candidates[start : start + block_size])

    @torch.no_grad()
    def _compute_block_states(self, block: Tensor) -> Tensor:
        if self._prefix_cache:
            rows = [index * self._row_count // len(block) for index in range(len(block))]
            sequences = [(*self._context_ids, token_id) for token_id in block.tolist()]
            self._prefix_cache.drop_suffixes()
            return self._prefix_cache.compute_states(rows, sequences)
        if self._model_cache is None:
            token_ids = torch.cat([self._context.expand(len(block), -1), block[:, None]], dim=1)
            return self._base_model(token_ids, use_cache=False).last_hidden_state[:, -1]
        cache = deepcopy(self._model_cache)
        cache.reorder_cache(torch.zeros_like(block))
        return self._base_model(block[:, None], cache=cache).last_hidden_state[:, -1]
