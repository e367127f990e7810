"""The operations on [row_count, vocab_size] tensors. Only their small results reach the host.

On the CPU, NumPy works on the tensor's memory, and is several times faster than torch at these.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from offlist.search.groups import count_true
from offlist.search.statistics import compute_rank, gather_columns, select_top_k


class TopTokens(NamedTuple):
    """Each row's highest-scoring tokens, [row_count, count], with ties to the lower token id."""

    token_ids: np.ndarray
    scores: np.ndarray

    def truncate(self, count: int) -> "TopTokens":
        """Return the first `count` tokens of each row."""
        return TopTokens(self.token_ids[:, :count], self.scores[:, :count])


def select_top_tokens(scores: Tensor, count: int) -> TopTokens:
    """Return the top min(`count`, vocab_size) tokens of float32 `scores`, which hold no NaN."""
    count = min(count, scores.shape[1])
    if not scores.is_cpu:
        return select_top_tokens_by_key(scores, count)
    values = scores.contiguous().numpy()
    token_ids = select_top_k(values, count)
    return TopTokens(token_ids, gather_columns(values, token_ids))


def select_top_tokens_by_key(scores: Tensor, count: int) -> TopTokens:
    """Run `topk`, whose order of ties is unspecified, on distinct int64 keys.

    A key's high half holds the score's bits, transformed to order as the floats do, and its low
    half the complement of the token id. So one transfer returns both.
    """
    bits = (scores + 0.0).view(torch.int32)  # the addition turns -0.0 into 0.0
    keys = torch.where(bits < 0, bits ^ 0x7FFFFFFF, bits).long() * 2**32
    keys += 0xFFFFFFFF - torch.arange(scores.shape[1], device=scores.device)
    top_keys = keys.topk(count).values.cpu().numpy()
    top_bits = (top_keys >> 32).astype(np.int32)
    top_scores = np.where(top_bits < 0, top_bits ^ 0x7FFFFFFF, top_bits).view(np.float32)
    return TopTokens(0xFFFFFFFF - (top_keys & 0xFFFFFFFF), top_scores)


def to_device(values: np.ndarray, reference: Tensor) -> Tensor:
    """Return `values` as a tensor on the device of `reference`. On the CPU it shares the memory."""
    return torch.as_tensor(values, device=reference.device)


def select_rows(scores: Tensor, row_indices: np.ndarray) -> Tensor:
    """Return the rows at the ascending `row_indices`, without a copy if they are all rows."""
    if len(row_indices) == len(scores):
        return scores
    return scores.index_select(0, to_device(row_indices, scores))


def gather_scores(
    scores: Tensor, row_indices: np.ndarray | int, token_ids: np.ndarray
) -> np.ndarray:
    """Return `scores[row_indices, token_ids]` on the host. The two index arrays broadcast."""
    indices = to_device(row_indices * scores.shape[1] + token_ids, scores)
    return scores.flatten()[indices].cpu().numpy()


def mask_tokens(scores: Tensor, token_ids: np.ndarray) -> Tensor:
    """Set the scores of `token_ids`, [row_count, count], to -inf in place, and return `scores`."""
    return scores.scatter_(1, to_device(token_ids, scores), -math.inf)


def compute_ranks(scores: Tensor, row_indices: np.ndarray, token_ids: np.ndarray) -> np.ndarray:
    """Return the rank of `token_ids[i]` in the row `row_indices[i]`, for each i."""
    if scores.is_cpu or not len(row_indices):
        pairs = zip(row_indices, token_ids, strict=True)
        return np.array([compute_rank(scores[row].numpy(), token) for row, token in pairs], int)
    rows, columns = scores[to_device(row_indices, scores)], to_device(token_ids[:, None], scores)
    token_scores = rows.gather(1, columns)
    has_lower_id = torch.arange(scores.shape[1], device=scores.device) < columns
    return torch.where(has_lower_id, rows >= token_scores, rows > token_scores).sum(1).cpu().numpy()


def count_finite(scores: Tensor) -> np.ndarray:
    """Return the number of scores above -inf in each row."""
    if scores.is_cpu:
        return count_true(scores.numpy() > -np.inf)
    return (scores > -math.inf).sum(1).cpu().numpy()


def sum_exponentials(scores: Tensor, reference: np.ndarray, temperature: float) -> np.ndarray:
    """Return each row's Σ exp((score - `reference`) / `temperature`). It overwrites `scores`."""
    offsets = np.where(np.isfinite(reference), reference, np.float32(0))
    exponents = scores.sub_(to_device(offsets[:, None], scores))
    # exp2 is faster than exp on the CPU, above all where its result underflows.
    return exponents.mul_(math.log2(math.e) / temperature).exp2_().sum(1).cpu().numpy()


def sample_gumbel_noise(
    shape: tuple[int, ...], generator: torch.Generator | None, device: torch.device | str = "cpu"
) -> Tensor:
    """Return float32 standard Gumbel noise, with a seed from `generator` or torch's global one."""
    seed_device = generator.device if generator else "cpu"
    seed = int(torch.randint(2**62, (), generator=generator, device=seed_device))
    if torch.device(device).type == "cpu":
        rng, values = np.random.default_rng(seed), np.empty(shape, np.float32)
        # The largest noise comes from the smallest draws, which a float32 generator would round to
        # 0. Drawing one row at a time keeps the float64 values in the CPU cache.
        for row in np.atleast_2d(values):
            row[:] = rng.random(len(row))
        uniform = torch.from_numpy(values)
    else:
        device_generator = torch.Generator(device).manual_seed(seed)
        uniform = torch.rand(shape, generator=device_generator, device=device, dtype=torch.float32)
    return uniform.clamp_(2**-60, 1 - 2**-24).neg_().log1p_().neg_().log_().neg_()
