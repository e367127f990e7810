"""Command latency: the default run, a no-op run, a prose edit and --help."""

import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.timing import Row, time_alternately, time_call
from benchmarks.workload import Workload


def run_command(directory: Path, *command: str) -> str:
    """Run `command` in `directory`, and return its stdout and stderr."""
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True)
    return process.stdout + process.stderr


def benchmark_commands(workload: Workload) -> Iterator[Row]:
    """Time the commands in a temporary copy of the project."""
    with TemporaryDirectory() as temporary_directory:
        project = workload.copy_project(Path(temporary_directory, "project"))
        empty_project = Path(temporary_directory, "empty")
        empty_project.mkdir()
        (empty_project / "Snakefile").write_text("rule all:\n    input: 'Snakefile'\n")

        def run_snakemake(*arguments: str) -> str:
            return run_command(project, "snakemake", *arguments, *workload.snakemake_arguments)

        def edit_and_render() -> str:
            with (project / "report/source/chapter.md").open("a") as source:
                source.write("\nOne more sentence.\n")
            return run_snakemake("pdf")

        cold_seconds, _ = time_call(partial(run_snakemake, "--cores", "8"))
        yield Row("the default run, cold, `--cores 8`", "–", None, cold_seconds, "one run")

        (empty_seconds, noop_seconds, help_seconds), (_, noop_output, _) = time_alternately(
            partial(run_command, empty_project, "snakemake", "--cores", "1"),
            run_snakemake,
            partial(run_command, project, "offlist", "--help"),
            round_count=workload.round_count,
        )
        (edit_seconds,), (edit_output,) = time_alternately(
            edit_and_render, round_count=workload.round_count
        )
        assert "up to date" in noop_output, noop_output
        assert "The chapter reports" in edit_output, edit_output
        yield Row("a no-op run", "an empty Snakemake workflow", empty_seconds, noop_seconds)
        yield Row("the PDF after a prose edit", "–", None, edit_seconds)
        yield Row("`offlist --help`", "–", None, help_seconds)
