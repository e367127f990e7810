"""Setup of the `out` directory and the jobs' environment, before the first job."""

import os
import shutil
from pathlib import Path

from offlist.pipeline.cache.keys import KEY_GLOB
from offlist.pipeline.publishing.manifest import HISTORY_FILE_NAME
from offlist.plumbing.errors import DISK_FULL_MESSAGE, OfflistError
from offlist.plumbing.files import add_to_gitignore

MIN_FREE_BYTES = 20_000_000
GITIGNORE_PATTERNS = (
    f"/*/{KEY_GLOB}/",
    "/logs/",
    "/benchmarks/",
    "/lock",
    "/*.lock",
    f"/{HISTORY_FILE_NAME}",
)
JOB_ENVIRONMENT = {
    # Jobs free and reallocate the same large tensors at every step; let glibc keep that memory.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
    # oneDNN and torch cache a kernel per matrix shape, and certified search uses thousands.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "128",
    "LRU_CACHE_CAPACITY": "128",
}


def lock_output_directory(out: Path) -> object:
    """Create and lock the directory `out`, and return the lock, which the caller must keep alive.

    Unlike Snakemake's lock, it is released when the process ends, even in a crash.
    """
    from filelock import FileLock, Timeout

    try:
        out.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(out).free < MIN_FREE_BYTES:
            raise OfflistError(DISK_FULL_MESSAGE)
        # The whole corpus can be decoded from the tokens.
        add_to_gitignore(out / "results", *GITIGNORE_PATTERNS)
        lock = FileLock(out / "results/lock", timeout=0)
        lock.acquire()
    except Timeout:
        raise OfflistError(
            f"Another run is writing to {out}: wait for it, or choose another `out`."
        ) from None
    except OSError as error:
        raise OfflistError(
            f"Config key `out` is {str(out)!r}: {error}. Expected a writable directory."
        ) from error
    return lock


def set_job_environment() -> None:
    """Add `JOB_ENVIRONMENT` to `os.environ`, without overriding variables that are set."""
    os.environ.update(JOB_ENVIRONMENT | dict(os.environ))
