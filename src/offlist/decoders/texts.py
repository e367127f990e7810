"""The contexts of an audit: positions in a corpus, or prompts."""

from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from offlist.data.corpus import hash_document
from offlist.data.positions import sample_positions
from offlist.data.readers import read_corpus, read_lines
from offlist.data.tokens import Split
from offlist.data.vocabulary import decode_pieces
from offlist.decoders.config import DecoderConfig

# Positions come from a random sample of documents of about this many characters in total.
SAMPLE_CHARACTERS = 4_000_000
# A longer document is sampled in parts, and the tokens that a cut may have changed are dropped.
MAX_PART_CHARACTERS, BOUNDARY_TOKEN_COUNT = 400_000, 64


class DocumentPart(NamedTuple):
    document_index: int
    text: str
    kept_tokens: slice


def _encode_texts(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    backend = tokenizer.backend_tokenizer
    backend.encode_special_tokens = True  # a special token's string is encoded as plain text
    backend.no_truncation()
    backend.no_padding()
    return [encoding.ids for encoding in backend.encode_batch_fast(texts, add_special_tokens=False)]


def load_prompts(config: DecoderConfig, tokenizer: Any) -> list[list[int]]:
    """Return the token ids of each prompt in `config.prompts`, without special tokens."""
    return _encode_texts(
        tokenizer,
        read_lines(Path(str(config.prompts)), config.encoding, config.text_field, config.quoted),
    )


def sample_passages(config: DecoderConfig, tokenizer: Any) -> tuple[np.ndarray, np.ndarray]:
    """Sample `config.positions` passages from the corpus, tokenized as in the whole document.

    Returns:
        Token ids of shape [positions, context + 1], whose last column is the true next token, and
        each passage's document index, [positions].
    """
    documents = read_corpus(
        config.corpus, config.encoding, config.text_field, config.quoted
    ).documents
    parts = [
        DocumentPart(
            index,
            text[start : start + MAX_PART_CHARACTERS],
            slice(
                BOUNDARY_TOKEN_COUNT if start else 0,
                -BOUNDARY_TOKEN_COUNT if start + MAX_PART_CHARACTERS < len(text) else None,
            ),
        )
        for index, text in enumerate(documents)
        for start in range(0, len(text), MAX_PART_CHARACTERS)
    ]
    parts.sort(key=lambda part: hash_document(part.text))
    part_offsets = accumulate((len(part.text) for part in parts), initial=0)
    parts = [
        part
        for part, offset in zip(parts, part_offsets, strict=False)
        if offset < SAMPLE_CHARACTERS
    ]
    encoded_parts = _encode_texts(tokenizer, [part.text for part in parts])
    kept_ids = [ids[part.kept_tokens] for ids, part in zip(encoded_parts, parts, strict=True)]
    token_ids = np.concatenate([[*part_ids, 0] for part_ids in kept_ids])
    index_split = Split(
        np.arange(len(token_ids)), np.array([len(part_ids) for part_ids in kept_ids])
    )
    positions = sample_positions(index_split, config.positions, config.context)
    # The parts of one document are not independent, so they form one cluster.
    document_indices = np.array([part.document_index for part in parts])
    return token_ids[positions.passages], document_indices[positions.documents]


def decode_tokens(tokenizer: Any, token_ids: list[int]) -> str:
    """Decode `token_ids` for display, with newlines and incomplete UTF-8 bytes escaped."""
    text = tokenizer.decode(token_ids, clean_up_tokenization_spaces=False)
    if "\ufffd" in text and type(tokenizer.backend_tokenizer.decoder).__name__ == "ByteLevel":
        return decode_pieces(tokenizer.convert_ids_to_tokens(token_ids))
    return text.replace("\n", "\\n")
