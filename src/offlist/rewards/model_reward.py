"""The base class of the adapters: from a decoder's rows to the reward model's sequences."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from itertools import chain
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from offlist.plumbing.errors import OfflistError
from offlist.rewards.protocol import BatchedReward, PromptBatch
from offlist.rewards.text_batches import (
    TextEncoder,
    TokenIds,
    get_backend_tokenizer,
    run_in_batches,
)
from offlist.rewards.vocabulary import describe_vocabulary_mismatch, is_vocabulary_subset

# In evaluations. A plain pass reads a whole text for each candidate, which on a CPU takes about as
# long as reading the weights once. On a GPU, launching the kernels takes longer than either.
CPU_CALL_OVERHEAD, GPU_CALL_OVERHEAD = 1, 256
# Maps each sequence's row, and the sequences, to the model's outputs [pair_count, output_size].
ScoringFunction = Callable[[list[int], list[TokenIds]], Tensor]


class ModelReward:
    """A reward that a Hugging Face model computes from a row's text and one candidate token.

    A subclass sets `reward_range` and `_targets`, and implements `_forward` and
    `_compute_rewards`. Arguments are as for `offlist.ClassifierReward`.
    """

    batched = True
    reward_range: tuple[float, float]
    # The label indices or goal embeddings: [prompt_count, ...], or [1, ...] for all prompts.
    _targets: Tensor
    _is_per_prompt: bool

    def __init__(
        self, model: Any, tokenizer: Any, decoder_tokenizer: Any, include_prompt: bool
    ) -> None:
        if not hasattr(model, "base_model"):
            raise OfflistError(f"`model` must be a transformers model, got {type(model).__name__}.")
        if not isinstance(include_prompt, bool):
            raise OfflistError(f"`include_prompt` must be True or False, got {include_prompt!r}.")
        self._text_encoder = TextEncoder(model, tokenizer)
        self._embedding_count = model.get_input_embeddings().weight.shape[0]
        if tokenizer.vocab_size > self._embedding_count:
            raise OfflistError(
                f"`tokenizer` has {tokenizer.vocab_size} tokens, but `model` embeds only "
                f"{self._embedding_count}. Pass the reward model's own tokenizer first, and the "
                "decoder's as `decoder_tokenizer`."
            )
        if decoder_tokenizer is not None:
            get_backend_tokenizer(decoder_tokenizer, "decoder_tokenizer")
        # Dropout would make the reward random.
        self.model, self.tokenizer = model.eval(), tokenizer
        self.decoder_tokenizer, self.include_prompt = decoder_tokenizer, include_prompt
        self._shares_vocabulary = decoder_tokenizer is None or is_vocabulary_subset(
            decoder_tokenizer, tokenizer
        )
        self._prefix_ids, self._suffix_ids = _find_special_affixes(tokenizer)

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def prompt_count(self) -> int | None:
        """The number of prompts that have their own goal or label, or None if all share one."""
        return len(self._targets) if self._is_per_prompt else None

    @property
    def call_overhead(self) -> float:
        """The number of evaluations that take as long as the fixed cost of one call."""
        return CPU_CALL_OVERHEAD if self.device.type == "cpu" else GPU_CALL_OVERHEAD

    def __call__(self, input_ids: Tensor, rows: Tensor, candidate_ids: Tensor) -> Tensor:
        """Return the reward of each candidate as the first token after its unpadded prompt."""
        prompts = PromptBatch(input_ids, torch.ones_like(input_ids))
        return self.start_batch(prompts)(input_ids, rows, candidate_ids)

    def select_prompts(self, indices: Sequence[int]) -> Self:
        """Return a shallow copy with the goals or labels of the prompts at `indices` only."""
        subset = copy(self)
        if self._is_per_prompt:
            if max(indices) >= len(self._targets):
                raise OfflistError(
                    f"The reward has a goal or label for {len(self._targets)} prompts, but there "
                    f"are at least {max(indices) + 1}."
                )
            subset._targets = self._targets[list(indices)]
        return subset

    def start_batch(self, prompts: PromptBatch) -> BatchedReward:
        """Return the reward function of one batch, whose `input_ids` start with `prompts`."""
        self._check_decoder_vocabulary(prompts)
        row_targets = self._get_row_targets(prompts)
        prompt_ids, prompt_length = self._strip_padding(prompts), prompts.input_ids.shape[1]
        max_token_id = max(chain.from_iterable(prompt_ids), default=0)
        if self._shares_vocabulary and max_token_id >= self._embedding_count:
            raise OfflistError(
                f"A prompt has token id {max_token_id}, but the reward's `model` embeds only "
                f"{self._embedding_count}. Pass the decoder's tokenizer as `decoder_tokenizer`."
            )
        compute_outputs = self._start_scoring(len(prompt_ids))

        @torch.no_grad()
        def compute_rewards(input_ids: Tensor, rows: Tensor, candidate_ids: Tensor) -> Tensor:
            rewards = torch.full((len(rows),), -math.inf, device=self.device)
            row_indices, token_ids = rows.tolist(), candidate_ids.tolist()
            # An id that only pads the decoder's vocabulary is no token, so it stays rejected.
            pair_indices = [
                index
                for index, token_id in enumerate(token_ids)
                if token_id < self._embedding_count or not self._shares_vocabulary
            ]
            if pair_indices:
                replies = input_ids[:, prompt_length:].tolist()
                contexts = {row: (*prompt_ids[row], *replies[row]) for row in set(row_indices)}
                row_indices = [row_indices[index] for index in pair_indices]
                token_ids = [token_ids[index] for index in pair_indices]
                sequences = self._build_sequences(contexts, row_indices, token_ids)
                outputs = compute_outputs(row_indices, sequences)
                # torch converts an array of indices much faster than a list.
                targets = row_targets[np.array(row_indices)].to(outputs.device)
                pair_rewards = self._compute_rewards(outputs.float(), targets)
                rewards[np.array(pair_indices)] = pair_rewards.to(rewards.device)
            return rewards

        return compute_rewards

    def _forward(self, token_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """Return the model's outputs [batch_size, output_size] for right-padded sequences."""
        raise NotImplementedError

    def _compute_rewards(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return float32 rewards [pair_count] from each pair's output and its row's target."""
        raise NotImplementedError

    def _start_scoring(self, row_count: int) -> ScoringFunction:
        """Return the function that runs the model for one batch. It may keep a cache."""
        return lambda _, sequences: run_in_batches(self._forward, sequences, self.device)

    def _build_sequences(
        self, contexts: dict[int, TokenIds], row_indices: list[int], token_ids: list[int]
    ) -> list[TokenIds]:
        """Return the reward model's token ids for each row's context and candidate token.

        `contexts` holds the decoder's unpadded token ids by row.
        """
        pairs = zip(row_indices, token_ids, strict=True)
        if self._shares_vocabulary:
            starts = {row: self._fit_context(context) for row, context in contexts.items()}
            return [(*starts[row], token_id, *self._suffix_ids) for row, token_id in pairs]
        texts = self.decoder_tokenizer.backend_tokenizer.decode_batch(
            [(*contexts[row], token_id) for row, token_id in pairs]
        )
        # A reply of one EOS token decodes to no text, and a model needs at least one token.
        empty_ids = (self.tokenizer.eos_token_id or 0,)
        return [sequence or empty_ids for sequence in self._text_encoder.encode(texts)]

    def _fit_context(self, context: TokenIds) -> TokenIds:
        """Return the tokenizer's special prefix, and as much of the end of `context` as fits.

        One candidate and the special suffix follow it.
        """
        prefix_ids = self._prefix_ids
        if context[: len(prefix_ids)] == prefix_ids:
            context = context[len(prefix_ids) :]
        max_length = self._text_encoder.max_length - len(prefix_ids) - len(self._suffix_ids) - 1
        return (*prefix_ids, *context[max(0, len(context) - max_length) :])

    def _check_decoder_vocabulary(self, prompts: PromptBatch) -> None:
        if self.decoder_tokenizer is None:
            if reason := describe_vocabulary_mismatch(self.tokenizer, prompts):
                raise OfflistError(
                    f"The reward's `tokenizer` does not match the decoder: {reason}. Pass the "
                    "decoder's tokenizer as `decoder_tokenizer`."
                )
        elif reason := describe_vocabulary_mismatch(self.decoder_tokenizer, prompts):
            raise OfflistError(f"`decoder_tokenizer` does not match the decoder: {reason}.")

    def _get_row_targets(self, prompts: PromptBatch) -> Tensor:
        row_count, repeat_count = len(prompts.input_ids), prompts.num_return_sequences
        if not self._is_per_prompt:
            return self._targets.expand(row_count, *self._targets.shape[1:])
        if len(self._targets) * repeat_count != row_count:
            raise OfflistError(
                f"The reward has a goal or label for each of {len(self._targets)} prompts, but the "
                f"batch has {row_count} rows at num_return_sequences={repeat_count}. For a part of "
                "the prompts, use select_prompts(indices)."
            )
        return self._targets.repeat_interleave(repeat_count, 0)

    def _strip_padding(self, prompts: PromptBatch) -> list[TokenIds]:
        """Return the tokens of each row's prompt that the reward reads."""
        if not self.include_prompt:
            return [()] * len(prompts.input_ids)
        input_ids, attention_mask = prompts.input_ids, prompts.attention_mask
        mask_shape = input_ids.shape if attention_mask is None else attention_mask.shape
        if mask_shape != input_ids.shape or (attention_mask is None and not input_ids.shape[1]):
            raise OfflistError(
                f"`input_ids` of shape {list(input_ids.shape)} do not hold the prompts, as happens "
                "with `inputs_embeds` or an encoder-decoder model. Pass include_prompt=False."
            )
        if attention_mask is None:
            tokenizer = self.tokenizer if self.decoder_tokenizer is None else self.decoder_tokenizer
            # A tokenizer without a pad token usually pads with its EOS token.
            padding_ids = {tokenizer.pad_token_id, tokenizer.eos_token_id}
            if len(input_ids) > 1 and padding_ids & set(input_ids[:, :1].flatten().tolist()):
                raise OfflistError(
                    "A row of `input_ids` starts with a pad or EOS token, and this decoding loop "
                    "does not expose its attention mask. Call the search's "
                    "start_texts(attention_mask=...) before the first step."
                )
            attention_mask = torch.ones_like(input_ids)
        return [
            tuple(token_id for token_id, is_real in zip(row, row_mask, strict=True) if is_real)
            for row, row_mask in zip(input_ids.tolist(), attention_mask.tolist(), strict=True)
        ]


def _find_special_affixes(tokenizer: Any) -> tuple[TokenIds, TokenIds]:
    """Return the special token ids that `tokenizer` puts before and after a text."""
    encoding = tokenizer("a", return_special_tokens_mask=True)
    token_ids, is_added = encoding["input_ids"], encoding["special_tokens_mask"]
    start = is_added.index(0) if 0 in is_added else len(is_added)
    return tuple(token_ids[:start]), tuple(token_ids[start + is_added.count(0) :])
