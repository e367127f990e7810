"""Validation of an audit's input, and its conversion to [positions, actions] arrays."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from offlist.auditing.padding import flatten_mask
from offlist.plumbing.errors import OfflistError
from offlist.search.tensors import is_tensor, to_float_array

# Large input is read or copied in chunks of this many values.
VALUES_PER_BATCH = 2**22


class FlatBatch(NamedTuple):
    scores: Any  # [positions, actions], as is `energy`
    energy: Any
    attention_mask: np.ndarray | None  # [positions], boolean


@dataclass
class BatchLayout:
    """The shape of a stream before its padding is dropped, for aligning `documents` with it."""

    position_count: int = 0
    sequence_lengths: list[int] = field(default_factory=list)  # of each row of a 3-D batch
    padding_indices: list[np.ndarray] = field(default_factory=list)


def flatten_batches(batches: Iterable[Sequence[Any]], layout: BatchLayout) -> Iterator[FlatBatch]:
    """Yield views of the batches, and record their shapes in `layout`."""
    action_count = None
    for batch in batches:
        if len(batch := tuple(batch)) not in (2, 3):
            raise OfflistError(
                "Each of `batches` must be (scores, energy) or (scores, energy, attention_mask), "
                f"got {len(batch)} items."
            )
        scores, energy = map(_to_rectangular_array, _align_data_frames(*batch[:2]))
        shapes = tuple(scores.shape), tuple(energy.shape)
        if shapes[0] != shapes[1] or scores.ndim not in (2, 3) or not scores.shape[-1]:
            raise OfflistError(
                f"`scores` has shape {shapes[0]} and `energy` has shape {shapes[1]}; "
                "both must be the same [positions, actions] or [batch, time, actions]."
            )
        action_count = action_count or scores.shape[-1]
        if scores.shape[-1] != action_count:
            raise OfflistError(
                f"The batch at position {layout.position_count} has shape {shapes[0]}, "
                f"but earlier ones have {action_count} actions."
            )
        mask = None
        if len(batch) == 3 and batch[2] is not None:
            mask = flatten_mask(batch[2], shapes[0][:-1])
            layout.padding_indices.append(layout.position_count + np.flatnonzero(~mask))
        layout.position_count += math.prod(shapes[0][:-1])
        if scores.ndim == 2:
            yield FlatBatch(scores, energy, mask)
            continue
        length = scores.shape[1]
        layout.sequence_lengths += [length] * len(scores)
        # Flattening a non-contiguous array copies it, so flatten a few rows at a time.
        rows_per_batch = max(1, VALUES_PER_BATCH // max(1, length * action_count))
        for start in range(0, len(scores), rows_per_batch):
            yield FlatBatch(
                scores[start : start + rows_per_batch].reshape(-1, action_count),
                energy[start : start + rows_per_batch].reshape(-1, action_count),
                None if mask is None else mask[start * length : (start + rows_per_batch) * length],
            )


def _to_rectangular_array(values: Any) -> Any:
    try:
        return values if is_tensor(values) else np.asanyarray(values)
    except ValueError as error:
        if "inhomogeneous" not in str(error):
            raise
        raise OfflistError(
            "The rows of `scores` or `energy` differ in length. Pad them to one length. Mask a "
            "padded position with `attention_mask`, and a padded action with a score of -inf and "
            "an energy of +inf."
        ) from error


def _align_data_frames(scores: Any, energy: Any) -> tuple[Any, Any]:
    """Reindex `energy` by the labels of `scores` if both are data frames."""
    if not all(hasattr(frame, "reindex") and frame.ndim == 2 for frame in (scores, energy)):
        return scores, energy
    for axis in ("columns", "index"):
        score_labels, energy_labels = getattr(scores, axis), getattr(energy, axis)
        if not score_labels.equals(energy_labels):
            are_unique = score_labels.is_unique and energy_labels.is_unique
            if not (are_unique and set(score_labels) == set(energy_labels)):
                unmatched_labels = score_labels.symmetric_difference(energy_labels, sort=False)
                mismatch = [*unmatched_labels[:3]] or "repeated labels"
                raise OfflistError(f"`scores` and `energy` differ in their {axis}: {mismatch}.")
            energy = energy.reindex(**{axis: score_labels})
    return scores, energy


def to_numpy_block(scores: Any, energy: Any) -> tuple[np.ndarray, np.ndarray]:
    """Convert both to float arrays. An action under a `np.ma` mask in either is masked in both."""
    arrays = to_float_array(scores), to_float_array(energy)
    is_masked = np.ma.getmask(scores) | np.ma.getmask(energy)
    if is_masked is np.ma.nomask or not is_masked.any():
        return arrays
    return np.where(is_masked, -np.inf, arrays[0]), np.where(is_masked, np.inf, arrays[1])


def check_values(scores: np.ndarray, energy: np.ndarray, position_indices: np.ndarray) -> None:
    """Raise `OfflistError` for NaN, an energy of -inf, or a row with no finite energy.

    `position_indices` holds each row's index in the input, for the error message.
    """
    max_score, min_energy = scores.max(1), energy.min(1)
    invalid_rows_by_cause = {
        "`scores` holds NaN": np.isnan(max_score),
        "`energy` holds NaN": np.isnan(min_energy),
        "no action has a finite energy": min_energy == np.inf,
        "`energy` holds -inf; a masked action's energy is +inf": min_energy == -np.inf,
    }
    for cause, is_invalid in invalid_rows_by_cause.items():
        if is_invalid.any():
            raise OfflistError(f"At position {position_indices[is_invalid.argmax()]}, {cause}.")
