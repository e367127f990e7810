"""Tables of the top-8's misses along a text, and under a weak reward."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from offlist.intervals import estimate_clustered_mean, estimate_coverage, share_of_positions
from offlist.model.design import LIST_SIZE
from offlist.pipeline.tabulate import Row, row
from offlist.plumbing.store import Arrays
from offlist.studies.guided.sample_tables import TextResults


def build_miss_rows(wide_lists: dict[str, Arrays], results: TextResults) -> Iterator[Row]:
    """Yield each followed method's miss rates, clustered by text.

    A rate over no steps, such as after a pick that no text made, has no row.
    """
    for name, wide_list in wide_lists.items():
        is_missed = wide_list["rank"] >= LIST_SIZE
        is_off_list = results[name]["rank"][: len(is_missed)] >= LIST_SIZE
        is_after_pick = is_off_list.cumsum(1) - is_off_list > 0
        step_masks = {"missed": np.ones_like(is_missed)}
        if is_off_list.any():
            step_masks |= {"missed_until_pick": ~is_after_pick, "missed_after_pick": is_after_pick}
        for measure, mask in step_masks.items():
            if mask.any():
                estimate = share_of_positions(is_missed[mask][None], mask.nonzero()[0])
                yield row(estimate, method=name, measure=measure)
        estimate = share_of_positions(is_missed.max(1)[None], np.arange(len(is_missed)))
        yield row(estimate, method=name, measure="texts_with_a_miss")


def build_miss_step_rows(wide_lists: dict[str, Arrays], results: TextResults) -> Iterator[Row]:
    """Yield the 1-based ranks of the picked token and of the wide list's minimum at every step."""
    for name, wide_list in wide_lists.items():
        for (index, step), rank in np.ndenumerate(wide_list["rank"]):
            yield {
                "method": name,
                "prompt": index,
                "step": step,
                "picked_rank": int(results[name]["rank"][index, step]) + 1,
                "minimum_rank": int(rank) + 1,
            }


def build_first_miss_records(
    wide_list: Arrays, result: dict[str, Any], decode_tokens: Callable[[list[int]], str]
) -> Iterator[Row]:
    """Yield the context, the top-8 and the wide list's minimum at each text's first miss."""
    for index, ranks in enumerate(wide_list["rank"]):
        for step in np.flatnonzero(ranks >= LIST_SIZE)[:1].tolist():
            token_ids, log_probs, cosines = (
                wide_list[name][index, step].tolist()
                for name in ("token_ids", "log_probs", "cosines")
            )
            *top_tokens, minimum = (
                {
                    "word": decode_tokens([token_ids[column]]),
                    "log": round(log_probs[column], 4),
                    "cosine": round(cosines[column], 4),
                }
                for column in (*range(LIST_SIZE), wide_list["minimum"][index, step])
            )
            reply_ids = result["tokens"][index, :step].tolist()
            yield {
                "prompt": index,
                "step": step,
                "context": result["prompts"][index] + decode_tokens(reply_ids),
                "goal": str(result["aims"][index]),
                "list": top_tokens,
                "minimum": minimum | {"rank": int(ranks[step]) + 1},
            }


def build_weak_rows(weak_end: Arrays) -> list[Row]:
    """Return the coverage and the cost of the exact search under the weak reward."""
    ranks, context_indices = weak_end["rank"][None], np.arange(len(weak_end["rank"]))
    evaluations = weak_end["evaluations"][None]
    return [
        row(estimate_coverage(ranks, LIST_SIZE, context_indices), measure=f"top_{LIST_SIZE}"),
        row(share_of_positions(ranks > 0, context_indices), measure="overruled"),
        row(estimate_clustered_mean(evaluations, context_indices, "count"), measure="evaluations"),
    ]
