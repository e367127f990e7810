"""Cross-entropy over the batch's targets and sampled negatives, instead of all tokens."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from offlist.model.network import Network

# Each new matrix shape compiles a kernel, so the candidates are padded to a multiple of this.
PAD_TO_MULTIPLE_OF = 64


def compute_unigram_probs(token_counts: np.ndarray) -> np.ndarray:
    """Return token frequencies with add-one smoothing, so that every logarithm is finite."""
    return (token_counts + 1) / (token_counts + 1).sum()


class SampledSoftmax:
    """A sampled softmax loss, with each logit corrected by its log inclusion probability.

    Each call samples `sample_count` negatives in proportion to the square root of their frequency.
    """

    def __init__(self, token_counts: np.ndarray, targets_per_batch: int, sample_count: int) -> None:
        unigram_probs = compute_unigram_probs(token_counts)
        proposal_probs = np.sqrt(unigram_probs) / np.sqrt(unigram_probs).sum()
        log_exclusion_probs = targets_per_batch * np.log1p(
            -unigram_probs
        ) + sample_count * np.log1p(-proposal_probs)
        self._log_inclusion_probs = np.log(-np.expm1(log_exclusion_probs)).astype(np.float32)
        self._proposal_cdf = proposal_probs.cumsum()[:-1]
        self._sample_count = sample_count

    def __call__(
        self, network: Network, states: Tensor, target_ids: np.ndarray, rng: np.random.Generator
    ) -> Tensor:
        """Return the mean loss of [targets, state] `states` and [targets] next token ids."""
        sampled_ids = np.searchsorted(self._proposal_cdf, rng.random(self._sample_count))
        unique_ids, inverse_indices = np.unique(
            np.concatenate([target_ids, sampled_ids]), return_inverse=True
        )
        padding = (0, -len(unique_ids) % PAD_TO_MULTIPLE_OF)
        correction = np.pad(self._log_inclusion_probs[unique_ids], padding, constant_values=np.inf)
        candidate_ids, labels, log_inclusion_probs = (
            torch.from_numpy(array).to(network.device, non_blocking=True)
            for array in (
                np.pad(unique_ids, padding),
                inverse_indices[: len(target_ids)],
                correction,
            )
        )
        weight = functional.embedding(candidate_ids, network.policy_weight, sparse=True)
        bias = network.policy_bias[candidate_ids] - log_inclusion_probs
        return _CrossEntropy.apply(states, weight, bias, labels)


class _CrossEntropy(torch.autograd.Function):
    """Cross-entropy of `states`·`weight`ᵀ + `bias`, in half as many passes as torch's."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, bias: Tensor, labels: Tensor) -> Any:
        logit_grads = functional.linear(states, weight, bias).softmax(-1)
        target_probs = logit_grads.gather(1, labels[:, None])
        logit_grads.scatter_(1, labels[:, None], target_probs - 1)
        ctx.save_for_backward(
            logit_grads, states.to(logit_grads.dtype), weight.to(logit_grads.dtype)
        )
        return -target_probs.to(bias.dtype).clamp(min=torch.finfo(bias.dtype).tiny).log().mean()

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Any:
        logit_grads, states, weight = ctx.saved_tensors
        gradients = logit_grads @ weight, logit_grads.T @ states, logit_grads.sum(0)
        return *(
            gradient.to(grad_output.dtype) * (grad_output / len(logit_grads))
            for gradient in gradients
        ), None
