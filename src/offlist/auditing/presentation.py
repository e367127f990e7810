"""An audit's plot and report, which the paper's code draws.

The imports are deferred, since the library must work without the paper's dependencies.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from offlist.auditing.result import Audit


def plot_audit(result: "Audit", axes: Any) -> Any:
    """Draw the coverage curve of `result` on `axes`, or on new axes if None, and return them."""
    with explain_missing_module("matplotlib"):
        from offlist.paper import panels
    return panels.plot_audit(result, axes)


def write_audit_report(result: "Audit", directory: Path, name: str) -> None:
    """Write audit.pdf and audit.html into `directory`, with `name` in their title."""
    with explain_missing_module("offlist with all its dependencies"):
        from offlist.paper import audit_report
    audit_report.write_report({None: result}, None, None, directory, name)


@contextmanager
def explain_missing_module(requirement: str) -> Iterator[None]:
    """Turn a missing module into an `ImportError` that advises installing `requirement`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(f"Module {error.name} is missing: install {requirement}.") from error
