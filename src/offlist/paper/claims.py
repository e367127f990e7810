"""The declarations that a study makes: claims, checks, derived numbers, tables and texts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, overload

from offlist.intervals import Estimate, exact
from offlist.paper.number import Number
from offlist.paper.results import NotMeasuredError, Results
from offlist.paper.template_values import Verdict
from offlist.paper.text import Text

# The largest deviation from the essay's value that still counts as the same size.
SIZE_POINTS = exact(0.05, "points")
SIZE_FACTOR = exact(1.5, "ratio")
# Smaller differences are ties: between depths or volumes, and between losses.
TIE_FACTOR, TIE_LOSS = exact(1.1, "ratio"), exact(0.02, "loss")
# The fractions that the prose means by "most" and "few".
MAJORITY_THRESHOLD, MINORITY_THRESHOLD = 0.5, 0.1
DESIGN_SOURCE, ESSAY_SOURCE = "the experiment's design", "the essay"

# Yields each number's name, estimate and source table.
DerivedNumbers = Iterator[tuple[str, Estimate, str]]
# Yields the header, then the rows. A cell is a Number, a Text or Markdown.
TableRows = Iterator[Sequence[Any]]
TableFunction = Callable[[Results], TableRows]


class Finding(NamedTuple):
    """The result of a claim's test, and the number that the verdict table reports for it."""

    passes: bool | None  # None if the evidence is inconclusive
    measured: Number


@dataclass(frozen=True)
class Claim:
    """A statement with a test, which `claims.json` and the chapter's verdict tables report."""

    test: Callable[[Results, "Claim"], Finding]
    statement: str
    passes_if: str  # a format string; {} is the threshold
    threshold: Estimate | None = None
    essay_estimate: Estimate | None = None  # the essay's value, for the size comparison
    essay_text: str | None = None  # printed instead, if the essay gives no size to compare
    measured_format: str = "{}"  # {} is the measured number
    arm: str | None = None  # set if `test` applies to any arm; it also runs on `untrained`
    original: "Claim | None" = None  # the claim whose row of the verdict table reports this one
    column: str | None = None  # its column title in that table; default: the arm's label
    id: str | None = None  # default: the module-level name that it is bound to

    def copy_for_arm(self, arm: str) -> "Claim":
        """Return a claim that applies the same test and essay value to `arm`."""
        return replace(self, arm=arm, original=self, id=None)

    def copy_for_study(self, column: str, name: str, side: str) -> "Claim":
        """Return a claim with the same threshold and essay value for another study's number.

        Args:
            column: The title of its column in the verdict table.
            name: The name of the number to test.
            side: "above" or "below" the threshold.
        """
        test = _build_bound_test(name, side)
        return replace(self, test=test, arm=None, original=self, column=column, id=None)

    @property
    def bound(self) -> float:
        """The value of `threshold`."""
        assert self.threshold, "`bound` requires a claim with a `threshold`"
        return self.threshold.value

    def run_test(self, results: Results) -> Finding | None:
        """Return the test's finding, or None if `results` lacks something that it reads."""
        try:
            return self.test(results, self)
        except NotMeasuredError:
            return None

    def decide_verdict(self, finding: Finding | None) -> str:
        """Return the verdict for `finding`, as docs/method.md defines it."""
        if finding is None:
            return "not_measured"
        if finding.passes is None:
            return "inconclusive"
        if not finding.passes:
            return "not_reproduced"
        if (
            self.essay_estimate
            and not self.essay_text
            and _differs_in_size(finding.measured, self.essay_estimate.value)
        ):
            return "different_size"
        return "reproduced"


def claim(
    statement: str, passes_if: str, *, id: str | None = None, **fields: Any
) -> Callable[[Any], Claim]:
    """Declare a claim. The decorated function takes `(results, claim)` and returns a `Finding`.

    Args:
        statement: What is claimed, as the verdict table prints it.
        passes_if: The pass condition as text, where {} is replaced by the threshold.
        id: The name in `claims.json` and in the prose. Default: the function's name.
        **fields: Other fields of `Claim`.
    """
    return lambda test: Claim(test, statement, passes_if, id=id, **fields)


def bounded(statement: str, name: str, side: str, threshold: Estimate, **fields: Any) -> Claim:
    """Return a claim that one number's whole interval is on one side of `threshold`.

    Args:
        statement: What is claimed, as the verdict table prints it.
        name: The number's name, where {arm} is replaced by the claim's `arm`.
        side: "above" or "below".
        threshold: The bound.
        **fields: Other fields of `Claim`.
    """
    return Claim(_build_bound_test(name, side), statement, f"{side} {{}}", threshold, **fields)


def _build_bound_test(name: str, side: str) -> Callable[[Results, Claim], Finding]:
    def judge_bound(results: Results, definition: Claim) -> Finding:
        return judge_all_against_bound(
            [results[name.format(arm=definition.arm)]], side, definition.bound
        )

    return judge_bound


def judge_all_against_bound(measurements: Sequence[Number], side: str, bound: float) -> Finding:
    """Test that all `measurements` are on `side` ("above" or "below") of `bound`.

    The finding reports the number that is nearest to failing.
    """
    compare, select_worst = {"above": (is_above, min), "below": (is_below, max)}[side]
    passes = combine_all(compare(number, bound) for number in measurements)
    return Finding(passes, select_worst(measurements, key=lambda number: number.value))


def get_verdict(results: Results, name: str) -> Verdict:
    """Return the verdict of the test that judged the number `name`.

    Checks can call this, because they run after the claims.
    """
    return Verdict(results.verdicts[results[name].name])


class Check(NamedTuple):
    """A condition that guards a passage of the prose, and that no verdict table reports."""

    clause: str  # completes "This run does not show that …"
    test: Callable[[Results], Any]
    id: str | None = None  # default: the module-level name that it is bound to


def check(clause: str, *, id: str | None = None) -> Callable[[Callable[[Results], Any]], Check]:
    """Declare a check. The decorated function takes `results` and returns whether it passes.

    Args:
        clause: Completes the sentence "This run does not show that …".
        id: The name in the prose. Default: the function's name.
    """
    return lambda test: Check(clause, test, id)


def build_comparison_check(clause: str, lower: str | float, higher: str | float) -> Check:
    """Return a check that the interval of `lower` is entirely below that of `higher`.

    Each is a number's name; at most one may be a constant instead.
    """

    def check_order(results: Results) -> bool:
        if isinstance(lower, str):
            return results[lower].below(results[higher] if isinstance(higher, str) else higher)
        return results[str(higher)].above(lower)

    return Check(clause, check_order)


class ReportPart(NamedTuple):
    """A function of the results whose output the prose can print."""

    kind: str  # "numbers", "table" or "texts"
    build: Callable[[Results], Any]
    id: str | None = None  # default: the module-level name that it is bound to


def numbers(function: Callable[[Results], DerivedNumbers]) -> ReportPart:
    """Declare a function that yields derived numbers as `(name, estimate, source table)`.

    The rows of a table of estimates are named automatically and need no such function.
    """
    return ReportPart("numbers", function)


@overload
def table(function: TableFunction, *, id: str | None = None) -> ReportPart: ...
@overload
def table(*, id: str | None = None) -> Callable[[TableFunction], ReportPart]: ...
def table(
    function: TableFunction | None = None, *, id: str | None = None
) -> ReportPart | Callable[[TableFunction], ReportPart]:
    """Declare a printed table, as `@table` or `@table(id=...)`.

    The function yields the header and then the rows. The prose prints them as
    `{{ tables.<id> }}`, where `id` defaults to the function's name.
    """
    if function is None:
        return lambda function: table(function, id=id)
    return ReportPart("table", function, id)


def texts(function: Callable[[Results], dict[str, dict[str, Any]]]) -> ReportPart:
    """Declare a function that returns `{group: {name: value}}` for the prose.

    Strings among the values are printed as plain text, not as Markdown.
    """
    return ReportPart("texts", function)


def build_arm_table(
    results: Results, columns: dict[str, str], arms: Iterable[str] = ()
) -> TableRows:
    """Yield a header, and a row for each arm that has any of the numbers.

    Args:
        results: The run's results.
        columns: Maps each column title to a number's name, where {} is replaced by the arm.
        arms: The candidate rows. Default: all arms of the run.
    """
    rows = {
        arm: [results.numbers.get(name.format(arm)) for name in columns.values()]
        for arm in arms or results.arms
    }
    if not any(map(any, rows.values())):
        raise NotMeasuredError
    yield "Model", *columns
    for arm in (arm for arm in rows if any(rows[arm])):
        yield Text(results.label(arm)), *(cell or "–" for cell in rows[arm])


def is_above(number: Number, bound: float) -> bool | None:
    """Return True if the whole interval is above `bound`, False if none of it is, else None."""
    return _compare_with_bound(number, bound, 1, best_limit=number.high)


def is_below(number: Number, bound: float) -> bool | None:
    """Return True if the whole interval is below `bound`, False if none of it is, else None."""
    return _compare_with_bound(number, bound, -1, best_limit=number.low)


def _compare_with_bound(
    number: Number, bound: float, expected_side: int, best_limit: float
) -> bool | None:
    side = number.compare_to(bound)
    # An interval that only touches the bound has no value on `expected_side`.
    if side == 0 and best_limit == bound:
        return False
    return side == expected_side if side else None


def is_lower_loss(first: float, second: float) -> bool | None:
    """Return whether `first` < `second`, or None if they differ by at most `TIE_LOSS`."""
    return None if abs(first - second) <= TIE_LOSS.value else bool(first < second)


def is_smaller(first: float, second: float) -> bool | None:
    """Return whether depth or volume `first` < `second`, or None within `TIE_FACTOR`."""
    return (
        None
        if max(first, second) <= TIE_FACTOR.value * min(first, second)
        else bool(first < second)
    )


def combine_unanimous(outcomes: Iterable[bool | None]) -> bool | None:
    """Return the value that all `outcomes` share, or None if they differ or are empty."""
    distinct = {None if outcome is None else bool(outcome) for outcome in outcomes}
    return distinct.pop() if len(distinct) == 1 else None


def combine_all(outcomes: Iterable[bool | None]) -> bool | None:
    """Return the three-valued AND: False if any is False, else None if any is None."""
    distinct = set(outcomes)
    return False if False in distinct else None if None in distinct else True


def combine_any(outcomes: Iterable[bool | None]) -> bool | None:
    """Return the three-valued OR: True if any is True, else None if any is None."""
    distinct = set(outcomes)
    return True if True in distinct else None if None in distinct else False


def _differs_in_size(measured: Number, essay_value: float) -> bool:
    if measured.low <= essay_value <= measured.high:
        return False
    if measured.unit == "share":
        return round(abs(measured.value - essay_value), 12) > SIZE_POINTS.value
    return max(measured.value, essay_value) > SIZE_FACTOR.value * min(measured.value, essay_value)
