"""The figure decorator, the per-arm series styles, and the job that renders all figures."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from offlist.model.design import BASELINE, CONTROLS, RANKING, STANDARD_ARMS
from offlist.paper import style
from offlist.paper.catalog import collect_members, parse_figures
from offlist.paper.number import Number
from offlist.paper.results import NotMeasuredError, Results
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.files import read_json, serialize_json


class FigureDefinition(NamedTuple):
    """A function that draws a figure, and the tables that it reads."""

    draw: Callable[[Results], Figure]
    tables: tuple[str, ...]
    id: str | None = None  # default: the module-level name that it is bound to


def shows(
    *tables: str, id: str | None = None
) -> Callable[[Callable[[Results], Figure]], FigureDefinition]:
    """Declare a figure. The decorated function takes `results` and returns a `Figure`.

    Args:
        *tables: The tables that it reads, to which the HTML links. The default suffix is ".csv".
        id: The name of its files and in the prose. Default: the function's name. It must be a
            string literal, because the workflow reads it without importing the module.
    """
    return lambda draw: FigureDefinition(draw, tables, id)


def get_series_style(results: Results, arm: str) -> style.SeriesStyle:
    """Return the label, colour, marker and line style that `arm` has in every figure."""
    label = style.legible(results.label(arm))
    if arm in CONTROLS:
        return style.SeriesStyle(
            label, style.GREY if arm == "untrained" else style.BLACK, "x", "--"
        )
    # The standard arms come first, so that their colours do not depend on the run's arms.
    order = [*dict.fromkeys([BASELINE, RANKING, *STANDARD_ARMS, *results.arms, arm])]
    cycle, index = divmod(order.index(arm), len(style.ARM_COLOURS))
    return style.SeriesStyle(
        label, style.ARM_COLOURS[index], style.MARKERS[index], "-." if cycle else "-"
    )


def collect_series_by_arm(
    results: Results, table: str, arms: Sequence[str], **filters: Any
) -> list[tuple[style.SeriesStyle, pd.DataFrame]]:
    """Return each arm's style and its rows of `table` that match `filters`.

    Arms without rows are omitted. Raise `NotMeasuredError` if that leaves none.
    """
    rows_by_arm = {arm: results.rows(table, arm=arm, **filters) for arm in arms}
    if not any(map(len, rows_by_arm.values())):
        raise NotMeasuredError
    return [
        (get_series_style(results, arm), rows) for arm, rows in rows_by_arm.items() if len(rows)
    ]


def load_figure_definitions(modules: list[Path]) -> dict[str, FigureDefinition]:
    """Import `modules`, and reject a figure that the workflow cannot declare as an output."""
    definitions = collect_members(modules, FigureDefinition)
    if mismatched_names := sorted(definitions.keys() ^ parse_figures(modules).keys()):
        raise OfflistError(
            f"Cannot determine the figure `{mismatched_names[0]}` from its study's source: "
            "expected a module-level function whose outermost decorator is `shows(...)`, "
            "with any `id` as a string literal in that decorator."
        )
    return definitions


def render_figures(
    tables: list[Path], numbers: Path, studies: list[Path], *, style_sheet: Path
) -> dict[str, Any]:
    """Draw every figure that the modules `studies` declare.

    Args:
        tables: The run's tables and their provenance files.
        numbers: The path of numbers.json.
        studies: The modules that may define figures.
        style_sheet: A matplotlib style file.

    Returns:
        Contents by file name: an SVG and a PDF per figure, and figures.json, which records each
        figure's tables and function.
    """
    summary = read_json(numbers)
    results = Results(tables, summary["labels"])
    results.numbers = {name: Number(name, **fields) for name, fields in summary["numbers"].items()}
    files: dict[str, Any] = {}
    sources = {}
    with style.use_style_sheet(style_sheet):
        for figure_id, (draw, table_names, _) in load_figure_definitions(studies).items():
            try:
                figure = draw(results)
            except NotMeasuredError:
                figure = Figure(figsize=(style.TEXT_WIDTH, 0.5))
                figure.text(0.5, 0.5, "Not measured in this run", ha="center", color=style.GREY)
            files |= style.export_figure(figure, figure_id)
            function_name = getattr(draw, "__name__", figure_id)
            file_names = (table if "." in table else f"{table}.csv" for table in table_names)
            sources[figure_id] = {
                # The HTML links to these, and a run may lack an optional study's tables.
                "tables": " ".join(name for name in file_names if name in results.files),
                "code": f"src/{draw.__module__.replace('.', '/')}.py, function {function_name}",
            }
    return files | {"figures.json": serialize_json(sources)}
