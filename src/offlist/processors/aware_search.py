"""Greedy decoding or sampling within a candidate list chosen with an estimate of the reward."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from offlist.plumbing.errors import OfflistError
from offlist.processors.batch_tracker import BatchState
from offlist.processors.device_operations import (
    gather_scores,
    mask_tokens,
    select_top_tokens,
    to_device,
)
from offlist.processors.recording_processor import DEFAULT_HEAD_SIZE
from offlist.processors.reward_evaluation import StepEvaluator
from offlist.processors.reward_search import RewardSearch
from offlist.processors.validation import check_count
from offlist.search.statistics import gather_per_row
from offlist.search.tensors import to_float_array

# A slope is the expected weighted reward, in nats, per standard deviation of the guess. Until one
# can be fitted, this value lets the guess determine its half of the list.
INITIAL_SLOPE = 10
# Each step moves a slope halfway to SLOPE_MULTIPLIER times the fitted one. An overestimate costs
# little, since the top-k tokens stay on the list, while an underestimate excludes the tokens that
# would correct it.
SLOPE_MULTIPLIER, MIN_CORRELATION = 5, 0.3
# The z-score that replaces a guess of -inf.
MASKED_Z_SCORE = -1e4


@dataclass
class GuessState:
    """What `AwareSearch` keeps between the steps of a batch."""

    slopes: np.ndarray  # [batch_size]
    sign: float = np.nan  # the sign of `weight` for which `guess` was computed
    guess: Any = None  # z-scores that rise with the weighted reward, on the scores' device


class AwareSearch(RewardSearch):
    """Decodes by log p + weight·reward within a list of `k` tokens, and needs no reward bound.

    Half of the list is the most probable tokens. The rest have the highest log p + slope·guess,
    where each row fits its slope to the rewards evaluated so far. The result is not certified. It
    masks all tokens but one, so put it last among the processors.

    Args:
        reward: `reward(context_ids, candidate_ids)` takes one row's token ids and a 1-D tensor of
            candidates, and returns one value per candidate. A value of -inf rejects the token.
            Or an `offlist.ClassifierReward` or `offlist.EmbeddingReward`.
        weight: The reward's coefficient.
        guess: An estimate of each token's reward in any units, of shape [vocab_size] or
            [prompt_count, vocab_size]. `offlist.compute_similarity_guess` and
            `offlist.score_alone` compute one.
        k: The number of evaluations per position, unless fewer tokens have a finite score.
        temperature: Sample at this temperature, regardless of `do_sample`. None is greedy.
        generator: A `torch.Generator` for the sampling. By default torch's global one.
        batched: Call `reward(input_ids, rows, candidate_ids)` once for all rows. It then returns
            one value for each pair of `input_ids[rows[i]]` and `candidate_ids[i]`. By default the
            reward's attribute of that name, or False.
        eos_token_id: The token ids that end a row, or [] if none does. Only a custom decoding
            loop needs it.
        record: Keep a summary of each position for `.audit()`. False keeps nothing.
        head_size: The number of most probable tokens in a summary, at 12 bytes each.
    """

    def __init__(
        self,
        reward: Callable[..., Any],
        weight: float,
        guess: Any,
        k: int = 20,
        *,
        temperature: float | None = None,
        generator: torch.Generator | None = None,
        batched: bool | None = None,
        eos_token_id: Any = None,
        record: bool = True,
        head_size: int = DEFAULT_HEAD_SIZE,
    ) -> None:
        super().__init__(
            reward, weight, temperature, generator, batched, eos_token_id, record, head_size
        )
        self.k, self._guess = k, _standardize_guess(guess)
        self._validate_attributes()

    def select_prompts(self, indices: Sequence[int]) -> Self:
        clone = super().select_prompts(indices)
        if self._guess.ndim == 2:
            if not all(0 <= index < len(self._guess) for index in indices):
                raise OfflistError(
                    f"`guess` has {len(self._guess)} rows, expected one for each of the prompts "
                    f"at the indices {list(indices)}."
                )
            clone._guess = self._guess[list(indices)]
        return clone

    def _validate_attributes(self) -> None:
        super()._validate_attributes()
        check_count("k", self.k, minimum=2)

    def _get_list_size(self) -> int:
        return self.k - self.k // 2

    def _select_tokens(
        self, evaluator: StepEvaluator, batch: BatchState
    ) -> tuple[np.ndarray, np.ndarray]:
        row_indices, log_probs = evaluator.batch_rows, evaluator.log_probs
        is_first_step = batch.search_state is None
        guess, slopes = self._update_guess(batch, log_probs), batch.search_state.slopes
        guess_rows = row_indices // (len(slopes) // len(guess))
        top_k_ids, top_k_log_probs = evaluator.head.truncate(self._get_list_size())
        is_allowed = top_k_log_probs > -np.inf
        if is_first_step:
            # There is no reward to fit a slope to yet, so the top-k tokens are evaluated first.
            top_k_rewards = evaluator.evaluate_candidates(top_k_ids, is_allowed)
            top_k_guesses = gather_scores(guess, guess_rows[:, None], top_k_ids)
            std_ratio, _ = _fit_slope(top_k_rewards, top_k_guesses)
            slopes[row_indices] = np.where(std_ratio > 0, std_ratio, INITIAL_SLOPE)

        row_guess = (
            guess if len(guess) == 1 else guess.index_select(0, to_device(guess_rows, guess))
        )
        proposal_scores = (row_guess * to_device(slopes[row_indices, None], guess)).add_(log_probs)
        proposals = select_top_tokens(mask_tokens(proposal_scores, top_k_ids), self.k // 2)
        candidate_ids = np.hstack([top_k_ids, proposals.token_ids])
        is_new = proposals.scores > -np.inf
        if is_first_step:
            proposal_rewards = evaluator.evaluate_candidates(proposals.token_ids, is_new)
            weighted_rewards = np.hstack([top_k_rewards, proposal_rewards])
        else:
            mask = np.hstack([is_allowed, is_new])
            weighted_rewards = evaluator.evaluate_candidates(candidate_ids, mask)

        std_ratio, correlation = _fit_slope(
            weighted_rewards, gather_scores(guess, guess_rows[:, None], candidate_ids)
        )
        target_slopes = SLOPE_MULTIPLIER * std_ratio * correlation.clip(MIN_CORRELATION)
        slopes[row_indices] = np.where(
            std_ratio > 0, (slopes[row_indices] + target_slopes) / 2, slopes[row_indices]
        )

        list_scores = gather_scores(log_probs, np.arange(len(log_probs))[:, None], candidate_ids)
        totals = self._add_gumbel_noise(torch.from_numpy(list_scores)).numpy() + weighted_rewards
        for row in np.flatnonzero(totals.max(1) == -np.inf):
            raise OfflistError(
                f"In row {row_indices[row]}, `reward` rejected every token of the list."
            )
        return gather_per_row(candidate_ids, totals.argmax(1)), np.zeros(len(totals), bool)

    def _update_guess(self, batch: BatchState, log_probs: Tensor) -> Tensor:
        """Return the guess for the current sign of `weight`, as [guess_count, vocab_size]."""
        batch_size, vocab_size = len(batch.is_finished), log_probs.shape[1]
        prompt_count = batch_size // batch.num_return_sequences
        shapes = {(vocab_size,), (batch_size, vocab_size)}
        if prompt_count * batch.num_return_sequences == batch_size:
            shapes.add((prompt_count, vocab_size))
        if self._guess.shape not in shapes:
            raise OfflistError(
                f"`guess` must have one of the shapes {sorted(shapes)}, got {self._guess.shape}. "
                "It needs a value for each token of the vocabulary, shared or per prompt."
            )
        if batch.search_state is None:
            batch.search_state = GuessState(np.full(batch_size, INITIAL_SLOPE, np.float32))
        state, sign = batch.search_state, np.float32(np.sign(self.weight))
        if state.sign != sign:
            guess = np.where(self._guess > MASKED_Z_SCORE, sign * self._guess, self._guess)
            state.sign, state.guess = sign, to_device(np.atleast_2d(guess), log_probs)
        return state.guess


def _standardize_guess(guess: Any) -> np.ndarray:
    """Return each row's z-scores, with `MASKED_Z_SCORE` for -inf."""
    values = to_float_array(guess).astype(np.float64)
    if values.ndim not in (1, 2) or not values.size or not (values < np.inf).all():
        raise OfflistError(
            "`guess` must have shape [vocab_size] or [batch_size, vocab_size] and no NaN or +inf, "
            f"got shape {values.shape} with {np.sum(~(values < np.inf))} such values."
        )
    is_finite = values > -np.inf
    centered = _center_rows(values, is_finite)
    std = np.sqrt(
        np.square(centered).sum(-1, keepdims=True) / is_finite.sum(-1, keepdims=True).clip(1)
    )
    return np.where(is_finite, centered / np.where(std, std, 1), MASKED_Z_SCORE).astype(np.float32)


def _fit_slope(rewards: np.ndarray, guesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return std(rewards) / std(guesses) and their correlation per row; 0 if either is constant.

    The product of the two is the least-squares slope.
    """
    is_valid = (rewards > -np.inf) & (guesses > MASKED_Z_SCORE)
    rewards, guesses = (
        _center_rows(rewards, is_valid),
        _center_rows(guesses.astype(np.float64), is_valid),
    )
    reward_norms, guess_norms = np.linalg.norm(rewards, axis=1), np.linalg.norm(guesses, axis=1)
    has_variance = (reward_norms > 1e-9) & (guess_norms > 1e-6)
    reward_norms, guess_norms = (
        np.where(has_variance, norm, 1) for norm in (reward_norms, guess_norms)
    )
    correlation = (rewards * guesses).sum(1) / (reward_norms * guess_norms)
    return np.where(has_variance, reward_norms / guess_norms, 0), np.where(
        has_variance, correlation, 0
    )


def _center_rows(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Subtract each row's mean over the entries in `mask`, and set the other entries to 0."""
    masked_values = np.where(mask, values, 0)
    mean = masked_values.sum(-1, keepdims=True) / mask.sum(-1, keepdims=True).clip(1)
    return np.where(mask, masked_values - mean, 0)
