"""A penalty's parameters and description, read from its source: importing it would load torch."""

import ast
import re
from typing import Any

from offlist.pipeline.cache.source_code import parse_module
from offlist.plumbing.bundle import PACKAGE_DIRECTORY


def list_penalties() -> list[str]:
    """Return the sorted names of the public modules in `offlist.penalties`."""
    return sorted(path.stem for path in (PACKAGE_DIRECTORY / "penalties").glob("[!_]*.py"))


def _find_penalty_function(name: str) -> ast.FunctionDef | None:
    body = parse_module(PACKAGE_DIRECTORY / f"penalties/{name}.py").body
    return next(
        (node for node in body if isinstance(node, ast.FunctionDef) and node.name == "penalty"),
        None,
    )


def get_penalty_parameters(name: str) -> dict[str, str | None]:
    """Return the parameters of the penalty `name` that follow the batch and the generator.

    Each maps to the source text of its default, or to None if it is required.
    """
    if not (function := _find_penalty_function(name)):
        return {}
    signature = function.args
    defaults = (
        [None] * (len(signature.args) - len(signature.defaults))
        + signature.defaults
        + signature.kw_defaults
    )
    pairs = list(zip(signature.args + signature.kwonlyargs, defaults, strict=True))[2:]
    return {argument.arg: ast.unparse(default) if default else None for argument, default in pairs}


def describe_penalty(name: str, parameters: dict[str, Any]) -> str:
    """Return the first docstring paragraph of the penalty `name`, or else its name.

    Each {parameter} in it is replaced by its value in `parameters`, or by its default.
    """
    function, values = _find_penalty_function(name), get_penalty_parameters(name) | parameters
    template = (function and ast.get_docstring(function)) or name.replace("_", " ")
    description = re.sub(
        r"\{(\w+)\}", lambda match: str(values.get(match[1], match[0])), template.split("\n\n")[0]
    )
    return " ".join(description.split()).removesuffix(".")
