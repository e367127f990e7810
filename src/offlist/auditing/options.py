"""The options that every entry point of an audit accepts."""

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Integral, Real
from typing import Any, TypeVar

from offlist.plumbing.errors import OfflistError

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass
class AuditOptions:
    """Options:

    list_sizes: The sizes k of the top-k lists.
    tolerance: A near-minimum exceeds the minimum by at most this fraction of its magnitude.
    documents: The text that each position belongs to, for clustering the intervals. By default
        each row of a batch is one text.
    attention_mask: 1 for each real position and 0 for padding, which every statistic excludes. Its
        shape is that of `scores` without the last axis.
    top_p, min_p: Add a truncated list for each value, with the scores as logits.
    mass: Add the probability mass of softmax(−energy) on each list.
    temperature: Divides the scores for top-p and min-p, and the energy for mass. By default 1,
        or for a logits processor its sampling temperature.
    """

    list_sizes: Sequence[int] = (8, 128)
    tolerance: float = 0.05
    documents: Any = None
    _: KW_ONLY
    attention_mask: Any = None
    top_p: Sequence[float] = ()
    min_p: Sequence[float] = ()
    mass: bool = False
    temperature: float | None = None

    def __post_init__(self) -> None:
        sizes = _to_list(self.list_sizes)
        if not sizes or not all(isinstance(size, Integral) and int(size) >= 1 for size in sizes):
            raise OfflistError(f"`list_sizes` must hold integers of at least 1, got {sizes}.")
        if not (isinstance(self.tolerance, Real) and 0 <= self.tolerance < math.inf):
            raise OfflistError(
                f"`tolerance` must be a finite number of at least 0, got {self.tolerance!r}."
            )
        check_temperature(self.temperature)
        self.list_sizes, self.tolerance = [*dict.fromkeys(map(int, sizes))], float(self.tolerance)
        self.top_p, self.min_p = (
            _validate_fractions("top_p", self.top_p),
            _validate_fractions("min_p", self.min_p),
        )

    @property
    def truncations(self) -> list[tuple[str, float]]:
        """The (rule, value) pair of each `top_p` value, then of each `min_p` value."""
        return [(rule, fraction) for rule in ("top_p", "min_p") for fraction in getattr(self, rule)]

    @property
    def uses_temperature(self) -> bool:
        return bool(self.truncations or self.mass)

    def apply_temperature(self, values: Any) -> Any:
        """Return `values` divided by the temperature, if one is set."""
        return values / float(self.temperature) if self.temperature else values


def check_temperature(temperature: Any) -> None:
    """Raise `OfflistError` unless `temperature` is None or a finite positive number."""
    if temperature is not None and not (
        isinstance(temperature, Real) and 0 < float(temperature) < math.inf
    ):
        raise OfflistError(
            f"`temperature` must be above 0 and finite, or None, got {temperature!r}."
        )


def extract_audit_options(settings: Any) -> dict[str, Any]:
    """Return the attributes of parsed arguments or a config that are audit options, unless None."""
    options = {field.name: getattr(settings, field.name, None) for field in fields(AuditOptions)}
    return {name: value for name, value in options.items() if value is not None}


def document_audit_options(function: Function) -> Function:
    """Decorate `function` so that `help` shows the options instead of *arguments and **options."""
    signature = inspect.signature(function)
    function_parameters = list(signature.parameters.values())[:-2]
    option_parameters = inspect.signature(AuditOptions).parameters.values()
    function.__signature__ = signature.replace(  # type: ignore[attr-defined]
        parameters=[*function_parameters, *option_parameters]
    )
    function.__doc__ = "\n\n".join(inspect.getdoc(part) or "" for part in (function, AuditOptions))
    return function


def _validate_fractions(name: str, values: Any) -> list[float]:
    for value in (fractions := _to_list(values)):
        if not (isinstance(value, Real) and 0 <= float(value) <= 1):
            raise OfflistError(f"`{name}` must hold numbers between 0 and 1, got {value!r}.")
    return list(map(float, fractions))


def _to_list(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Iterable) else [] if values is None else [values]
