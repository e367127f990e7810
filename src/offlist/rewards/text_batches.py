"""Tokenizing many short texts, and running a model once on each distinct sequence."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from offlist.plumbing.errors import OfflistError

TokenIds = tuple[int, ...]
# Maps right-padded token ids and their attention mask, both [batch_size, length], to outputs of
# shape [batch_size, output_size].
ForwardFunction = Callable[[Tensor, Tensor], Tensor]
# Including padding. Larger batches are no faster on a CPU, and do not fit in its cache.
MAX_CPU_BATCH_TOKENS, MAX_GPU_BATCH_TOKENS = 2048, 16_384
UNLIMITED_LENGTH = 2**30


def get_backend_tokenizer(tokenizer: Any, name: str = "tokenizer") -> Any:
    """Return the `tokenizers.Tokenizer` of the argument `name`."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise OfflistError(
            f"`{name}` must be a fast tokenizer from transformers, got {type(tokenizer).__name__}."
        )
    return tokenizer.backend_tokenizer


def get_max_length(model: Any, tokenizer: Any) -> int:
    """Return the number of tokens that `model` accepts, special tokens included."""
    position_count = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    embeddings = getattr(model.base_model, "embeddings", None)
    # RoBERTa's position ids start after the padding id.
    padding_index = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
    if position_count and padding_index is not None:
        position_count -= padding_index + 1
    return int(min(position_count or UNLIMITED_LENGTH, tokenizer.model_max_length))


class TextEncoder:
    """Tokenizes texts for `model`. A text that is too long keeps its end, where a candidate is.

    Attributes:
        max_length: The longest sequence, special tokens included.
    """

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.max_length = get_max_length(model, tokenizer)
        # A copy, since every call of the user's tokenizer overwrites these settings.
        self._backend = deepcopy(get_backend_tokenizer(tokenizer))
        self._backend.no_padding()
        self._backend.enable_truncation(self.max_length, direction="left")

    def encode(self, texts: Sequence[str]) -> list[TokenIds]:
        """Return the token ids of each text, with the model's special tokens."""
        # A special token's string in a text stays text. Pickling does not preserve this flag.
        self._backend.encode_special_tokens = True
        return [tuple(encoding.ids) for encoding in self._backend.encode_batch_fast(texts)]


def deduplicate_sequences(sequences: Sequence[TokenIds]) -> tuple[list[TokenIds], list[int]]:
    """Return the distinct `sequences`, shortest first, and each sequence's index into them.

    An encoder that ignores case and whitespace maps many decoder tokens to the same sequence.
    """
    unique_sequences = sorted(dict.fromkeys(sequences), key=len)
    index_by_sequence = {sequence: index for index, sequence in enumerate(unique_sequences)}
    return unique_sequences, [index_by_sequence[sequence] for sequence in sequences]


@torch.no_grad()
def run_in_batches(
    forward: ForwardFunction, sequences: Sequence[TokenIds], device: torch.device
) -> Tensor:
    """Return the outputs [len(sequences), output_size] of `forward`, in bounded memory."""
    unique_sequences, inverse_indices = deduplicate_sequences(sequences)
    max_tokens = MAX_CPU_BATCH_TOKENS if device.type == "cpu" else MAX_GPU_BATCH_TOKENS
    batches = _split_sorted_sequences(unique_sequences, max_tokens)
    return torch.cat([forward(*_pad_batch(batch, device)) for batch in batches])[inverse_indices]


def _split_sorted_sequences(sequences: list[TokenIds], max_tokens: int) -> Iterator[list[TokenIds]]:
    start = 0
    for index, sequence in enumerate(sequences):
        if index > start and (index + 1 - start) * len(sequence) > max_tokens:
            yield sequences[start:index]
            start = index
    yield sequences[start:]


def _pad_batch(batch: list[TokenIds], device: torch.device) -> tuple[Tensor, Tensor]:
    lengths = np.array(list(map(len, batch)))
    attention_mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
    token_ids = np.zeros_like(attention_mask)
    token_ids[attention_mask == 1] = list(chain.from_iterable(batch))
    return torch.from_numpy(token_ids).to(device), torch.from_numpy(attention_mask).to(device)
