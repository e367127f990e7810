"""A job's settings and shell command, as templates for Snakemake to format."""

import json
import re
import shlex
import sys
from typing import Any

from offlist.pipeline.console import ERASE_LINE
from offlist.plumbing.log import DEBUG_PREFIX

OUTPUT_DIRECTORY_TEMPLATE = '"$(dirname -- {output[0]:q})"'


def serialize_settings(values: dict[str, Any]) -> str:
    """Return `values` as JSON, escaping braces in strings: Snakemake reads `{x}` as a wildcard."""

    def escape_braces(string_match: re.Match[str]) -> str:
        return string_match[0].replace("{", r"\u007b").replace("}", r"\u007d")

    return re.sub(r'"(?:[^"\\]|\\.)*"', escape_braces, json.dumps(values, default=str))


def command(
    *inputs: str,
    output: str | None = OUTPUT_DIRECTORY_TEMPLATE,
    params: tuple[str, ...] = (),
    **options: Any,
) -> str:
    """Return the shell command that runs a rule's `input.script` with its `params.settings`.

    The script's output goes to the rule's log and, except for debug lines, to the terminal.

    Args:
        *inputs: Names of the rule's inputs, each passed as the flag of that name.
        output: The template for `--output`, or None to omit the flag. The default is the
            directory of the rule's first output.
        params: Names of the rule's params, each passed as the flag of that name.
        **options: Flags with constant values. None omits the flag.
    """
    arguments = [
        _quote_literal(sys.executable),
        "-P -m offlist.pipeline.start_job {input.script:q}",
    ]
    arguments.append("--settings {params.settings:q}")
    arguments += [f"--{name} {{input.{name}:q}}" for name in inputs]
    arguments += [f"--{name} {{params.{name}:q}}" for name in params]
    arguments += [
        f"--{name}={_quote_literal(value)}" for name, value in options.items() if value is not None
    ]
    if output:
        arguments.append(f"--output {output}")
    erase_prefix = ERASE_LINE if sys.stderr.isatty() else ""
    debug_filter = _quote_literal(f"/^{re.escape(DEBUG_PREFIX.strip())} /d; s/^/{erase_prefix}/")
    return " ".join([*arguments, "2>&1 | tee {log:q} | sed", debug_filter])


def _quote_literal(value: Any) -> str:
    return shlex.quote(str(value)).replace("{", "{{").replace("}", "}}")
