"""The differences between two runs in settings, verdicts and headline numbers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from offlist.paper.number import Number, format_value
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.files import read_json
from offlist.plumbing.schema import flatten_settings

# Fields of the run's description that can differ between runs with the same settings.
PROVENANCE_KEYS = ("corpus_name", "corpus_checksum", "machines", "versions")


def compare_runs(first: Path, second: Path) -> Iterator[str]:
    """Yield the lines of a report that compares the output directories `first` and `second`."""
    runs = [_load_summary(directory) for directory in (first, second)]
    ids = (run["run"]["id"] for run in runs)
    yield " → ".join(f"{directory} (run {next(ids)})" for directory in (first, second))
    settings = [
        dict(
            flatten_settings(
                run["run"]["settings"] | {key: run["run"].get(key) for key in PROVENANCE_KEYS}
            )
        )
        for run in runs
    ]
    verdicts = [
        {name: claim["verdict"].replace("_", " ") for name, claim in run["claims"].items()}
        for run in runs
    ]
    numbers = [
        {
            name.removeprefix("claim."): Number(name, **number)
            for name, number in run["numbers"].items()
            if name.startswith("claim.")
        }
        for run in runs
    ]
    before, after = numbers
    changed_names = [
        name for name in before if name in after and before[name].compare_to(after[name])
    ]
    yield from _format_section("Settings that differ", *settings)
    yield from _format_section("Verdicts that differ", *verdicts)
    yield from _format_section(
        "Headline numbers whose intervals do not overlap",
        *(
            {name: _format_number(run_numbers[name]) for name in changed_names}
            for run_numbers in numbers
        ),
    )


def _load_summary(directory: Path) -> dict[str, Any]:
    if not (path := directory / "report/numbers.json").is_file():
        raise OfflistError(
            f"{directory} has no report/numbers.json: expected the `out` of a finished run."
        )
    summary = read_json(path)
    if not (isinstance(summary, dict) and {"run", "claims", "numbers"} <= summary.keys()):
        raise OfflistError(
            f"{path} was not written by offlist: expected the keys `run`, `claims` and `numbers`."
        )
    return summary


def _format_number(number: Number) -> str:
    is_percentage = number.unit in ("share", "points")
    value, low, high = (
        format_value(amount, number.unit) + "%" if is_percentage else f"{amount:.4g}"
        for amount in (number.value, number.low, number.high)
    )
    return value if low == high else f"{value} ({low} to {high})"


def _format_section(title: str, first: dict[str, Any], second: dict[str, Any]) -> Iterator[str]:
    names = [name for name in first | second if first.get(name, ...) != second.get(name, ...)]
    yield f"\n{title}:{'' if names else ' none'}"
    for name in names:
        yield f"  {name}: {first.get(name, 'absent')} → {second.get(name, 'absent')}"
