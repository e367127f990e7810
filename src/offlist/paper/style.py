"""The size, colours, markers, axes and file export that all figures share."""

import io
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from offlist.paper.sources import read_source
from offlist.paper.text import escape_undrawable, has_glyph
from offlist.plumbing.files import write_atomically

# In inches. On a two-column page, a figure over half the text width spans both columns.
TEXT_WIDTH, COLUMN_WIDTH = 6.3, 3.05
BLACK, GREY, LIGHT_GREY, BACKGROUND_GREY = "#1a1a1a", "#767676", "#c8c8c8", "#ececec"
# References to the entries of `axes.prop_cycle`, which figures.mplstyle sets.
COLOURS = tuple(f"C{index}" for index in range(9))
# Searches and arms use disjoint colours, so that each colour has one meaning in the chapter.
TOP_K_COLOUR, AWARE_COLOUR, CERTIFIED_COLOUR = COLOURS[:3]
ARM_COLOURS = COLOURS[3:]
MARKERS = "os^DvP"


class SeriesStyle(NamedTuple):
    """The matplotlib keyword arguments of one series."""

    label: str
    color: str
    marker: str
    linestyle: str = "-"


@contextmanager
def use_style_sheet(sheet: Path) -> Iterator[None]:
    """Apply the matplotlib style file `sheet`, on top of the defaults, within the context."""
    with TemporaryDirectory() as directory:
        # matplotlib would parse a byte-order mark as part of the first key.
        write_atomically(clean_sheet := Path(directory, sheet.name), read_source(sheet))
        with matplotlib.style.context(["default", clean_sheet]):
            yield


def legible(text: str, width: int = 24) -> str:
    """Return `text` as a label: undrawable characters escaped, in up to 4 lines of `width`."""
    drawable = escape_undrawable(
        " ".join(text.split()), lambda character: character.isprintable() and has_glyph(character)
    )
    wrapped = textwrap.fill(drawable, width, max_lines=4, placeholder="…")
    # matplotlib leaves a label that starts with an underscore out of the legend.
    return f" {wrapped}" if wrapped.startswith("_") else wrapped


def panels(
    count: int, height: float, width: float = TEXT_WIDTH, **options: Any
) -> tuple[Figure, list[Axes]]:
    """Return a figure of `width` by `height` inches, and its row of `count` axes.

    `options` are passed to `Figure.subplots`.
    """
    figure = Figure(figsize=(width, height))
    return figure, list(figure.subplots(1, max(count, 1), squeeze=False, **options)[0])


def annotate_point(
    axes: Axes, text: str, x: float, y: float, color: str, dx: float, dy: float
) -> None:
    """Draw `text` at an offset of (`dx`, `dy`) points from the data point (`x`, `y`)."""
    align = "left" if dx > 0 else "right" if dx < 0 else "center"
    axes.annotate(
        text, (x, y), (dx, dy), textcoords="offset points", color=color, ha=align, va="center"
    )


def get_drawn_limits(estimates: Any) -> np.ndarray:
    """Return [2, count] lower and upper limits. An undefined interval collapses to its value."""
    limits = np.array([np.atleast_1d(estimates[limit]) for limit in ("low", "high")])
    is_undefined = np.atleast_1d(estimates.get("interval", "")) == "undefined"
    return np.where(is_undefined, np.atleast_1d(estimates["value"]), limits)


def draw_interval_band(
    axes: Axes, x: Any, estimates: Any, series: SeriesStyle, show_markers: bool = False
) -> None:
    """Plot the column `value` of `estimates` against `x`, in a band from `low` to `high`."""
    axes.fill_between(x, *get_drawn_limits(estimates), color=series.color, alpha=0.18, lw=0)
    marker = series.marker if show_markers else "none"
    axes.plot(x, estimates["value"], **series._replace(marker=marker)._asdict(), markersize=3)


def compute_error_bars(estimates: Any) -> np.ndarray:
    """Return the [2, count] distances from each value to its lower and upper limit."""
    return np.abs(get_drawn_limits(estimates) - np.atleast_1d(estimates["value"]))


def share_axis(axes: Axes, label: str | None = None) -> None:
    """Format the y axis as percentages from 0% to 100%."""
    axes.set(ylim=(-0.03, 1.06), yticks=[0, 0.25, 0.5, 0.75, 1], ylabel=label)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def set_log_axis(axes: Axes, axis_name: str, ticks: Any = None, suffix: str = "") -> None:
    """Make the axis "x" or "y" logarithmic, with positional tick labels that end in `suffix`.

    Without `ticks`, call it after plotting: the ticks are chosen from the axis limits.
    """
    axes.set(**{f"{axis_name}scale": "log"})
    axis = getattr(axes, f"{axis_name}axis")
    low, high = limits = getattr(axes, f"get_{axis_name}lim")()
    if ticks is None:
        decades = np.log10(high / low)
        powers = 10.0 ** np.arange(-12, 9, 1 + decades // 5)
        steps = [1] if decades > 2.2 else [1, 3] if decades > 1.4 else [1, 2, 5]
        ticks = np.outer(powers, steps if decades > 0.6 else [1, 1.2, 1.5, 2, 3, 4, 6, 8]).ravel()
    axis.set_ticks([tick for tick in ticks if low <= tick <= high] or [low, high])
    axis.set_major_formatter(FuncFormatter(lambda value, _: _format_tick(value) + suffix))
    axis.set_minor_formatter(NullFormatter())
    axes.set(**{f"{axis_name}lim": limits})


def _format_tick(value: float) -> str:
    return (
        f"{value:,.0f}"
        if value >= 100
        else np.format_float_positional(value, 3, fractional=False, trim="-")
    )


def add_legend(figure: Figure) -> None:
    """Add one legend for all axes of `figure`, above them."""
    entries = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    max_line_length = max(
        (len(line) for label in entries for line in label.splitlines()), default=0
    )
    column_count = (
        len(entries)
        if sum(len(label) + 6 for label in entries) < 116
        else 108 // (max_line_length + 6)
    )
    figure.legend(
        entries.values(), list(entries), loc="outside upper center", ncols=max(column_count, 1)
    )


def export_figure(figure: Figure, name: str) -> dict[str, bytes]:
    """Return the contents of `<name>.svg` and `<name>.pdf`, without date or version metadata."""
    files = {}
    for file_format, metadata_keys in {
        "svg": ("Date", "Creator"),
        "pdf": ("CreationDate", "Creator", "Producer"),
    }.items():
        content = io.BytesIO()
        figure.savefig(content, format=file_format, metadata=dict.fromkeys(metadata_keys))
        figure.set_layout_engine("none")  # reuse the first format's layout
        files[f"{name}.{file_format}"] = content.getvalue()
    return files
