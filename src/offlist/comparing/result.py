"""The result of `compare_searches`."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from offlist.comparing import presentation
from offlist.comparing.estimates import (
    estimate_mean,
    estimate_paired_difference,
    estimate_proportion,
)
from offlist.comparing.report_content import format_paragraph, format_tables
from offlist.intervals import Estimate
from offlist.processors.reward_evaluation import UNBOUNDED_RANGE

OFF_LIST_COLUMNS = [
    *("search", "prompt_index", "step", "rank", "token_id"),
    *("prompt", "before", "token", "after"),
]
# Columns of `texts`, in the order of the summary.
MEASURES = ("judge", "reward", "log_perplexity", "evaluations", "seconds", "off_list", "length")


class Comparison:
    """The replies of several searches to the same prompts. Printing it shows the summary.

    Attributes:
        summary: A DataFrame indexed by search and measure. It has the mean `value` with its 95%
            interval `low` to `high`, and the paired `difference` from the baseline with
            `difference_low` and `difference_high`. A limit is NaN if the sample gives none.
        texts: A DataFrame with a row for each search and prompt, and a column for each measure.
        off_list_tokens: A DataFrame with a row for each token whose 0-based `rank` is at least
            `list_size`, between the parts of its reply `before` and `after` it.
        list_size: The `top_k` or `k` of the first search that has one, or else 20.
    """

    def __init__(
        self,
        texts: pd.DataFrame,
        off_list_tokens: pd.DataFrame,
        *,
        list_size: int,
        max_new_tokens: int,
        model_name: str,
        reward_range: tuple[float, float],
    ) -> None:
        self.texts = texts.assign(
            off_list=texts["ranks"].map(max) >= list_size, length=texts["token_ids"].map(len)
        )
        self.off_list_tokens, self.list_size = off_list_tokens, list_size
        self.max_new_tokens, self.model_name = max_new_tokens, model_name
        self.labels: list[str] = list(texts["search"].unique())
        value_ranges = dict.fromkeys(("log_perplexity", "evaluations", "seconds"), (0.0, math.inf))
        value_ranges |= {"reward": reward_range, "length": (1, max_new_tokens)}
        self.summary = _build_summary(self.texts, self.labels, value_ranges)

    @property
    def paragraph(self) -> str:
        """The method and the results as plain text, to paste into a paper."""
        return format_paragraph(self)

    def plot(self, ax: Any = None) -> Any:
        """Plot each search's outcome against its log-perplexity on `ax`, and return the axes.

        The outcome is the judge's, or the final reward if there is no judge.
        """
        return presentation.plot_comparison(self, ax)

    def report(self, directory: str | Path) -> None:
        """Write comparison.html, comparison.pdf and each DataFrame's CSV file into `directory`.

        The plot needs matplotlib, and the PDF the full install. Without them, the rest is written.
        """
        presentation.write_report(self, Path(directory))

    def __repr__(self) -> str:
        return "\n\n".join(
            f"{caption}\n{pd.DataFrame(rows, columns=header).to_string(index=False)}"
            for caption, header, rows in format_tables(self)
        )


def _build_summary(
    texts: pd.DataFrame, labels: list[str], value_ranges: dict[str, tuple[float, float]]
) -> pd.DataFrame:
    """Return `Comparison.summary`. `value_ranges` limits the intervals of the measures in it."""
    baseline = texts[texts["search"] == labels[0]]
    # Replies to copies of one prompt are dependent, and identical if the search is greedy.
    prompt_clusters = pd.factorize(baseline["prompt_ids"].map(tuple))[0]
    batches = baseline["batch"].to_numpy()
    rows = {}
    for measure in filter(texts.__contains__, MEASURES):
        values_by_search = texts[measure].to_numpy().reshape(len(labels), -1)
        if values_by_search.dtype != bool:  # a judge may mix booleans and numbers
            values_by_search = values_by_search.astype(np.float64)
        # Times, and the evaluations of an unbatched reward, are known only for a whole batch.
        is_per_batch = measure in ("seconds", "evaluations") and (
            texts.groupby(["search", "batch"])[measure].nunique().max() <= 1
        )
        clusters = batches if is_per_batch else prompt_clusters
        low, high = value_ranges.get(measure, UNBOUNDED_RANGE)
        for label, values in zip(labels, values_by_search, strict=True):
            mean = (
                estimate_proportion(values, clusters)
                if values.dtype == bool
                else estimate_mean(values, clusters=clusters)
            )
            difference = estimate_paired_difference(values, values_by_search[0], clusters)
            rows[label, measure] = _build_cells(mean, low, high) + (
                [math.nan] * 3
                if label == labels[0]
                else _build_cells(difference, low - high, high - low)
            )
    keys = sorted(rows, key=lambda key: labels.index(key[0]))
    return pd.DataFrame(
        [rows[key] for key in keys],
        pd.MultiIndex.from_tuples(keys, names=["search", "measure"]),
        ["value", "low", "high", "difference", "difference_low", "difference_high"],
    )


def _build_cells(estimate: Estimate, minimum: float, maximum: float) -> list[float]:
    """Return the value and its limits, which are NaN if undefined and otherwise clipped."""
    if estimate.interval == "undefined":
        return [estimate.value, math.nan, math.nan]
    return [estimate.value, max(estimate.low, minimum), min(estimate.high, maximum)]
