"""Readers for CSV and TSV. A table is rejected if another column could enter the text."""

import csv
import io
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from offlist.data.readers.columns import MissingColumnError, find_column, matches_field
from offlist.data.readers.file_io import read_decoded
from offlist.data.readers.options import ReadOptions
from offlist.plumbing.errors import OfflistError

DELIMITERS = ",;\t|"
NO_DELIMITER = "\0"  # for a single-column CSV, in which a spreadsheet may leave commas unquoted
SAMPLE_ROWS, SAMPLE_CHARACTERS, MAX_TITLE_ROWS = 20, 2**16, 4
QUOTED_HINT = (
    "Set `quoted` to true if quotation marks enclose cells, as spreadsheets and pandas write "
    "them, or to false if they are part of the text."
)
Row = tuple[int, list[str]]  # the number of its first line, and its cells


class CsvParseError(OfflistError):
    """A row is invalid under the delimiter and quoting that were tried."""


class AmbiguousTableError(OfflistError):
    """The header row or the quoting cannot be determined."""


def read_csv(path: Path, options: ReadOptions) -> list[str]:
    """Return the column `options.text_field` of `path`, which may use any of `DELIMITERS`."""
    return parse_table(path, read_decoded(path, options.encoding), options, DELIMITERS)


def read_tsv(path: Path, options: ReadOptions) -> list[str]:
    """Return the column `options.text_field` of `path`, which is CSV if it has no tab."""
    content = read_decoded(path, options.encoding)
    try:
        return parse_table(path, content, options, "\t")
    except MissingColumnError:
        if "\t" in content:
            raise
    return parse_table(path, content, options, DELIMITERS)  # as from `to_csv("a.tsv")` in pandas


def parse_table(path: Path, content: str, options: ReadOptions, delimiters: str) -> list[str]:
    """Return the column `options.text_field` of `content`, which uses one of `delimiters`.

    If `options.quoted` is None, standard quoting applies, unless the unquoted reading is a valid
    table with other rows or columns. Errors name `path`.
    """
    samples = {each: list(islice(sample_rows(content, each), SAMPLE_ROWS)) for each in delimiters}
    if not (samples := {each: rows for each, rows in samples.items() if rows}):
        return []
    delimiter = _detect_delimiter(path, samples, options.text_field)
    if len(samples[delimiter][0][1]) == 1:
        delimiter = "\t" if delimiters == "\t" else NO_DELIMITER
    if options.quoted is not None or '"' not in content:
        return _parse_column(path, content, options, delimiter, bool(options.quoted))
    unquoted_texts = None
    if delimiter != NO_DELIMITER:  # any text is a valid unquoted single-column CSV
        with suppress(CsvParseError):
            unquoted_texts = _parse_column(path, content, options, delimiter, quoted=False)
    try:
        texts = _parse_column(path, content, options, delimiter, quoted=True)
    except CsvParseError as error:
        if delimiter == "\t" and unquoted_texts is not None:  # TSV is often written unquoted
            return unquoted_texts
        raise CsvParseError(f"{error} {QUOTED_HINT}") from error
    unquoted_rows = _parse_rows(content, delimiter, quoted=False)
    for line_number, cells in _parse_rows(content, delimiter, quoted=True):
        lines = delimiter.join(cells).replace("\r", "\n").split("\n")
        if unquoted_texts is not None:
            has_other_width = len(cells) != len(next(unquoted_rows)[1])
            is_ambiguous = len(lines) > 1 or (delimiter == "\t" and has_other_width)
        else:  # in an unquoted TSV with a malformed row, two quotation marks can merge whole rows
            has_full_rows = lines[0].count("\t") == lines[-1].count("\t") == len(cells) - 1 > 0
            is_ambiguous = delimiter == "\t" and len(lines) > 1 and has_full_rows
        if is_ambiguous:
            raise AmbiguousTableError(
                f"{path}, line {line_number}: rows or columns depend on the quoting. {QUOTED_HINT}"
            )
    return texts


def sample_rows(content: str, delimiter: str) -> Iterator[Row]:
    """Yield the rows at the start of `content`, split at `delimiter`. Bad quoting is tolerated."""
    return _parse_rows(content[:SAMPLE_CHARACTERS], delimiter, quoted=True)


def _detect_delimiter(path: Path, samples: dict[str, list[Row]], text_field: str) -> str:
    """Return the delimiter that gives the widest first row with a column `text_field`."""
    headers = {delimiter: rows[0][1] for delimiter, rows in samples.items()}
    candidates = [each for each in headers if find_column(path, headers[each], text_field)]
    if not candidates:
        hint = "The first row must be the header: delete any title above it."
        widest_header = max(headers.values(), key=len)
        raise MissingColumnError(path, text_field, widest_header, hint)
    delimiter = max(candidates, key=lambda each: len(headers[each]))
    # A title with one cell does not show which delimiter the rows below it use.
    for rows in samples.values() if len(headers[delimiter]) == 1 else [samples[delimiter]]:
        _validate_header(path, samples[delimiter][0], rows[1:], text_field)
    return delimiter


def _validate_header(path: Path, header: Row, rows: list[Row], text_field: str) -> None:
    """Reject a `header` that could be a title which happens to contain `text_field`."""
    header_line, names = header
    index = names.index(find_column(path, names, text_field) or "")
    has_one_name = sum(bool(name.strip()) for name in names) == 1
    matching_lines = [
        line_number
        for line_number, cells in rows
        for cell_index, cell in enumerate(cells)
        if matches_field(cell, text_field) and (cell_index != index or len(cells) > len(names))
    ]
    # A value that recurs in another column, such as a type "text", is data.
    could_be_header = len(set(matching_lines)) == 1 or (has_one_name and matching_lines)
    if could_be_header and matching_lines[0] <= rows[:MAX_TITLE_ROWS][-1][0]:
        raise AmbiguousTableError(
            f"{path}: line {header_line} and line {matching_lines[0]} both contain `text_field` "
            f"{text_field!r}, expected one header. Delete any title, or rename the column."
        )
    widths = {len(cells) for _, cells in rows}
    is_regular = widths == {len(names)} or (len(names) == len(widths) == 1 and len(rows) > 1)
    # Column 0 may be unnamed: pandas writes its index there.
    unnamed_cells = (cell for _, cells in rows for cell in cells[1:index] + cells[index + 1 :])
    if has_one_name and is_regular and any(map(str.strip, unnamed_cells)):
        raise AmbiguousTableError(
            f"{path}, line {header_line}: the header names only `text_field` {text_field!r}, but "
            f"the rows have {widths.pop()} columns. Name them all, or quote each text."
        )


def _parse_column(
    path: Path, content: str, options: ReadOptions, delimiter: str, quoted: bool
) -> list[str]:
    """Return one text per row. A row of another width is an error: its cells may be shifted."""
    rows = _parse_rows(content, delimiter, quoted, strict=True, source=str(path))
    header_line, names = next(rows, (1, []))
    if (name := find_column(path, names, options.text_field)) is None:
        raise CsvParseError(
            f"{path}, line {header_line}: no column {options.text_field!r} if `quoted` is {quoted}."
        )
    # Some programs append a delimiter to the header, or to every row.
    named_count = max(count for count, each in enumerate(names, 1) if each.strip())
    index, texts, width = names.index(name), [], 0
    for line_number, cells in rows:
        width = width or max(len(cells), named_count)
        if len(cells) != width or any(map(str.strip, cells[len(names) :])):
            expected = width if len(cells) != width else len(names)
            raise CsvParseError(
                f"{path}, line {line_number}: got {len(cells)} cells, expected {expected}."
            )
        texts.append(cells[index])
    return texts


def _parse_rows(
    content: str, delimiter: str, quoted: bool, strict: bool = False, source: str = ""
) -> Iterator[Row]:
    """Yield the rows, except blank ones and the line `sep=;` that Excel accepts at the top."""
    csv.field_size_limit(sys.maxsize)
    reader = csv.reader(
        # StringIO would use four bytes per character.
        io.TextIOWrapper(io.BytesIO(content.encode()), "utf-8", newline=""),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=delimiter == ",",
        strict=strict,
    )
    line_number = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and not (line_number == 1 and cells[0][:4] == "sep="):
                yield line_number, cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise CsvParseError(f"{source}, line {line_number}: invalid quoting ({error}).") from error
