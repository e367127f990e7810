"""Auditing arrays from NumPy or torch."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from offlist.auditing.inputs import BatchLayout, FlatBatch, flatten_batches, to_numpy_block
from offlist.auditing.measures import Columns, measure_block
from offlist.auditing.options import AuditOptions, document_audit_options
from offlist.auditing.padding import attach_mask, reject_zero_padding
from offlist.auditing.result import Audit
from offlist.plumbing.errors import OfflistError
from offlist.search.groups import LONG_ROW_LENGTH

# Each thread needs several temporary arrays of a block's size, so blocks are small. Long rows need
# none without top-p, min-p or mass, and larger blocks amortize their fixed cost.
VALUES_PER_BLOCK, VALUES_PER_LONG_BLOCK = 2**19, 2**22


@document_audit_options
def audit(scores: Any, energy: Any, *arguments: Any, **options: Any) -> Audit:
    """Measure how often the top-k list by `scores` contains the action with the lowest `energy`.

    Both are [positions, actions] or [batch, time, actions]. Mask an action with a score of -inf
    and an energy of +inf, and a padded position with `attention_mask`.
    """
    attention_mask = options.pop("attention_mask", None)
    return audit_batches([(scores, energy, attention_mask)], *arguments, **options)


@document_audit_options
def audit_batches(batches: Iterable[Sequence[Any]], *arguments: Any, **options: Any) -> Audit:
    """Run `audit` on a stream of batches, keeping only the per-position results in memory.

    Each batch is (scores, energy) or (scores, energy, attention_mask). The keywords `documents`
    and `attention_mask` describe the whole stream.
    """
    audit_options, layout = AuditOptions(*arguments, **options), BatchLayout()
    if audit_options.attention_mask is not None:
        batches = attach_mask(batches, audit_options.attention_mask)
    result = aggregate_blocks(
        _measure_batches(flatten_batches(batches, layout), audit_options), audit_options
    )
    documents = _resolve_documents(
        audit_options.documents, layout.sequence_lengths, layout.position_count
    )
    if documents is not None and layout.padding_indices:
        documents = np.delete(documents, np.concatenate(layout.padding_indices))
    result.documents = documents
    return result


def aggregate_blocks(
    blocks: Iterable[tuple[int, tuple[Columns, Columns]]], options: AuditOptions
) -> Audit:
    """Build an `Audit` from each block's (action count, (per-position columns, sums))."""
    # Append to byte buffers: the overhead of thousands of tiny arrays would exceed their data.
    buffers: dict[str, bytearray] = defaultdict(bytearray)
    sums: Columns = defaultdict(lambda: np.zeros(()))
    for action_count, (block_columns, block_sums) in blocks:  # noqa: B007
        for name, values in block_columns.items():
            buffers[name] += values.tobytes()
        for name, values in block_sums.items():
            sums[name] = sums[name] + values
    if not buffers:
        raise OfflistError(
            "There are no positions to audit: `scores` is empty, or `attention_mask` is all 0."
        )
    columns = {
        name: np.frombuffer(buffers[name], values.dtype) for name, values in block_columns.items()
    }
    means = {name: values / len(columns["rank"]) for name, values in sums.items()}
    return Audit(options, columns, means, action_count)


def _measure_block(
    batch: FlatBatch, options: AuditOptions, first_position: int, row_count: int, start: int
) -> tuple[Columns, Columns] | None:
    """Measure the real positions among `row_count` rows from `start`; None if there are none."""
    rows: Any = slice(start, start + row_count)
    indices = np.arange(start, min(start + row_count, len(batch.scores)))
    if batch.attention_mask is not None and not (is_real := batch.attention_mask[rows]).all():
        rows = indices = indices[is_real]
    if not len(indices):
        return None
    scores, energy = to_numpy_block(batch.scores[rows], batch.energy[rows])
    position_indices = first_position + indices
    if batch.attention_mask is None:
        reject_zero_padding(scores, energy, position_indices)
    return measure_block(scores, energy, options, position_indices)


def _measure_batches(
    batches: Iterable[FlatBatch], options: AuditOptions
) -> Iterator[tuple[int, tuple[Columns, Columns]]]:
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    pool, first_position = ThreadPoolExecutor(cpu_count), 0
    try:
        for batch in batches:
            position_count, action_count = batch.scores.shape
            use_long_blocks = action_count >= LONG_ROW_LENGTH and not options.uses_temperature
            block_size = VALUES_PER_LONG_BLOCK if use_long_blocks else VALUES_PER_BLOCK
            rows_per_block = max(1, block_size // action_count)
            map_function = pool.map if position_count > rows_per_block and cpu_count != 1 else map
            measure_from = partial(_measure_block, batch, options, first_position, rows_per_block)
            starts = range(0, position_count, rows_per_block)
            for measurements in filter(None, map_function(measure_from, starts)):
                yield action_count, measurements
            first_position += position_count
    finally:
        pool.shutdown(cancel_futures=True)


def _resolve_documents(
    labels: Any, sequence_lengths: list[int], position_count: int
) -> np.ndarray | None:
    """Return a document label per position, padding included, or None if they are unknown."""
    is_sequence_input = sum(sequence_lengths) == position_count
    if labels is None:
        return (
            np.repeat(np.arange(len(sequence_lengths)), sequence_lengths)
            if is_sequence_input
            else None
        )
    documents = np.asarray(labels.cpu() if hasattr(labels, "cpu") else labels)
    if is_sequence_input and documents.shape == (len(sequence_lengths),):
        return np.repeat(documents, sequence_lengths)
    if documents.shape != (position_count,) and not (
        is_sequence_input and documents.size == position_count
    ):
        raise OfflistError(
            f"`documents` has shape {documents.shape}, expected a label for each of "
            f"{position_count} positions, or for each row of a [batch, time, actions] input."
        )
    return documents.ravel()
