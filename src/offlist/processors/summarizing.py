"""Reduction of one step's scores to the position summaries that `.audit()` reads."""

import numpy as np
import torch
from torch import Tensor

from offlist.auditing.summaries import (
    TAIL_SAMPLE_SIZE,
    create_summaries,
    find_running_minima,
    store_running_minima,
)
from offlist.processors.device_operations import (
    TopTokens,
    compute_ranks,
    count_finite,
    gather_scores,
    mask_tokens,
    select_top_tokens,
    sum_exponentials,
    to_device,
)
from offlist.processors.reward_evaluation import Evaluations
from offlist.search.statistics import gather_per_row


def summarize_search(
    log_probs: Tensor, head: TopTokens, evaluations: Evaluations, temperature: float
) -> np.ndarray:
    """Summarize rows whose energy, -log p - weighted reward, is known only at `evaluations`.

    It overwrites `log_probs`.
    """
    (row_count, vocab_size), head_size = log_probs.shape, head.scores.shape[1]
    summaries = create_summaries(head.scores, temperature)
    rows, token_ids = evaluations.row_indices, evaluations.token_ids
    energies = -evaluations.log_probs - evaluations.weighted_rewards
    ranks = _find_head_ranks(head, rows, token_ids, vocab_size)
    is_head = ranks >= 0
    summaries["energies"][rows[is_head], ranks[is_head]] = energies[is_head]
    summaries["evaluations"] = counts = np.bincount(rows, minlength=row_count)

    order = np.lexsort((token_ids, -evaluations.log_probs, energies, rows))
    best = order[counts.cumsum() - counts]
    tail_best = best[~is_head[best]]
    ranks[tail_best] = compute_ranks(log_probs, rows[tail_best], token_ids[tail_best])
    summaries["minimum"], summaries["rank"] = token_ids[best], ranks[best]
    summaries["min_energy"] = energies[best]

    if head_size == vocab_size:
        return summaries

    mask_tokens(log_probs, head.token_ids)
    summaries["unevaluated_score"] = head.scores[:, -1]
    tail_order = order[~is_head[order]]
    row_starts = rows[tail_order].searchsorted(np.arange(row_count + 1))
    summaries["tail_count"] = tail_counts = np.diff(row_starts)
    is_head_evaluated = counts - tail_counts == head_size
    for row in np.flatnonzero((tail_counts > 0) | is_head_evaluated):
        indices, summary = tail_order[row_starts[row] : row_starts[row + 1]], summaries[row]
        tail_energies = energies[indices]  # in ascending order
        summary["tail_energies"][: len(indices)] = tail_energies[:TAIL_SAMPLE_SIZE]
        if (lowest := summary["tail_energies"][0]) < np.inf:
            summary["tail_energy_weight"] = np.exp((lowest - tail_energies) / temperature).sum()
        if is_head_evaluated[row]:
            unevaluated = mask_tokens(log_probs[row, None].clone(), token_ids[None, indices])
            tail = TopTokens(token_ids[indices], evaluations.log_probs[indices])
            _rank_evaluated_tail(summary, tail, tail_energies, select_top_tokens(unevaluated, 1))
    summaries["tail_weight"] = sum_exponentials(log_probs, head.scores[:, -1], temperature)
    return summaries


def _find_head_ranks(
    head: TopTokens, row_indices: np.ndarray, token_ids: np.ndarray, vocab_size: int
) -> np.ndarray:
    """Return the rank of each (row, token) pair, or -1 if it is in the tail."""
    head_keys = (head.token_ids + vocab_size * np.arange(len(head.token_ids))[:, None]).ravel()
    order, keys = head_keys.argsort(), token_ids + vocab_size * row_indices
    indices = order.take(head_keys.searchsorted(keys, sorter=order), mode="clip")
    return np.where(head_keys[indices] == keys, indices % head.token_ids.shape[1], -1)


def _rank_evaluated_tail(
    summary: np.void, tail: TopTokens, energies: np.ndarray, first_unevaluated: TopTokens
) -> None:
    """Record the tail's tokens before `first_unevaluated`, whose ranks follow the head's."""
    token_id, score = first_unevaluated.token_ids.item(), first_unevaluated.scores.item()
    count = np.count_nonzero(
        (tail.scores > score) | ((tail.scores == score) & (tail.token_ids < token_id))
    )
    energies = energies[np.lexsort((tail.token_ids, -tail.scores))[:count]]
    head_size = len(summary["scores"])
    summary["unevaluated_score"] = score
    summary["running_minima_end"] = summary["unevaluated_rank"] = head_size + count
    indices = find_running_minima(energies, summary["energies"].min())
    store_running_minima(summary, head_size + indices, energies[indices])


def summarize_processor(
    scores: Tensor, processed_scores: Tensor, head_size: int, temperature: float
) -> np.ndarray:
    """Summarize rows whose energy is -log_softmax(`processed_scores`).

    Both inputs are float32. It overwrites `scores`.
    """
    is_valid = ~scores.amax(1).isnan() & processed_scores.amax(1).isfinite()
    is_invalid = ~is_valid.cpu().numpy()
    if is_invalid.any():  # only `.audit()` raises, since a probe must not change the generation
        scores, processed_scores = (
            torch.where(is_valid[:, None], values, 0) for values in (scores, processed_scores)
        )
    head, rows = select_top_tokens(scores, head_size), np.arange(len(scores))
    summaries = create_summaries(head.scores, temperature)
    summaries["running_minima_end"] = scores.shape[1]

    head_values = gather_scores(processed_scores, rows[:, None], head.token_ids)
    tail_values = mask_tokens(processed_scores.clone(), head.token_ids)
    tail = select_top_tokens(tail_values, TAIL_SAMPLE_SIZE)
    weights = {
        value: sum_exponentials(tail_values.clone(), tail.scores[:, 0], value)
        for value in {1, temperature}
    }
    # In float64, the normalisation does not round neighbouring scores into ties.
    max_value = np.maximum(head_values.max(1), tail.scores[:, 0]).astype(np.float64)[:, None]
    head_gaps, tail_gaps = max_value - head_values, max_value - tail.scores
    log_normalizer = np.log(np.exp(-head_gaps).sum(1) + weights[1] * np.exp(-tail_gaps[:, 0]))
    summaries["energies"] = head_gaps + log_normalizer[:, None]
    summaries["tail_energies"][:, : tail_gaps.shape[1]] = tail_gaps + log_normalizer[:, None]
    summaries["tail_energy_weight"] = weights[temperature]
    summaries["tail_count"] = count_finite(tail_values)
    summaries["evaluations"] = summaries["tail_count"] + (head_values > -np.inf).sum(1)
    summaries["min_energy"] = np.where(is_invalid, np.nan, log_normalizer)
    summaries["rank"] = head_ranks = head_values.argmax(1)
    summaries["minimum"] = gather_per_row(head.token_ids, head_ranks)

    for row in np.flatnonzero(tail.scores[:, 0] > head_values.max(1)):
        # A running minimum beats the whole head, and does not rank after the lowest energy.
        is_candidate = (tail_values[row] > float(head_values[row].max())) & (
            scores[row] >= scores[row, int(tail.token_ids[row, 0])]
        )
        token_ids = is_candidate.nonzero()[:, 0].cpu().numpy()
        token_ids = token_ids[np.argsort(-gather_scores(scores, row, token_ids), kind="stable")]  # type: ignore[arg-type]
        values = tail_values[row, to_device(token_ids, scores)].cpu().numpy()
        indices = find_running_minima(-values, np.inf)
        indices = np.append(indices[:-1][: TAIL_SAMPLE_SIZE + 1], indices[-1])
        ranks = compute_ranks(scores, np.full(len(indices), row), token_ids[indices])
        energies = max_value[row] - values[indices] + log_normalizer[row]
        store_running_minima(summaries[row], ranks, energies)
        summaries["minimum"][row], summaries["rank"][row] = token_ids[indices[-1]], ranks[-1]
    tail_scores = mask_tokens(scores, head.token_ids)
    summaries["tail_weight"] = sum_exponentials(tail_scores, head.scores[:, -1], temperature)
    return summaries
