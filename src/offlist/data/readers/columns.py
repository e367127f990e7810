"""Lookup of the column that `text_field` names."""

from collections.abc import Iterable
from pathlib import Path

from offlist.plumbing.errors import OfflistError


class MissingColumnError(OfflistError):
    """The file has no column `text_field`. `column_names` is empty if it is not a table."""

    def __init__(
        self, path: Path, text_field: str, column_names: Iterable[str], hint: str = ""
    ) -> None:
        if names := [repr(name[:30]) for name in column_names if name.strip()]:
            advice = f"Set `text_field` to one of {', '.join(names[:20])}."
        else:
            advice = "Give a table with that column, or leave `text_field` unset."
        super().__init__(f"{path} has no column {text_field!r}. {advice} {hint}".strip())


def matches_field(column_name: str, text_field: str) -> bool:
    """Return whether `column_name` equals `text_field`, ignoring case and outer whitespace."""
    return column_name.strip().lower() == text_field.strip().lower()


def find_column(path: Path, column_names: Iterable[str], text_field: str) -> str | None:
    """Return the one of `column_names` that matches `text_field`, or None.

    An exact match takes precedence. Duplicate matches raise an error that names `path`.
    """
    loose_matches = [name for name in column_names if matches_field(name, text_field)]
    matches = [name for name in loose_matches if name == text_field] or loose_matches
    if len(matches) > 1:
        raise OfflistError(
            f"{path}: `text_field` {text_field!r} matches {len(matches)} columns, expected one. "
            "Rename the others."
        )
    return matches[0] if matches else None
