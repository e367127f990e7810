"""The panels of an audit's report. The chapter also uses the coverage panel."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from offlist.paper.style import (
    COLOURS,
    GREY,
    SeriesStyle,
    annotate_point,
    draw_interval_band,
    set_log_axis,
    share_axis,
)

if TYPE_CHECKING:
    from offlist.auditing.result import Audit


def draw_coverage_panel(
    axes: Axes, curves: Sequence[tuple[SeriesStyle, Any]], actions: int
) -> None:
    """Plot coverage against list size, and that of a random list drawn from `actions` actions.

    Each curve is a style and a table with the columns k, value, low and high.
    """
    for series, estimates in curves:
        draw_interval_band(axes, estimates["k"], estimates, series)
    max_size = max(2, *(max(estimates["k"]) for _, estimates in curves))
    sizes = np.geomspace(1, max_size, 50)
    axes.plot(sizes, np.minimum(sizes / actions, 1), ":", color=GREY, label="chance")
    axes.set(xscale="log", xlim=(1, max_size))
    set_log_axis(axes, "x", [1, 8, 128, 1024, 16_384])
    share_axis(axes)


def plot_audit(result: "Audit", axes: Axes | None) -> Axes:
    """Plot the coverage of `result`, and any mass, on `axes` (new ones if None), and return them.

    The x axis extends to the number of scored actions, or to the highest rank of a minimum.
    """
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots(layout="constrained")[1]
    scored_count, (lower_coverage, upper_coverage) = (
        round(result.scored_actions),
        result.compute_curves(),
    )
    max_size = max(scored_count, int(lower_coverage.searchsorted(1)) + 1)
    sizes = np.unique(np.geomspace(1, max_size, 60).round().astype(int))
    has_bounds = (lower_coverage != upper_coverage).any()
    label = "minimum, at least" if has_bounds else "minimum"
    if scored_count < result.actions:
        label = f"minimum of the {scored_count:,} scored actions"
    curve = pd.DataFrame(map(result.coverage_at, sizes)).assign(k=sizes)
    draw_coverage_panel(axes, [(SeriesStyle(label, COLOURS[0], "o"), curve)], result.actions)
    if has_bounds:
        axes.plot(
            sizes, upper_coverage[sizes - 1], "--", color=COLOURS[0], label="minimum, at most"
        )
    if result.options.mass:
        lower_mass, upper_mass = (mass[sizes - 1] for mass in result.compute_curves("mass"))
        mass_has_bounds = not np.array_equal(lower_mass, upper_mass)
        axes.plot(
            sizes,
            lower_mass,
            color=COLOURS[1],
            label="mass, at least" if mass_has_bounds else "mass",
        )
        if mass_has_bounds:
            axes.plot(sizes, upper_mass, "--", color=COLOURS[1], label="mass, at most")
    axes.set(xlabel="actions on the list", ylabel="share that the list holds")
    axes.legend()
    return axes


def draw_near_minima_panel(axes: Axes, curves: Sequence[tuple[SeriesStyle, Any]]) -> None:
    """Plot the empirical CDF of the number of near-minima per position.

    Each curve is a style and a histogram with the columns count and cases.
    """
    import seaborn as sns  # `Audit.plot` must work without it

    for series, counts in curves:
        line_style = series._replace(marker="none")._asdict()
        sns.ecdfplot(x=counts["count"], weights=counts["cases"], ax=axes, **line_style)
    max_count = max(10, *(max(counts["count"]) for _, counts in curves))
    for line in axes.lines:
        # Extend the CDF to both limits: it is 0 below one near-minimum, and 1 past the maximum.
        x, y = np.asarray(line.get_xydata()).T
        line.set_data([0.9, *x[1:], 1.2 * max_count], [*y, 1])
    axes.set(xscale="log", xlim=(0.9, 1.2 * max_count), xlabel=None)
    set_log_axis(axes, "x")
    share_axis(axes)


def draw_tradeoff_panel(
    axes: Axes, audits: dict[float | None, "Audit"], series: SeriesStyle
) -> None:
    """Plot the shortest list's coverage against the overruled rate, one point per weight."""
    k = min(next(iter(audits.values())).list_sizes)
    points = [(audit.overruled, audit.coverage_at(k).value) for audit in audits.values()]
    axes.plot(*zip(*points, strict=True), **series._asdict())
    for weight, point in zip(audits, points, strict=True):
        annotate_point(axes, "" if weight is None else f"{weight:g}", *point, series.color, 4, -8)
    axes.set(xlim=(-0.02, 1.02), xlabel="first choices overruled")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    share_axis(axes, f"minimum on the list of {k}")
