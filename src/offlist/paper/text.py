"""Escape strings from the config and the corpus, so that every format prints them literally."""

import re
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path


class Text(str):
    """A string from the config or the corpus. The template escapes it when it is printed."""


def escape_markdown(text: str) -> str:
    """Collapse whitespace, and escape ASCII punctuation and non-printable characters."""
    printable_text = escape_undrawable(" ".join(text.split()), str.isprintable)
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", printable_text)


def to_markdown(text: str) -> str:
    """Escape `text` as Markdown.

    Text that resembles a stray label or footnote gets a `.text` span, which the filters skip.
    """
    escaped = escape_markdown(text)
    return f"[{escaped}]{{.text}}" if "#" in text or "[^" in text else escaped


def format_code_point(character: str) -> str:
    """Return the placeholder for a character that cannot be shown, such as ‹U+4E2D›."""
    return f"‹U+{ord(character):04X}›"


def escape_undrawable(text: str, can_draw: Callable[[str], bool]) -> str:
    """Replace each character that `can_draw` rejects with its code point.

    It would otherwise be invisible or print as a box. Newlines and printable ASCII are kept.
    """
    escaped_text = re.sub(
        r"[^\n -~]",
        lambda match: match[0] if can_draw(match[0]) else format_code_point(match[0]),
        text,
    )
    return escaped_text.replace("›‹U+", "› ‹U+")  # so that a line can break between them


def get_fallback_font() -> Path:
    """Return the path of DejaVu Sans: the figures' font, and typst's fallback font."""
    matplotlib = find_spec("matplotlib")
    assert matplotlib and matplotlib.origin, "matplotlib is a dependency"
    return Path(matplotlib.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"


@cache
def _load_fallback_code_points() -> frozenset[int]:
    from fontTools.ttLib import TTFont

    with TTFont(get_fallback_font()) as font:
        return frozenset(font.getBestCmap())


def has_glyph(character: str) -> bool:
    """Return whether the fallback font has a glyph for `character`."""
    return ord(character) in _load_fallback_code_points()
