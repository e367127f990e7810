"""The registry of corpus formats.

To add a format, write a `Reader` in a module of this package and add its suffixes to
`TABLE_READERS` (one text per row) or `DOCUMENT_READERS` (one text per file). A table reader
returns only the column `options.text_field`, with "" for a row without text, and raises
`MissingColumnError` if there is no such column. `records.read_parquet` is a short example.
"""

from collections.abc import Callable
from pathlib import Path

from offlist.data.readers.delimited import read_csv, read_tsv
from offlist.data.readers.file_io import get_format_suffix
from offlist.data.readers.options import ReadOptions
from offlist.data.readers.plain_text import read_plain_text
from offlist.data.readers.records import read_json, read_parquet
from offlist.plumbing.errors import OfflistError

Reader = Callable[[Path, ReadOptions], list[str]]

TABLE_READERS: dict[str, Reader] = {
    ".csv": read_csv,
    **dict.fromkeys((".tsv", ".tab"), read_tsv),
    **dict.fromkeys((".json", ".jsonl", ".ndjson", ".jsonlines", ".jl", ".ldjson"), read_json),
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
}
DOCUMENT_READERS: dict[str, Reader] = {
    **dict.fromkeys((".txt", ".text", ".md", ".markdown", ".rst"), read_plain_text),
}
READERS = TABLE_READERS | DOCUMENT_READERS
# Suffix to description, for messages. An entry in `READERS` takes precedence.
UNSUPPORTED_FORMATS = {
    **dict.fromkeys((".doc", ".docx", ".odt", ".rtf"), "a word-processor file"),
    **dict.fromkeys((".xls", ".xlsx", ".ods"), "a spreadsheet"),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z"), "an archive"),
    ".pdf": "a PDF",
    ".epub": "an e-book",
}


def read_file(path: Path, options: ReadOptions) -> list[str]:
    """Return the uncleaned texts of `path`, read with `options`.

    The suffix selects the reader. A file with an unknown suffix is read as plain text.
    """
    suffix = get_format_suffix(path)
    if suffix not in READERS and suffix in UNSUPPORTED_FORMATS:
        raise OfflistError(
            f"{path} is {UNSUPPORTED_FORMATS[suffix]}, expected plain text, CSV, TSV, JSON or "
            "Parquet. Export or unpack it."
        )
    return READERS.get(suffix, read_plain_text)(path, options)
