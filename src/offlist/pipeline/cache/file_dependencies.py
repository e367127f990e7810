"""The files that a user's energy depends on: declared in `depends_on`, or opened by Python."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from offlist.pipeline.cache.digests import compute_digest, compute_file_checksum
from offlist.plumbing.errors import OfflistError

# For each active `track_reads` context, innermost last: the paths that were opened for reading.
_read_path_stack: list[set[str]] = []


@cache
def _install_audit_hook() -> None:
    """Install the hook that records reads. It is cached, because hooks cannot be removed."""

    def record_read(event: str, arguments: tuple[Any, ...]) -> None:
        is_tracked_read = (
            event == "open" and _read_path_stack and not set(arguments[1] or "w") & set("wax+")
        )
        if is_tracked_read and isinstance(arguments[0], str | Path):
            _read_path_stack[-1].add(str(arguments[0]))

    sys.addaudithook(record_read)


def list_declared_files(depends_on: Iterable[str | Path]) -> list[Path]:
    """Expand each directory of `depends_on` to the files below it, without bytecode."""
    paths = (path for root in map(Path, depends_on) for path in (root, *sorted(root.rglob("*"))))
    return [path for path in paths if path.is_file() and path.suffix != ".pyc"]


class FileDependencies:
    """Checksums of the files that an energy depends on.

    Args:
        declared: The files and directories of `depends_on`.

    Attributes:
        checksums: By absolute path, the checksum of each tracked file when it was first read.
        declared_digest: A digest of the paths and contents of the declared files.
    """

    def __init__(self, declared: Iterable[str] = ()) -> None:
        _install_audit_hook()
        self.checksums: dict[str, str] = {}
        self._declared_paths = list(map(Path, declared))
        self._initial_stats = self._stat_declared_files()
        self.declared_digest = compute_digest(
            [(str(path), compute_file_checksum(path)) for path in self._initial_stats]
        )

    def check_declared_files(self) -> None:
        """Raise if a declared file was added, removed or modified since construction."""
        if self._stat_declared_files() != self._initial_stats:
            raise OfflistError("A file of `depends_on` changed during the scan: start it again.")

    def _stat_declared_files(self) -> dict[Path, tuple[int, int]]:
        """Return each file's (size, ctime), which is cheap enough to check at every position."""
        files = list_declared_files(self._declared_paths)
        return {path: (path.stat().st_size, path.stat().st_ctime_ns) for path in files}

    @contextmanager
    def track_reads(self) -> Iterator[None]:
        """Add the files that are read or imported inside this context to `checksums`."""
        preloaded_modules = set(sys.modules)
        _read_path_stack.append(read_paths := set())
        try:
            yield
        finally:
            _read_path_stack.pop()
        new_modules = (sys.modules[name] for name in set(sys.modules) - preloaded_modules)
        read_paths |= {
            vars(module).get("__file__") or ""
            for module in new_modules
            if hasattr(module, "__dict__")
        }
        for path in (Path(name).absolute() for name in read_paths):
            is_persistent = path.suffix != ".pyc" and path.parts[1:2] not in [("proc",), ("sys",)]
            if is_persistent and str(path) not in self.checksums and path.is_file():
                self.checksums[str(path)] = compute_file_checksum(path)


def are_files_unchanged(checksums: dict[str, str]) -> bool:
    """Return whether each path in `checksums` is a file that still has that checksum."""
    return all(
        Path(name).is_file() and compute_file_checksum(Path(name)) == checksums[name]
        for name in checksums
    )
