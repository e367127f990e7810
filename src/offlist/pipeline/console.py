"""Terminal output of a run: progress, job failures and the final verdicts."""

import json
import sys
import textwrap
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

from offlist.plumbing.log import log_info

ERASE_LINE = "\x1b[K"
# Without a terminal, print a status line per 1/STATUS_LINE_COUNT of the work, at a limited rate.
STATUS_LINE_COUNT, MIN_STATUS_INTERVAL_SECONDS = 20, 5
CHAPTER_TARGETS = {"all", "chapter", "pdf", "arxiv"}
VERDICT_TARGETS = {*CHAPTER_TARGETS, "figures", "docx"}


class Console:
    """Progress display that is driven by Snakemake's job events.

    Args:
        cost_estimates: By rule, a job's approximate relative duration. The default is 1.
        report_directory: The directory of claims.json and chapter.pdf.
    """

    def __init__(self, cost_estimates: Mapping[str, float], report_directory: Path) -> None:
        self._cost_estimates, self._report_directory = cost_estimates, report_directory
        self._planned_counts: Mapping[str, int] = {}
        self._running_jobs: dict[int, tuple[str, float]] = {}
        self._durations: dict[str, list[float]] = defaultdict(list)
        self._is_live, self._finished_event = False, threading.Event()

    def set_planned_jobs(self, jobs_by_rule: Mapping[str, int]) -> None:
        """Set the number of jobs that each rule will run."""
        self._planned_counts = jobs_by_rule

    def start(self, live: bool) -> None:
        """Start the timer. If `live` is false, print nothing but the final summary."""
        self._previous_verdicts, self._is_live = self._read_verdicts(), live
        self._start_time, self._last_status = time.monotonic(), (0.0, time.monotonic())
        if live and sys.stderr.isatty():
            threading.Thread(target=self._redraw_status, daemon=True).start()

    def record_job_start(self, job_id: int, rule: str) -> None:
        """Record the rule and the start time of the job `job_id`."""
        self._running_jobs[job_id] = rule, time.monotonic()

    def record_job_finish(self, job_id: int) -> None:
        """Record the duration of the job `job_id`, and print a status line if one is due."""
        if job_id in self._running_jobs:
            rule, start_time = self._running_jobs.pop(job_id)
            self._durations[rule].append(time.monotonic() - start_time)
        if self._is_live and not sys.stderr.isatty():
            self._print_status_if_due()

    def report_job_failure(
        self, job_id: int, log_path: Path | None, message: str, is_remote: bool
    ) -> None:
        """Print the failed job's rule, its `log_path` and Snakemake's `message`.

        A remote job's output does not reach the terminal, so its last log line is printed too.
        """
        if not self._is_live or job_id not in self._running_jobs:
            return
        rule, _ = self._running_jobs.pop(job_id)
        lines = (
            log_path.read_text(errors="replace").splitlines()
            if log_path and log_path.is_file()
            else []
        )
        cause = message or ("" if lines else "It may have run out of memory or disk.")
        if is_remote:
            cause = " ".join([*lines[-1:], cause])
        self._print_line(
            f"{rule} failed; see {log_path or '.snakemake/log'}. {cause[:600]}".strip()
        )

    def estimate_progress(self) -> tuple[float, str]:
        """Return the estimated fraction of the work that is done, and a status line."""
        # Copy both mappings, because another thread modifies them.
        now, running_jobs = time.monotonic(), list(self._running_jobs.values())
        durations = {
            rule: list(rule_durations) for rule, rule_durations in list(self._durations.items())
        }
        elapsed_seconds = sum(map(sum, durations.values()))
        completed_cost = sum(
            self._cost_estimates.get(rule, 1) * len(durations[rule]) for rule in durations
        )
        seconds_per_cost = elapsed_seconds / completed_cost if elapsed_seconds else 1

        def estimate_duration(rule: str) -> float:
            if rule in durations:
                return sum(durations[rule]) / len(durations[rule])
            return seconds_per_cost * self._cost_estimates.get(rule, 1)

        remaining_seconds = sum(
            estimate_duration(rule) * max(0, job_count - len(durations.get(rule, ())))
            for rule, job_count in self._planned_counts.items()
        )
        remaining_seconds -= sum(
            min(now - start_time, 0.9 * estimate_duration(rule))
            for rule, start_time in running_jobs
        )
        elapsed_seconds += sum(now - start_time for _, start_time in running_jobs)
        fraction_done = elapsed_seconds / (elapsed_seconds + max(remaining_seconds, 0) or 1)
        line = f"{sum(map(len, durations.values()))} of {sum(self._planned_counts.values())} jobs"
        if fraction_done and durations:
            eta_seconds = (now - self._start_time) * (1 - fraction_done) / fraction_done
            line += (
                f", about {eta_seconds / 60:.0f} min left"
                if eta_seconds > 90
                else f", about {eta_seconds:.0f} s left"
            )
        if running_jobs:
            line += f": {', '.join(Counter(rule for rule, _ in running_jobs))}"
        return fraction_done, line

    def finish(self, succeeded: bool) -> None:
        """Stop the display. After a successful render, print the verdicts and their changes."""
        self._finished_event.set()
        if not succeeded or not VERDICT_TARGETS & self._durations.keys():
            return
        previous_verdicts, verdicts, claims_by_verdict = (
            self._previous_verdicts,
            self._read_verdicts(),
            defaultdict(list),
        )
        for claim_id, verdict in verdicts.items():
            claims_by_verdict[verdict].append(claim_id)
        for verdict, claim_ids in claims_by_verdict.items():
            line = f"{verdict} ({len(claim_ids)}): {', '.join(claim_ids)}"
            self._print_line(textwrap.fill(line, 100, subsequent_indent="  "))
        changed_ids = [
            claim_id
            for claim_id in verdicts
            if previous_verdicts.get(claim_id, verdicts[claim_id]) != verdicts[claim_id]
        ]
        for claim_id in changed_ids:
            self._print_line(
                f"Changed since the last run: {claim_id}, "
                f"from {previous_verdicts[claim_id]} to {verdicts[claim_id]}."
            )
        if previous_verdicts and not changed_ids:
            self._print_line("No verdict has changed since the last run.")
        if CHAPTER_TARGETS & self._durations.keys():
            self._print_line(f"The chapter: {self._report_directory / 'chapter.pdf'}")

    def _redraw_status(self) -> None:
        while not self._finished_event.wait(0.5):
            print(
                f"{ERASE_LINE}{self.estimate_progress()[1][:79]}",
                end="\r",
                file=sys.stderr,
                flush=True,
            )

    def _print_status_if_due(self) -> None:
        (fraction_done, line), (last_fraction, last_time) = (
            self.estimate_progress(),
            self._last_status,
        )
        if (
            abs(fraction_done - last_fraction) >= 1 / STATUS_LINE_COUNT
            and time.monotonic() - last_time >= MIN_STATUS_INTERVAL_SECONDS
        ):
            self._last_status = fraction_done, time.monotonic()
            log_info(line[:100])

    def _print_line(self, text: str) -> None:
        log_info(ERASE_LINE + text if sys.stderr.isatty() else text)

    def _read_verdicts(self) -> dict[str, str]:
        try:
            claims = json.loads((self._report_directory / "claims.json").read_bytes())
            return {claim["id"]: claim["verdict"].replace("_", " ") for claim in claims}
        except (OSError, ValueError, LookupError, TypeError):  # the run will replace the file
            return {}
