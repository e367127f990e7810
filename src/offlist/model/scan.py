"""The exact scan: every action's energy at every position, reduced to a few columns."""

from collections.abc import Iterator

import numpy as np

from offlist.data.positions import Positions
from offlist.model.design import LIST_SIZE, add_essay_list_sizes
from offlist.model.energy_settings import (
    SearchConfig,
    build_sweep_settings,
    compute_weighted_energy,
)
from offlist.model.search_interface import (
    PositionArrays,
    Searchable,
    compute_all_terms,
    iterate_blocks,
)
from offlist.plumbing.store import Arrays
from offlist.search.statistics import compare_with_minimum, compute_row_ranks, select_top_k

# How many lowest energies are stored per position, to count near-minima without a new scan.
HEAD_SIZE = 128


def scan_positions(
    model: Searchable,
    positions: Positions,
    search: SearchConfig,
    token_counts: np.ndarray,
    label: str = "scan",
) -> Arrays:
    """Evaluate every action at every position, for each setting and each sweep weight.

    Args:
        model: The model to scan.
        positions: The passages and goals to evaluate.
        search: The energy settings and list sizes.
        token_counts: [actions] counts in the training split, which define the frequent tokens.
        label: The prefix of the progress messages.

    Returns:
        Arrays with one row per position. docs/architecture.md lists their names.
    """
    frequent_ids = np.flatnonzero(token_counts >= search.frequent_count)
    columns = PositionArrays(len(positions.goals))
    for rows, block in iterate_blocks(model, positions.passages, positions.goals, label):
        terms = compute_all_terms(block)
        for name, values in _reduce_energy_terms(
            terms, positions.next_token_ids[rows], search, frequent_ids
        ):
            columns.set_rows(name, rows.start, values)
    return columns.arrays | {
        "documents": positions.documents,
        "true_words": positions.next_token_ids,
    }


def _reduce_energy_terms(
    terms: Arrays, next_token_ids: np.ndarray, search: SearchConfig, frequent_ids: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and values of each result array, from [positions, actions] terms."""
    list_sizes = add_essay_list_sizes(search.list_sizes)
    log_probs = -terms["policy"]
    top_k_ids = select_top_k(log_probs, max(list_sizes))
    yield "list", top_k_ids[:, :LIST_SIZE]
    for name, weights in (search.settings | build_sweep_settings(search)).items():
        energy = compute_weighted_energy(terms, weights)
        comparison = compare_with_minimum(log_probs, energy, list_sizes, top_k_ids)
        selected_ids = comparison.picks[:, list_sizes.index(LIST_SIZE)]
        columns = {
            "minimum": comparison.minimum,
            "lowest": comparison.lowest,
            "rank": comparison.rank,
            "regret": comparison.regret,
            "pick": selected_ids,
            "true_rank": compute_row_ranks(-energy, next_token_ids),
        }
        if name in search.settings:
            columns |= _summarize_energies(energy)
            if len(frequent_ids):
                frequent_comparison = compare_with_minimum(
                    log_probs.take(frequent_ids, 1), energy.take(frequent_ids, 1), [1]
                )
                columns["frequent_rank"] = frequent_comparison.rank
        yield from ((f"{name}.{column}", values) for column, values in columns.items())


def _summarize_energies(energy: np.ndarray) -> Arrays:
    """Return each row's `HEAD_SIZE` lowest energies, their actions, and the row's median."""
    head_ids = select_top_k(-energy, HEAD_SIZE)
    # One partition and a maximum take a fraction of the time of `np.median`.
    middle_index = energy.shape[1] // 2
    partitioned = np.partition(energy, middle_index, axis=1)
    upper_median = partitioned[:, middle_index].astype(np.float64)
    return {
        "head_actions": head_ids.astype(np.int32),
        "head_energies": np.take_along_axis(energy, head_ids, axis=1),
        "median": upper_median
        if energy.shape[1] % 2
        else (upper_median + partitioned[:, :middle_index].max(1)) / 2,
    }
