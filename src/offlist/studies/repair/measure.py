"""Each search's coverage of the exact scan's minimum, and its cost."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from offlist.intervals import (
    Estimate,
    estimate_clustered_mean,
    estimate_coverage,
    exact,
    share_of_positions,
)
from offlist.model.design import LIST_SIZE, REFERENCE_LIST_SIZE, WIDE_LIST_SIZE
from offlist.model.energy_settings import EnergyWeights, SearchConfig, build_sweep_settings
from offlist.model.hyperparameters import ModelConfig
from offlist.pipeline.tabulate import Tables, row, tabulate
from offlist.plumbing.store import Arrays, read_header
from offlist.studies.repair import RepairConfig
from offlist.studies.repair.cost import CostModel
from offlist.studies.search.measure import by_arm

# Evaluating a few actions and evaluating all of them round differently in float32.
ENERGY_RTOL = 1e-5


def tabulate_repair(
    tokens: Path,
    scans: list[Path],
    trials: list[Path],
    model: ModelConfig,
    search: SearchConfig,
    repair: RepairConfig,
) -> Tables:
    """Return searches.csv and repair.csv from `scans` and the `repair_model` outputs `trials`."""
    costs = CostModel(model, read_header(tokens)["vocabulary"], repair)
    tables: Tables = {"searches.csv": [], "repair.csv": []}
    for (arm, arm_scans), (_, arm_trials) in zip(by_arm(scans), by_arm(trials), strict=True):
        for setting, weights in (search.settings | build_sweep_settings(search)).items():
            setting_arrays = {
                name.removeprefix(f"{setting}."): values
                for name, values in (arm_scans | arm_trials).items()
            }
            keys = {"arm": arm, "setting": setting}
            for search_name, coverage, cost in _estimate_coverage_and_cost(
                setting_arrays, weights, costs
            ):
                tables["searches.csv"].append(
                    row(coverage, **keys, search=search_name, measure="coverage")
                )
                tables["searches.csv"].append(row(cost, **keys, search=search_name, measure="cost"))
            for name, estimate in _compute_measures(setting_arrays, weights, costs):
                tables["repair.csv"].append(row(estimate, **keys, measure=name))
    return tables


def _compute_list_ranks(arrays: Arrays, kind: str) -> np.ndarray:
    """Return the minimum's 0-based rank in the list `kind`, or `WIDE_LIST_SIZE` if it is absent."""
    matches = arrays[f"{kind}_list"] == arrays["minimum"][..., None]
    return np.where(matches.any(-1), matches.argmax(-1), WIDE_LIST_SIZE)


def _is_certified_correct(arrays: Arrays) -> np.ndarray:
    seeds = slice(len(arrays["certified_minimum"]))
    is_tied = np.isclose(
        arrays["certified_lowest"], arrays["lowest"][seeds], rtol=ENERGY_RTOL, atol=0
    )
    return (arrays["certified_minimum"] == arrays["minimum"][seeds]) | is_tied


def _estimate_coverage_and_cost(
    arrays: Arrays, weights: EnergyWeights, costs: CostModel
) -> Iterator[tuple[str, Estimate, Estimate]]:
    """Yield each search's name, coverage, and cost as a fraction of the exhaustive scan's."""
    documents, scan_cost = arrays["documents"][0], costs.compute_exhaustive_cost(weights)
    list_sizes = [2**power for power in range(REFERENCE_LIST_SIZE.bit_length())]
    for k in list_sizes if "aware_list" in arrays else []:
        cost = costs.compute_rerank_cost(min(k, costs.vocab_size))
        yield (
            f"rerank_{k}",
            estimate_coverage(arrays["rank"], k, documents),
            exact(cost / scan_cost, "share"),
        )
        for kind, compute_cost in {
            "aware": costs.compute_aware_list_cost,
            "table": costs.compute_mean_state_table_cost,
        }.items():
            if k <= WIDE_LIST_SIZE:
                coverage = estimate_coverage(_compute_list_ranks(arrays, kind), k, documents)
                yield f"{kind}_{k}", coverage, exact(compute_cost(k, weights) / scan_cost, "share")
    if "certified_minimum" in arrays:
        cost_fractions = costs.compute_rerank_cost(arrays["certified_evaluations"]) / scan_cost
        coverage = share_of_positions(_is_certified_correct(arrays), documents)
        yield "certified", coverage, estimate_clustered_mean(cost_fractions, documents, "share")


def _compute_measures(
    arrays: Arrays, weights: EnergyWeights, costs: CostModel
) -> Iterator[tuple[str, Estimate]]:
    documents, scan_cost = arrays["documents"][0], costs.compute_exhaustive_cost(weights)
    if "aware_list" in arrays:
        is_covered, is_recovered = (
            _compute_list_ranks(arrays, "aware") < LIST_SIZE,
            arrays["aware_pick"] == arrays["true_words"],
        )
        baselines = {
            "lead": arrays["rank"] < REFERENCE_LIST_SIZE,
            "over_table": _compute_list_ranks(arrays, "table") < LIST_SIZE,
        }
        for name, is_baseline_covered in baselines.items():
            yield (
                f"aware_{name}",
                estimate_clustered_mean(
                    is_covered.astype(np.int8) - is_baseline_covered, documents, "points"
                ),
            )
        yield "aware_recovery", share_of_positions(is_recovered, documents)
        yield "aware_megabytes", exact(arrays["aware_bytes"].max() / 1e6, "count")
        yield "set_up_scans", exact(costs.compute_aware_setup_cost() / scan_cost, "count")
        if (saving := scan_cost - costs.compute_aware_list_cost(WIDE_LIST_SIZE, weights)) > 0:
            yield "pays_after", exact(math.ceil(costs.compute_aware_setup_cost() / saving), "count")
    if "certified_minimum" in arrays:
        is_correct = _is_certified_correct(arrays)
        yield (
            "certified_evaluations",
            estimate_clustered_mean(arrays["certified_evaluations"], documents, "count"),
        )
        yield "certified_errors", exact((~is_correct).sum(), "count", is_correct.size)


if __name__ == "__main__":
    tabulate(tabulate_repair)
