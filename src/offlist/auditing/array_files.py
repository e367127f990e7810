"""Reading `scores` and `energy` from a file, a few rows at a time."""

import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy
from safetensors import SafetensorError, safe_open

from offlist.auditing.inputs import VALUES_PER_BATCH
from offlist.plumbing.errors import OfflistError

REQUIRED_ARRAY_NAMES = ("scores", "energy")
OPTIONAL_ARRAY_NAMES = ("documents", "attention_mask")
# The limit on what must fit in memory at once: one row, or a whole column-major array.
MAX_VALUES_IN_MEMORY = 2**29


class StoredArray(NamedTuple):
    shape: tuple[int, ...]
    read_rows: Callable[[int, int], Any]  # (start, stop); calls must be sequential


@contextmanager
def open_array_file(path: Path) -> Iterator[tuple[Iterator[tuple[Any, Any]], dict[str, Any]]]:
    """Open a .npz or .safetensors file as a context manager.

    Yields:
        An iterator over (scores, energy) batches, and the file's optional arrays by name.
    """
    readers = {".npz": _open_npz, ".safetensors": _open_safetensors}
    if path.suffix.lower() not in readers:
        raise OfflistError(f"{path} must be a .npz or .safetensors file.")

    def read_batches(scores: StoredArray, energy: StoredArray) -> Iterator[tuple[Any, Any]]:
        # An exception of the consumer is not raised inside a generator, so it is not relabelled.
        with _report_read_errors(path):
            yield from _iterate_batches(scores, energy)

    with ExitStack() as stack:
        with _report_read_errors(path):
            names, open_array = readers[path.suffix.lower()](path, stack)
            if not set(REQUIRED_ARRAY_NAMES) <= set(names):
                raise OfflistError(
                    f"{path} must hold arrays named `scores` and `energy`; it has {names}."
                )
            optional_arrays = {}
            for name in filter(names.__contains__, OPTIONAL_ARRAY_NAMES):
                if not (array := open_array(name)).shape:
                    raise OfflistError(f"`{name}` in {path} must be an array, got a scalar.")
                optional_arrays[name] = array.read_rows(0, array.shape[0])
            batches = read_batches(*map(open_array, REQUIRED_ARRAY_NAMES))
        yield batches, optional_arrays


@contextmanager
def _report_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OfflistError:
        raise
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error, SafetensorError) as error:
        raise OfflistError(f"Cannot read {path}: {str(error) or repr(error)}") from error


def _iterate_batches(scores: StoredArray, energy: StoredArray) -> Iterator[tuple[Any, Any]]:
    if scores.shape != energy.shape or len(scores.shape) not in (2, 3) or 0 in scores.shape:
        # Zero-copy placeholders of these shapes, which the audit rejects with its usual message.
        yield np.broadcast_to(0, scores.shape), np.broadcast_to(0, energy.shape)
        return
    rows_per_batch = max(1, VALUES_PER_BATCH // math.prod(scores.shape[1:]))
    for start in range(0, scores.shape[0], rows_per_batch):
        stop = min(start + rows_per_batch, scores.shape[0])
        yield scores.read_rows(start, stop), energy.read_rows(start, stop)


def _open_npz(path: Path, stack: ExitStack) -> tuple[list[str], Callable[[str], StoredArray]]:
    archive = stack.enter_context(ZipFile(path))

    def open_array(name: str) -> StoredArray:
        file = stack.enter_context(archive.open(f"{name}.npy"))
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(file)[0] == 1 else npy.read_array_header_2_0
        )
        shape, fortran_order, dtype = read_header(file)
        if dtype.hasobject:
            raise ValueError(f"`{name}` holds Python objects, and is read with allow_pickle=False")
        if math.prod(shape if fortran_order else shape[1:]) > MAX_VALUES_IN_MEMORY:
            raise ValueError(
                f"`{name}` of shape {shape} needs over {MAX_VALUES_IN_MEMORY:,} values in memory "
                "at once: save it in row-major (C) order"
            )

        def read_values(count: int) -> np.ndarray:
            if len(content := file.read(count * dtype.itemsize)) < count * dtype.itemsize:
                raise ValueError(f"`{name}` is truncated: too few values for shape {shape}")
            return np.frombuffer(content, dtype)

        if fortran_order:
            values = read_values(math.prod(shape)).reshape(shape, order="F")
            return StoredArray(shape, lambda start, stop: values[start:stop])
        row_shape = shape[1:]
        return StoredArray(
            shape,
            lambda start, stop: read_values((stop - start) * math.prod(row_shape)).reshape(
                -1, *row_shape
            ),
        )

    return [name.removesuffix(".npy") for name in archive.namelist()], open_array


def _open_safetensors(
    path: Path, stack: ExitStack
) -> tuple[list[str], Callable[[str], StoredArray]]:
    file = stack.enter_context(safe_open(path, "numpy"))

    def open_array(name: str) -> StoredArray:
        tensor_slice = file.get_slice(name)
        if tensor_slice.get_dtype().startswith(("BF16", "F8")):  # NumPy has neither
            tensor_slice = stack.enter_context(safe_open(path, "torch")).get_slice(name)
        return StoredArray(
            tuple(tensor_slice.get_shape()), lambda start, stop: tensor_slice[start:stop]
        )

    return file.keys(), open_array
