"""Run Snakemake in a fork of a process that has already imported the libraries that it needs.

The imports take half of a dry run. Neither the fork server nor this module may import offlist,
because each run must import the copy in its own project. Jobs still start as new interpreters.
"""

import gc
import multiprocessing
import os
import runpy
import sys
from tempfile import NamedTemporaryFile

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "pydantic.main",
        "pytest",  # each fork imports the parent's __main__
        "smart_open",
        "snakemake.cli",
        "snakemake.report.html_reporter",
        "snakemake_executor_plugin_slurm",
        "yte",
    ]
)


def run_forked_snakemake(directory, arguments, environment_overrides):
    """Return the exit code and the merged stdout and stderr of `snakemake *arguments`."""
    environment = os.environ | environment_overrides
    with NamedTemporaryFile("r") as output_file:
        process = CONTEXT.Process(
            target=execute_snakemake, args=(directory, arguments, environment, output_file.name)
        )
        process.start()
        process.join()
        return process.exitcode, output_file.read()


def execute_snakemake(directory, arguments, environment, output_path):
    gc.freeze()  # a collection would write to, and so copy, every page of the fork server
    gc.set_threshold(50_000)
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    output_descriptor = os.open(output_path, os.O_WRONLY | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output_descriptor, stream.fileno())
    sys.argv[1:] = map(str, arguments)
    runpy.run_module("snakemake", run_name="__main__", alter_sys=True)
