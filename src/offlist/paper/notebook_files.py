"""The user's files that notebook cells read and write.

Cells run in a mirror of the directory tree, which holds this run's tables and no other published
file. What they read is known only afterwards, so it is recorded with the output, not in its key.
"""

import os
import re
import shutil
import site
import sys
from collections.abc import Container, Iterable, Iterator
from fnmatch import fnmatch
from importlib.util import source_from_cache
from pathlib import Path

from offlist.pipeline.cache.digests import compute_digest, compute_file_checksum
from offlist.plumbing.bundle import PACKAGE_DIRECTORY
from offlist.plumbing.files import NOTEBOOK_DEPENDENCIES, read_json, write_atomically
from offlist.plumbing.log import log_info

PUBLISHED_DIRECTORIES = ("report", "report/data", "figures")
# Reserved even where no manifest lists them.
RESERVED_NAMES = ("numbers.json", "claims.json", "chapter.*", "fragment*", "manifests")
# Backups, caches and hidden files appear without any action of the user.
UNTRACKED_NAME = re.compile(r"\..*|__pycache__|earlier|.*\.edited-[0-9a-f]{8}.*")
MODIFIED_DURING_EXECUTION = "modified during execution"


class NotebookFiles:
    """The mirror in which cells run, and the fingerprints of the files that they depend on.

    Args:
        out: The run's output directory.
        published_names: The names of published files, which the mirror omits.
        tables: The run's tables, which are copied to the mirror's report/data.
    """

    def __init__(
        self, out: Path, published_names: Container[str], tables: Iterable[Path] = ()
    ) -> None:
        self._out = out.resolve()
        self._report = self._out / "report"
        self._directories = [self._out / name for name in PUBLISHED_DIRECTORIES]
        self._tables = {self._report / "data" / path.name: path for path in tables}
        self._published_names = published_names

    def create_mirror(self, mirror_root: Path) -> Path:
        """Link the user's files below `mirror_root`, and return the mirror of report/."""
        directories = [*reversed(self._out.parents), self._out, *self._directories]
        for directory in directories:
            _get_mirror_path(directory, mirror_root).mkdir()
            for path in directory.glob("*"):
                if path not in directories and not self._is_published(path):
                    _get_mirror_path(path, mirror_root).symlink_to(path)
        # Copies, so that a cell cannot overwrite a stored result through a link.
        for path, table in self._tables.items():
            shutil.copyfile(table, _get_mirror_path(path, mirror_root))
        return _get_mirror_path(self._report, mirror_root)

    def save_created_files(self, mirror_root: Path) -> list[Path]:
        """Copy the files that cells created below `mirror_root` to their real paths.

        A file with a published name gets the suffix `.edited-<checksum>`. Return the saved paths.
        """
        saved_paths = []
        for mirror_path in _walk_files(mirror_root):
            if mirror_path.is_symlink() or "__pycache__" in mirror_path.parts:
                continue
            path, checksum = (
                _get_real_path(mirror_path, mirror_root),
                compute_file_checksum(mirror_path),
            )
            if path in self._tables and checksum == compute_file_checksum(self._tables[path]):
                continue
            if self._is_published(path):
                path = path.with_stem(f"{path.stem}.edited-{checksum[:8]}")
            write_atomically(path, mirror_path.read_bytes())
            log_info(f"A notebook cell wrote {path}.")
            saved_paths.append(path)
        return saved_paths

    def fingerprint_dependencies(
        self, accesses: Iterable[tuple[Path, bool]], source: str, mirror_root: Path, start_ns: int
    ) -> dict[str, str | None]:
        """Return a fingerprint by path, which is relative to `out` for a path below it.

        `accesses` holds (path, is_write). It lacks the reads of native code and subprocesses, so
        the user's files in report/ and any file that `source` names are dependencies too. An input
        that changed after `start_ns` gets a fingerprint that matches no content.
        """
        paths = {self._report}
        written_paths: set[Path] = set()
        for path, is_write in accesses:
            (written_paths if is_write else paths).add(_get_real_path(path, mirror_root))
        literals = re.findall(r"""(?=["']([^"'\n]+)["'])""", source) + source.split()
        candidates = (Path(os.path.normpath(self._report / literal)) for literal in literals)
        paths |= set(filter(os.path.isfile, candidates))
        paths |= set(self._list_user_paths(self._report))
        fingerprints = {}
        for path in filter(self._is_tracked, sorted(set(map(_get_source_path, paths)))):
            fingerprint = self._compute_fingerprint(path)
            is_input_file = fingerprint and path.is_file() and path not in written_paths
            if is_input_file and path.stat().st_ctime_ns > start_ns:
                fingerprint = MODIFIED_DURING_EXECUTION
            name = path.relative_to(self._out) if path.is_relative_to(self._out) else path
            fingerprints[str(name)] = fingerprint
        return fingerprints

    def has_changed_dependency(self, rendering_directory: Path) -> bool:
        """Return whether a fingerprint recorded in `rendering_directory` no longer matches."""
        if not (record_path := rendering_directory / NOTEBOOK_DEPENDENCIES).exists():
            return False
        return any(
            self._compute_fingerprint(self._out / name) != fingerprint
            for name, fingerprint in read_json(record_path)["fingerprints"].items()
        )

    def _compute_fingerprint(self, path: Path) -> str | None:
        """Digest a file's content or a directory's names. Return None for an unreadable path."""
        if path in self._directories or os.path.isdir(path):  # noqa: PTH112
            return compute_digest([child.name for child in self._list_children(path)])
        return compute_file_checksum(path) if os.access(path, os.R_OK) and path.is_file() else None

    def _list_children(self, directory: Path) -> list[Path]:
        return [
            path
            for path in sorted(directory.glob("*"))
            if not (UNTRACKED_NAME.fullmatch(path.name) or path in self._directories)
            and self._is_tracked(path)
        ]

    def _list_user_paths(self, directory: Path) -> Iterator[Path]:
        """Recurse, except into links and report/source, whose prose must not rerun the notebook."""
        data_directory = [self._report / "data"] if directory == self._report else []
        for path in [*self._list_children(directory), *data_directory]:
            if path != self._report / "source":
                yield path
                if path.is_dir() and not path.is_symlink():
                    yield from self._list_user_paths(path)

    def _is_published(self, path: Path) -> bool:
        if path.parent == self._report and any(fnmatch(path.name, name) for name in RESERVED_NAMES):
            return True
        is_listed = path.parent in self._directories and path.name in self._published_names
        return is_listed or path in self._tables

    def _is_tracked(self, path: Path) -> bool:
        """Exclude what the key covers, installed libraries, caches and kernel interfaces."""
        cache_directory = os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache"
        library_roots = (sys.prefix, sys.base_prefix, site.getusersitepackages(), cache_directory)
        roots: list[str | Path] = [
            PACKAGE_DIRECTORY,
            self._out / "results",
            "/proc",
            "/sys",
            "/dev",
        ]
        roots += [root for root in map(str, library_roots) if not self._out.is_relative_to(root)]
        return not (self._is_published(path) or any(map(path.is_relative_to, roots)))


def _get_mirror_path(path: Path, mirror_root: Path) -> Path:
    return mirror_root / path.relative_to("/")


def _get_real_path(path: Path, mirror_root: Path) -> Path:
    path = Path(os.path.normpath(path))
    return "/" / path.relative_to(mirror_root) if path.is_relative_to(mirror_root) else path


def _get_source_path(path: Path) -> Path:
    """An import opens only the bytecode of a module whose cache is current."""
    is_bytecode = path.parent.name == "__pycache__" and re.fullmatch(r"\w+\.[\w-]+\.pyc", path.name)
    return Path(source_from_cache(str(path))) if is_bytecode else path


def _walk_files(root: Path) -> Iterator[Path]:
    for directory, _, names in os.walk(root):
        yield from filter(os.path.isfile, (Path(directory, name) for name in names))
