"""Resolving an expression of a module to a qualified name, from the syntax tree alone."""

import ast
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path

from offlist.pipeline.cache.source_code import parse_module
from offlist.plumbing.bundle import PACKAGE_DIRECTORY


def get_module_name(path: Path) -> str:
    """Return the dotted name of the package's source file `path`."""
    return ".".join(path.resolve().relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts)


def find_defining_module(qualified_name: str) -> Path | None:
    """Return the package's file for the longest prefix of `qualified_name` that is a module."""
    while qualified_name := qualified_name.rpartition(".")[0]:
        if path := _find_module_file(qualified_name):
            return path
    return None


def walk_module_scope(node: ast.AST) -> Iterator[ast.stmt]:
    """Yield the statements that bind module-level names, including those under `if` and `try`."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, ast.expr | ast.FunctionDef | ast.ClassDef):
            yield from walk_module_scope(child)


def get_assigned_names(statement: ast.Assign | ast.AnnAssign) -> list[str]:
    """Return the plain names that `statement` binds, without those of unpacking targets."""
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    return [target.id for target in targets if isinstance(target, ast.Name)]


def resolve_expression(node: ast.expr | None, path: Path, visited: tuple[str, ...] = ()) -> str:
    """Follow imports, aliases and re-exports in the module `path`. A call appends "()".

    Return "" if `node` is not a name, an attribute or a call that resolves.
    """
    match node:
        case ast.Name(name):
            return _resolve_global(name, path, visited)
        case ast.Attribute(value, name) if parent := resolve_expression(value, path, visited):
            return _resolve_attribute(parent, name, visited)
        case ast.Call(function) if callee := resolve_expression(function, path, visited):
            return f"{callee}()"
    return ""


def _resolve_attribute(parent: str, name: str, visited: tuple[str, ...]) -> str:
    return _resolve_export(parent, name, visited) or f"{parent}.{name}"


def _resolve_export(module: str, name: str, visited: tuple[str, ...]) -> str:
    path = _find_module_file(module)
    return _resolve_global(name, path, visited) if path else ""


def _find_module_file(module: str) -> Path | None:
    stem = PACKAGE_DIRECTORY.parent.joinpath(*module.split("."))
    return next(filter(Path.is_file, (stem / "__init__.py", stem.parent / f"{stem.name}.py")), None)


def _resolve_global(name: str, path: Path, visited: tuple[str, ...]) -> str:
    module = get_module_name(path)
    if (local_name := f"{module}.{name}") in visited:
        return ""
    visited = (*visited, local_name)
    for statement in reversed(list(walk_module_scope(parse_module(path)))):
        match statement:
            case ast.FunctionDef() | ast.ClassDef() if statement.name == name:
                return local_name
            case ast.Assign() | ast.AnnAssign() if name in get_assigned_names(statement):
                return resolve_expression(statement.value, path, visited)
            case ast.Import(aliases):
                for alias in aliases:
                    if (alias.asname or alias.name.partition(".")[0]) == name:
                        return alias.name if alias.asname else name
            case ast.ImportFrom(source, aliases, level):
                parent = resolve_name("." * level + (source or ""), module.rpartition(".")[0])
                for alias in aliases:
                    if (alias.asname or alias.name) == name:
                        return _resolve_attribute(parent, alias.name, visited)
                    if alias.name == "*" and (export := _resolve_export(parent, name, visited)):
                        return export
    return ""
