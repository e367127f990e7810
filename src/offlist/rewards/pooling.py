"""Sentence embeddings from a model's last hidden states."""

from typing import Any

from torch import Tensor
from torch.nn import functional


def compute_mean_embeddings(model: Any, token_ids: Tensor, attention_mask: Tensor) -> Tensor:
    """Return unit-length, mean-pooled float32 embeddings [batch_size, hidden_size].

    `token_ids` and `attention_mask` are [batch_size, length], with any padding on the right.
    """
    states = model.base_model(token_ids, attention_mask=attention_mask).last_hidden_state
    return functional.normalize((states.float() * attention_mask[..., None]).sum(1))
