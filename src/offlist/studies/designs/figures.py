"""The world energy's quality, its miss rate and the depth ratio in every design."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from offlist.model.design import LIST_SIZE
from offlist.paper import style
from offlist.paper.figures import get_series_style, shows
from offlist.paper.results import Results
from offlist.studies.designs.claims import get_design_label, select_reported_models
from offlist.studies.designs.views import get_measured_variants


def _draw_reference_line(axes: Axes, label: str, x: float) -> None:
    axes.axvline(x, color=style.BLACK, lw=0.7, ls=":", zorder=0)
    axes.text(x, 1.01, label, transform=axes.get_xaxis_transform(), ha="center", size="small")


@shows("coverage", "search", "probes", id="designs")
def draw_design_comparison(results: Results) -> Figure:
    """A row for each design: how good its world energy is, how often it is missed, its depth."""
    designs = list(get_measured_variants(results))
    figure, panels = style.panels(3, 0.9 + 0.19 * len(designs), sharey=True)
    rank_axes, miss_axes, depth_axes = panels
    for design, arm in select_reported_models(results):
        marker_style = get_series_style(results, arm)._replace(linestyle="none")._asdict()
        for axes, measure in [(rank_axes, "true_word_rank"), (miss_axes, "world_misses")]:
            if number := results.numbers.get(f"design.{design}.{arm}.{measure}"):
                axes.plot(number.value, designs.index(design), **marker_style, clip_on=False)
    for row, design in enumerate(designs):
        if number := results.numbers.get(f"design.{design}.four_times_cheaper"):
            depth_axes.plot(number.value, row, "D", color=style.BLACK)
    _draw_reference_line(rank_axes, "token frequency", results["random_word.frequency_place"].value)
    _draw_reference_line(miss_axes, "the essay", results["essay.world_misses"].value)
    _draw_reference_line(depth_axes, "the essay", results["essay.four_times_cheaper"].value)

    rank_axes.set(xscale="log", xlabel="rank of the true token")
    rank_axes.margins(x=0.1)
    style.set_log_axis(rank_axes, "x")
    miss_axes.set(xlim=(-0.1, 1.1), xticks=[0, 0.5, 1], xlabel=f"top-{LIST_SIZE} misses")
    miss_axes.xaxis.set_major_formatter(PercentFormatter(1))
    depth_axes.set(xlim=(0, 1.05 * depth_axes.get_xlim()[1]), xlabel="ratio of depths")
    labels = [style.legible(get_design_label(results, design)) for design in designs]
    rank_axes.set(yticks=range(len(designs)), yticklabels=labels, ylim=(len(designs) - 0.5, -0.5))
    for axes in panels:
        axes.grid(axis="y", color=style.BACKGROUND_GREY)
        axes.tick_params("y", length=0)
    style.add_legend(figure)
    return figure
