"""Attention masks, which separate real positions from padding."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from offlist.plumbing.errors import OfflistError
from offlist.search.tensors import is_tensor


def to_boolean_mask(attention_mask: Any) -> np.ndarray:
    """Convert a mask of 0 and 1 to bool. A plain cast would invert an additive 0/-inf mask."""
    if is_tensor(attention_mask):
        attention_mask = attention_mask.detach().cpu().float()
    values = np.asarray(attention_mask)
    if (is_invalid := (values != 0) & (values != 1)).any():
        raise OfflistError(
            "`attention_mask` must hold 1 for a real position and 0 for padding, "
            f"got {values[is_invalid].tolist()[0]!r}."
        )
    return values == 1


def flatten_mask(attention_mask: Any, expected_shape: tuple[int, ...]) -> np.ndarray:
    """Validate the mask against `expected_shape`, and return it as a 1-D boolean array."""
    mask = to_boolean_mask(attention_mask)
    if mask.shape != expected_shape:
        raise OfflistError(
            f"`attention_mask` has shape {mask.shape}, expected {expected_shape}: "
            "the shape of `scores` without its last axis."
        )
    return mask.ravel()


def attach_mask(batches: Iterable[Sequence[Any]], attention_mask: Any) -> Iterator[Sequence[Any]]:
    """Split the mask of a whole stream along its first axis, and append each part to its batch."""
    mask, row_count = np.atleast_1d(to_boolean_mask(attention_mask)), 0
    for scores, energy, *batch_mask in batches:
        if batch_mask:
            raise OfflistError("Pass `attention_mask` as a keyword or in each batch, not both.")
        batch_size = len(scores) if getattr(scores, "ndim", 1) else 0
        yield scores, energy, mask[row_count : row_count + batch_size]
        row_count += batch_size
    if row_count != len(mask):
        raise OfflistError(f"`attention_mask` has {len(mask)} rows, expected {row_count}.")


def reject_zero_padding(
    scores: np.ndarray, energy: np.ndarray, position_indices: np.ndarray
) -> None:
    """Raise `OfflistError` for an all-zero position, which would count as a hit.

    Only rows that start with 0 are read in full.
    """
    rows = np.flatnonzero((scores[:, 0] == 0) & (energy[:, 0] == 0))
    if len(zero_rows := rows[~(scores[rows].any(1) | energy[rows].any(1))]):
        raise OfflistError(
            f"At position {position_indices[zero_rows[0]]}, `scores` and `energy` are all zero, "
            "as padding is. Pass `attention_mask`, with 1 for each real position and 0 for padding."
        )
