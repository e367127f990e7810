"""The reader for plain text. It detects tables, because spreadsheets export them as `.txt`."""

import re
from itertools import islice
from pathlib import Path

from offlist.data.readers.columns import MissingColumnError, matches_field
from offlist.data.readers.delimited import (
    DELIMITERS,
    MAX_TITLE_ROWS,
    SAMPLE_CHARACTERS,
    SAMPLE_ROWS,
    parse_table,
    sample_rows,
)
from offlist.data.readers.file_io import get_format_suffix, read_decoded
from offlist.data.readers.options import DEFAULT_TEXT_FIELD, ReadOptions

# Only these are checked for a table without `text_field`: source code can resemble one.
EXPORT_SUFFIXES = (".txt", ".text", ".dat", ".psv", "")
# Starts with a letter, and lacks the final punctuation of a sentence, a label or a statement.
COLUMN_NAME = re.compile(r"[^\W\d].{0,200}(?<![.,:;!{])")


def read_plain_text(path: Path, options: ReadOptions) -> list[str]:
    """Return the content of `path` as one text, or the column `options.text_field` of a table."""
    content, text_field = read_decoded(path, options.encoding), options.text_field
    sample = content[:SAMPLE_CHARACTERS]
    delimiters = [delimiter for delimiter in DELIMITERS if delimiter in sample]
    mentions_field = text_field.strip().lower() in sample.lower()  # saves parsing most prose
    if mentions_field and any(_has_column(sample, each, text_field) for each in delimiters):
        return parse_table(path, content, options, DELIMITERS)
    if get_format_suffix(path) in EXPORT_SUFFIXES:
        headers = (_find_header(sample, delimiter) for delimiter in delimiters)
        if column_names := max(headers, key=len, default=[]):
            hint = "If the file is not a table, give it the suffix .md to read all of it."
            raise MissingColumnError(path, text_field, column_names, hint)
    if text_field != DEFAULT_TEXT_FIELD and content.strip():
        raise MissingColumnError(path, text_field, [])
    return [content]


def _has_column(sample: str, delimiter: str, text_field: str) -> bool:
    """Return whether one of the first rows is a header that contains `text_field`."""
    rows = [cells for _, cells in islice(sample_rows(sample, delimiter), SAMPLE_ROWS)]
    return any(
        _count_filled(cells) > 1
        and any(matches_field(cell, text_field) for cell in cells)
        # Prose has commas too, but not the same number in each line.
        and (delimiter == "\t" or set(map(len, rows[index + 1 :])) == {len(cells)})
        for index, cells in enumerate(rows[: MAX_TITLE_ROWS + 1])
    )


def _find_header(sample: str, delimiter: str) -> list[str]:
    """Return the column names if most rows have the width of an early row of names, else []."""
    rows = (cells for _, cells in sample_rows(sample, delimiter))
    first_rows = list(islice(rows, MAX_TITLE_ROWS + 1))
    header = max(first_rows, key=lambda cells: (len(cells), _count_filled(cells) > 1), default=[])
    names = [cell.strip() for cell in header if cell.strip()]
    if sum(bool(COLUMN_NAME.fullmatch(name)) for name in names) < 2:
        return []
    # Prose has a space after a comma or a semicolon; an export has none.
    if delimiter != "\t" and f"{delimiter} {names[1]}" in sample:
        return []
    widths = [len(cells) for cells in (*first_rows, *rows)]
    return names if widths.count(len(header)) > max(1, len(widths) / 2) else []


def _count_filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
