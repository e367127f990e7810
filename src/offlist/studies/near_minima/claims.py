"""The claim about the essay's count of near-minima, with its checks and examples."""

from typing import Any

from offlist.intervals import exact
from offlist.model.design import BASELINE, ESSAY_TOLERANCE, RANKING
from offlist.paper.claims import (
    ESSAY_SOURCE,
    MAJORITY_THRESHOLD,
    DerivedNumbers,
    bounded,
    build_comparison_check,
    check,
    numbers,
    texts,
)
from offlist.paper.results import Results

many_minima = bounded(
    "Strong goal: several tokens lie near the minimum",
    "near_minima.{arm}.steered.relative.mean",
    "above",
    exact(2, "count"),
    essay_estimate=exact(12.9, "count"),
    arm=BASELINE,
)
learned_many_minima = many_minima.copy_for_arm(RANKING)


@check(
    "the shift-free count reverses the order of the baseline and the untrained control",
    id="definition_reverses",
)
def check_definition_reverses_order(results: Results) -> bool:
    def compare_arms(definition: str) -> int | None:
        baseline, untrained = (
            results[f"near_minima.{arm}.steered.{definition}.mean"]
            for arm in (BASELINE, "untrained")
        )
        return baseline.compare_to(untrained)

    return (compare_arms("relative"), compare_arms("shift_free")) == (-1, 1)


minimum_is_mostly_alone = build_comparison_check(
    "the minimum mostly stands alone under the weak goal",
    MAJORITY_THRESHOLD,
    f"near_minima.{BASELINE}.default.relative.alone",
)


@numbers
def derive_count_range(results: Results) -> DerivedNumbers:
    """Yield the lowest and the highest of the arms' mean counts under the strong goal."""
    counts = [results[f"near_minima.{arm}.steered.relative.mean"] for arm in results.arms]
    for name, select in {"lowest": min, "highest": max}.items():
        count = select(counts, key=lambda count: count.value)
        yield f"near_minima_range.{name}", count.estimate, count.table


@numbers
def derive_essay_tolerance(results: Results) -> DerivedNumbers:
    yield "essay.tolerance", exact(ESSAY_TOLERANCE, "share"), ESSAY_SOURCE


@texts
def describe_examples(results: Results) -> dict[str, dict[str, Any]]:
    return {"examples": {case["rule"]: case for case in results.load_json("examples")}}
