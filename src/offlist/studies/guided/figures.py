"""Figures of one missed step, of each topic method's outcome, and of the misses along a text."""

from collections import defaultdict
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from offlist.model.design import LIST_SIZE
from offlist.paper import style
from offlist.paper.figures import shows
from offlist.paper.labels import Label, draw_labels
from offlist.paper.results import NotMeasuredError, Results
from offlist.studies.guided.design import (
    AWARE,
    FOLLOWED_METHODS,
    ONE_PICK,
    PROMPT_ONLY,
    PROMPTED_RERANK,
    RERANK,
    TOPIC_METHODS,
    TOPIC_WEIGHT,
    TopicMethod,
)
from offlist.studies.guided.examples import select_missed_step
from offlist.studies.guided.printed_tables import format_method_label

# The colour, marker and marker size of each method whose outcome the introduction quotes.
QUOTED_METHOD_STYLES = {
    ONE_PICK: (style.AWARE_COLOUR, "*", 10),
    PROMPTED_RERANK: (style.CERTIFIED_COLOUR, "s", 5.5),
    PROMPT_ONLY: (style.CERTIFIED_COLOUR, "D", 5),
    AWARE: (style.AWARE_COLOUR, "^", 6),
    RERANK: (style.TOP_K_COLOUR, "o", 6),
}


@shows("guided_steps.json", "guided_topics", id="teaser")
def draw_teaser(results: Results) -> Figure:
    """One step whose minimum is off the list, beside each method's outcome against its fluency."""
    if not (step := select_missed_step(results)):
        raise NotMeasuredError
    figure, (step_axes, outcome_axes) = style.panels(2, 2.8, width_ratios=[1, 2.7])
    _draw_step(step_axes, step)
    _draw_outcomes(outcome_axes, results)
    return figure


def _draw_step(axes: Axes, step: dict[str, Any]) -> None:
    tokens, list_size = [*step["list"], step["minimum"]], len(step["list"])
    energies = [TOPIC_WEIGHT * (1 - token["cosine"]) - token["log"] for token in tokens]
    rows = [*range(list_size), list_size + 0.7]
    pick_index = energies.index(min(energies[:list_size]))
    axes.axhspan(-0.55, list_size - 0.45, color=style.BACKGROUND_GREY, lw=0)
    axes.plot(energies[:-1], rows[:-1], "o", color=style.TOP_K_COLOUR, mfc="white")
    for index, text, colour, offset in [
        (pick_index, "the pick", style.TOP_K_COLOUR, -5),
        (list_size, "the minimum", style.AWARE_COLOUR, 5),
    ]:
        axes.plot(energies[index], rows[index], "o", color=colour, ms=5)
        style.annotate_point(axes, text, energies[index], rows[index], colour, offset, 0)
    ranks = [*range(1, list_size + 1), step["minimum"]["rank"]]
    tick_labels = (
        f"{rank:,}. {style.legible(token['word'])}"
        for rank, token in zip(ranks, tokens, strict=True)
    )
    axes.set_yticks(rows, tick_labels)
    axes.tick_params("y", length=0)
    axes.spines["left"].set_visible(False)
    context = style.legible(f"“{step['context']} …”", 32)
    axes.set_title(f"{context}\nGoal: {style.legible(step['goal'])}", loc="right")
    axes.set(ylim=(rows[-1] + 0.7, -0.6), xlabel="energy")
    axes.margins(x=0.08)
    axes.locator_params("x", nbins=4, integer=True)


def _draw_outcomes(axes: Axes, results: Results) -> None:
    methods_by_family: dict[str, list[TopicMethod]] = defaultdict(list)
    for method in TOPIC_METHODS.values():
        methods_by_family[method.family].append(method)
    quoted_labels, rival_labels = [], []
    for methods in methods_by_family.values():
        points = {
            method: [
                results[f"guided_topics.{method.name}.{measure}"].value
                for measure in ("log_perplexity", "on_topic")
            ]
            for method in methods
        }
        name, coordinates = format_method_label(methods[0]), [*zip(*points.values(), strict=True)]
        if quoted := next(filter(QUOTED_METHOD_STYLES.__contains__, methods), None):
            colour, marker, size = QUOTED_METHOD_STYLES[quoted]
            axes.plot(*coordinates, marker=marker, color=colour, lw=0.8, ms=3, mfc="white", mew=0.7)
            axes.plot(*points[quoted], marker, color=colour, ms=size, zorder=3)
            text = f"{name}: {points[quoted][1]:.0%}"
            quoted_labels.append(Label(text, [points[quoted]], style.BLACK, weight="bold"))
        else:
            axes.plot(*coordinates, ":x", color=style.GREY, lw=0.7, ms=3.5, mew=0.7)
            rival_labels.append(Label(name, [*points.values()][::-1], style.GREY))
    axes.set(xlabel="log-perplexity (lower is more fluent)", ylabel="texts on topic")
    axes.set_title("Whole texts")
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.margins(x=0.08, y=0.1)
    draw_labels(axes, [*quoted_labels, *rival_labels])


@shows("guided_miss_steps", id="misses")
def draw_misses_by_step(results: Results) -> Figure:
    """The steps at which the top-8 misses, along its own texts and after one off-list pick."""
    figure, panels = style.panels(len(FOLLOWED_METHODS), 1.95, sharey=True)
    for axes, method in zip(panels, FOLLOWED_METHODS, strict=True):
        steps = results.rows("guided_miss_steps", method=method.name)
        steps = steps.assign(step=steps["step"] + 1, prompt=steps["prompt"] + 1)
        picks = steps[steps["picked_rank"] > LIST_SIZE]
        misses = steps[steps["minimum_rank"] > LIST_SIZE].drop(picks.index, errors="ignore")
        axes.barh(misses["prompt"], 0.85, 0.8, misses["step"] - 0.425, color=style.TOP_K_COLOUR)
        axes.plot(picks["step"], picks["prompt"], "*", color=style.AWARE_COLOUR, ms=6, mew=0)
        title = format_method_label(method).capitalize() + (" (★)" if len(picks) else "")
        axes.set(title=title, xlabel="step", xlim=(0.4, steps["step"].max() + 0.6))
        axes.set_ylim(steps["prompt"].max() + 1, 0)
        axes.locator_params(integer=True, steps=[1, 5, 10])
    panels[0].set_ylabel("text")
    return figure
