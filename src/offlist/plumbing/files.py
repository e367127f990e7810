"""Atomic writes, and the version of every stored format."""

import json
import os
from pathlib import Path
from typing import Any

from offlist.plumbing.errors import OfflistError

FORMAT_VERSION = 1
# The suffix of a study's provenance record.
PROVENANCE_SUFFIX = ".provenance.json"
# Beside a rendering job's outputs: the checksums of its inputs and outputs.
RENDER_RECORD_NAME = "record.json"
# Beside the executed notebook: a fingerprint of each path that its cells read.
NOTEBOOK_DEPENDENCIES = "dependencies.json"
# Cells that a spreadsheet would run as formulas. A leading apostrophe keeps them text.
FORMULA_PATTERN = r"'*\s*[-=+@]"


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write `content` to a temporary file and rename it to `path`, creating parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def remove_partial_files(path: Path) -> None:
    """Delete the temporary files that a killed `write_atomically` left for `path`."""
    for temporary_path in path.parent.glob(f".{path.name}.*.partial"):
        temporary_path.unlink()


def write_csv(path: Path, table: Any) -> None:
    """Write the DataFrame `table` without its index, so that a spreadsheet runs no text cell."""
    escaped_table = table.replace(f"^(?={FORMULA_PATTERN})", "'", regex=True)
    # Before Python 3.13, a carriage return is quoted only if it is part of the line terminator.
    write_atomically(path, escaped_table.to_csv(index=False, lineterminator="\r\n"))


def serialize_json(value: Any) -> str:
    """Return `value` as indented JSON with a final newline. NaN and infinity raise ValueError."""
    return json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: Path, value: Any) -> None:
    """Write `value` to `path` as JSON, atomically."""
    write_atomically(path, serialize_json(value))


def read_json(path: Path) -> Any:
    """Parse the JSON file `path`. Invalid JSON or a newer format version raises `OfflistError`."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise OfflistError(f"{path} is damaged ({error}): restore it, or delete it.") from None
    if isinstance(content, dict):
        check_format_version(path, content)
    return content


def check_format_version(path: Path, record: dict[str, Any]) -> None:
    """Raise if `record`, which was read from `path`, has a newer format than `FORMAT_VERSION`."""
    if record.get("format_version", 0) > FORMAT_VERSION:
        raise OfflistError(
            f"{path} has `format_version` {record['format_version']}, "
            f"expected at most {FORMAT_VERSION}: upgrade offlist."
        )


def add_to_gitignore(directory: Path, *patterns: str) -> None:
    """Append missing `patterns` to the .gitignore of `directory`, keeping the user's lines."""
    gitignore_path = directory / ".gitignore"
    lines = (
        gitignore_path.read_bytes().splitlines() if gitignore_path.exists() else [b"/.gitignore"]
    )
    if missing_patterns := [
        pattern for pattern in map(str.encode, patterns) if pattern not in lines
    ]:
        write_atomically(gitignore_path, b"\n".join([*lines, *missing_patterns, b""]))
