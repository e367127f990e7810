"""Checkpointing of long jobs: an interruption loses only the item in progress."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from offlist.plumbing.log import track_progress
from offlist.plumbing.store import Arrays, load_arrays, save_arrays

Item = TypeVar("Item")


def run_with_checkpoints(
    output: Path, items: Sequence[Item], process_item: Callable[[Item], Arrays]
) -> Arrays:
    """Apply `process_item` to each item, and concatenate the arrays by name along axis 0.

    Each item's arrays are saved next to `output` and reused by a rerun, until `save_final_result`
    deletes them.
    """
    checkpoints = []
    for index, item in enumerate(track_progress(items, output.stem)):
        checkpoint_path = output.with_name(f"{output.name}.part{index}")
        if not checkpoint_path.exists():
            save_arrays(checkpoint_path, process_item(item))
        checkpoints.append(load_arrays(checkpoint_path)[0])
    return {
        name: np.concatenate([checkpoint[name] for checkpoint in checkpoints])
        for name in checkpoints[0]
    }


def save_final_result(output: Path, arrays: Arrays, **header: Any) -> None:
    """Save `arrays` and `header` to `output`, then delete its checkpoints."""
    save_arrays(output, arrays, **header)
    for checkpoint_path in output.parent.glob(f"{output.name}.part*"):
        checkpoint_path.unlink()


def make_slices(item_count: int, slice_size: int) -> list[slice]:
    """Split range(item_count) into consecutive slices of at most `slice_size` items."""
    return [
        slice(start, min(start + slice_size, item_count))
        for start in range(0, item_count, slice_size)
    ]
