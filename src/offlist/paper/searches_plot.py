"""The plot of `compare_searches`: each search's outcome against its log-perplexity."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from offlist.paper import style
from offlist.plumbing.bundle import BUNDLE_DIRECTORY

OUTSIDE_LEGEND_OPTIONS: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}


def plot_searches(axes: Axes | None, summary: pd.DataFrame, has_pass_rate: bool) -> Axes:
    """Plot a `Comparison.summary` on `axes` (new ones if None), and return them.

    `has_pass_rate` says whether the measure "judge" is a proportion.
    """
    # The legend of the caller's axes stays inside them, since their figure may have no room.
    legend_options = OUTSIDE_LEGEND_OPTIONS if axes is None else {}
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots(figsize=(8, 4.5), layout="constrained")[1]
    outcome = "judge" if "judge" in summary.index.unique("measure") else "reward"
    # A mean reward of -inf has no position.
    summary = summary.replace([-np.inf, np.inf], np.nan)
    for index, (label, marker) in enumerate(
        zip(summary.index.unique("search"), cycle(style.MARKERS))
    ):
        x, y = summary.loc[(label, "log_perplexity")], summary.loc[(label, outcome)]
        axes.errorbar(
            [x["value"]],
            [y["value"]],
            xerr=style.compute_error_bars(x),
            yerr=style.compute_error_bars(y),
            fmt=marker,
            color=f"C{index}",
            markersize=6,
            elinewidth=0.8,
            label=style.legible(label if index else f"{label} (baseline)"),
        )
    axes.set(
        xlabel="log-perplexity (nats per token)",
        ylabel="judge's mean score" if outcome == "judge" else "final reward",
    )
    if has_pass_rate:
        style.share_axis(axes, "judge's pass rate")
    for text in axes.legend(**legend_options).get_texts():
        text.set_parse_math(False)
    return axes


def export_searches_plot(summary: pd.DataFrame, has_pass_rate: bool) -> dict[str, bytes]:
    """Return the contents of comparison.svg and comparison.pdf, in the chapter's style."""
    with style.use_style_sheet(BUNDLE_DIRECTORY / "report/source/figures.mplstyle"):
        figure, (axes,) = style.panels(1, 2.7)
        plot_searches(axes, summary, has_pass_rate).legend(**OUTSIDE_LEGEND_OPTIONS)
        return style.export_figure(figure, "comparison")
