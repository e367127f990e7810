"""The histograms of near-minima counts."""

from contextlib import suppress

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from offlist.model.design import BASELINE
from offlist.paper import style
from offlist.paper.figures import get_series_style, shows
from offlist.paper.results import NotMeasuredError, Results
from offlist.studies.guided.examples import count_near_minima

MAX_PLOTTED_COUNT = 25


def _draw_histogram(axes: Axes, title: str, case_counts: pd.Series, colour: str) -> None:
    """Draw `case_counts`, the number of steps indexed by their number of near-minima."""
    fractions = case_counts / case_counts.sum()
    mean = (fractions * fractions.index).sum()
    fractions = fractions.groupby(lambda count: min(count, MAX_PLOTTED_COUNT)).sum()
    axes.bar(fractions.index, fractions, color=colour)
    axes.set(title=f"{title}: mean {mean:.1f}", xlim=(0, MAX_PLOTTED_COUNT + 1))
    ticks = [1, *range(5, MAX_PLOTTED_COUNT + 1, 5)]
    axes.set_xticks(ticks, [*map(str, ticks[:-1]), f"{MAX_PLOTTED_COUNT}+"])


@shows("near_minima_counts", "guided_steps.json", id="near_minima")
def draw_near_minima_histograms(results: Results) -> Figure:
    """How many tokens lie near the strong goal's minimum."""
    histograms = {}
    with suppress(NotMeasuredError):
        histograms["Pretrained decoder"] = count_near_minima(results), style.TOP_K_COLOUR
    for arm, title in {BASELINE: "Small model", "untrained": "Untrained"}.items():
        rows = results.rows("near_minima_counts", arm=arm, setting="steered", definition="relative")
        if len(rows):
            colour = get_series_style(results, arm).color
            histograms[title] = rows.set_index("count")["cases"], colour
    if not histograms:
        raise NotMeasuredError
    figure, panels = style.panels(len(histograms), 1.55, sharey=True)
    essay_mean = results["essay.many_minima"].value
    for axes, (title, histogram) in zip(panels, histograms.items(), strict=True):
        _draw_histogram(axes, title, *histogram)
        axes.axvline(essay_mean, color=style.BLACK, lw=0.7, linestyle=":")
    y_limit = panels[0].get_ylim()[1]
    label = f"the essay:\n{essay_mean:g}"
    style.annotate_point(panels[0], label, essay_mean, 0.8 * y_limit, style.BLACK, 3, 0)
    panels[0].set_ylabel("steps")
    panels[0].yaxis.set_major_formatter(PercentFormatter(1, 0))
    figure.supxlabel("tokens near the minimum, itself included")
    return figure
