"""The energies of published decoders. Each maps a context to one energy per action."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from offlist.decoders.lookahead import Lookahead
from offlist.decoders.models import compute_next_log_probs


def compute_contrastive_search_energy(
    model: Any, context: Tensor, log_probs: Tensor, alpha: float
) -> Tensor:
    """Return α·max_similarity − (1 − α)·p for each candidate token.

    max_similarity is the largest cosine between the candidate's hidden state and those of the
    context. `context` is [context_length] token ids; `log_probs` and the result are [vocab_size].
    """
    max_similarity = _compute_max_similarity(model, tuple(context.tolist()), len(log_probs))
    return alpha * max_similarity - (1 - alpha) * log_probs.exp()


# A sweep scores the same context at every weight.
@lru_cache(maxsize=64)
def _compute_max_similarity(model: Any, context: tuple[int, ...], vocab_size: int) -> Tensor:
    lookahead = Lookahead(model, torch.tensor(context, device=model.device))
    normalized_context = functional.normalize(lookahead.context_states, dim=1)
    max_similarity, start = normalized_context.new_empty(vocab_size), 0
    for states in lookahead.states(torch.arange(vocab_size, device=model.device)):
        cosines = functional.normalize(states, dim=1) @ normalized_context.T
        max_similarity[start : start + len(states)] = cosines.amax(1)
        start += len(states)
    return max_similarity


def compute_contrastive_decoding_energy(
    model: Any, context: Tensor, log_probs: Tensor, amateur: Any, weight: float, temperature: float
) -> Tensor:
    """Return −log p_expert + weight·log p_amateur for each candidate token.

    The amateur's logits are divided by `temperature`.
    `context` is [context_length] token ids; the expert's `log_probs` and the result are
    [vocab_size].
    """
    amateur_log_probs = compute_next_log_probs(amateur, context, len(log_probs))
    return weight * (amateur_log_probs / temperature).log_softmax(0) - log_probs
