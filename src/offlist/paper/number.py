"""A measured number in the prose: its formatting and its comparisons."""

import math
from dataclasses import dataclass

from offlist.intervals import Estimate
from offlist.plumbing.errors import OfflistError

INTERVAL_LABELS = {
    "documents": "95% interval",
    "wilson": "95% Wilson interval",
    "seeds": "range of the seeds",
}


def format_value(value: float, unit: str) -> str:
    """Format `value` for `unit`, without a suffix. A rate never rounds to 0% or 100%."""
    if unit in ("share", "points"):
        percent = round(100 * value, 9)
        if percent == round(percent) or percent >= 200:
            return _typeset_minus(f"{percent:,.0f}")
        distance_to_limit = min(abs(percent), abs(100 - percent))
        digits = 1 if distance_to_limit >= 0.095 else -math.floor(math.log10(distance_to_limit))
        if 0.095 <= abs(percent) < 0.995:
            digits += 1
        return _typeset_minus(f"{percent:.{digits}f}")
    if unit == "loss":
        return _typeset_minus(f"{value:.3f}")
    if value == round(value) or abs(value) >= 100:
        return _typeset_minus(f"{value:,.0f}")
    if abs(value) < 1e-4:
        mantissa, exponent = f"{value:.0e}".split("e")
        factor = "" if mantissa == "1" else rf"{mantissa}\times"
        return f"${factor}10^{{{int(exponent)}}}$"
    if unit == "count":
        return _typeset_minus(f"{value:.1f}")
    if unit == "ratio":
        return f"{value:.1f}" if value >= 1.15 else f"{value:.{3 if value >= 1 else 2}g}"
    return _typeset_minus(f"{value:g}" if unit == "setting" else f"{value:#.3g}")


def _typeset_minus(text: str) -> str:
    return text.replace("-", "−")


@dataclass(frozen=True)
class Number:
    """A named `Estimate`, with the table and the workflow rule that produced it."""

    name: str
    value: float
    low: float
    high: float
    n: int
    unit: str
    interval: str
    table: str
    rule: str | None

    def __post_init__(self) -> None:
        # JSON has no infinity, so numbers.json stores an infinite limit as null.
        for field, limit in {"low": -math.inf, "high": math.inf}.items():
            if getattr(self, field) is None:
                object.__setattr__(self, field, limit)
        for value in (self.value, self.low, self.high) if self.is_decisive else (self.value,):
            if not isinstance(value, int | float) or not math.isfinite(value):
                raise OfflistError(f"The number `{self.name}` must be finite, got {value}.")

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.value, self.low, self.high, self.n, self.unit, self.interval)

    @property
    def _unit_suffix(self) -> str:
        return {"share": "%", "points": "\xa0points", "ratio": "×"}.get(self.unit, "")

    def _format_limits(self) -> str:
        if self.interval == "undefined":
            return "no interval"
        low, high = (format_value(limit, self.unit) for limit in (self.low, self.high))
        return f"{low}{' to ' if self.low < 0 or '$' in low else '–'}{high}" if low != high else ""

    def _format_span(self, text: str) -> str:
        """Wrap `text` in a Markdown span whose `about` attribute only the HTML displays."""
        details = [self.name]
        if self.interval in ("none", "undefined"):
            details.append(f"no interval, n = {self.n:,}")
        else:
            scale, suffix = (
                (100, self._unit_suffix) if self.unit in ("share", "points") else (1, "")
            )
            limits = " to ".join(f"{scale * limit:.5g}{suffix}" for limit in (self.low, self.high))
            details.append(f"{INTERVAL_LABELS[self.interval]}: {limits}, n = {self.n:,}")
        details.append(
            f"table {self.table}, rule {self.rule}" if self.rule else f"from {self.table}"
        )
        return f'[{text}]{{.number about="{"; ".join(details)}"}}'

    def __str__(self) -> str:
        return self._format_span(format_value(self.value, self.unit) + self._unit_suffix)

    @property
    def ranged(self) -> str:
        """The value, followed by its interval in parentheses if it has one."""
        limits = self._format_limits()
        text = format_value(self.value, self.unit) + self._unit_suffix
        return self._format_span(f"{text} ({limits})" if limits else text)

    def of(self, noun: str) -> str:
        """Format the value as a count of `noun`: "1 seed", "3 seeds"."""
        return f"{self} {noun}{'' if self.value == 1 else 's'}"

    @property
    def is_decisive(self) -> bool:
        """False if the interval is undefined, as with a single document."""
        return self.interval != "undefined"

    def compare_to(self, other: "Number | float") -> int | None:
        """Return 1 if the interval is above `other`, −1 if below, and 0 if they overlap.

        Return None if either interval is undefined.
        """
        if not self.is_decisive or (isinstance(other, Number) and not other.is_decisive):
            return None
        low, high = (other.low, other.high) if isinstance(other, Number) else (other, other)
        return 1 if self.low > high else -1 if self.high < low else 0

    def above(self, other: "Number | float") -> bool:
        """Return whether the whole interval is above `other`."""
        return self.compare_to(other) == 1

    def below(self, other: "Number | float") -> bool:
        """Return whether the whole interval is below `other`."""
        return self.compare_to(other) == -1

    def against(self, other: "Number | float", above: str, below: str, neither: str) -> str:
        """Return the argument `above`, `below` or `neither` that the comparison supports."""
        return above if self.above(other) else below if self.below(other) else neither
