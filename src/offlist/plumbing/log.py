"""Line-based logging, which stays readable when jobs share a terminal or write to a file."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")
PROGRESS_INTERVAL_SECONDS = 10
DEBUG_PREFIX = "... "


def log_info(message: str) -> None:
    """Print `message` to stderr."""
    print(message, file=sys.stderr, flush=True)


def log_debug(message: str) -> None:
    """Print `message` with `DEBUG_PREFIX`, so that the workflow shows it only in the job's log."""
    log_info(DEBUG_PREFIX + message)


def track_progress(items: Sequence[Item], label: str) -> Iterator[Item]:
    """Yield `items`, periodically logging `label`, the fraction done and the time remaining."""
    start_time = last_log_time = time.monotonic()
    for done_count, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if now - last_log_time >= PROGRESS_INTERVAL_SECONDS:
            remaining_seconds = (now - start_time) / done_count * (len(items) - done_count)
            log_debug(f"{label}: {done_count / len(items):.0%}, {remaining_seconds:.0f} s left")
            last_log_time = now
