"""Conversion of NumPy arrays and torch tensors, without importing torch."""

from typing import Any

import numpy as np

from offlist.plumbing.errors import OfflistError


def is_tensor(values: Any) -> bool:
    """Return whether `values` is a torch tensor, by duck typing."""
    return hasattr(values, "detach")


def to_float_array(values: Any) -> np.ndarray:
    """Convert `values` to a C-contiguous float32 or float64 array of the same shape.

    Half precision is widened to float32 and wide integers to float64, so no value changes.
    """
    if is_tensor(values):
        values = values.detach().cpu()
        is_half = values.is_floating_point() and values.element_size() < 4
        values = (values.float() if is_half else values).numpy()
    array = np.asarray(values)
    if not np.can_cast(array.dtype, np.float64):
        raise OfflistError(f"Scores and energies must hold real numbers, got dtype {array.dtype}.")
    return np.asarray(array, np.promote_types(array.dtype, np.float32), order="C")
