"""The repair's searches at every position of one model, without the exact scan's results."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from offlist.data.positions import sample_positions
from offlist.data.tokens import TokenizedCorpus
from offlist.model.design import LIST_SIZE, WIDE_LIST_SIZE
from offlist.model.energy import EnergyBlock, open_model
from offlist.model.energy_settings import EnergyWeights, compute_weighted_energy
from offlist.model.search_interface import Block, PositionArrays, iterate_blocks
from offlist.pipeline.job import run_job
from offlist.plumbing.device import select_device
from offlist.plumbing.schema import DeviceName
from offlist.plumbing.store import Arrays, save_arrays
from offlist.search.aware import AwareList, AwareListResult
from offlist.search.certified import certified_search
from offlist.search.statistics import select_top_k
from offlist.studies.repair import RepairConfig
from offlist.studies.repair.lists import (
    MeanStateTable,
    build_aware_lists,
    drop_policy_weight,
    sample_training_block,
)

# A search that requests this many actions in one call will need most actions, so all are computed.
FULL_SCAN_THRESHOLD = 256


def repair_model(
    tokens: Path,
    model: Path,
    output: Path,
    positions: int,
    repair: RepairConfig,
    listed: dict[str, EnergyWeights],
    certified: dict[str, EnergyWeights],
    *,
    device: DeviceName = "auto",
    threads: int = 1,
) -> None:
    """Run the searches at `positions` test positions, and save their results to `output`.

    Args:
        tokens: The tokenized corpus.
        model: The checkpoint.
        output: The safetensors file to write, with arrays named <setting>.<result>.
        positions: The number of test positions.
        repair: The sizes of the energy-aware list.
        listed: The settings for the energy-aware list and the mean-state table.
        certified: The settings for certified search.
    """
    splits = TokenizedCorpus.load(tokens).splits
    energy_model, header = open_model(model, select_device(device, threads))
    sample = sample_training_block(energy_model, splits["train"], repair.states)
    # A setting with only a policy term has nothing to approximate.
    listed = {
        name: weights
        for name, weights in listed.items()
        if drop_policy_weight(weights) != EnergyWeights()
    }
    aware_lists = build_aware_lists(sample, listed, repair)
    mean_state_table = (
        MeanStateTable(sample, next(iter(aware_lists.values())).probes) if aware_lists else None
    )
    test_positions, columns = (
        sample_positions(splits["test"], positions, energy_model.context),
        PositionArrays(positions),
    )
    for rows, block in iterate_blocks(
        energy_model, test_positions.passages, test_positions.goals, f"repair {model.stem}"
    ):
        assert isinstance(block, EnergyBlock)
        for name, weights in listed.items():
            candidate_ids = search_aware(aware_lists[name], block, weights, WIDE_LIST_SIZE).listed
            columns.set_rows(f"{name}.aware_list", rows.start, candidate_ids.astype(np.int32))
            selected_ids = search_aware(aware_lists[name], block, weights, LIST_SIZE).minimum
            columns.set_rows(f"{name}.aware_pick", rows.start, selected_ids)
        for row, policy in enumerate(block.policy):
            approximate_terms, get_cached_terms = (
                mean_state_table.compute_terms(block, row) if mean_state_table else {},
                _cache_terms(block, row),
            )
            for name, weights in listed.items():
                candidate_ids = select_top_k(
                    -compute_weighted_energy(approximate_terms, weights)[None], WIDE_LIST_SIZE
                )
                columns.set_rows(
                    f"{name}.table_list", rows.start + row, candidate_ids.astype(np.int32)
                )
            for name, weights in certified.items():
                for key, value in (
                    certified_search(policy, get_cached_terms, dict(weights))._asdict().items()
                ):
                    columns.set_rows(f"{name}.certified_{key}", rows.start + row, [value])
    memory_sizes = {
        f"{name}.aware_bytes": np.array([aware_list.nbytes])
        for name, aware_list in aware_lists.items()
    }
    save_arrays(output, columns.arrays | memory_sizes, weights=header["checksum"])


def search_aware(
    aware_list: AwareList, block: Block, weights: EnergyWeights, k: int
) -> AwareListResult:
    """Search every position of `block` with `k` candidates; the policy term is exact."""
    non_policy_weights = drop_policy_weight(weights)
    return aware_list.search(
        lambda actions: compute_weighted_energy(
            block.compute_candidate_terms(actions), non_policy_weights
        ),
        k,
        positions=len(block.policy),
        known=weights.policy * block.policy if weights.policy else None,
    )


def _cache_terms(block: Block, row: int) -> Callable[[np.ndarray], Arrays]:
    """Return a memoized `block.compute_terms(row, ...)`: the sweep's searches share actions."""
    is_cached = np.zeros(block.policy.shape[1], bool)
    cached_terms = {
        name: np.empty(len(is_cached), block.policy.dtype) for name in EnergyWeights.model_fields
    }

    def get_terms(actions: np.ndarray) -> Arrays:
        if len(missing_ids := actions[~is_cached[actions]]):
            is_partial = len(missing_ids) < FULL_SCAN_THRESHOLD
            index = missing_ids if is_partial else slice(None)
            for name, values in block.compute_terms(
                row, missing_ids if is_partial else None
            ).items():
                cached_terms[name][index] = values
            is_cached[index] = True
        return {name: values[actions] for name, values in cached_terms.items()}

    return get_terms


if __name__ == "__main__":
    run_job(repair_model)
