"""Selection of the tables to report: the run's own, matching committed ones, or none."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from offlist.pipeline.cache.digests import compute_file_checksum
from offlist.plumbing.bundle import BUNDLE_DIRECTORY
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.files import read_json
from offlist.plumbing.log import log_info

MAX_REPORTED_CHANGES = 4


@dataclass(frozen=True)
class TableSet:
    """Tables that are published together or not at all."""

    name: str
    key: str
    made_from: dict[str, str]  # a digest of each module and setting in the key
    tables: list[Path]  # their paths under results/
    models: list[Path]  # the models that they depend on
    on_request: bool

    @property
    def manifest(self) -> str:
        return f"{self.name}.manifest.json"


def select_tables(
    table_set: TableSet, data_directory: Path, requested_files: Collection[Path]
) -> list[Path]:
    """Return the paths of the tables to report. Those under results/ may not exist yet.

    The list is empty for an on-request study without matching tables. A committed table that is
    modified or missing raises `OfflistError`.

    Args:
        table_set: The tables and the cache key that this config expects.
        data_directory: The run's report/data.
        requested_files: The files that this invocation's targets request.
    """
    is_requested = any(path in requested_files for path in [*table_set.tables, *table_set.models])
    if is_requested or all(path.exists() for path in table_set.tables):
        return table_set.tables

    # For an on-request study, the bundled tables are valid for any run with the same key.
    directories = (
        [data_directory, BUNDLE_DIRECTORY / "report/data"]
        if table_set.on_request
        else [data_directory]
    )
    damaged_paths, mismatches = [], []
    for directory in (
        directory for directory in directories if (directory / table_set.manifest).exists()
    ):
        manifest = read_json(directory / table_set.manifest)
        committed_paths = [directory / path.name for path in table_set.tables]
        if manifest.get("key") != table_set.key:
            mismatches.append(
                f"{directory / table_set.manifest} does not match: "
                f"{_describe_changes(table_set, manifest)}"
            )
        elif invalid_paths := [path for path in committed_paths if not _is_intact(path, manifest)]:
            damaged_paths.append(invalid_paths[0])
        elif model := _find_mismatched_model(table_set.models, committed_paths):
            mismatches.append(
                f"The tables in {directory} were measured on other weights than {model}"
            )
        else:
            return committed_paths

    was_published = (data_directory.parent / f"manifests/{table_set.name}.json").exists()
    if table_set.on_request and was_published and not (damaged_paths or mismatches):
        damaged_paths.append(data_directory / table_set.manifest)
    target = table_set.name if table_set.on_request else "all"
    if damaged_paths:
        raise OfflistError(
            f"{damaged_paths[0]} is {'modified' if damaged_paths[0].exists() else 'missing'}. "
            f"Restore {damaged_paths[0].parent} from git, "
            f"or measure again with the target `{target}`."
        )
    if mismatches and table_set.on_request:
        log_info(
            f"{mismatches[0]}. The chapter lacks that study until the target `{target}` has run."
        )
    elif mismatches:
        log_info(f"{mismatches[0]}. So this run needs its own measurement.")
    return [] if table_set.on_request else table_set.tables


def _describe_changes(table_set: TableSet, manifest: dict[str, Any]) -> str:
    stored_digests, current_digests = manifest.get("made_from", {}), table_set.made_from
    changed_names = [
        name
        for name in current_digests | stored_digests
        if current_digests.get(name) != stored_digests.get(name)
    ]
    summary = ", ".join(changed_names[:MAX_REPORTED_CHANGES]) or "the list of models or tables"
    if len(changed_names) > MAX_REPORTED_CHANGES:
        summary += f" and {len(changed_names) - MAX_REPORTED_CHANGES} more"
    return f"{summary} changed after it was measured"


def _is_intact(path: Path, manifest: dict[str, Any]) -> bool:
    return path.is_file() and compute_file_checksum(path) == manifest["checksums"].get(path.name)


def _find_mismatched_model(models: list[Path], tables: list[Path]) -> Path | None:
    """Return the first existing model whose weights differ from those that `tables` measured."""
    if not (existing_models := [path for path in models if path.exists()]):
        return None
    from offlist.plumbing.store import (
        collect_weight_checksums,  # imported lazily: NumPy would slow every startup
    )

    table_checksums, model_checksums = (
        collect_weight_checksums(tables),
        collect_weight_checksums(existing_models),
    )
    return next(
        (
            path
            for path in existing_models
            if table_checksums.get(path.stem) != model_checksums[path.stem]
        ),
        None,
    )
