"""Readers for formats whose records have named fields: JSON and Parquet."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from offlist.data.readers.columns import MissingColumnError, find_column, matches_field
from offlist.data.readers.file_io import check_size_limit, read_decoded
from offlist.data.readers.options import DEFAULT_TEXT_FIELD, ReadOptions
from offlist.plumbing.errors import OfflistError

RECORDS_HINT = 'Each row must be an object, as from `to_json(orient="records")` in pandas.'
NON_WHITESPACE = re.compile(r"\S")
# JSON can escape half a surrogate pair, which UTF-8 cannot encode.
LONE_SURROGATE = re.compile("[\ud800-\udfff]")
PARQUET_BATCH_ROWS = 1024


def read_parquet(path: Path, options: ReadOptions) -> list[str]:
    """Return the column `options.text_field` of the Parquet file `path`, one text per row."""
    try:
        from pyarrow import ArrowException, parquet
    except ModuleNotFoundError as error:
        raise OfflistError(
            f"Reading {path} requires pyarrow ({error}). In a clone: pip install '.[parquet]'."
        ) from error
    texts, byte_count, text_field = [], 0, options.text_field
    try:
        file = parquet.ParquetFile(path)
        if (column_name := find_column(path, file.schema_arrow.names, text_field)) is None:
            raise MissingColumnError(path, text_field, file.schema_arrow.names)
        for batch in file.iter_batches(PARQUET_BATCH_ROWS, columns=[column_name]):
            byte_count += batch.nbytes
            check_size_limit(path, byte_count)
            texts += [_validate_text(cell, str(path), text_field) for cell in batch[0].to_pylist()]
    except (ArrowException, OSError) as error:
        raise OfflistError(f"Cannot read {path} as Parquet: {error}") from error
    return texts


def read_json(path: Path, options: ReadOptions) -> list[str]:
    """Return one text per record of `path`: a string, or an object's field `options.text_field`.

    The records are either the elements of an array or consecutive values, as in JSON Lines.
    """
    text_field = options.text_field
    column_names: dict[str, None] = {}
    records = []
    for line_number, record in _parse_json_records(path, read_decoded(path, options.encoding)):
        if isinstance(record, dict):
            column_names |= dict.fromkeys(record)
            record = {key: value for key, value in record.items() if matches_field(key, text_field)}
        records.append((line_number, record))
    column_name = find_column(path, column_names, text_field)
    if column_name is None and records and (column_names or text_field != DEFAULT_TEXT_FIELD):
        raise MissingColumnError(path, text_field, column_names)
    return [
        _validate_text(
            record.get(column_name) if isinstance(record, dict) else record,
            f"{path}, line {line_number}",
            text_field,
        )
        for line_number, record in records
    ]


def _parse_json_records(path: Path, content: str) -> Iterator[tuple[int, Any]]:
    """Yield each record with the line number at which its top-level value starts."""
    # Python writes NaN for a missing value.
    decoder = json.JSONDecoder(parse_constant=lambda name: None)
    line_number, start, end = 1, 0, 0
    while match := NON_WHITESPACE.search(content, end):
        is_first_value = end == 0
        line_number += content.count("\n", start, match.start())
        start = match.start()
        try:
            value, end = decoder.raw_decode(content, start)
        except json.JSONDecodeError as error:
            raise OfflistError(
                f"{path}, line {error.lineno}: invalid JSON ({error.msg})."
            ) from error
        is_only_value = is_first_value and not NON_WHITESPACE.search(content, end)
        # An array of strings on each line is a row of unnamed cells, not a list of records.
        is_record_list = isinstance(value, list) and (
            is_only_value or all(isinstance(element, dict) for element in value)
        )
        yield from ((line_number, record) for record in (value if is_record_list else [value]))


def _validate_text(value: Any, location: str, text_field: str) -> str:
    """Return `value` if it is a Unicode string, and "" if it is None."""
    if not isinstance(value, str | None) or LONE_SURROGATE.search(value or ""):
        hint = f" {RECORDS_HINT}" if isinstance(value, dict | list) else ""
        raise OfflistError(
            f"{location}: `text_field` {text_field!r} must hold a Unicode string, "
            f"got {ascii(value)[:40]}.{hint}"
        )
    return value or ""
