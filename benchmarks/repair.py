"""The energy-aware list against the exact scan, on a trained model and validation positions."""

from collections.abc import Iterator

import numpy as np

from benchmarks.timing import Row, time_alternately, time_call
from benchmarks.training import build_run_config, load_corpus, train_network
from benchmarks.workload import Workload
from offlist.data.positions import sample_positions
from offlist.model.design import WIDE_LIST_SIZE
from offlist.model.energy import EnergyModel
from offlist.model.energy_settings import compute_weighted_energy
from offlist.model.search_interface import compute_all_terms, iterate_blocks
from offlist.pipeline.config.loading import load_config
from offlist.studies.repair.lists import build_aware_lists, sample_training_block
from offlist.studies.repair.run_searches import search_aware


def benchmark_aware_list(workload: Workload) -> Iterator[Row]:
    """Time both searches per position, without encoding the context, which both need."""
    config, splits = load_config(workload.config_overrides), load_corpus(workload).splits
    network = train_network(workload, build_run_config(workload).train.steps)
    model = EnergyModel(network.requires_grad_(False))
    weights = config.search.settings["steered"]
    setup_seconds, aware_list = time_call(
        lambda: build_aware_lists(
            sample_training_block(model, splits["train"], config.repair.states),
            {"steered": weights},
            config.repair,
        )["steered"]
    )
    position_count = workload.select_size(256, tiny=16)
    positions = sample_positions(splits["validation"], position_count, model.context)
    blocks_by_batching = {
        "in blocks of 16": [
            block for _, block in iterate_blocks(model, positions.passages, positions.goals, "")
        ],
        "one position at a time": [
            model.at(passage[None, :-1], goal[None], passage[None, 1:])
            for passage, goal in zip(positions.passages, positions.goals, strict=True)
        ],
    }
    for batching, blocks in blocks_by_batching.items():
        (scan_seconds, search_seconds), (expected_ids, selected_ids) = time_alternately(
            lambda blocks=blocks: [
                compute_weighted_energy(compute_all_terms(block), weights).argmin(1)
                for block in blocks
            ],
            lambda blocks=blocks: [
                search_aware(aware_list, block, weights, WIDE_LIST_SIZE).minimum for block in blocks
            ],
            round_count=workload.round_count,
        )
        agreement_rate = np.mean(np.concatenate(expected_ids) == np.concatenate(selected_ids))
        break_even_count = setup_seconds / (scan_seconds - search_seconds) * position_count
        yield Row(
            f"`AwareList`, {batching}",
            "our exact scan",
            scan_seconds / position_count,
            search_seconds / position_count,
            f"{agreement_rate:.1%} exact; set-up takes {setup_seconds:.1f} s, "
            f"amortized after {break_even_count:,.0f} positions",
        )
