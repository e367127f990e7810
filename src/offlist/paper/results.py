"""A run's tables, verified by checksum, and the registry of named numbers."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from offlist.intervals import Estimate
from offlist.paper.number import Number
from offlist.pipeline.cache.digests import compute_file_checksum
from offlist.plumbing.errors import REGENERATE_HINT, OfflistError
from offlist.plumbing.files import PROVENANCE_SUFFIX, read_json

# These columns hold user-chosen names, so `null` or `inf` must be parsed as a string.
NAME_COLUMNS = ("arm", "variant", "setting")
VERDICT_SYMBOLS = {
    "reproduced": "✓",
    "different_size": "≈",
    "not_reproduced": "✗",
    "inconclusive": "?",
}


class NotMeasuredError(LookupError):
    """The run lacks an arm, a control, a setting or a study that the caller requires."""


class Results:
    """The tables and named numbers that claims, checks, printed tables and figures read.

    Args:
        files: Paths, of which only provenance files are used. Each lists tables in its directory.
        labels: Display labels by group ("arms", "controls", "variants") and name.
        penalties: The description of each arm's penalty.
    """

    def __init__(
        self,
        files: Iterable[Path],
        labels: dict[str, dict[str, str]],
        penalties: dict[str, str] | None = None,
    ) -> None:
        self.labels, self.penalties = labels, penalties or {}
        self.numbers: dict[str, Number] = {}
        self.verdicts: dict[str, str] = {}  # by the name of the number that was judged
        self.files: dict[str, Path] = {}
        self.provenance: dict[str, Any] = {}
        for path in sorted(files, key=lambda path: path.name):
            if not path.name.endswith(PROVENANCE_SUFFIX):
                continue
            record = self.provenance[path.name] = read_json(path)
            self.files |= {name: path.parent / name for name in (path.name, *record["tables"])}
            # Release 0.1.0 stored no checksums.
            for name, checksum in record.get("checksums", {}).items():
                if compute_file_checksum(self.files[name]) != checksum:
                    raise OfflistError(
                        f"{self.files[name]} does not match its checksum in {path.name}. "
                        f"{REGENERATE_HINT}"
                    )
        self.rules = {
            table: record["rule"]
            for name, record in self.provenance.items()
            for table in [name, *record["tables"]]
        }
        self.settings = {
            key: value
            for record in self.provenance.values()
            for key, value in record["settings"].items()
        }
        self.frames = {
            name.removesuffix(".csv"): pd.read_csv(
                self.files[name], keep_default_na=False, converters=dict.fromkeys(NAME_COLUMNS, str)
            )
            for name in self.rules
            if name.endswith(".csv") and self.files[name].stat().st_size
        }

    def __getitem__(self, name: str) -> Number:
        if name not in self.numbers:
            raise NotMeasuredError(name)
        return self.numbers[name]

    def __contains__(self, name: str) -> bool:
        return name in self.numbers

    def make_number(self, name: str, estimate: Estimate, table: str) -> Number:
        """Return `estimate` as a `Number` from `table`, without registering it."""
        return Number(name, *estimate, table, self.rules.get(table))

    def format_with_verdict(self, name: str) -> str:
        """Format the number `name` and any verdict symbol as a table cell, or "–" if absent."""
        if name not in self.numbers:
            return "–"
        symbol = VERDICT_SYMBOLS.get(self.verdicts.get(name, ""))
        return f"{self.numbers[name]}\xa0{symbol}" if symbol else str(self.numbers[name])

    def add_numbers(self, derived: Iterable[tuple[str, Estimate, str]]) -> None:
        """Register each `(name, estimate, source table)` of `derived`."""
        self.numbers |= {entry[0]: self.make_number(*entry) for entry in derived}

    def iterate_estimates(self) -> Iterator[tuple[str, Estimate, str]]:
        """Yield `(name, estimate, source table)` for each row of every table of estimates.

        The name joins the table's name and the row's key columns with dots. A table with a dot in
        its name is an intermediate result of its study, and is skipped.
        """
        for table, frame in self.frames.items():
            keys = [column for column in frame if column not in Estimate._fields]
            for row in frame.to_dict("records") if "interval" in frame and "." not in table else []:
                name = ".".join([table, *(str(row[key]) for key in keys)])
                yield name, Estimate(*(row[field] for field in Estimate._fields)), f"{table}.csv"

    def rows(self, table: str, **filters: Any) -> pd.DataFrame:
        """Return the rows of `table` where each column in `filters` equals the given value."""
        if table not in self.frames:
            raise NotMeasuredError(table)
        frame = self.frames[table]
        for column, value in filters.items():
            frame = frame[frame[column] == value]
        return frame

    def load_json(self, name: str) -> Any:
        """Return the parsed content of the table `<name>.json`."""
        if f"{name}.json" not in self.files:
            raise NotMeasuredError(name)
        return read_json(self.files[f"{name}.json"])

    @property
    def arms(self) -> list[str]:
        """The names of the run's arms, in config order."""
        return list(self.settings["arms"])

    def label(self, name: str) -> str:
        """Return the display label of an arm, a control or a variant."""
        labels = {key: label for group in self.labels.values() for key, label in group.items()}
        for variant, label in self.labels.get("variants", {}).items():
            labels = {
                f"{arm}_{variant}": f"{labels.get(arm, arm)}, {label}" for arm in self.arms
            } | labels
        return labels.get(name, name.replace("_", " "))

    @staticmethod
    def describe_changes(overrides: dict[str, Any]) -> str:
        """Describe the settings that a control or a variant overrides, as a phrase."""
        changed = overrides.get("model", {}) | overrides["train"] | overrides.get("parameters", {})
        return (
            ", ".join(_describe_setting(key, value) for key, value in changed.items()) or "nothing"
        )


def _describe_setting(key: str, value: Any) -> str:
    name = key.replace("_", " ")
    if key == "stop_gradient":
        return f"{'no' if value else 'a'} gradient into the next state"
    return f"{name} {value:,}" if isinstance(value, int) else f"{name} {value}"
