"""An audit's summary as text."""

from collections.abc import Iterator
from typing import Any

from offlist.auditing.options import AuditOptions


def format_summary(summary: dict[str, Any], options: AuditOptions) -> Iterator[str]:
    """Yield the printed lines for `summary`, a result of `Audit.build_summary`."""
    yield f"{summary['positions']:,} positions, {summary['actions']:,} actions"
    if summary["scored_actions"] < summary["actions"]:
        scored_text = f"{summary['scored_actions']:,.1f}".removesuffix(".0")
        yield f"Only {scored_text} of them have a finite energy, on average; the minimum is theirs."
    if "evaluations" in summary:
        yield (
            f"The search evaluated {summary['evaluations']:,.1f} a position. "
            "What that leaves unknown is given as a range."
        )
    if summary.get("certified", 1) < 1:
        yield f"Only {summary['certified']:.1%} of its picks are certified."
    if options.uses_temperature:
        yield f"Top-p, min-p and mass are for a temperature of {summary['temperature']:g}."
    yield from _align_columns(list(_build_table_rows(summary, options.mass)))
    yield _describe_interval(summary)
    size_texts = (
        f"{float(fraction):.0%}: k = {k:,}" for fraction, k in summary["smallest_k"].items()
    )
    yield f"Shortest list for a coverage of {'; '.join(size_texts)}"
    yield f"First choices overruled: {summary['overruled']:.1%}"
    if miss_rates := summary.get("texts_with_a_miss"):
        rate_texts = (f"{fraction:.1%} at k = {k}" for k, fraction in miss_rates.items())
        yield f"Texts with a miss: {'; '.join(rate_texts)}"
    near_minima = summary["near_minima"]
    yield (
        f"Actions within {100 * options.tolerance:g}% of the minimum, itself included: "
        f"{near_minima['mean']:.2f} on average, {near_minima['max']:,} at most"
    )


def _describe_interval(summary: dict[str, Any]) -> str:
    if summary["interval"] == "undefined":
        return "One text gives no interval: audit at least 2."
    if summary["texts"] is None:
        return (
            "The intervals treat positions as independent. If they share texts, pass `documents`."
        )
    return f"The intervals are clustered by text, of which there are {summary['texts']:,}."


def _build_table_rows(summary: dict[str, Any], with_mass: bool) -> Iterator[list[str]]:
    has_interval = summary["interval"] != "undefined"
    interval_header = ["95% interval"] if has_interval else []
    yield ["k", "coverage", *interval_header, "regret", *(["mass"] if with_mass else [])]
    for row in summary["coverage"] + summary["truncations"]:
        yield [
            f"{row['k']:,}" if "k" in row else f"{row['rule']} {row['value']:g}",
            f"{row['coverage']:.1%}",
            *([f"{row['low']:.1%} to {row['high']:>6.1%}"] if has_interval else []),
            f"{row['regret']:.4g}" if "k" in row else f"{row['mean_size']:,.1f} long",
            *([f"{row['mass']:.1%}"] if with_mass else []),
        ]


def _align_columns(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "".join(cell.rjust(width + 3) for cell, width in zip(row, widths, strict=True))
