"""Digests of values and of files."""

import hashlib
import json
from pathlib import Path
from typing import Any


def compute_digest(*values: Any) -> str:
    """Return the first 16 hex digits of the SHA-256 of `values`, serialized as JSON."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]


def compute_checksum(content: str | bytes) -> str:
    """Return the SHA-256 of `content` in hex. A string is encoded as UTF-8."""
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def compute_file_checksum(path: Path) -> str:
    """Return the SHA-256 of the file at `path` in hex."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
