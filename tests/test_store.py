import os
import resource
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

from offlist.plumbing.errors import OfflistError
from offlist.plumbing.files import add_to_gitignore, read_json, write_json
from offlist.plumbing.store import (
    InvalidArtifactError,
    collect_weight_checksums,
    load_arrays,
    save_arrays,
)


@pytest.mark.parametrize(
    ("corrupt_file", "keyword"),
    [
        (lambda path, other_path: path.write_bytes(path.read_bytes()[:-8]), "truncated"),
        (lambda path, other_path: path.write_bytes(b"\x80\x04pickle"), "safetensors"),
        (lambda path, other_path: path.write_bytes(path.read_bytes()[:-1] + b"!"), "checksum"),
        (lambda path, other_path: shutil.copy(other_path, path), "key.*other.*mine"),
        (lambda path, other_path: save_file({"a": np.ones(2)}, path), "offlist"),
    ],
)
def test_load_arrays_rejects_corrupt_or_foreign_file(tmp_path, corrupt_file, keyword):
    path, other_path = (tmp_path / key / "model.safetensors" for key in ("mine", "other"))
    for array_path in (path, other_path):
        save_arrays(array_path, {"a": np.ones(4)})
    corrupt_file(path, other_path)
    with pytest.raises(InvalidArtifactError, match=f"mine/model.safetensors .*{keyword}"):
        load_arrays(path)


def test_failed_write_preserves_existing_file(tmp_path):
    path, limits = tmp_path / "model.safetensors", resource.getrlimit(resource.RLIMIT_FSIZE)
    save_arrays(path, {"a": np.ones(4)})
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            save_arrays(path, {"a": np.zeros(2**16)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert load_arrays(path)[0]["a"].tolist() == [1] * 4
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("umask", [0o022, 0o002, 0o077])
def test_stored_arrays_follow_the_umask(tmp_path, umask):
    previous_umask = os.umask(umask)
    try:
        save_arrays(tmp_path / "a.safetensors", {"a": np.ones(4)})
    finally:
        os.umask(previous_umask)
    assert (tmp_path / "a.safetensors").stat().st_mode & 0o777 == 0o666 & ~umask


def test_read_json_rejects_newer_format_version(tmp_path):
    write_json(tmp_path / "a.json", {"format_version": 99})
    with pytest.raises(OfflistError, match=r"a\.json.*`format_version` 99"):
        read_json(tmp_path / "a.json")


def test_weight_checksum_mismatch_names_both_files(tmp_path):
    model, scan = (tmp_path / stage / "a-seed0.safetensors" for stage in ("models", "scans"))
    record = tmp_path / "b.provenance.json"
    save_arrays(model, {}, weights=1)
    save_arrays(scan, {}, weights=1)
    write_json(record, {"weights": {"a-seed0": 1}})
    assert collect_weight_checksums([model, scan, record]) == {"a-seed0": 1}
    save_arrays(model, {}, weights=2)
    for stale_path in (scan, record):
        with pytest.raises(InvalidArtifactError, match=f"^{stale_path} .* {model}"):
            collect_weight_checksums([model, stale_path])


def test_add_to_gitignore_preserves_existing_lines(tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    for _ in range(2):
        add_to_gitignore(tmp_path, "/logs/")
    assert (tmp_path / ".gitignore").read_text() == "mine\n/logs/\n"
