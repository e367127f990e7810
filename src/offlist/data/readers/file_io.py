"""Decompression, decoding and the size limit."""

import codecs
import gzip
import zlib
from itertools import islice
from pathlib import Path

from offlist.plumbing.errors import OfflistError

MAX_CORPUS_BYTES = 500_000_000
CHUNK_BYTES = 2**20
UTF16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class DecodingError(OfflistError):
    """The file is not text in `encoding`."""

    def __init__(self, path: Path, encoding: str, cause: str) -> None:
        super().__init__(
            f'{path} is not {encoding} text ({cause}). Save this file as UTF-8 ("CSV UTF-8" in '
            "Excel). Set `encoding` only if all files of the corpus share another encoding."
        )


def get_format_suffix(path: Path) -> str:
    """Return the lowercase suffix of `path`, ignoring a final `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def check_size_limit(path: Path, byte_count: int) -> None:
    """Raise an error that names `path` if `byte_count` exceeds `MAX_CORPUS_BYTES`."""
    if byte_count > MAX_CORPUS_BYTES:
        raise OfflistError(
            f"`corpus` {path} has at least {byte_count:,} bytes of text, expected at most "
            f"{MAX_CORPUS_BYTES:,}."
        )


def read_decoded(path: Path, encoding: str) -> str:
    """Return the content of `path`, decompressed if it ends in `.gz`, without byte-order marks.

    A UTF-16 byte-order mark, as in Excel's "Unicode Text", overrides `encoding`.
    """
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            chunks = iter(lambda: file.read(CHUNK_BYTES), b"")
            data = b"".join(islice(chunks, MAX_CORPUS_BYTES // CHUNK_BYTES + 1))
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise OfflistError(f"Cannot read {path}: {cause}.") from error
    check_size_limit(path, len(data))
    if data.startswith(UTF16_BOMS) and not data.startswith(codecs.BOM_UTF32_LE):
        encoding = "utf-16"
    try:
        content = data.decode(encoding)
    except UnicodeError as error:
        raise DecodingError(path, encoding, str(error)) from error
    if "\0" in content:
        raise DecodingError(path, encoding, "it contains NUL characters")
    return content.replace("\ufeff", "")
