"""Array storage: safetensors with a format version, the job's cache key and a checksum."""

import json
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from offlist.plumbing.errors import REGENERATE_HINT, OfflistError
from offlist.plumbing.files import (
    FORMAT_VERSION,
    PROVENANCE_SUFFIX,
    check_format_version,
    read_json,
    write_atomically,
)

Arrays = dict[str, np.ndarray]


class InvalidArtifactError(OfflistError):
    """A stored file is corrupt or belongs to another job. `description` omits the advice."""

    def __init__(self, path: Path, cause: str) -> None:
        self.description = f"{path} {cause}."
        super().__init__(f"{self.description} {REGENERATE_HINT}")


def compute_array_checksum(arrays: Mapping[str, np.ndarray]) -> int:
    """Return the CRC-32 of the bytes of `arrays`, in the order of their sorted names."""
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).data, checksum)
    return checksum


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray], **header: Any) -> None:
    """Write `arrays` and the JSON-serializable `header` to `path`, atomically.

    The header also gets the format version, the checksum and, as the cache key, the name of the
    parent directory.
    """
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header |= {
        "format_version": FORMAT_VERSION,
        "key": path.resolve().parent.name,
        "checksum": compute_array_checksum(contiguous),
    }
    # One entry, because safetensors writes several in an order that varies between runs.
    write_atomically(
        path, save(contiguous, metadata={"offlist": json.dumps(header, sort_keys=True)})
    )


def read_header(path: Path) -> dict[str, Any]:
    """Return the header of `path`. A truncated file or a key mismatch raises an error."""
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {}).get("offlist", "{}"))
    except SafetensorError as error:
        raise InvalidArtifactError(
            path, f"is truncated or is not a safetensors file ({error})"
        ) from None
    if not header:
        raise InvalidArtifactError(path, "was not written by offlist")
    check_format_version(path, header)
    if header["key"] != path.resolve().parent.name:
        raise InvalidArtifactError(
            path,
            f"was written with other settings, code or text: its cache key is {header['key']}, "
            f"expected {path.resolve().parent.name}",
        )
    return header


def load_arrays(path: Path) -> tuple[Arrays, dict[str, Any]]:
    """Return the arrays and the header of `path`, after verifying the key and the checksum."""
    header = read_header(path)
    with safe_open(path, "numpy") as file:
        arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
    if header["checksum"] != compute_array_checksum(arrays):
        raise InvalidArtifactError(
            path, "is damaged: its arrays do not match the checksum in its header"
        )
    return arrays, header


def get_output_relative_path(path: Path) -> str:
    """Return `path` as results/<stage>/<key>/<name>, which stays valid if `out` is moved."""
    return "/".join(path.parts[-4:])


def collect_weight_checksums(paths: Iterable[Path]) -> dict[str, int]:
    """Return the checksum of each model's weights, by model name.

    `paths` are models, their measurements and provenance records; other files are ignored. If two
    disagree on a model, `InvalidArtifactError` names the later one.
    """
    first_by_model: dict[str, tuple[int, Path]] = {}
    for path in paths:
        checksums = {}
        if path.name.endswith(PROVENANCE_SUFFIX):
            checksums = read_json(path)["weights"]
        elif path.suffix == ".safetensors" and "weights" in (header := read_header(path)):
            checksums = {path.stem: header["weights"]}
        for name, checksum in checksums.items():
            if first_by_model.setdefault(name, (checksum, path))[0] != checksum:
                raise InvalidArtifactError(
                    path, f"measured other weights than {first_by_model[name][1]}"
                )
    return {name: checksum for name, (checksum, _) in first_by_model.items()}
