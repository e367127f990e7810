"""An audit's PDF and HTML report, built with the chapter's panels and renderer."""

import math
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from offlist.auditing.bounds import Bounds
from offlist.auditing.result import SUMMARY_COVERAGES, Audit
from offlist.intervals import CONFIDENCE, Estimate, exact, share_of_positions
from offlist.paper import style
from offlist.paper.chapter import format_figure_link
from offlist.paper.formats import convert_markdown
from offlist.paper.images import ImageResolver
from offlist.paper.number import Number
from offlist.paper.panels import draw_near_minima_panel, draw_tradeoff_panel, plot_audit
from offlist.paper.template import render_template
from offlist.paper.template_values import format_pipe_table, format_token
from offlist.paper.text import Text
from offlist.plumbing.bundle import BUNDLE_DIRECTORY
from offlist.plumbing.files import write_atomically

STYLE_DIRECTORY = BUNDLE_DIRECTORY / "report/source"
MAX_MISS_ROWS, MAX_CONTEXT_CHARACTERS = 12, 60
SERIES_STYLE = style.SeriesStyle("this decoder", style.COLOURS[0], "o")


def write_report(
    audits: dict[float | None, Audit],
    main_weight: float | None,
    position_table: pd.DataFrame | None,
    output_directory: Path,
    name: str,
) -> None:
    """Write audit.pdf and audit.html into `output_directory`.

    Args:
        audits: The audit of each weight, or one audit under None if no weights are swept.
        main_weight: The key of the audit that the report describes in detail.
        position_table: A decoder's row per weight and position, for the tables of the sweep and of
            the misses. None omits both.
        output_directory: Where to write the two files.
        name: The input's name, for the title.
    """
    result = audits[main_weight]
    context = _build_template_values(result) | {
        "name": Text(name),
        "weight": main_weight is not None and f"{main_weight:g}",
        "tables": {
            key: rows[1:] and format_pipe_table(rows)
            for key, rows in _build_tables(audits, main_weight, position_table).items()
        },
        "figure": lambda figure: format_figure_link(figure, "", "offlist.paper.panels"),
    }
    markdown = render_template(Path(__file__).with_name("audit_report.md"), context)
    documents = typeset_report(markdown, _render_figures(result, audits), ["pdf", "html"])
    for extension, content in documents.items():
        write_atomically(output_directory / f"audit.{extension}", content)


def typeset_report(
    markdown: str, figure_files: dict[str, bytes], formats: list[str]
) -> dict[str, bytes]:
    """Return `markdown` in each of `formats`. `figure_files` are from `style.export_figure`."""
    with TemporaryDirectory() as temporary_directory:
        for file_name, content in figure_files.items():
            write_atomically(Path(temporary_directory, "figures", file_name), content)
        figure_paths = {
            path.stem: path for path in Path(temporary_directory, "figures").glob("*.pdf")
        }
        image_resolver = ImageResolver(Path(temporary_directory, "report"), figure_paths)
        return convert_markdown(markdown, formats, STYLE_DIRECTORY, image_resolver, floats=False)


def _build_template_values(result: Audit) -> dict[str, Any]:
    summary, position_count = result.build_summary(), len(result.positions)

    def format_quantity(value: Any, unit: str) -> Any:
        if isinstance(value, Bounds):
            return (
                f"{format_quantity(value.at_least, unit)} to {format_quantity(value.at_most, unit)}"
            )
        return (
            _to_number(exact(value, unit, position_count)) if math.isfinite(value) else "infinite"
        )

    def format_row(coverage_row: dict[str, Any]) -> dict[str, Any]:
        k, fraction = coverage_row["k"], coverage_row["coverage"]
        has_bounds = isinstance(fraction, Bounds)
        return {
            "k": k,
            "coverage": format_quantity(fraction, "share")
            if has_bounds
            else _to_number(result.coverage_at(k)).ranged,
            "random_coverage": format_quantity(min(1, k / result.actions), "share"),
            "regret": format_quantity(coverage_row["regret"], "amount"),
            "mass": format_quantity(coverage_row["mass"], "share")
            if "mass" in coverage_row
            else None,
        }

    rank = summary["median_rank"]
    one_based_rank = (
        Bounds(rank.at_least + 1, rank.at_most + 1) if isinstance(rank, Bounds) else rank + 1
    )
    rows = sorted(summary["coverage"], key=lambda coverage_row: coverage_row["k"])
    counts = {
        name: summary.get(name)
        for name in ("positions", "actions", "scored_actions", "evaluations")
    }
    numbers = {
        name: None if count is None else format_quantity(count, "count")
        for name, count in counts.items()
    }
    if not result.is_partial:
        is_unique = result.positions["near_minima"].to_numpy()[None] == 1
        numbers["unique_minimum_rate"] = _to_number(share_of_positions(is_unique, result.documents))
    return numbers | {
        "rows": list(map(format_row, rows)),
        "always_covered": rows[0]["coverage"] == 1,
        "sometimes_missed": result.compute_curves()[1][min(rows[0]["k"], result.actions) - 1] < 1,
        "has_interval": summary["interval"] != "undefined",
        "has_documents": result.documents is not None,
        "tolerance": format_quantity(result.tolerance, "share"),
        "temperature": result.options.uses_temperature
        and format_quantity(summary["temperature"], "setting"),
        "confidence": format_quantity(CONFIDENCE, "share"),
        "median_rank_from_one": format_quantity(one_based_rank, "count"),
        "near_minima": {
            name: format_quantity(count, "count") for name, count in summary["near_minima"].items()
        },
        "smallest_sizes": [
            (
                format_quantity(fraction, "share"),
                format_quantity(result.smallest_k(fraction), "count"),
            )
            for fraction in SUMMARY_COVERAGES
        ],
    }


def _to_number(estimate: Estimate) -> Number:
    if estimate.interval == "undefined":
        estimate = exact(estimate.value, estimate.unit, estimate.n)
    return Number("audit", *estimate, table="the audited arrays", rule=None)


def _build_tables(
    audits: dict[float | None, Audit],
    main_weight: float | None,
    position_table: pd.DataFrame | None,
) -> dict[str, list[Any]]:
    result, k = audits[main_weight], min(audits[main_weight].list_sizes)
    truncation_rows = [
        (
            Text(row["rule"]),
            f"{row['value']:g}",
            f"{row['coverage']:.1%}",
            f"{row['mean_size']:,.1f}",
        )
        for row in result.build_summary()["truncations"]
    ]
    sweep_rows, miss_rows = [], []
    if position_table is not None:
        for weight, audit in audits.items():
            rates = audit.overruled, audit.coverage_at(k).value, audit.texts_with_a_miss(k)
            sweep_rows.append(
                (
                    "–" if weight is None else f"{weight:g}",
                    *(f"{fraction:.1%}" for fraction in rates),
                )
            )
        main_rows = (
            position_table
            if main_weight is None
            else position_table[position_table["weight"] == main_weight]
        )
        miss_rows = [
            (
                Text(f"…{miss.context[-MAX_CONTEXT_CHARACTERS:]}"),
                format_token(miss.first_choice),
                format_token(miss.minimum_word),
                miss.rank + 1,
            )
            for miss in main_rows[main_rows["rank"] >= k].head(MAX_MISS_ROWS).itertuples()
        ]
    return {
        "truncations": [("Rule", "Value", "Coverage", "Mean size"), *truncation_rows],
        "sweep": [
            ("Weight", "First choices overruled", "Coverage", "Texts with a miss"),
            *sweep_rows,
        ],
        "missed": [("End of the context", "First choice", "Minimum", "Its place"), *miss_rows],
    }


def _render_figures(result: Audit, audits: dict[float | None, Audit]) -> dict[str, bytes]:
    with style.use_style_sheet(STYLE_DIRECTORY / "figures.mplstyle"):
        figure, (axes,) = style.panels(1, 3.2)
        plot_audit(result, axes)
        files = style.export_figure(figure, "coverage")
        if result.is_partial:
            return files

        figure, (axes,) = style.panels(1, 2.4)
        draw_tradeoff_panel(axes, dict(sorted(audits.items())), SERIES_STYLE)
        files |= style.export_figure(figure, "rudder")

        figure, (axes,) = style.panels(1, 3.0)
        counts, frequencies = np.unique_counts(result.positions["near_minima"].to_numpy())
        draw_near_minima_panel(axes, [(SERIES_STYLE, {"count": counts, "cases": frequencies})])
        axes.set(xlabel="near-minima at a position", ylabel="positions with at most this many")
        return files | style.export_figure(figure, "near_minima")
