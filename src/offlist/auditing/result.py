"""`Audit`, the result of an audit."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from offlist.auditing.bounds import Bounds, make_bounds
from offlist.auditing.measures import Columns
from offlist.auditing.options import AuditOptions
from offlist.auditing.presentation import plot_audit, write_audit_report
from offlist.auditing.printing import format_summary
from offlist.intervals import Estimate, share_of_positions
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.files import FORMAT_VERSION

if TYPE_CHECKING:
    import pandas as pd

SUMMARY_COVERAGES = (0.5, 0.9, 0.99)
POSITION_COLUMNS = (
    *("minimum", "rank", "near_minima", "text", "step", "evaluations", "certified"),
    *("rank_at_least", "rank_at_most", "near_minima_at_least", "near_minima_at_most"),
)
TRUNCATION_COLUMNS = ("rule", "value", "coverage", "low", "high", "mean_size")
Row = dict[str, Any]


@dataclass(repr=False, eq=False)
class Audit:
    """The result of `offlist.audit`, or of a logits processor's `audit`. Print it for a summary.

    A search evaluates only some tokens, and a processor records only a summary. A statistic that
    this leaves undetermined is an `offlist.Bounds`, and the tables have a column for each bound.
    """

    options: AuditOptions
    columns: Columns  # one value per position
    means: Columns  # averaged over the positions
    actions: int  # the number of actions at each position
    documents: np.ndarray | None = None  # each position's text label

    @property
    def list_sizes(self) -> list[int]:
        return list(self.options.list_sizes)

    @property
    def tolerance(self) -> float:
        return self.options.tolerance

    @property
    def is_partial(self) -> bool:
        """Whether the audit comes from a search that evaluated only some actions."""
        return "rank_at_most" in self.columns

    @property
    def scored_actions(self) -> float:
        """The mean number of actions with a finite energy. The minimum is taken over those."""
        return float(self.means.get("finite_count", self.actions))

    @cached_property
    def text_count(self) -> int | None:
        """The number of distinct `documents`, or None if they are unknown."""
        return None if self.documents is None else len(np.unique(self.documents))

    @property
    def overruled(self) -> Any:
        """The fraction of positions where the minimum is not the highest-scoring action."""
        return self._bound_statistic("rank", lambda ranks: float((ranks > 0).mean()))

    @cached_property
    def positions(self) -> "pd.DataFrame":
        """A row per position: the `minimum`, its `rank` on the list, and `near_minima`."""
        return _build_data_frame(
            {name: self.columns[name] for name in POSITION_COLUMNS if name in self.columns}
        )

    @cached_property
    def coverage(self) -> "pd.DataFrame":
        """A row per list size `k`: `coverage`, its interval, and the mean `regret`.

        `low` to `high` is a 95% interval, clustered by text. With one text it is 0 to 1.
        """
        return _build_data_frame(list(map(self._flatten_bounds, self._coverage_rows)))

    @cached_property
    def truncations(self) -> "pd.DataFrame":
        """A row per `top_p`, then per `min_p`."""
        rows = list(map(self._flatten_bounds, self._truncation_rows))
        return _build_data_frame(rows or dict.fromkeys(TRUNCATION_COLUMNS, ()))

    def coverage_at(self, k: int) -> Estimate:
        """Return the coverage of the top-`k` list, whether or not `k` is in `list_sizes`.

        After a partial search, `value` counts the positions that are certainly covered, and the
        interval extends to those that may be.
        """
        min_rank, max_rank = _get_bounds(self.columns, "rank")
        return self._estimate_rate(max_rank < k, min_rank < k)

    def texts_with_a_miss(self, k: int) -> Any:
        """Return the fraction of `documents` in which the top-`k` list misses at least once."""
        documents, text_count = self.documents, self.text_count
        if documents is None or text_count is None:
            raise OfflistError(
                "`texts_with_a_miss` needs text labels: pass `documents` to the audit."
            )
        return self._bound_statistic(
            "rank", lambda ranks: len(np.unique(documents[ranks >= k])) / text_count
        )

    def smallest_k(self, coverage: float, of: str = "minimum") -> Any:
        """Return the smallest k whose list holds the minimum at `coverage` of the positions.

        With `of="mass"`, return the smallest k whose mean mass of softmax(−energy) is `coverage`
        or more.
        """
        if not 0 <= coverage <= 1:
            raise OfflistError(f"`coverage` must be between 0 and 1, got {coverage}.")
        if of not in ("minimum", "mass"):
            raise OfflistError(f'`of` must be "minimum" or "mass", got {of!r}.')
        if of == "mass" and not self.options.mass:
            raise OfflistError('`of="mass"` needs the mass: pass mass=True to the audit.')
        curves = self.compute_curves(of)[::-1]
        return make_bounds(
            *(min(int(curve.searchsorted(coverage)) + 1, self.actions) for curve in curves)
        )

    def compute_curves(self, of: str = "minimum") -> tuple[np.ndarray, ...]:
        """Return the lower and upper bounds on coverage, or with `of="mass"` on the mean mass.

        Each has shape [actions], with the value for the top-k list at index k - 1.
        """
        if of == "mass":
            return _get_bounds(self.means, "mass_by_size")
        return tuple(
            np.bincount(ranks, minlength=self.actions).cumsum() / len(ranks)
            for ranks in _get_bounds(self.columns, "rank")[::-1]
        )

    def plot(self, ax: Any = None) -> Any:
        """Plot coverage against list size on the matplotlib axes `ax`, and return the axes."""
        return plot_audit(self, ax)

    def report(self, folder: str | Path, name: str = "a decoder") -> None:
        """Write audit.pdf and audit.html into `folder`, titled "Search audit of `name`"."""
        write_audit_report(self, Path(folder), name)

    def build_summary(self) -> dict[str, Any]:
        """Return the content of `to_dict`, with a `Bounds` for each undetermined statistic."""
        summary: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "positions": len(self.columns["rank"]),
            "texts": self.text_count,
            "interval": self.coverage_at(1).interval,
            "actions": self.actions,
            "scored_actions": self.scored_actions,
            "tolerance": self.tolerance,
            "temperature": float(self.options.temperature or 1),
            "overruled": self.overruled,
            "coverage": self._coverage_rows,
            "truncations": self._truncation_rows,
            "smallest_k": {str(level): self.smallest_k(level) for level in SUMMARY_COVERAGES},
            "median_rank": self._bound_statistic("rank", lambda ranks: float(np.median(ranks))),
            "near_minima": {
                "mean": self._bound_statistic("near_minima", lambda counts: float(counts.mean())),
                "max": self._bound_statistic("near_minima", lambda counts: int(counts.max())),
            },
        }
        for name in ("evaluations", "certified"):
            if name in self.columns:
                summary[name] = float(self.columns[name].mean())
        if self.documents is not None:
            summary["texts_with_a_miss"] = {
                str(k): self.texts_with_a_miss(k) for k in self.list_sizes
            }
        return summary

    def to_dict(self) -> dict[str, Any]:
        """Return the summary as JSON values. An infinite regret is None: JSON has no infinity."""
        summary = self.build_summary()
        tables = {
            name: [*map(self._flatten_bounds, summary[name])]
            for name in ("coverage", "truncations")
        }
        return _to_json_value(summary | tables)

    def __repr__(self) -> str:
        return "\n".join(format_summary(self.build_summary(), self.options))

    def _bound_statistic(self, column: str, statistic: Callable[[np.ndarray], Any]) -> Any:
        """Apply `statistic`, which must be non-decreasing, to both bounds of `column`."""
        return make_bounds(*map(statistic, _get_bounds(self.columns, column)))

    def _get_mean(self, name: str, index: int) -> Any:
        return make_bounds(*(float(values[index]) for values in _get_bounds(self.means, name)))

    def _estimate_rate(self, is_certain: np.ndarray, is_possible: np.ndarray) -> Estimate:
        estimate = share_of_positions(is_certain[None], self.documents)
        if (is_certain == is_possible).all():
            return estimate
        return estimate._replace(high=share_of_positions(is_possible[None], self.documents).high)

    def _build_coverage_cells(self, is_certain: np.ndarray, is_possible: np.ndarray) -> Row:
        estimate = self._estimate_rate(is_certain, is_possible)
        coverage = make_bounds(estimate.value, float(is_possible.mean()))
        return {"coverage": coverage, "low": estimate.low, "high": estimate.high}

    @cached_property
    def _coverage_rows(self) -> list[Row]:
        rows, (min_rank, max_rank) = [], _get_bounds(self.columns, "rank")
        for index, k in enumerate(self.list_sizes):
            row = {
                "k": k,
                **self._build_coverage_cells(max_rank < k, min_rank < k),
                "regret": self._get_mean("regret", index),
            }
            if self.options.mass:
                row["mass"] = self._get_mean("mass_by_size", min(k, self.actions) - 1)
            rows.append(row)
        return rows

    @cached_property
    def _truncation_rows(self) -> list[Row]:
        rows, (min_rank, max_rank) = [], _get_bounds(self.columns, "rank")
        for index, (rule, value) in enumerate(self.options.truncations):
            min_size, max_size = _get_bounds(self.columns, f"size_{index}")
            is_covered = self.columns.get(f"is_covered_{index}")
            coverage_cells = (
                self._build_coverage_cells(max_rank < min_size, min_rank < max_size)
                if is_covered is None
                else self._build_coverage_cells(is_covered, is_covered)
            )
            mean_size = make_bounds(float(min_size.mean()), float(max_size.mean()))
            row = {"rule": rule, "value": value, **coverage_cells, "mean_size": mean_size}
            if self.options.mass:
                row["mass"] = self._get_mean("truncated_mass", index)
            rows.append(row)
        return rows

    def _flatten_bounds(self, row: Row) -> Row:
        """Add a column for each bound of each statistic, unless the whole audit is exact.

        Where the bounds differ, `coverage` is its lower bound and any other statistic is NaN.
        """
        rows = self._coverage_rows + self._truncation_rows
        has_bounds = any(isinstance(cell, Bounds) for other in rows for cell in other.values())
        if not (self.is_partial or has_bounds):
            return row
        cells = dict(row)
        for name in filter(row.__contains__, ("coverage", "regret", "mean_size", "mass")):
            bounds = row[name] if isinstance(row[name], Bounds) else Bounds(row[name], row[name])
            if name == "coverage":
                cells |= {name: bounds.at_least, **asdict(bounds)}
                continue
            cells[name] = math.nan if isinstance(row[name], Bounds) else row[name]
            cells |= {f"{name}_{suffix}": value for suffix, value in asdict(bounds).items()}
        return cells


def _get_bounds(values: Columns, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper bounds of `name`, which are one array if it is exact."""
    if f"{name}_at_least" in values:
        return values[f"{name}_at_least"], values[f"{name}_at_most"]
    return values[name], values[name]


def _to_json_value(value: Any) -> Any:
    if isinstance(value, Bounds | dict):
        fields = asdict(value) if isinstance(value, Bounds) else value
        return {name: _to_json_value(item) for name, item in fields.items()}
    if isinstance(value, list):
        return list(map(_to_json_value, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _build_data_frame(content: Any) -> "pd.DataFrame":
    # The command line prints without pandas, whose import would double its time on a small file.
    import pandas as pd

    return pd.DataFrame(content)
