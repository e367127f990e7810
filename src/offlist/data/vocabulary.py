"""Conversion between token ids and readable text."""

from collections.abc import Iterable

from tokenizers import Tokenizer

from offlist.data.corpus import normalize_text

# Byte-level BPE maps a printable Latin-1 byte to itself and the others from U+0100 on.
_PRINTABLE_BYTES = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
_UNPRINTABLE_BYTES = [byte for byte in range(256) if byte not in _PRINTABLE_BYTES]
_BYTE_BY_CHARACTER = {chr(byte): byte for byte in _PRINTABLE_BYTES} | {
    chr(256 + index): byte for index, byte in enumerate(_UNPRINTABLE_BYTES)
}


def decode_pieces(pieces: Iterable[str]) -> str:
    """Return the text of byte-level `pieces`, with incomplete UTF-8 and line breaks escaped."""
    raw_bytes = bytes(_BYTE_BY_CHARACTER[character] for piece in pieces for character in piece)
    return raw_bytes.decode(errors="backslashreplace").replace("\n", "\\n")


class Vocabulary:
    """The trained tokenizer, and the reserved ids that follow its own."""

    def __init__(self, tokenizer_json: str) -> None:
        self._tokenizer = Tokenizer.from_str(tokenizer_json)

    def encode(self, text: str) -> list[int]:
        """Return the token ids of `text`, normalized as the corpus is."""
        return self._tokenizer.encode(normalize_text(text)).ids

    def decode_tokens(self, *token_ids: int) -> str:
        """Return the text of `token_ids`. A reserved id is shown as <reservedN>."""
        first_reserved_id = self._tokenizer.get_vocab_size()
        return decode_pieces(
            self._tokenizer.id_to_token(token_id) or f"<reserved{token_id - first_reserved_id}>"
            for token_id in token_ids
        )
