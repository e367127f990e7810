"""Early checks for libraries that are missing or too old."""

import re
from functools import cache
from importlib.metadata import PackageNotFoundError, version

from offlist.plumbing.errors import OfflistError

# `offlist.Probe` and the searches support older versions; model loading and KV caching do not.
PRETRAINED_REQUIREMENT = ("transformers", (5, 27), "In a clone, pip install '.[pretrained]'.")


class MissingDependencyError(OfflistError, ImportError):
    """A required library is missing or too old."""


@cache
def require_version(name: str, minimum_version: tuple[int, ...], remedy: str = "") -> None:
    """Raise unless the distribution `name` has `minimum_version` or newer.

    `remedy` replaces the default advice in the message, which is a pip command.
    """
    try:
        installed_version = version(name)
    except PackageNotFoundError:
        installed_version = "none"
    if tuple(map(int, re.findall(r"\d+", installed_version))) < minimum_version:
        required_version = ".".join(map(str, minimum_version))
        remedy = remedy or f"Run pip install '{name}>={required_version}'."
        raise MissingDependencyError(
            f"{name} {required_version} or newer is required, found {installed_version}. {remedy}"
        )
