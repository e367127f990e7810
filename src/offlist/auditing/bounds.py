"""Lower and upper bounds on a statistic that a partial search does not determine."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Bounds:
    """The true value lies in [`at_least`, `at_most`]. It accepts a number's format specifiers."""

    at_least: Any
    at_most: Any

    def __format__(self, spec: str) -> str:
        return f"{self.at_least:{spec}} to {self.at_most:{spec}}"


def make_bounds(at_least: Any, at_most: Any) -> Any:
    """Return the value itself if both bounds are equal, and otherwise a `Bounds`."""
    return at_least if at_least == at_most else Bounds(at_least, at_most)
