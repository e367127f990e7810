"""The table of each sentiment rule's outcome and cost."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from offlist.intervals import Estimate, estimate_clustered_mean, share_of_positions
from offlist.pipeline.tabulate import Row, row
from offlist.studies.guided.design import DECODING_CONFIGS, RAD_LIST_SIZE, DecodingConfig
from offlist.studies.guided.outcomes import estimate_outcomes
from offlist.studies.guided.sample_tables import TextResults


def select_baselines(decoding: DecodingConfig) -> dict[str, DecodingConfig]:
    """Return, by name, the rules that `decoding` is compared with, paired by prompt."""
    candidates = {
        "unguided": decoding._replace(
            weight=0, k=decoding.k if decoding.sampled else 1, max_evaluations=None
        ),
        f"top_{RAD_LIST_SIZE}": decoding._replace(k=RAD_LIST_SIZE, max_evaluations=None),
    }
    return {
        name: baseline
        for name, baseline in candidates.items()
        if baseline != decoding and baseline in DECODING_CONFIGS.values()
    }


def build_sentiment_rows(results: TextResults) -> Iterator[Row]:
    """Yield a row for each rule and measure, including paired differences from its baselines."""
    for name, result in results.items():
        decoding = DECODING_CONFIGS[name]
        baselines = {
            baseline_name: results[baseline.name]
            for baseline_name, baseline in select_baselines(decoding).items()
        }
        estimates = estimate_outcomes(result, baselines, "attained")
        estimates |= _compute_search_measures(decoding, result)
        yield from (row(value, rule=name, measure=measure) for measure, value in estimates.items())


def _compute_search_measures(
    decoding: DecodingConfig, result: dict[str, Any]
) -> Iterator[tuple[str, Estimate]]:
    prompt_count, step_count = result["rank"].shape
    prompt_indices = np.repeat(np.arange(prompt_count), step_count)
    is_attained = result["reward"] > 0.5
    yield "attained_by_reward", share_of_positions(is_attained[None], np.arange(prompt_count))
    if not decoding.weight:
        return
    evaluations = result["evaluations"].reshape(1, -1)
    yield "evaluations", estimate_clustered_mean(evaluations, prompt_indices, "count")
    if decoding.k:
        yield (
            "evaluated_share",
            estimate_clustered_mean(evaluations / decoding.k, prompt_indices, "share"),
        )
    if decoding.sampled:
        return
    # Without noise, the selected token has the lowest energy among the evaluated tokens.
    ranks = result["rank"].reshape(1, -1)
    yield "overruled", share_of_positions(ranks > 0, prompt_indices)
    yield f"beyond_top_{RAD_LIST_SIZE}", share_of_positions(ranks >= RAD_LIST_SIZE, prompt_indices)
    if decoding.k is None:
        is_certified = result["certified"].reshape(1, -1)
        yield "capped", share_of_positions(~is_certified, prompt_indices)
        yield (
            f"top_{RAD_LIST_SIZE}",
            share_of_positions(is_certified & (ranks < RAD_LIST_SIZE), prompt_indices),
        )
