"""Near-minimum counts, their tokens, and the agreement between seeds."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

from offlist.data.positions import Positions, sample_positions
from offlist.data.tokens import TokenizedCorpus
from offlist.data.vocabulary import Vocabulary
from offlist.intervals import (
    estimate_clustered_mean,
    estimate_median,
    estimate_seed_mean,
    share_of_positions,
)
from offlist.model.design import BASELINE, LIST_SIZE
from offlist.model.energy_settings import EnergyWeights, SearchConfig, compute_weighted_energy
from offlist.model.model_name import ModelName
from offlist.model.search_interface import Searchable, iterate_blocks
from offlist.pipeline.tabulate import Row, Tables, row, tabulate
from offlist.plumbing.schema import DeviceName
from offlist.plumbing.store import Arrays, read_header
from offlist.studies.near_minima import NearMinimaConfig
from offlist.studies.near_minima.counting import NearMinimaCounts, count_near_minima
from offlist.studies.search.measure import by_arm

DEFINITIONS = ("relative", "shift_free")
EXCERPT_TOKEN_COUNT = 12


def tabulate_near_minima(
    tokens: Path,
    models: list[Path],
    scans: list[Path],
    search: SearchConfig,
    near_minima: NearMinimaConfig,
    *,
    device: DeviceName = "auto",
    threads: int = 1,
) -> Tables:
    """Return the near-minima tables for each arm in `scans` and each energy setting.

    words.jsonl has the decoded tokens at every position, for the first seed of each arm.
    """
    corpus = TokenizedCorpus.load(tokens)
    vocabulary = Vocabulary(corpus.tokenizer_json)
    table_names = ("near_minima.csv", "near_minima_counts.csv", "agreement.csv", "examples.json")
    tables: Tables = {name: [] for name in (*table_names, "words.jsonl")}
    for arm, arm_scans in by_arm(scans):
        model_paths = [path for path in models if ModelName.from_path(path).group == arm]
        context_length = read_header(model_paths[0])["model"]["context"]
        positions = sample_positions(corpus.splits["test"], search.positions, context_length)
        rescan_position = _build_rescan_function(positions, device, threads)
        for setting, weights in search.settings.items():
            keys = {"arm": arm, "setting": setting}
            setting_scans = {
                name.removeprefix(f"{setting}."): values for name, values in arm_scans.items()
            }
            counts_by_seed = [
                count_near_minima(
                    {
                        name: setting_scans[name][seed]
                        for name in ("head_energies", "head_actions", "median")
                    },
                    setting_scans["minimum"].T,
                    near_minima.tolerance,
                    partial(rescan_position, path, weights),
                )
                for seed, path in enumerate(model_paths)
            ]
            for definition in DEFINITIONS:
                counts = np.stack(
                    [getattr(seed_counts, definition) for seed_counts in counts_by_seed]
                )
                definition_keys = keys | {"definition": definition}
                tables["near_minima.csv"] += _summarize_counts(
                    counts, positions.documents, definition_keys
                )
                tables["near_minima_counts.csv"] += [
                    definition_keys | {"count": count, "cases": case_count}
                    for count, case_count in zip(*np.unique_counts(counts), strict=True)
                ]
            tables["agreement.csv"] += _compute_seed_agreement(setting_scans, counts_by_seed, keys)
            decoded_rows = [
                keys | record
                for record in _decode_positions(
                    setting_scans, counts_by_seed[0], positions, vocabulary
                )
            ]
            tables["words.jsonl"] += decoded_rows
            if arm == BASELINE:
                tables["examples.json"] += _select_examples(decoded_rows, setting)
    return tables


def _build_rescan_function(
    positions: Positions, device: str, threads: int
) -> Callable[..., np.ndarray]:
    """Build a function that computes all energies at one position, loading its model lazily."""

    @cache
    def open_cached_model(path: Path) -> Searchable:
        # Imported lazily: often no position needs a rescan, and torch is then never loaded.
        from offlist.model.energy import open_model
        from offlist.plumbing.device import select_device

        return open_model(path, select_device(device, threads))[0]

    def rescan_position(path: Path, weights: EnergyWeights, position: int) -> np.ndarray:
        ((_, block),) = iterate_blocks(
            open_cached_model(path), positions.passages[[position]], positions.goals[[position]], ""
        )
        return compute_weighted_energy(block.compute_terms(0), weights)

    return rescan_position


def _summarize_counts(counts: np.ndarray, documents: np.ndarray, keys: Row) -> Iterator[Row]:
    estimates = {
        "mean": estimate_clustered_mean(counts, documents, "count"),
        "median": estimate_median(counts),
        "most": estimate_seed_mean(counts.max(1), "count")._replace(value=float(counts.max())),
        "alone": share_of_positions(counts == 1, documents),
    }
    return (row(estimate, **keys, measure=name) for name, estimate in estimates.items())


def _compute_seed_agreement(
    scans: Arrays, counts_by_seed: list[NearMinimaCounts], keys: Row
) -> Iterator[Row]:
    """Yield agreement rates over all ordered pairs of distinct seeds."""
    minima = scans["minimum"]
    is_distinct_pair = ~np.eye(len(minima), dtype=bool)
    matches = {
        "same_minimum": minima[:, None] == minima[None],
        "among_near_minima": np.stack(
            [seed_counts.is_near_minimum.T for seed_counts in counts_by_seed]
        ),
        "same_first_choice": scans["list"][:, None, :, 0] == scans["list"][None, :, :, 0],
    }
    for name, is_match in matches.items() if is_distinct_pair.any() else []:
        yield row(
            share_of_positions(is_match[is_distinct_pair], scans["documents"][0]),
            **keys,
            measure=name,
        )


def _decode_positions(
    scans: Arrays, seed_counts: NearMinimaCounts, positions: Positions, vocabulary: Vocabulary
) -> Iterator[Row]:
    for position, passage in enumerate(positions.passages.tolist()):
        count = int(seed_counts.relative[position])
        minimum = int(scans["minimum"][0, position])
        near_minimum_ids = scans["head_actions"][0, position, :count].tolist()
        yield {
            "position": position,
            "context": vocabulary.decode_tokens(*passage[-1 - EXCERPT_TOKEN_COUNT : -1]),
            "goal": vocabulary.decode_tokens(
                *positions.goals[position, -EXCERPT_TOKEN_COUNT:].tolist()
            ),
            "true_word": vocabulary.decode_tokens(passage[-1]),
            "list": [
                vocabulary.decode_tokens(action) for action in scans["list"][0, position].tolist()
            ],
            "minimum": vocabulary.decode_tokens(minimum),
            "minimum_place": int(scans["rank"][0, position]) + 1,
            "count": count,
            "other_near_minima": [
                vocabulary.decode_tokens(action) for action in near_minimum_ids if action != minimum
            ],
        }


def _select_examples(decoded_rows: list[Row], setting: str) -> list[Row]:
    """Select examples by count or rank only, never by their text."""
    if setting == "steered":
        counts = [record["count"] for record in decoded_rows]
        median, decile = np.quantile(counts, [0.5, 0.9], method="lower").tolist()
        rule_by_count = {median: "median"} | ({decile: "upper_decile"} if decile > median else {})
        return [
            decoded_rows[counts.index(count)] | {"rule": rule}
            for count, rule in rule_by_count.items()
        ]
    if setting == "hindsight":
        misses = (record for record in decoded_rows if record["minimum_place"] > LIST_SIZE)
        return [record | {"rule": "first_miss"} for record in misses][:1]
    return []


if __name__ == "__main__":
    tabulate(tabulate_near_minima)
