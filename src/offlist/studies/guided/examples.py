"""The steps and texts that the chapter quotes. Each is selected by a rule, never by its wording."""

from statistics import median_low
from typing import Any

import pandas as pd

from offlist.paper.claims import check, texts
from offlist.paper.results import Results
from offlist.studies.guided.design import RAD_LIST_SIZE, TOPIC_WEIGHT


def select_missed_step(results: Results) -> dict[str, Any] | None:
    """Return the scanned step with the most probable minimum outside RAD's list, or None."""
    steps = (
        step | {"minimum": step["minima"][str(TOPIC_WEIGHT)]}
        for step in results.load_json("guided_steps")["scan"]
    )
    missed_steps = (step for step in steps if step["minimum"]["rank"] > RAD_LIST_SIZE)
    return max(missed_steps, key=lambda step: step["minimum"]["log"], default=None)


def select_near_minima_step(results: Results) -> dict[str, Any] | None:
    """Return the step with the most probable minimum, of those with a median count above one."""
    steps = results.load_json("guided_steps")["scan"]
    tied_steps = [step for step in steps if step["near_minimum_count"] > 1]
    if not tied_steps:
        return None
    median_count = median_low(step["near_minimum_count"] for step in tied_steps)
    return max(
        (step for step in tied_steps if step["near_minimum_count"] == median_count),
        key=lambda step: step["near_minima"][0]["log"],
    )


def count_near_minima(results: Results) -> pd.Series:
    """Return the number of scanned steps, indexed by their number of near-minima.

    Raises `NotMeasuredError` if the run's tolerance is not the scan's.
    """
    results["claim.real_many_minima"]
    steps = results.load_json("guided_steps")["scan"]
    return pd.Series([step["near_minimum_count"] for step in steps]).value_counts()


@texts
def describe_example_steps(results: Results) -> dict[str, dict[str, Any]]:
    examples = {}
    if step := select_missed_step(results):
        examples["guided_case"] = {
            "context": step["context"],
            "goal": step["goal"],
            "first_tokens": [token["word"] for token in step["list"][:2]],
            "minimum": step["minimum"]["word"],
            "rank": step["minimum"]["rank"],
        }
    if step := select_near_minima_step(results):
        minimum, *others = (token["word"] for token in step["near_minima"])
        examples["near_minima_case"] = {
            "context": step["context"],
            "goal": step["goal"],
            "minimum": minimum,
            "others": others,
        }
    return examples


@check(
    f"the top-{RAD_LIST_SIZE} misses a scanned minimum at β = {TOPIC_WEIGHT}", id="has_guided_case"
)
def check_missed_step_exists(results: Results) -> bool:
    return select_missed_step(results) is not None


@check("a scanned step has more than one near-minimum", id="has_near_minima_case")
def check_near_minima_step_exists(results: Results) -> bool:
    return select_near_minima_step(results) is not None
