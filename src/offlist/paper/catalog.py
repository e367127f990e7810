"""Discovery of the studies' claims and figures. The Snakefile imports it, so it reads no table."""

import ast
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from offlist.paper.qualified_names import (
    find_defining_module,
    get_assigned_names,
    get_module_name,
    resolve_expression,
    walk_module_scope,
)
from offlist.pipeline.cache.source_code import find_hashed_modules, find_imports, parse_module
from offlist.plumbing.bundle import PACKAGE_DIRECTORY
from offlist.plumbing.errors import OfflistError

CLAIMS_MODULE, FIGURES_MODULE = (
    PACKAGE_DIRECTORY / "paper/claims.py",
    PACKAGE_DIRECTORY / "paper/figures.py",
)
FIGURE_DECORATOR = f"{get_module_name(FIGURES_MODULE)}.shows()"


def find_claim_modules(study_directory: Path) -> list[Path]:
    """Return the modules that may define a claim, a check, a printed table or derived numbers."""
    return [
        path
        for path in _find_dependent_modules(study_directory, CLAIMS_MODULE)
        if CLAIMS_MODULE in find_imports(path) or _may_bind_claim(path)
    ]


def find_figure_modules(study_directory: Path) -> list[Path]:
    """Return the modules that may define a figure."""
    return _find_dependent_modules(study_directory, FIGURES_MODULE)


def _find_dependent_modules(study_directory: Path, dependency: Path) -> list[Path]:
    """Return the modules below `study_directory` that transitively import `dependency`."""
    return [
        path
        for path in sorted(study_directory.rglob("*.py"))
        # Hidden directories hold editors' copies, such as .ipynb_checkpoints.
        if not any(part.startswith(".") for part in path.relative_to(study_directory).parts)
        and (dependency in find_hashed_modules(path) or _accesses_module(path, dependency))
    ]


def _may_bind_claim(path: Path) -> bool:
    """Return whether a module-level decorator or assignment calls code that can reach claims.

    A figure module that only imports a claims module does not, so editing it keeps the numbers.
    """
    callees: list[ast.expr] = []
    for statement in walk_module_scope(parse_module(path)):
        if isinstance(statement, ast.FunctionDef):
            callees += statement.decorator_list
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            is_container = isinstance(statement.value, ast.Tuple | ast.List | ast.Dict)
            if not (is_container and get_assigned_names(statement)):
                callees += [node for node in ast.walk(statement) if isinstance(node, ast.Call)]
    modules = (find_defining_module(resolve_expression(callee, path)) for callee in callees)
    return any(module and CLAIMS_MODULE in find_hashed_modules(module) for module in modules)


def _accesses_module(path: Path, module: Path) -> bool:
    """Detect `paper.claims` after `from offlist import paper`, which imports only the package."""
    return module.with_name("__init__.py") in find_imports(path) and any(
        resolve_expression(node, path) == get_module_name(module)
        for node in ast.walk(parse_module(path))
        if isinstance(node, ast.Attribute) and node.attr == module.stem
    )


class DeclaredFigure(NamedTuple):
    module: Path
    description: str  # the function's docstring, or else the figure's id


def find_declared_figures(*study_directories: Path) -> dict[str, DeclaredFigure]:
    """Return the studies' figures by id. It parses the source, since importing takes a second."""
    return parse_figures(
        path
        for study_directory in study_directories
        for path in find_figure_modules(study_directory)
    )


def parse_figures(modules: Iterable[Path]) -> dict[str, DeclaredFigure]:
    """Return the figures that `modules` declare, by id, without importing them."""
    figures = {}
    for path in modules:
        for node in walk_module_scope(parse_module(path)):
            if isinstance(node, ast.FunctionDef):
                for decorator in node.decorator_list:
                    if resolve_expression(decorator, path) == FIGURE_DECORATOR:
                        figure_id = _parse_figure_id(decorator, path) or node.name
                        description = ast.get_docstring(node) or figure_id
                        figures[figure_id] = DeclaredFigure(path, description)
            elif (
                isinstance(node, ast.Assign | ast.AnnAssign)
                and resolve_expression(node.value, path) == f"{FIGURE_DECORATOR}()"
            ):
                callee = node.value.func if isinstance(node.value, ast.Call) else None
                explicit_id = _parse_figure_id(callee, path)
                for figure_id in [explicit_id] if explicit_id else get_assigned_names(node):
                    figures[figure_id] = DeclaredFigure(path, figure_id)
    return figures


def _parse_figure_id(decorator: ast.expr | None, path: Path) -> str | None:
    """Return the `id` argument of the expression `shows(...)`, or None if it has none."""
    for keyword in decorator.keywords if isinstance(decorator, ast.Call) else []:
        # `keyword.arg` is None for `**mapping`, which could contain an id.
        if keyword.arg in ("id", None):
            if not isinstance(keyword.value, ast.Constant):
                raise OfflistError(
                    f"{path}, line {keyword.lineno}: the `id` of `shows` must be a string literal, "
                    f"got `{ast.unparse(keyword)}`. The workflow reads it without importing."
                )
            return _validate_id(keyword.value.value, path)
    return None


def _validate_id(member_id: Any, path: Path) -> str | None:
    """Return `member_id` if it is None or usable in the prose and in a file name."""
    if member_id is None or (isinstance(member_id, str) and member_id.isidentifier()):
        return member_id
    raise OfflistError(f"{path}: `id` must be a Python identifier, got {member_id!r}.")


def collect_members(modules: Iterable[Path], kind: type) -> dict[str, Any]:
    """Import `modules`, and return their module-level instances of `kind` by id, in order.

    An instance whose `id` is None takes the name that it is bound to.

    Raises:
        OfflistError: If an id is not an identifier, or two instances have the same id.
    """
    members: dict[str, Any] = {}
    for path in modules:
        module = import_module(get_module_name(path).removesuffix(".__init__"))
        for name, value in vars(module).items():
            if isinstance(value, kind):
                member_id = _validate_id(getattr(value, "id", None), path) or name
                if members.setdefault(member_id, value) is not value:
                    raise OfflistError(
                        f"{path} defines the id `{member_id}`, which is already in use: "
                        "expected ids to be unique across studies. Rename one of the two."
                    )
    return members
