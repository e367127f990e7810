"""The options that every reader takes."""

from typing import NamedTuple

DEFAULT_TEXT_FIELD = "text"


class ReadOptions(NamedTuple):
    """The config keys of the same names."""

    encoding: str
    text_field: str
    quoted: bool | None
