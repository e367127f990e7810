"""The log-perplexity of replies, given their prompts."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

# Bounds one forward pass's logits: 100 MB for a vocabulary of 50,000. A longer text runs alone.
MAX_BATCH_TOKENS = 512


def compute_log_perplexities(
    model: Any, tokenizer: Any, prompts: Sequence[str], texts: Sequence[str]
) -> np.ndarray:
    """Return [len(texts)] mean losses in nats, over the tokens that end after the prompt.

    Each of `texts` starts with the corresponding entry of `prompts`. A text without such a token
    gives NaN. `tokenizer` is the `transformers` tokenizer of `model`, which need not be the model
    that generated the texts.
    """
    # With `split_special_tokens`, the name of a special token is encoded as plain text.
    encodings = tokenizer(list(texts), return_offsets_mapping=True, split_special_tokens=True)
    prompt_ids, reply_ids = [], []
    for prompt, token_ids, offsets in zip(
        prompts, encodings["input_ids"], encodings["offset_mapping"], strict=True
    ):
        # The first token has no context to be predicted from.
        indices = [index for index, (_, end) in enumerate(offsets) if index and end > len(prompt)]
        start, stop = (indices[0], indices[-1] + 1) if indices else (0, 0)
        prompt_ids.append(token_ids[:start])
        reply_ids.append(token_ids[start:stop])
    return compute_token_log_perplexities(model, prompt_ids, reply_ids)


@torch.no_grad()
def compute_token_log_perplexities(
    model: Any, prompt_ids: Sequence[list[int]], reply_ids: Sequence[list[int]]
) -> np.ndarray:
    """Return each reply's mean loss in nats after its non-empty prompt, or NaN for no tokens."""
    sequences = [prompt + reply for prompt, reply in zip(prompt_ids, reply_ids, strict=True)]
    lengths = {index: len(sequences[index]) for index, reply in enumerate(reply_ids) if reply}
    can_skip_logits = "logits_to_keep" in inspect.signature(model.forward).parameters
    log_perplexities = np.full(len(sequences), np.nan)
    for indices in _split_into_batches(lengths):
        # Right padding needs no attention mask in a causal model.
        input_ids = pad_sequence(
            [torch.tensor(sequences[index][:-1]) for index in indices], batch_first=True
        ).to(model.device)
        kept_count = input_ids.shape[1] - min(len(prompt_ids[index]) for index in indices) + 1
        options = {"logits_to_keep": kept_count} if can_skip_logits else {}
        logits = model(input_ids, use_cache=False, **options).logits
        skipped_count = input_ids.shape[1] - logits.shape[1]
        for row, index in enumerate(indices):
            start = len(prompt_ids[index]) - 1 - skipped_count
            target_ids = torch.tensor(reply_ids[index], device=logits.device)
            log_perplexities[index] = functional.cross_entropy(
                logits[row, start : start + len(target_ids)].float(), target_ids
            ).item()
    return log_perplexities


def _split_into_batches(lengths: dict[int, int]) -> Iterator[list[int]]:
    """Yield the keys of `lengths`, longest first, in batches of `MAX_BATCH_TOKENS` with padding."""
    indices = sorted(lengths, key=lambda index: -lengths[index])
    while indices:
        batch_size = max(1, MAX_BATCH_TOKENS // lengths[indices[0]])
        yield indices[:batch_size]
        indices = indices[batch_size:]
