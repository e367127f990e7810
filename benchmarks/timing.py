"""Paired timings, their table, and the time and peak memory of one command."""

import os
import subprocess
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

TABLE_HEADER = (
    "| Benchmark | Reference | Reference time | Our time | Speed-up | Note |\n"
    "|:--|:--|--:|--:|--:|:--|"
)


class Row(NamedTuple):
    """One comparison; `str` formats it as a Markdown table row."""

    name: str
    reference: str
    reference_seconds: float | None
    seconds: float
    note: str = ""

    def __str__(self) -> str:
        reference_time = speedup = "–"
        if self.reference_seconds:
            reference_time = _format_duration(self.reference_seconds)
            speedup = f"{self.reference_seconds / self.seconds:.1f}×"
        our_time = _format_duration(self.seconds)
        cells = (self.name, self.reference, reference_time, our_time, speedup, self.note)
        return f"| {' | '.join(cells)} |"


def _format_duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def print_table(rows: Iterable[Row]) -> None:
    """Print a Markdown table, each row as soon as it is measured."""
    print(TABLE_HEADER)
    for row in rows:
        print(row, flush=True)


def time_call(function: Callable[[], Any]) -> tuple[float, Any]:
    """Return the wall-clock seconds of `function()`, and its result."""
    start_time = time.perf_counter()
    result = function()
    return time.perf_counter() - start_time, result


def time_wall_and_cpu(function: Callable[[], Any]) -> tuple[float, float, Any]:
    """Return the wall-clock and the CPU seconds of `function()`, and its result.

    On one thread the two agree, unless other processes compete for the core.
    """
    start_time = time.process_time()
    seconds, result = time_call(function)
    return seconds, time.process_time() - start_time, result


def time_alternately(
    *functions: Callable[[], Any], round_count: int
) -> tuple[list[float], list[Any]]:
    """Call `functions` in turn, for one warm-up round and then `round_count` timed rounds.

    Returns each function's median seconds, and its result from the warm-up. If `round_count` is 0,
    the seconds are those of the warm-up.
    """
    warmup_seconds, results = zip(*map(time_call, functions), strict=True)
    rounds = [[time_call(function)[0] for function in functions] for _ in range(round_count)]
    seconds_by_function = zip(*(rounds or [warmup_seconds]), strict=True)
    return [median(seconds) for seconds in seconds_by_function], list(results)


def measure_command(directory: Path, *command: str) -> str:
    """Run `command` in `directory`; return its time and its largest process's peak memory."""
    streams: Any = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    seconds, (_, status, usage) = time_call(
        lambda: os.wait4(subprocess.Popen(command, cwd=directory, **streams).pid, 0)
    )
    assert status == 0, f"{command} exited with {os.waitstatus_to_exitcode(status)}, expected 0"
    return format_usage(seconds, usage.ru_maxrss)


def format_usage(seconds: float, kilobytes: int) -> str:
    """Format a time and a peak memory as one table cell."""
    return f"{seconds:.{1 + (seconds < 1)}f} s, {kilobytes / 1024:,.0f} MB"
