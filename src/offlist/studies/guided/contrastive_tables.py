"""Tables that compare each contrastive decoder's selected token with its exact minimum."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from offlist.intervals import (
    Estimate,
    estimate_clustered_mean,
    estimate_coverage,
    exact,
    share_of_positions,
)
from offlist.model.design import LIST_SIZE, REFERENCE_LIST_SIZE, WIDE_LIST_SIZE
from offlist.pipeline.tabulate import Row
from offlist.plumbing.store import Arrays
from offlist.search.statistics import gather_per_row
from offlist.studies.guided.design import PLAUSIBILITY_THRESHOLD

EXAMPLE_POSITION_COUNT = 8


def compute_candidate_mask(energy: str, log_probs: np.ndarray) -> np.ndarray:
    """Return a mask [position_count, k] of the candidates that the published method considers.

    `log_probs` [position_count, k] must be in descending order in each row.
    """
    if energy == "contrastive_decoding":
        return log_probs >= log_probs[:, :1] + math.log(PLAUSIBILITY_THRESHOLD)
    return np.broadcast_to(np.arange(log_probs.shape[1]) < LIST_SIZE, log_probs.shape)


def compute_contrastive_measures(energy: str, scan: Arrays) -> Iterator[tuple[str, Estimate]]:
    """Yield (measure, estimate) for one output of `scan_contrastive`, clustered by document."""
    document_ids, ranks, log_probs = scan["documents"], scan["rank"][None], scan["listed_logs"]
    candidate_mask = compute_candidate_mask(energy, log_probs)
    rerank_indices = np.where(candidate_mask, scan["listed_energies"], np.inf).argmin(1)
    yield "own_list", share_of_positions(ranks < candidate_mask.sum(1), document_ids)
    for k in (LIST_SIZE, WIDE_LIST_SIZE, REFERENCE_LIST_SIZE):
        yield f"top_{k}", estimate_coverage(ranks, k, document_ids)
    yield "median_rank", exact(float(np.median(ranks + 1)), "count", ranks.size)
    selections = {
        "greedy": (scan["listed"][:, 0], log_probs[:, 0]),
        "rerank": (
            gather_per_row(scan["listed"], rerank_indices),
            gather_per_row(log_probs, rerank_indices),
        ),
        "exact": (scan["minimum"], scan["minimum_log"]),
    }
    for search, (token_ids, selected_log_probs) in selections.items():
        yield (
            f"{search}_is_true",
            share_of_positions((token_ids == scan["true_word"])[None], document_ids),
        )
        yield (
            f"{search}_surprisal",
            estimate_clustered_mean(-selected_log_probs[None], document_ids, "amount"),
        )


def build_example_positions(scan: Arrays, header: dict[str, Any]) -> Iterator[Row]:
    """Yield the context, decoded tokens and 1-based rank of the minimum at the first positions."""
    for index, context in enumerate(header["contexts"][:EXAMPLE_POSITION_COUNT]):
        token_ids = {
            "true_word": scan["true_word"][index],
            "first_choice": scan["listed"][index, 0],
            "minimum": scan["minimum"][index],
        }
        token_texts = {
            name: header["spelled"][str(token_id)] for name, token_id in token_ids.items()
        }
        yield {"context": context, **token_texts, "rank": int(scan["rank"][index]) + 1}
