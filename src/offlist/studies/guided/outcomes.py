"""The outcomes that topic methods and sentiment rules share."""

from typing import Any

import numpy as np

from offlist.comparing.estimates import (
    estimate_mean,
    estimate_paired_difference,
    estimate_proportion,
)
from offlist.intervals import Estimate
from offlist.studies.guided.sample_tables import TextResults


def estimate_outcomes(
    result: dict[str, Any], baselines: TextResults, goal_measure: str
) -> dict[str, Estimate]:
    """Return the judge's outcome, named `goal_measure`, the final reward and the log-perplexity.

    Each also has its paired difference from each of `baselines`, as <measure>_over_<name>.
    """

    def get_outcomes(texts: dict[str, Any]) -> dict[str, np.ndarray]:
        return {goal_measure: texts["labels"] == texts["aims"]} | {
            measure: texts[measure] for measure in ("reward", "log_perplexity")
        }

    outcomes = get_outcomes(result)
    return {
        measure: (estimate_proportion if measure == goal_measure else estimate_mean)(values)
        for measure, values in outcomes.items()
    } | {
        f"{measure}_over_{name}": estimate_paired_difference(outcomes[measure], values)
        for name, baseline in baselines.items()
        for measure, values in get_outcomes(baseline).items()
    }
