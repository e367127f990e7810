"""The `label` argument: a classifier's output by name or index, or one for each prompt."""

from collections.abc import Iterable, Mapping
from typing import Any

from offlist.plumbing.errors import OfflistError


def parse_labels(label: Any, name_by_index: Mapping[int, str]) -> int | list[int]:
    """Return the output index of `label`, or a list of indices if `label` is a list."""
    label = label.tolist() if hasattr(label, "tolist") else label
    if label is None and len(name_by_index) == 1:
        return 0
    if isinstance(label, Iterable) and not isinstance(label, str) and (labels := list(label)):
        return [_find_label_index(item, name_by_index) for item in labels]
    return _find_label_index(label, name_by_index)


def _find_label_index(label: Any, name_by_index: Mapping[int, str]) -> int:
    label = label.tolist() if hasattr(label, "tolist") else label
    if type(label) is int and label in name_by_index:
        return label
    if isinstance(label, str):
        for normalize in (str, str.casefold):
            indices = [
                i for i, name in name_by_index.items() if normalize(name) == normalize(label)
            ]
            if len(indices) == 1:
                return indices[0]
    raise OfflistError(
        "`label` must be the name or index of one of the model's outputs, or a list with one for "
        f"each prompt, got {label!r:.100}. The outputs are {dict(name_by_index)!r:.500}."
    )
