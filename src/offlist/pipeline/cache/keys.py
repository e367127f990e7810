"""The cache key, which is the name of a job's directory under results/<stage>/.

It digests the job's code, its settings, the keys of the results that it reads and the content of
any other input. It excludes directory paths, timestamps, devices and labels.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from offlist.pipeline.cache.digests import compute_digest, compute_file_checksum
from offlist.pipeline.cache.source_code import compute_code_digest

KEY_PATTERN = "[0-9a-f]{16}"
KEY_GLOB = "[0-9a-f]" * 16


def is_cache_key(name: str) -> bool:
    """Return whether `name` has the form of a cache key."""
    return bool(re.fullmatch(KEY_PATTERN, name))


def is_source_file(path: Path) -> bool:
    """Return whether `path` is a Python module, which is hashed by its syntax tree."""
    return path.suffix == ".py"


def is_cached_result(path: Path) -> bool:
    """Return whether `path` is a job's output in results/<stage>/<key>/."""
    return is_cache_key(path.parent.name) and not is_source_file(path)


def compute_job_key(
    inputs: Iterable[Path], settings: Any = None, sources: Iterable[Path] = ()
) -> str:
    """Return a job's cache key, 16 hex digits.

    Args:
        inputs: Python modules, hashed with their imports; cached results, hashed by key and name;
            and other files, hashed by name and bytes.
        settings: Any value that can be serialized as JSON.
        sources: The user's files, hashed by name and bytes even if they are Python modules.
    """
    files = list(inputs)
    # A stable sort: the order of one stage's files matters, as it sets a table's row order.
    cached_results = sorted(
        filter(is_cached_result, files), key=lambda path: path.parent.parent.name
    )
    data_files = [path for path in files if not (is_cached_result(path) or is_source_file(path))]
    return compute_digest(
        compute_code_digest(*filter(is_source_file, files)),
        [(path.parent.name, path.name) for path in cached_results],
        sorted((path.name, compute_file_checksum(path)) for path in [*data_files, *sources]),
        settings,
    )
