"""The figure of coverage against list size, in the pretrained decoder and the small model."""

from contextlib import suppress
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from offlist.model.design import BASELINE, LIST_SIZE, RANKING, WIDE_LIST_SIZE
from offlist.paper import style
from offlist.paper.figures import get_series_style, shows
from offlist.paper.labels import Label, draw_labels
from offlist.paper.results import NotMeasuredError, Results
from offlist.studies.guided.design import HIGH_WEIGHT, LOW_WEIGHT, MIDDLE_WEIGHT
from offlist.studies.search.findings import get_setting_label

PLOTTED_SETTINGS = ("default", "steered")


class Curve(NamedTuple):
    series: style.SeriesStyle
    estimates: pd.DataFrame  # with the column `k`


def _collect_decoder_curves(results: Results) -> list[Curve]:
    curves = []
    for weight, prefix, line_style in [
        (LOW_WEIGHT, "weak goal, ", "-"),
        (MIDDLE_WEIGHT, "", "--"),
        (HIGH_WEIGHT, "strong goal, ", "-"),
    ]:
        rows = results.rows("guided_scan", weight=str(weight))
        rows = rows[rows["measure"].str.startswith("top_")]
        series = style.SeriesStyle(f"{prefix}β = {weight}", style.TOP_K_COLOUR, "o", line_style)
        curves.append(Curve(series, rows.assign(k=rows["measure"].str[len("top_") :].astype(int))))
    return curves


def _collect_small_model_curves(results: Results, arm: str) -> list[Curve]:
    settings = results.settings["search"]["settings"]
    curves = []
    for setting in [name for name in PLOTTED_SETTINGS if name in settings] or [*settings]:
        label = style.legible(get_setting_label(setting))
        series = get_series_style(results, arm)._replace(label=label)
        curves.append(Curve(series, results.rows("coverage", arm=arm, setting=setting)))
    if arm != RANKING:
        series = get_series_style(results, RANKING)
        series = series._replace(label=f"world energy\nof {series.label}", linestyle="--")
        curves.append(Curve(series, results.rows("coverage", arm=RANKING, setting="world")))
    return [curve for curve in curves if len(curve.estimates)]


def _draw_panel(axes: Axes, title: str, curves: list[Curve]) -> None:
    axes.axvspan(1, LIST_SIZE, color=style.BACKGROUND_GREY, lw=0, zorder=0)
    axes.text(LIST_SIZE**0.5, 0.7, f"the top-{LIST_SIZE}", ha="center", size="small")
    for series, estimates in curves:
        axes.plot(estimates["k"], estimates["value"], **series._replace(marker="none")._asdict())
    max_size = max(curve.estimates["k"].max() for curve in curves)
    axes.set(title=title, xscale="log", xlim=(1, max_size), xlabel="tokens on the list")
    style.set_log_axis(axes, "x", [1, LIST_SIZE, WIDE_LIST_SIZE, 1024, 8192])
    style.share_axis(axes)


def _build_label(curve: Curve) -> Label:
    """Return a label that prefers the points of `curve` nearest to `WIDE_LIST_SIZE`."""
    points = curve.estimates[["k", "value"]].to_numpy()
    anchors = sorted(
        points, key=lambda point: max(point[0] / WIDE_LIST_SIZE, WIDE_LIST_SIZE / point[0])
    )
    return Label(curve.series.label, anchors, curve.series.color)


@shows("coverage", "guided_scan", id="coverage")
def draw_coverage_curves(results: Results) -> Figure:
    """Coverage against the size of the list, under a weak goal and a strong one."""
    curves_by_title = {}
    with suppress(NotMeasuredError):
        curves_by_title["Pretrained decoder"] = _collect_decoder_curves(results)
    arm = BASELINE if BASELINE in results.arms else results.arms[0]
    title = f"Small model: {style.legible(results.label(arm))}"
    curves_by_title[title] = _collect_small_model_curves(results, arm)
    figure, panels = style.panels(len(curves_by_title), 2.1, sharey=True)
    for axes, (title, curves) in zip(panels, curves_by_title.items(), strict=True):
        _draw_panel(axes, title, curves)
    panels[0].set_ylabel("list holds the minimum")
    for axes, curves in zip(panels, curves_by_title.values(), strict=True):
        draw_labels(axes, map(_build_label, curves))
    return figure
