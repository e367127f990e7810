"""Figures of the energy's depth, and of the collapse measures."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from offlist.model.design import ESSAY_ARMS
from offlist.paper import style
from offlist.paper.figures import collect_series_by_arm, get_series_style, shows
from offlist.paper.labels import Label, draw_labels
from offlist.paper.results import Results
from offlist.studies.landscape.arms import ALARMS, pivot_by_seed

ALARM_TITLES = {
    "unit_deviation": "Spread at unit length",
    "effective_rank": "Effective rank",
    "mean_cosine": "Mean cosine",
}


@shows("clouds", "probes", id="landscape")
def draw_landscape(results: Results) -> Figure:
    """Two arms' states within the energy's bowl, and every arm's depth against its variance."""
    arms = [arm for arm in ESSAY_ARMS if arm in results.arms] or results.arms[:2]
    clouds = collect_series_by_arm(results, "clouds", arms)
    figure, (*panels, depth_axes) = style.panels(
        len(clouds) + 1, 2.05, width_ratios=[*[1] * len(clouds), 1.05]
    )
    axis_limit = 1.05 * max(points[["x", "y"]].abs().max(axis=None) for _, points in clouds)
    for axes, arm, (series, points) in zip(panels, arms, clouds, strict=True):
        _draw_contours(axes, axis_limit)
        axes.plot(points["x"], points["y"], ".", color=series.color, ms=3, mew=0)
        axes.set_title(f"{series.label}: depth {results[f'model.{arm}.own_gaussian'].value:.2f}")
    _draw_depth_by_variance(depth_axes, results)
    return figure


def _draw_contours(axes: Axes, axis_limit: float) -> None:
    """Draw contours of the energy: the squared distance from the prediction at the origin."""
    for radius in axis_limit * np.array([0.3, 0.62, 0.95]):
        energy = float(f"{radius**2:.1g}")
        if (contour_radius := energy**0.5) < axis_limit:
            axes.add_patch(Circle((0, 0), contour_radius, fill=False, color=style.GREY, lw=0.4))
            box = {"facecolor": "white", "edgecolor": "none", "pad": 0.3, "alpha": 0.8}
            axes.text(
                0, contour_radius, f"{energy:g}", size=6.5, ha="center", va="center", bbox=box
            )
    axes.plot(0, 0, "+", color=style.BLACK, mew=1, ms=6, zorder=4)
    axes.set(xlim=(-axis_limit, axis_limit), ylim=(-axis_limit, axis_limit), aspect="equal")
    axes.set_axis_off()


def _draw_depth_by_variance(axes: Axes, results: Results) -> None:
    variance, depth = pivot_by_seed(results, "variance"), pivot_by_seed(results, "own_gaussian")
    y_limit = 1.15 * max(2 * variance.max(axis=None), depth.max(axis=None))
    axes.plot([0, y_limit / 2], [0, y_limit], color=style.LIGHT_GREY, lw=0.8, zorder=0)
    labels = []
    for arm in results.arms:
        series = get_series_style(results, arm)._replace(linestyle="none")
        point = variance[arm].mean(), depth[arm].mean()
        axes.plot(*point, **series._asdict(), markerfacecolor="none", markersize=5)
        labels.append(Label(series.label, [point], style.BLACK))
    axes.set(xlabel="variance of the states", xlim=(0, 0.8 * y_limit))
    axes.set(ylabel="depth", ylim=(0, y_limit), title="Every training loss")
    draw_labels(axes, labels)


@shows("training", id="collapse")
def draw_collapse_measures(results: Results) -> Figure:
    """The three collapse measures during training, with the range in which each alarms."""
    figure, panels = style.panels(len(ALARMS), 1.7)
    curves = collect_series_by_arm(
        results, "training", [results.arms[0], "collapsed"], variant="main"
    )
    for axes, (measure, ((threshold, *_), triggers_above)) in zip(
        panels, ALARMS.items(), strict=True
    ):
        labels = []
        for series, rows in curves:
            steps = rows.groupby("step")[measure].agg(value="mean", low="min", high="max")
            style.draw_interval_band(axes, steps.index, steps, series, show_markers=len(steps) == 1)
            labels.append(Label(series.label, [*steps["value"].items()][::-1], series.color))
        low, high = min(0, axes.get_ylim()[0]), 1.15 * max(axes.get_ylim()[1], threshold)
        alarm_range = (threshold, high) if triggers_above else (low, threshold)
        axes.axhspan(*alarm_range, color=style.BACKGROUND_GREY, lw=0, zorder=0)
        axes.set(title=ALARM_TITLES[measure], xlabel="training step", ylim=(low, high))
        axes.set_xlim(left=0)
        label_position = axes.get_xlim()[1], sum(alarm_range) / 2
        style.annotate_point(axes, "alarm", *label_position, style.GREY, -3, 0)
    draw_labels(panels[-1], labels)
    return figure
