"""Coverage, steering and recovery tables, computed from the scans."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from offlist.intervals import (
    estimate_clustered_mean,
    estimate_coverage,
    estimate_median,
    share_of_positions,
)
from offlist.model.design import ESSAY_POSITION_COUNT, LIST_SIZE, add_essay_list_sizes
from offlist.model.energy_settings import SearchConfig, build_sweep_settings
from offlist.model.model_name import ModelName
from offlist.pipeline.tabulate import Row, Tables, row, tabulate
from offlist.plumbing.store import Arrays, load_arrays


def by_arm(files: list[Path]) -> Iterator[tuple[str, Arrays]]:
    """Yield each arm's name and its arrays from `files`, with seeds stacked on a new first axis.

    An array that only the first seed has gets a first axis of length 1.
    """
    for arm in dict.fromkeys(ModelName.from_path(path).group for path in files):
        seed_arrays = [
            load_arrays(path)[0] for path in files if ModelName.from_path(path).group == arm
        ]
        yield (
            arm,
            {
                name: np.stack([arrays[name] for arrays in seed_arrays if name in arrays])
                for name in seed_arrays[0]
            },
        )


def get_selected_tokens(scans: Arrays, setting: str) -> Arrays:
    """Return each search's selected token ids under `setting`, as [seeds, positions]."""
    return {
        "greedy": scans["list"][..., 0],
        "rerank": scans[f"{setting}.pick"],
        "exact": scans[f"{setting}.minimum"],
    }


def tabulate_search(scans: list[Path], search: SearchConfig) -> Tables:
    """Return coverage.csv and search.csv for each arm in `scans` and each energy setting."""
    tables: Tables = {"coverage.csv": [], "search.csv": []}
    list_sizes = add_essay_list_sizes(search.list_sizes)
    for arm, arm_scans in by_arm(scans):
        documents = arm_scans["documents"][0]
        for setting in search.settings | build_sweep_settings(search):
            keys = {"arm": arm, "setting": setting}
            ranks = arm_scans[f"{setting}.rank"]
            for k in list_sizes if setting in search.settings else add_essay_list_sizes([]):
                tables["coverage.csv"].append(
                    row(estimate_coverage(ranks, k, documents), **keys, k=k)
                )
            tables["search.csv"] += _compute_measures(arm_scans, setting, keys)
    return tables


def _compute_measures(scans: Arrays, setting: str, keys: Row) -> Iterator[Row]:
    documents, ranks = scans["documents"][0], scans[f"{setting}.rank"]
    first_positions = slice(ESSAY_POSITION_COUNT)
    is_recovered = {
        search: token_ids == scans["true_words"]
        for search, token_ids in get_selected_tokens(scans, setting).items()
    }
    recovery_gain = is_recovered["exact"].astype(np.int8) - is_recovered["rerank"]
    estimates = {
        "steering": share_of_positions(ranks > 0, documents),
        "first_positions_coverage": estimate_coverage(
            ranks[:, first_positions], LIST_SIZE, documents[first_positions]
        ),
        # Stored ranks are 0-based; reported ranks are 1-based.
        "minimum_place": estimate_median(ranks + 1),
        "true_word_place": estimate_median(scans[f"{setting}.true_rank"] + 1),
        **{
            f"recovery_{search}": share_of_positions(hits, documents)
            for search, hits in is_recovered.items()
        },
        "recovery_gain": estimate_clustered_mean(recovery_gain, documents, "points"),
    }
    return (row(estimate, **keys, measure=name) for name, estimate in estimates.items())


if __name__ == "__main__":
    tabulate(tabulate_search)
