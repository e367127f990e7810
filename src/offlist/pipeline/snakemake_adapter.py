"""All code that depends on Snakemake's internals: rules, targets, logging and command line.

They are not a public API, so review this file when the Snakefile's `min_version` changes.
"""

import json
import logging
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from offlist.pipeline.console import Console
from offlist.pipeline.plan import Job, Plan
from offlist.plumbing.errors import OfflistError

JOB_EVENTS = ("job_info", "job_finished", "job_error", "job_started", "progress", "shellcmd")
SUPPRESSED_PREFIXES = (
    "Select jobs",
    "Execute ",
    "Shutting down",
    "Exiting because",
    "Removing output",
    "RuleException",
    "WorkflowError",
)
FILE_TARGET_HINT = "Name a target, such as `pdf`, and not a file: --list-rules lists the targets."


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Print a user or OS error as one line, and exit.

    It calls `os._exit`, because Snakemake prints a traceback for any exception, even SystemExit.
    """
    try:
        yield
    except (OfflistError, OSError) as error:
        print(f"offlist: {error}", file=sys.stderr, flush=True)
        os._exit(1)


def check_invocation() -> None:
    """Reject an invocation that Snakemake would mishandle silently, or report with a traceback."""
    check_repeated_flags(sys.argv[1:])
    metadata_directory = Path(".snakemake")
    if (
        not os.access(metadata_directory if metadata_directory.exists() else ".", os.W_OK | os.X_OK)
        or metadata_directory.is_file()
    ):
        raise OfflistError(
            f"Snakemake cannot write its metadata to {metadata_directory.absolute()}. "
            "Pass a writable directory with --directory."
        )


def check_repeated_flags(arguments: list[str]) -> None:
    """Raise if the command-line `arguments` repeat --config or --configfile."""
    for flag, pattern in {"--config": "--config(=|$)|-C", "--configfile": "--configf"}.items():
        if sum(bool(re.match(pattern, argument)) for argument in arguments) > 1:
            raise OfflistError(
                f"Snakemake would keep only the last {flag}: give it once, with all its values."
            )


def plan_job(plan: Plan, rule: Any, **wildcards: Any) -> Job:
    """Evaluate the inputs, settings and outputs of `rule` for `wildcards`; add them to `plan`."""

    def resolve_value(value: Any) -> Any:
        return value(SimpleNamespace(**wildcards)) if callable(value) else value

    def resolve_paths(value: Any) -> list[Path]:
        resolved = resolve_value(value)
        if isinstance(resolved, str | Path):
            return [Path(resolved)]
        return [path for entry in resolved for path in resolve_paths(entry)]

    inputs, sources = resolve_paths(list(rule.input)), resolve_paths(rule.params.get("sources", []))
    outputs = [str(output).format(key="{key}", **wildcards) for output in rule.output]
    return plan.add_job(inputs, json.loads(resolve_value(rule.params.settings)), outputs, sources)


def get_requested_files(workflow: Any) -> set[Path]:
    """Return the static inputs of this invocation's targets.

    Call it from an input function: the targets are not known while the rules are parsed.
    """
    files = set()
    for target in workflow.dag_settings.targets or [workflow.default_target]:
        inputs = workflow.get_rule(target).input if workflow.is_rule(target) else [target]
        files |= {Path(path) for path in inputs if not callable(path)}
    return files


def ignore_incomplete_markers(workflow: Any) -> None:
    """Apply the profile's `ignore-incomplete` to --report, --delete-all-output and the like.

    Writes are atomic, so an output that exists is complete even if a killed run left its marker.
    """
    prepare_dag = workflow._prepare_dag

    def prepare_dag_ignoring_markers(*args: Any, **kwargs: Any) -> None:
        prepare_dag(*args, **kwargs)
        workflow.dag.ignore_incomplete = True

    workflow._prepare_dag = prepare_dag_ignoring_markers


def force_rule(workflow: Any, rule_name: str) -> None:
    """Act like --forcerun. Call it from an input function, when the DAG exists."""
    workflow.dag.forcerules.add(workflow.get_rule(rule_name))


class LogFilter(logging.Filter):
    """A filter on Snakemake's terminal handler that forwards job events to a `Console`."""

    def __init__(self, console: Console, logger: logging.Logger) -> None:
        super().__init__()
        self._console, self._is_quiet = console, False
        logging.raiseExceptions = False  # on a full disk, each record would print a traceback
        for handler in logger.handlers:
            is_file_handler = isinstance(handler, logging.FileHandler)
            if isinstance(handler, logging.StreamHandler) and not is_file_handler:
                handler.addFilter(self)

    def start(self, workflow: Any) -> None:
        """Start the console. Until this call, as in a dry run, Snakemake's output is unfiltered."""
        # By default a closed pipe raises BrokenPipeError, on which Snakemake's threads hang.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        output_settings = workflow.output_settings
        self._is_quiet = not (output_settings.verbose or output_settings.printshellcmds)
        self._console.start(live=self._is_quiet)

    def filter(self, record: logging.LogRecord) -> bool:
        """Forward the event in `record` to the console, and return whether to print the record."""
        event, fields = str(getattr(record, "event", "")), vars(record)
        if event == "run_info":
            self._console.set_planned_jobs(
                {rule: job_count for rule, job_count in fields["stats"].items() if rule != "total"}
            )
        elif event == "job_info":
            self._console.record_job_start(fields["jobid"], fields["rule_name"])
        elif event == "job_finished":
            self._console.record_job_finish(fields["job_id"])
        elif event == "job_error":
            log_path = (
                Path(str(fields["log"][0]).partition(" (check log")[0]) if fields["log"] else None
            )
            is_remote = bool(fields["aux"].get("external_jobid"))
            self._console.report_job_failure(
                fields["jobid"], log_path, fields.get("rule_msg") or "", is_remote
            )
        text = record.getMessage().strip()
        if "No rule to produce" in text:
            record.msg, record.args = f"{text}\n{FILE_TARGET_HINT}", None
        return not self._is_quiet or (
            bool(text) and not (event in JOB_EVENTS or text.startswith(SUPPRESSED_PREFIXES))
        )
