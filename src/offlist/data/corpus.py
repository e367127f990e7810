"""A corpus as normalized documents. Cache keys hold their checksum, not how they were read."""

import hashlib
import textwrap
import unicodedata
from dataclasses import dataclass


@dataclass(frozen=True)
class Corpus:
    documents: list[str]
    load_summary: str = ""  # which files were read and which were skipped
    is_default: bool = False  # the default corpus keeps passages that repeat across splits

    def compute_checksum(self) -> str:
        """Return a SHA-256 of the documents that is independent of their order."""
        return hashlib.sha256(b"".join(sorted(map(hash_document, self.documents)))).hexdigest()


def hash_document(document: str) -> bytes:
    """Return the SHA-256 of the UTF-8 encoding of `document`."""
    return hashlib.sha256(document.encode()).digest()


def normalize_text(text: str, strip_indentation: bool = False) -> str:
    """Return `text` in NFC with Unix line endings, and without byte-order marks or blank lines.

    No-break spaces become spaces. Indentation that all lines have is removed, or with
    `strip_indentation` all of it.
    """
    normalized = unicodedata.normalize("NFC", text.replace("\ufeff", "").replace("\xa0", " "))
    joined = "\n".join(
        filter(None, map(str.strip if strip_indentation else str.rstrip, normalized.splitlines()))
    )
    return textwrap.dedent(joined) if joined[:1].isspace() else joined
