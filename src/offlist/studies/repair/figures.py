"""The figure of coverage against list size for each kind of list."""

from matplotlib.figure import Figure

from offlist.model.design import BASELINE, REFERENCE_LIST_SIZE
from offlist.paper import style
from offlist.paper.figures import shows
from offlist.paper.labels import Label, draw_labels
from offlist.paper.results import NotMeasuredError, Results

LIST_STYLES = {
    "aware": style.SeriesStyle("aware list, low rank", style.AWARE_COLOUR, "o"),
    "table": style.SeriesStyle("aware list, one table", style.AWARE_COLOUR, "s", "--"),
    "rerank": style.SeriesStyle("top-k", style.TOP_K_COLOUR, "^"),
}


@shows("searches", id="repair")
def draw_list_coverage(results: Results) -> Figure:
    """Coverage of the steered minimum by three kinds of list."""
    coverage_rows = results.rows("searches", arm=BASELINE, setting="steered", measure="coverage")
    if not len(coverage_rows):
        raise NotMeasuredError
    figure, (axes,) = style.panels(1, 1.75)
    labels = []
    for kind, series in LIST_STYLES.items():
        rows = coverage_rows[coverage_rows["search"].str.startswith(kind)]
        sizes = [int(name.rpartition("_")[2]) for name in rows["search"]]
        style.draw_interval_band(axes, sizes, rows, series, show_markers=True)
        labels.append(
            Label(series.label, [*zip(sizes, rows["value"], strict=True)][1:], series.color)
        )
    axes.set(xscale="log", xlim=(0.9, 1.1 * REFERENCE_LIST_SIZE), xlabel="tokens on the list")
    style.set_log_axis(axes, "x", [1, 8, 32, 128, REFERENCE_LIST_SIZE])
    style.share_axis(axes, "list holds the minimum")
    draw_labels(axes, labels)
    return figure
