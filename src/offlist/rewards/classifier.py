"""A sequence classifier or a reward model as a reward."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from offlist.plumbing.errors import OfflistError
from offlist.rewards.labels import parse_labels
from offlist.rewards.model_reward import ModelReward, ScoringFunction
from offlist.rewards.prefix_cache import PrefixCache, find_max_shared_length
from offlist.rewards.text_batches import ForwardFunction, TokenIds, run_in_batches

RANGE_BY_TRANSFORM = {
    "probability": (0.0, 1.0),
    "log_probability": (-math.inf, 0.0),
    "logit": (-math.inf, math.inf),
    "clamp": (0.0, 1.0),
}
# In evaluations, each of which is one token with the cache. On a CPU a call's fixed cost is
# reading the weights, and on a GPU it is launching the kernels.
CACHED_CPU_CALL_OVERHEAD, CACHED_GPU_CALL_OVERHEAD = 20, 1024


class ClassifierReward(ModelReward):
    """One output of a sequence classifier, for a text followed by a candidate token.

    A causal model keeps one key/value cache for each row, so a candidate costs one token.

    Args:
        model: A model as `AutoModelForSequenceClassification` loads it. It is put in eval mode.
        tokenizer: The tokenizer of `model`.
        decoder_tokenizer: The tokenizer of the model that generates, unless both share `tokenizer`.
        include_prompt: Whether the reward reads the prompt and the reply, or the reply alone. Of
            a text beyond the model's length it reads the end.
        label: The output's index or name, in any case, or a list with one for each prompt. A
            model with one output needs none.
        transform: "probability" or "log_probability", from a softmax over the outputs, or from a
            sigmoid if there is one output or they are independent; "logit", the output as it is;
            or "clamp", the output clamped to [0, 1].
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        decoder_tokenizer: Any = None,
        *,
        include_prompt: bool,
        label: str | int | Sequence[str | int] | None = None,
        transform: str = "probability",
    ) -> None:
        if transform not in list(RANGE_BY_TRANSFORM):
            raise OfflistError(
                f"`transform` must be one of {list(RANGE_BY_TRANSFORM)}, got {transform!r}."
            )
        super().__init__(model, tokenizer, decoder_tokenizer, include_prompt)
        self.transform, self.reward_range = transform, RANGE_BY_TRANSFORM[transform]

        # Models pool their states in many ways, so each faster path must first reproduce the
        # model's own outputs for two sequences of different lengths.
        token_ids = range(tokenizer.vocab_size // 2, tokenizer.vocab_size)
        sequences = [(*self._prefix_ids, *token_ids[:n], *self._suffix_ids) for n in (1, 4)]
        expected = run_in_batches(self._forward_one_by_one, sequences, self.device).float()
        self._pools_last_token = self._matches_logits(self._forward_last_token, sequences, expected)
        self._ignores_padding = self._pools_last_token or self._matches_logits(
            self._forward_padded, sequences, expected
        )

        output_count, config = expected.shape[1], model.config
        self._uses_softmax = output_count > 1 and config.problem_type not in (
            "multi_label_classification",
            "regression",
        )
        names = {index: str(config.id2label.get(index, index)) for index in range(output_count)}
        label_indices = parse_labels(label, names)
        self._is_per_prompt = isinstance(label_indices, list)
        self._targets = torch.tensor(label_indices).view(-1)

    @property
    def call_overhead(self) -> float:
        """The number of evaluations that take as long as the fixed cost of one call."""
        if not self._max_shared_length:
            return super().call_overhead
        return CACHED_CPU_CALL_OVERHEAD if self.device.type == "cpu" else CACHED_GPU_CALL_OVERHEAD

    @property
    def _base_model(self) -> Any:
        # Unlike `model.base_model`, this is also the transformer inside a PEFT wrapper.
        return getattr(self.model, self.model.base_model_prefix)

    @property
    def _max_shared_length(self) -> float:
        return find_max_shared_length(self._base_model) if self._pools_last_token else 0

    @property
    def _pad_token_id(self) -> int | None:
        return getattr(self.model.config.get_text_config(), "pad_token_id", None)

    def _start_scoring(self, row_count: int) -> ScoringFunction:
        run_plain_passes = super()._start_scoring(row_count)
        if not self._pools_last_token:
            return run_plain_passes
        max_shared_length, pad_token_id = self._max_shared_length, self._pad_token_id
        cache = PrefixCache(self._base_model, row_count) if max_shared_length else None

        def compute_logits(row_indices: list[int], sequences: list[TokenIds]) -> Tensor:
            sequences = [_strip_trailing_padding(sequence, pad_token_id) for sequence in sequences]
            if cache is None or max(map(len, sequences)) > max_shared_length:
                return run_plain_passes(row_indices, sequences)
            return self.model.score(cache.compute_states(row_indices, sequences))

        return compute_logits

    def _compute_rewards(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.transform == "probability":
            outputs = outputs.softmax(1) if self._uses_softmax else outputs.sigmoid()
        elif self.transform == "log_probability":
            outputs = (
                outputs.log_softmax(1) if self._uses_softmax else functional.logsigmoid(outputs)
            )
        elif self.transform == "clamp":
            outputs = outputs.clamp(0, 1)
        return outputs.gather(1, targets[:, None])[:, 0]

    def _forward(self, token_ids: Tensor, attention_mask: Tensor) -> Tensor:
        if self._pools_last_token:
            return self._forward_last_token(token_ids, attention_mask)
        if self._ignores_padding:
            return self._forward_padded(token_ids, attention_mask)
        return self._forward_one_by_one(token_ids, attention_mask)

    def _forward_last_token(self, token_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """Pool by the mask, since the model's own pooling needs a pad token for a batch."""
        head = self.model.score
        output = self._base_model(token_ids, attention_mask=attention_mask, use_cache=False)
        return head(output.last_hidden_state[range(len(token_ids)), attention_mask.sum(1) - 1])

    def _forward_padded(self, token_ids: Tensor, attention_mask: Tensor) -> Tensor:
        token_ids = token_ids.masked_fill(attention_mask == 0, self._pad_token_id or 0)
        return self.model(token_ids, attention_mask=attention_mask).logits

    def _forward_one_by_one(self, token_ids: Tensor, attention_mask: Tensor) -> Tensor:
        outputs = [
            self.model(ids[None, :length], attention_mask=mask[None, :length])
            for ids, mask, length in zip(
                token_ids, attention_mask, attention_mask.sum(1).tolist(), strict=True
            )
        ]
        if getattr(getattr(outputs[0], "logits", None), "ndim", None) != 2:
            raise OfflistError(
                "`model` must be a sequence classifier, as AutoModelForSequenceClassification "
                f"loads one, got {type(self.model).__name__}."
            )
        return torch.cat([output.logits for output in outputs])

    def _matches_logits(
        self, forward: ForwardFunction, sequences: list[TokenIds], expected: Tensor
    ) -> bool:
        """Return whether `forward` gives the logits `expected` for a batch of `sequences`."""
        try:
            logits = run_in_batches(forward, sequences, self.device)
        except (AttributeError, TypeError, ValueError):
            # The model has no `score` head, or rejects the arguments or a batch.
            return False
        tolerance = max(1e-3, 10 * torch.finfo(logits.dtype).eps) * (1 + expected.abs().max())
        return logits.shape == expected.shape and bool((logits - expected).abs().max() <= tolerance)


def _strip_trailing_padding(token_ids: TokenIds, pad_token_id: int | None) -> TokenIds:
    """Drop final pad tokens: a causal classifier pools the last other token, or the first."""
    while len(token_ids) > 1 and token_ids[-1] == pad_token_id:
        token_ids = token_ids[:-1]
    return token_ids
