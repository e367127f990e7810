"""The values that the prose's templates can reference, and how each is formatted."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2

from offlist.paper.number import Number
from offlist.paper.text import Text, escape_markdown, to_markdown
from offlist.plumbing.errors import OfflistError


class UndefinedName(jinja2.StrictUndefined):
    """A name that is in no table. It supports `is defined`, and raises an error if printed."""

    def __getitem__(self, part: Any) -> "UndefinedName":  # type: ignore[override]
        return UndefinedName(name=f"{self._undefined_name}.{part}")

    def __getattr__(self, part: str) -> "UndefinedName":
        if part.startswith("__"):
            raise AttributeError(part)
        return self[part]


class NumberNamespace:
    """The numbers under one prefix, which makes `miss.baseline.world` a Jinja expression."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._members: dict[str, Any] = {}

    def __getitem__(self, part: Any) -> Any:
        return self._members.get(str(part), UndefinedName(name=f"{self._prefix}{part}"))

    def __str__(self) -> str:
        raise OfflistError(
            f"{self._prefix[:-1]} is a group; expected one of {', '.join(self._members)}."
        )


def build_name_tree(numbers: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Convert the dotted names of numbers.json into nested namespaces of `Number`s."""
    root = NumberNamespace("")
    for name, fields in numbers.items():
        *groups, last = name.split(".")
        node = root
        for group in groups:
            node = node._members.setdefault(group, NumberNamespace(f"{node._prefix}{group}."))
        node._members[last] = Number(name, **fields)
    return root._members


@dataclass(frozen=True)
class Verdict:
    """The outcome of a claim or a check."""

    verdict: str
    untrained_passes: bool = False
    number: Any = None
    plain: str = ""  # a generated sentence that states the outcome

    @property
    def measured(self) -> bool:
        return self.verdict != "not_measured"

    @property
    def passes(self) -> bool:
        return self.verdict in ("reproduced", "different_size")

    @property
    def fails(self) -> bool:
        return self.verdict == "not_reproduced"

    @property
    def open(self) -> bool:
        return self.verdict == "inconclusive"

    def says(self, passes: str, fails: str = "", undecided: str = "") -> str:
        """Return the argument that matches the outcome: `passes`, `fails` or `undecided`."""
        return passes if self.passes else fails if self.fails else undecided

    @property
    def own(self) -> str:
        """The verdict as "holds" or "fails", for a claim that is not the essay's."""
        return self.says("holds", "fails", str(self))

    def __str__(self) -> str:
        return self.verdict.replace("_", " ")


def mark_as_text(value: Any) -> Any:
    """Wrap every string in the nested `value` in `Text`, so that it is escaped when printed."""
    if isinstance(value, Mapping):
        return {key: mark_as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [mark_as_text(item) for item in value]
    return Text(value) if isinstance(value, str) else value


def format_template_value(value: Any) -> Any:
    """Escape `Text` as Markdown and add thousands separators to an int. Keep other values."""
    if isinstance(value, Text):
        return to_markdown(value)
    return f"{value:,}" if type(value) is int else value


def format_pipe_table(rows: Iterable[Sequence[Any]]) -> str:
    """Format a header and rows as a Markdown table. Columns with a `Number` are right-aligned."""
    header, *body = rows
    alignment_row = [
        "--:" if any(isinstance(row[index], Number) for row in body) else ":--"
        for index in range(len(header))
    ]
    return "\n".join(
        f"| {' | '.join(str(format_template_value(cell)) for cell in row)} |"
        for row in (header, alignment_row, *body)
    )


def _format_series(items: Iterable[Any]) -> str:
    """Join `items` as "a", "a and b" or "a, b and c"."""
    *others, last = [str(format_template_value(item)) for item in items] or [""]
    return f"{', '.join(others)} and {last}" if others else last


def format_token(token: str) -> str:
    """Format `token` as a Markdown span, with each space shown as a middle dot."""
    return f"[{escape_markdown(token.replace(' ', '·'))}]{{.token .text}}"


def _format_tokens(tokens: Iterable[str]) -> str:
    return " ".join(map(format_token, tokens))


FILTERS = {"series": _format_series, "token": format_token, "tokens": _format_tokens, "text": Text}
