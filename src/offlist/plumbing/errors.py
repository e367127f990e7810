"""The error that users see as a message and not as a traceback."""

from typing import NamedTuple

DISK_FULL_MESSAGE = "The disk is full. Free some space and rerun the same command to resume."
REGENERATE_HINT = "Delete it, and the next run regenerates it."


class OfflistError(ValueError):
    """Bad input or a stale or damaged file. The message names the cause and the fix."""


class FormatFailure(NamedTuple):
    """A placeholder for a file whose format cannot typeset the text. Other formats proceed."""

    cause: str
