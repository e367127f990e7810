"""Exact greedy decoding or sampling under a reward that has a bound."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from offlist.auditing.result import Audit
from offlist.plumbing.errors import OfflistError
from offlist.processors.batch_tracker import BatchState
from offlist.processors.branch_and_bound import search_sorted_tokens
from offlist.processors.device_operations import TopTokens, select_rows, select_top_tokens
from offlist.processors.recording_processor import DEFAULT_HEAD_SIZE
from offlist.processors.reward_evaluation import StepEvaluator
from offlist.processors.reward_search import RewardSearch
from offlist.processors.validation import check_count

# The fixed cost of a call, in evaluations, for a reward without a `call_overhead` attribute.
DEFAULT_CALL_OVERHEAD = 3
# Without `top_k`, this many tokens are sorted at first. It does not depend on `record`, so neither
# do the rounds.
INITIAL_CANDIDATE_COUNT = 128


class CertifiedSearch(RewardSearch):
    """Decodes exactly by log p + weight·reward, greedily or by sampling.

    It evaluates the reward only for tokens that `reward_range` does not rule out. It masks all
    tokens but one, so put it last among the processors.

    Args:
        reward: `reward(context_ids, candidate_ids)` takes one row's token ids and a 1-D tensor of
            candidates, and returns one value per candidate. A value of -inf rejects the token.
            Or an `offlist.ClassifierReward` or `offlist.EmbeddingReward`.
        weight: The reward's coefficient.
        reward_range: The lowest and the highest reward, -inf aside. A value outside it is an
            error. Without `top_k`, the highest must be finite, or for a negative `weight` the
            lowest. By default the reward's attribute of that name, or (0, 1).
        max_evaluations: Stop after this many tokens at a position, and select the best so far.
            The audit marks that position as not certified.
        top_k: Search only this many of the most probable tokens, as a rerank does. None is all.
            Without a finite bound, all of them are evaluated in one call.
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

    default_reward_range = (0, 1)

    def __init__(
        self,
        reward: Callable[..., Any],
        weight: float,
        reward_range: tuple[float, float] | None = None,
        max_evaluations: int | None = None,
        *,
        top_k: int | None = None,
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
        self.reward_range, self.max_evaluations, self.top_k = reward_range, max_evaluations, top_k
        self._validate_attributes()

    def _validate_attributes(self) -> None:
        super()._validate_attributes()
        for name in ("max_evaluations", "top_k"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        low, high = self.reward_range
        if not (low <= high and low < math.inf and high > -math.inf):
            raise OfflistError(f"`reward_range` must be (lowest, highest), got {(low, high)}.")
        if self.top_k is None and self._get_max_weighted_reward() == math.inf:
            raise OfflistError(
                f"`reward_range` must have a finite {'lowest' if self.weight < 0 else 'highest'} "
                f"value, got {(low, high)}. For a reward without that bound, set `top_k` or use "
                "offlist.AwareSearch."
            )

    def _get_list_size(self) -> int:
        return self.top_k or (INITIAL_CANDIDATE_COUNT if self.temperature is None else 1)

    def _select_tokens(
        self, evaluator: StepEvaluator, batch: BatchState
    ) -> tuple[np.ndarray, np.ndarray]:
        call_overhead = getattr(self.reward, "call_overhead", DEFAULT_CALL_OVERHEAD)
        result = search_sorted_tokens(
            evaluator,
            *self._sort_candidates(evaluator),
            self._get_max_weighted_reward(),
            call_overhead,
            self.max_evaluations,
        )
        for row in np.flatnonzero(result.best_scores == -np.inf):
            scope = "token of the `top_k`" if self.top_k else "token that `scores` allows"
            rejected_tokens = (
                f"every {scope}"
                if result.is_certified[row]
                else "all tokens up to `max_evaluations`"
            )
            raise OfflistError(
                f"In row {evaluator.batch_rows[row]}, `reward` rejected {rejected_tokens}."
            )
        return result.token_ids, result.is_certified

    def _sort_candidates(
        self, evaluator: StepEvaluator
    ) -> tuple[TopTokens, Callable[[np.ndarray, int], TopTokens] | None]:
        """Return the first tokens by log p + noise, and a function that fetches more, if any."""
        head = evaluator.head.truncate(self._get_list_size())
        if self.top_k:
            list_scores = self._add_gumbel_noise(torch.from_numpy(head.scores))
            order, sorted_scores = select_top_tokens(list_scores, self.top_k)
            return TopTokens(np.take_along_axis(head.token_ids, order, 1), sorted_scores), None
        scores = self._add_gumbel_noise(evaluator.log_probs)
        if self.temperature is not None:
            head = select_top_tokens(scores, INITIAL_CANDIDATE_COUNT)
        return head, lambda rows, count: select_top_tokens(select_rows(scores, rows), count)

    def _complete_audit(self, result: Audit, summaries: np.ndarray) -> None:
        super()._complete_audit(result, summaries)
        result.columns["certified"] = summaries["certified"].copy()
