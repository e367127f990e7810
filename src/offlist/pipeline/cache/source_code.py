"""Digests of a module and its transitive imports. The source is parsed, never imported."""

import ast
import os
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from offlist import MODULE_BY_PUBLIC_NAME
from offlist.pipeline.cache.digests import compute_digest
from offlist.pipeline.cache.unhashed_modules import is_unhashed_module
from offlist.plumbing.bundle import PACKAGE_DIRECTORY
from offlist.plumbing.errors import OfflistError

# The functions of `offlist.plumbing.log` whose literal text is excluded from digests.
LOG_FUNCTIONS = ("log_info", "log_debug")


@cache
def parse_module(path: Path) -> ast.Module:
    """Return the syntax tree of the file at `path`. A syntax error raises `OfflistError`."""
    try:
        return _parse_source(path.read_bytes())
    except SyntaxError as error:
        raise OfflistError(f"{path}, line {error.lineno}: {error.msg}.") from None


@cache
def _parse_source(source: bytes) -> ast.Module:
    """Cached by content, so that an unchanged file is not parsed again after a cache reset."""
    return ast.parse(source)


def is_unhashed(path: Path) -> bool:
    """Return whether cache keys exclude the file `path`. `offlist/__init__.py` only re-exports."""
    if not path.is_relative_to(PACKAGE_DIRECTORY):
        return False
    module_name = ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts)
    return module_name == "offlist.__init__" or is_unhashed_module(module_name)


@cache
def find_hashed_modules(*entry_paths: Path) -> list[Path]:
    """Return `entry_paths` and their transitive imports, stopping at unhashed modules."""
    module_paths = list(dict.fromkeys(entry_path.resolve() for entry_path in entry_paths))
    for path in module_paths:
        module_paths += [
            module
            for module in find_imports(path)
            if not (module in module_paths or is_unhashed(module))
        ]
    return module_paths


def compute_code_digest(*entry_paths: Path) -> str:
    """Return one digest of all modules that `find_hashed_modules` finds for `entry_paths`."""
    return compute_digest(sorted(map(compute_module_digest, find_hashed_modules(*entry_paths))))


@cache
def compute_module_digest(path: Path) -> str:
    """Return a digest of the syntax tree of the module at `path`.

    It ignores comments, docstrings, formatting, the text of error and log messages, and imports
    from unhashed modules.
    """
    return _compute_tree_digest(parse_module(path))


@cache
def _compute_tree_digest(tree: ast.Module) -> str:
    return compute_digest(_serialize_node(tree))


def clear_source_cache() -> None:
    """Clear the caches that are keyed by path, so that the next digest reads the files again."""
    for cached_function in (
        parse_module,
        find_hashed_modules,
        compute_module_digest,
        find_imports,
        _find_module_files,
        _find_search_roots,
    ):
        cached_function.cache_clear()


def _serialize_node(node: Any) -> str:
    """Serialize `node`. Unlike `ast.dump`, omit the empty fields and strings of newer Pythons."""
    if isinstance(node, list):
        return f"[{''.join([_serialize_node(item) for item in node])}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    match node:
        case ast.Expr(ast.Constant(str())):
            return ""
        case ast.ImportFrom(str(module)) if is_unhashed_module(module):
            return ""
        case ast.Raise(ast.Call(error)):
            return f"Raise({_serialize_node(error)})"
        case ast.Expr(ast.Call(ast.Name(name), [ast.Constant()])) if name in LOG_FUNCTIONS:
            return ""
        case ast.Expr(ast.Call(ast.Name(name), [ast.JoinedStr(parts)])) if name in LOG_FUNCTIONS:
            # Interpolated expressions are evaluated, and could have side effects.
            values = (part.value for part in parts if isinstance(part, ast.FormattedValue))
            return "".join(map(_serialize_node, values))
        case ast.JoinedStr(parts):
            return "f" + _serialize_node(
                [part for part in parts if getattr(part, "value", 0) != ""]
            )
    fields = [
        f"{name}={_serialize_node(value)}"
        for name in node._fields
        if (value := getattr(node, name, None)) not in (None, [])
    ]
    return f"{type(node).__name__}({''.join(fields)})"


@cache
def find_imports(path: Path) -> list[Path]:
    """Return the files that importing `path` may execute directly, except installed libraries."""
    locations = [
        *((directory, "__init__") for directory in path.parents),
        *_iterate_imported_names(path),
    ]
    return list(
        dict.fromkeys(file for location in locations for file in _find_module_files(*location))
    )


@cache
def _find_module_files(directory: Path, name: str) -> list[Path]:
    module = directory.joinpath(*name.split("."))
    candidates = module.with_suffix(".py"), module / "__init__.py"
    return [path.resolve() for path in candidates if path.is_file()]


def _walk_statements(node: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, but skip expressions, which are most of a tree and contain no import."""
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _walk_statements(child)


def _iterate_imported_names(path: Path) -> Iterator[tuple[Path, str]]:
    """Yield (search root, dotted name) for each module that `path` may import at run time."""
    body = parse_module(path).body
    runtime_statements = (
        statement for statement in body if "TYPE_CHECKING" not in _get_condition_source(statement)
    )
    for node in (node for statement in runtime_statements for node in _walk_statements(statement)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
            # The package loads its public names on first use.
            names += MODULE_BY_PUBLIC_NAME.values() if "offlist" in names else []
        elif isinstance(node, ast.ImportFrom):
            module = node.module or ""
            names = [module, *(f"{module}.{alias.name}" for alias in node.names)]
            if node.level:
                yield from ((path.parents[node.level - 1], name) for name in names)
                continue
            if module == "offlist":
                names += [
                    MODULE_BY_PUBLIC_NAME[alias.name]
                    for alias in node.names
                    if alias.name in MODULE_BY_PUBLIC_NAME
                ]
        else:
            continue
        yield from (
            (root, name) for name in names for root in _find_search_roots(name.partition(".")[0])
        )


def _get_condition_source(statement: ast.stmt) -> str:
    return ast.unparse(statement.test) if isinstance(statement, ast.If) else ""


@cache
def _find_search_roots(package: str) -> list[Path]:
    """Return the directories that may hold `package`, if it is offlist or the user's code."""
    if package == "offlist":
        return [PACKAGE_DIRECTORY.parent]
    if Path(sysconfig.get_path("purelib"), package).exists():
        return []
    directories = map(Path, filter(None, os.getenv("PYTHONPATH", "").split(os.pathsep)))
    return [directory for directory in directories if not any(directory.glob("*.dist-info"))]
