"""Writing a study's tables, with their provenance record."""

import csv
import io
import json
import math
import platform
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from offlist.intervals import Estimate
from offlist.pipeline.cache.digests import compute_checksum
from offlist.pipeline.job import Files, JobInvocation, run_job
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.files import FORMAT_VERSION, PROVENANCE_SUFFIX, serialize_json
from offlist.plumbing.store import collect_weight_checksums

# Of a stored float: enough for float32, without the noisy last bits of a float64 sum.
SIGNIFICANT_DIGITS = 7
RECORDED_LIBRARIES = ("torch", "numpy", "scipy", "tokenizers")

Row = dict[str, Any]
# By file name: rows for a .csv or a .jsonl, any plain value for a .json. A .jsonl is not published.
Tables = dict[str, Any]


def row(estimate: Estimate, **keys: Any) -> Row:
    """Return a table row of `keys` and the fields of `estimate`.

    The table's name and the keys' values, in this order, make the number's name in the chapter.
    """
    return keys | estimate._asdict()


def tabulate(measure: Callable[..., Tables]) -> None:
    """Run `measure`, a function named `tabulate_<stage>`, as a job, and write its tables."""
    run_job(measure, serialize_with_provenance)


def serialize_with_provenance(invocation: JobInvocation, tables: Tables) -> Files:
    """Return the text of each of `tables` by file name, and of <stage>.provenance.json."""
    files = {name: _serialize_table(name, content) for name, content in tables.items()}
    published_names = [name for name in files if not name.endswith(".jsonl")]
    record = {
        "format_version": FORMAT_VERSION,
        "key": invocation.compute_key(),
        "rule": invocation.name,
        "tables": published_names,
        "checksums": {name: compute_checksum(files[name]) for name in published_names},
        "weights": collect_weight_checksums(invocation.inputs),
        "settings": invocation.settings,
        "versions": {"python": platform.python_version()}
        | {name: version(name) for name in RECORDED_LIBRARIES},
    }
    return files | {
        f"{invocation.name.removeprefix('tabulate_')}{PROVENANCE_SUFFIX}": serialize_json(record)
    }


def _serialize_table(name: str, content: Any) -> str:
    if name.endswith(".json"):
        return serialize_json(content)
    if name.endswith(".jsonl"):
        return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in content)
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerows(content[:1])  # a dictionary iterates as its keys, which make the header
    for record in content:
        # pandas would later drop a NaN from a mean silently.
        unbounded = ("low", "high") if record.get("interval") == "undefined" else ()
        cells = (cell for column, cell in record.items() if column not in unbounded)
        if not all(math.isfinite(cell) for cell in cells if isinstance(cell, float)):
            raise OfflistError(f"A row of {name} is not finite: {record}.")
        writer.writerow(
            f"{cell:.{SIGNIFICANT_DIGITS}g}" if isinstance(cell, float) else cell
            for cell in record.values()
        )
    return buffer.getvalue()
