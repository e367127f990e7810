"""The record that distinguishes published files from the user's own."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from offlist.pipeline.publishing.publication import Publication
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.files import (
    FORMAT_VERSION,
    read_json,
    remove_partial_files,
    serialize_json,
    write_atomically,
    write_json,
)

HISTORY_FILE_NAME = "published.json"
# These mark an output directory of release 0.1.0, which stored no checksums.
LEGACY_DIRECTORIES = ("results/markers", "report/stamps")


class PublicationManifest:
    """The checksums of every version of every file published in `out`, by group and file name.

    The manifests in report/manifests list the latest versions, and are committed with them.
    results/published.json lists all earlier ones, since git or a crash can restore those.
    """

    def __init__(self, out: Path) -> None:
        self._out, self._history_path = out, out / "results" / HISTORY_FILE_NAME
        self._versions_by_group = (
            read_json(self._history_path)["groups"] if self._history_path.exists() else {}
        )

    def get_versions(self, group: str) -> dict[str, list[str]]:
        """Return every checksum that each file of `group` has been published with, by name."""
        return _merge_versions(
            self._versions_by_group.get(group, {}), self.read_manifest(group).get("checksums", {})
        )

    def read_manifest(self, group: str) -> dict[str, Any]:
        """Return the manifest of `group`, or {} if it has none."""
        path = self._get_manifest_path(group)
        return read_json(path) if path.exists() else {}

    def list_published_names(self) -> set[str]:
        """Return the names of all files that were ever published, in any group."""
        groups = {
            *self._versions_by_group,
            *(path.stem for path in self._out.glob("report/manifests/*.json")),
        }
        return {name for group in groups for name in self.get_versions(group)}

    def record_versions(self, group: str, checksums: dict[str, str]) -> None:
        """Add `checksums`, by file name, to the history of `group` in results/published.json."""
        versions = _merge_versions(self.get_versions(group), checksums)
        if versions != self._versions_by_group.get(group):
            self._versions_by_group[group] = versions
            write_json(
                self._history_path,
                {"format_version": FORMAT_VERSION, "groups": self._versions_by_group},
            )

    def write_manifest(self, group: str, checksums: dict[str, str], **fields: Any) -> None:
        """Write the manifest of `group` with `checksums` and `fields`, unless it is unchanged."""
        path = self._get_manifest_path(group)
        remove_partial_files(path)
        text = serialize_json({"format_version": FORMAT_VERSION, **fields, "checksums": checksums})
        if not path.exists() or path.read_bytes() != text.encode():
            write_atomically(path, text)

    def reject_foreign_files(self, publications: Iterable[Publication]) -> None:
        """Raise if `publications` would overwrite a file that the workflow never published.

        A directory of release 0.1.0 is exempt: there, publishing backs up what it replaces.
        """
        if any((self._out / name).is_dir() for name in LEGACY_DIRECTORIES):
            return
        foreign_paths = []
        for publication in publications:
            known_versions, directory = (
                self.get_versions(publication.name),
                self._out / publication.folder,
            )
            paths = (
                directory / name
                for name in publication.list_file_names()
                if name not in known_versions
            )
            foreign_paths += [str(path) for path in paths if os.path.lexists(path)]
        if foreign_paths:
            raise OfflistError(
                f"The run would replace files that it did not write: {', '.join(foreign_paths)}. "
                "Move them, or choose another directory with --config out=DIRECTORY."
            )

    def _get_manifest_path(self, group: str) -> Path:
        return self._out / f"report/manifests/{group}.json"


def _merge_versions(
    versions: dict[str, list[str]], checksums: dict[str, str]
) -> dict[str, list[str]]:
    updated_versions = {
        name: sorted({*versions.get(name, []), checksum}) for name, checksum in checksums.items()
    }
    return versions | updated_versions
