"""The `goal` argument: one text for all prompts, or one for each."""

from collections.abc import Iterable
from typing import Any

from offlist.plumbing.errors import OfflistError


def parse_goals(goal: Any) -> list[str]:
    """Return `goal` as a list of texts. Raise `OfflistError` if it has none, or a blank one."""
    goals = list(goal) if isinstance(goal, Iterable) and not isinstance(goal, str) else [goal]
    if not goals or not all(isinstance(text, str) and text.strip() for text in goals):
        raise OfflistError(
            f"`goal` must be a text that is not blank, or a list of them, got {goal!r:.200}."
        )
    return list(map(str, goals))
