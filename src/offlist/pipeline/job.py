"""The runner of every job script. It derives the command line from a function's signature.

- A `Path` or `list[Path]` parameter is an input, such as `--models FILE...`.
- A keyword-only parameter is an option that is not in the cache key, such as `--threads`.
- Any other parameter is a setting, which is read from `--settings` under its name.
- The function writes to its parameter `output`, or returns `Files` for the directory `--output`.
"""

import argparse
import errno
import gc
import inspect
import json
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from pydantic import create_model

from offlist.pipeline.cache.digests import compute_checksum, compute_file_checksum
from offlist.pipeline.cache.keys import compute_job_key, is_cache_key, is_source_file
from offlist.pipeline.cache.source_code import clear_source_cache
from offlist.plumbing.errors import DISK_FULL_MESSAGE, FormatFailure, OfflistError
from offlist.plumbing.files import (
    FORMAT_VERSION,
    RENDER_RECORD_NAME,
    serialize_json,
    write_atomically,
)
from offlist.plumbing.log import log_debug
from offlist.plumbing.schema import Section, read_yaml, validate_settings

# By file name, the content.
Files = dict[str, Any]
INPUT_TYPES = (Path, list[Path])
# Allocations between garbage collections. Rendering creates many small objects and no large tensor.
RENDER_GC_THRESHOLD = 50_000


class JobInvocation(NamedTuple):
    """The job function's name, and the arguments that determine its cache key."""

    name: str
    inputs: list[Path]
    settings: dict[str, Any]
    sources: list[Path]

    def compute_key(self) -> str:
        """Return the cache key of this invocation."""
        return compute_job_key(self.inputs, self.settings, self.sources)


def run_job(
    job_function: Callable[..., Any],
    serialize_result: Callable[[JobInvocation, Any], Files] = lambda invocation, files: files or {},
) -> None:
    """Parse `sys.argv`, call `job_function` and write its output files.

    A user error, an OS error or exhausted memory ends the process with a one-line message.

    Args:
        job_function: The job. Its signature defines the command line; see the module's docstring.
        serialize_result: Converts the invocation and the job's return value to `Files`.
    """
    gc.freeze()  # objects created by imports are permanent, so exclude them from collection
    gc.enable()
    parameters = inspect.signature(job_function).parameters
    cli_arguments = vars(_build_parser(job_function).parse_args())
    output, settings_argument = cli_arguments.get("output"), cli_arguments["settings"]
    try:
        settings = _parse_settings(settings_argument)
        inputs = [Path(sys.argv[0]), *cli_arguments["code"]]
        for name in filter(lambda name: _is_input(parameters[name]), parameters):
            inputs += (
                cli_arguments[name]
                if isinstance(cli_arguments[name], list)
                else [cli_arguments[name]]
            )
        invocation = JobInvocation(
            job_function.__name__, inputs, settings, cli_arguments["sources"]
        )
        _check_cache_key(invocation, output)
        fields: Any = {
            name: (
                parameter.annotation,
                ... if parameter.default is parameter.empty else parameter.default,
            )
            for name, parameter in parameters.items()
        }
        values = {
            name: value for name, value in (settings | cli_arguments).items() if name in fields
        }
        arguments = validate_settings(create_model("Arguments", __base__=Section, **fields), values)
        source_checksums = {path: compute_file_checksum(path) for path in invocation.sources}
        result = job_function(**dict(arguments))
        if output and "output" in parameters:
            _discard_if_sources_changed(output, source_checksums)
        if output and (files := serialize_result(invocation, result)):
            # The job reads prose and imports some modules lazily, so they may have changed.
            clear_source_cache()
            _check_cache_key(invocation, output)
            for name, content in files.items():
                write_atomically(output / name, content)
    except OfflistError as error:
        _exit_with_error(str(error), error.__cause__)
    except MemoryError as error:
        _exit_with_error(f"Out of memory. {error}".strip(), error)
    except OSError as error:
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        _exit_with_error(f"{DISK_FULL_MESSAGE} ({error})" if is_disk_full else str(error), error)


def _exit_with_error(message: str, cause: BaseException | None) -> NoReturn:
    """Write the traceback of `cause` to the job's log, and `message` to the terminal too."""
    if cause:
        for line in "".join(traceback.format_exception(cause)).splitlines():
            log_debug(line)
    sys.exit(f"offlist: {message}")


def _parse_settings(text: str) -> dict[str, Any]:
    if not text.startswith("{"):
        return read_yaml(Path(text))
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise OfflistError(
            f"--settings must be JSON or a YAML file, got {text!r}: {error}"
        ) from None


def _discard_if_sources_changed(output: Path, source_checksums: dict[Path, str]) -> None:
    """Delete `output` and raise if a source changed: the job may have read either version."""
    for path, checksum in source_checksums.items():
        if not path.is_file() or compute_file_checksum(path) != checksum:
            output.unlink(missing_ok=True)
            raise OfflistError(f"{path} changed while {output} was computed: start the run again.")


def run_render_job(job_function: Callable[..., Files]) -> None:
    """Run a rendering job, and write record.json with its input and output checksums.

    Publishing verifies the files against that record.
    """
    gc.set_threshold(RENDER_GC_THRESHOLD)
    run_job(job_function, _add_render_record)


def _add_render_record(invocation: JobInvocation, files: Files) -> Files:
    failure_causes = {
        name: file.cause for name, file in files.items() if isinstance(file, FormatFailure)
    }
    files = files | dict.fromkeys(failure_causes, b"")  # Snakemake expects every output
    record = {
        "refused": failure_causes,
        "format_version": FORMAT_VERSION,
        "checksums": {name: compute_checksum(content) for name, content in files.items()},
        "inputs": {
            path.name: compute_file_checksum(path)
            for path in invocation.inputs
            if not is_source_file(path)
        },
    }
    return files | {RENDER_RECORD_NAME: serialize_json(record)}


def _check_cache_key(invocation: JobInvocation, output: Path | None) -> None:
    """Raise if `output` is under another job's cache key. A path without a key passes."""
    path_keys = (
        [name for name in (output.name, output.parent.name) if is_cache_key(name)] if output else []
    )
    if path_keys and path_keys[0] != (job_key := invocation.compute_key()):
        raise OfflistError(
            f"Cache key mismatch for {output}: expected {path_keys[0]}, computed {job_key} "
            "from the job's code, inputs and settings. If a file changed after the run began, "
            "start the run again."
        )


def _is_input(parameter: inspect.Parameter) -> bool:
    is_option = parameter.kind == parameter.KEYWORD_ONLY
    return parameter.annotation in INPUT_TYPES and parameter.name != "output" and not is_option


def _build_parser(job_function: Callable[..., Any]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    signature, setting_names = inspect.signature(job_function), []
    for name, parameter in signature.parameters.items():
        options: Any = {
            "required": parameter.default is parameter.empty,
            "default": parameter.default,
        }
        if parameter.annotation in INPUT_TYPES:
            options |= {"type": Path, "nargs": None if parameter.annotation is Path else "*"}
        elif parameter.kind != parameter.KEYWORD_ONLY:
            setting_names.append(name)
            continue
        parser.add_argument(f"--{name}", **options)
    if "output" not in signature.parameters and signature.return_annotation is not None:
        parser.add_argument("--output", type=Path, required=True, help="the output directory")
    help_text = f"a YAML file, or JSON; this job reads {', '.join(setting_names) or 'no key'}"
    parser.add_argument("--settings", default="{}", help=help_text)
    for name, help_text in {
        "code": "modules imported dynamically",
        "sources": "the user's files",
    }.items():
        parser.add_argument(
            f"--{name}",
            type=Path,
            nargs="*",
            default=[],
            help=f"{help_text}, to include in the cache key",
        )
    return parser
