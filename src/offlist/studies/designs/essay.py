"""The essay's numbers and verdicts beside ours, across all studies."""

from dataclasses import replace
from typing import Any

from offlist.intervals import Estimate, exact
from offlist.model.design import BASELINE, ESSAY_POSITION_COUNT, LIST_SIZE, WIDE_LIST_SIZE
from offlist.paper.claims import ESSAY_SOURCE, DerivedNumbers, TableRows, numbers, table, texts
from offlist.paper.number import Number
from offlist.paper.results import Results
from offlist.paper.template_values import Verdict
from offlist.studies.guided.design import HIGH_WEIGHT

SMALL_MODEL_ARMS = (BASELINE, "untrained")
VERDICT_PHRASES = {
    "reproduced": "reproduced",
    "different_size": "reproduced at a different size",
    "not_reproduced": "not reproduced",
    "inconclusive": "inconclusive",
}
# The claims whose verdicts the main text states. `real_<id>` repeats one on the decoder.
STATED_CLAIM_IDS = (
    *("default_hits", "default_is_policy", "steered_misses", "many_minima"),
    *("best_is_shallowest", "best_is_shallowest_of_all", "four_times_cheaper", "no_warning"),
)


@numbers
def derive_first_position_hits(results: Results) -> DerivedNumbers:
    """Yield the hit count in the first `ESSAY_POSITION_COUNT` positions, averaged over seeds."""
    yield "essay.hits_in_first", exact(0, "count", ESSAY_POSITION_COUNT), ESSAY_SOURCE
    rows = results.rows("search", setting="steered", measure="first_positions_coverage")
    for row in rows.itertuples():
        hits = (round(rate * row.n, 4) for rate in (row.value, row.low, row.high))
        estimate = Estimate._make([*hits, row.n, "count", row.interval])
        yield f"hits_in_first.{row.arm}", estimate, "search.csv"


@texts
def describe_verdicts(results: Results) -> dict[str, dict[str, Any]]:
    """Return `verdict.<id>`: a phrase with the claim's verdict in each system that measures it."""

    def describe_verdict(claim_id: str) -> str:
        decoder, small_model = (
            VERDICT_PHRASES.get(results.verdicts.get(f"claim.{prefix}{claim_id}", ""))
            for prefix in ("real_", "")
        )
        if not decoder:
            return small_model or "not measured"
        if decoder == small_model:
            return f"{decoder} in both systems"
        return f"{decoder} in the decoder and {small_model or 'not measured'} in the small model"

    return {"verdict": {claim_id: describe_verdict(claim_id) for claim_id in STATED_CLAIM_IDS}}


@table(id="essay_numbers")
def build_essay_comparison_table(results: Results) -> TableRows:
    """Yield the table without the columns that the run lacks. An unmeasured cell is a dash."""
    header = "", "The essay", "Pretrained decoder", "Small model", "Untrained control"
    rows = [*_build_search_rows(results), *_build_other_rows(results)]
    columns = [index for index in range(len(header)) if any(row[index] for row in rows)]
    for row in (header, *rows):
        yield ["–" if row[index] is None else row[index] for index in columns]


def _get_cells(results: Results, decoder_name: str, arm_name: str) -> list[Number | None]:
    """Return the decoder's number, then `arm_name` formatted with each of `SMALL_MODEL_ARMS`."""
    names = decoder_name, *map(arm_name.format, SMALL_MODEL_ARMS)
    return [results.numbers.get(name) for name in names]


def _format_heading(text: str) -> list[str]:
    return [f"**{text}**", "", "", "", ""]


def _format_count(count: Number | None, total: float | None = None) -> str | None:
    return f"{count} of {total or count.n:g}" if count else None


def _convert_to_misses(hits: Number, total: int = 1) -> Number:
    """Return `total` − `hits`, for a hit rate or a hit count."""
    value, low, high = (total - x for x in (hits.value, hits.high, hits.low))
    return replace(hits, name=f"{total} − {hits.name}", value=value, low=low, high=high)


def _build_search_rows(results: Results) -> TableRows:
    def get_miss_rates(claim_id: str, setting: str, k: int) -> list[Number | None]:
        cells = _get_cells(results, f"claim.real_{claim_id}", f"coverage.{{}}.{setting}.{k}")
        return [coverage and _convert_to_misses(coverage) for coverage in cells]

    yield _format_heading("Steps at which the list misses the minimum")
    yield (
        f"Top-{LIST_SIZE}, weak goal",
        _convert_to_misses(results["essay.default_hits"]),
        *get_miss_rates("default_hits", "default", LIST_SIZE),
    )
    for label, setting in [("world model alone", "world"), ("strong goal", "steered")]:
        yield (
            f"Top-{LIST_SIZE}, {label}",
            results[f"essay.{setting}_misses"],
            *_get_cells(results, f"claim.real_{setting}_misses", f"miss.{{}}.{setting}"),
        )
    hits = _get_cells(results, f"guided_scan.{HIGH_WEIGHT}.hits_in_first", "hits_in_first.{}")
    yield (
        "The same, as a mean count in the first steps tested",
        *(
            _format_count(count and _convert_to_misses(count, count.n))
            for count in (results.numbers.get("essay.hits_in_first"), *hits)
        ),
    )
    yield (
        f"Top-{WIDE_LIST_SIZE} (ours: strong goal)",
        "half or more",
        *get_miss_rates("wide_list_fails", "steered", WIDE_LIST_SIZE),
    )


def _build_other_rows(results: Results) -> TableRows:
    def build_landscape_row(label: str, essay_cell: Any, small_model_cell: Any) -> list[Any]:
        return [label, essay_cell, None, small_model_cell, None]

    tolerance, essay_tolerance = results["config.near_minima.tolerance"], results["essay.tolerance"]
    tolerance_note = "" if tolerance.value == essay_tolerance.value else f" (ours: {tolerance})"
    yield _format_heading("Near-ties")
    yield (
        f"Tokens within {essay_tolerance} of the minimum{tolerance_note}",
        results["essay.many_minima"],
        *_get_cells(results, "claim.real_many_minima", "near_minima.{}.steered.relative.mean"),
    )
    yield _format_heading("The landscape")
    verdict = results.verdicts.get("claim.best_is_shallowest")
    yield build_landscape_row(
        "The better of two models is the shallower",
        "yes",
        verdict and Verdict(verdict).says("yes", "no", "undecided"),
    )
    yield build_landscape_row(
        "A random answer’s energy, regularized over baseline",
        results["essay.four_times_cheaper"],
        results.numbers.get("claim.four_times_cheaper"),
    )
    yield build_landscape_row(
        "Repeats that show it (ours: seeds × test batches)",
        _format_count(results["essay.measures"], results["essay.measures"].value),
        _format_count(results.numbers.get("ratio.main.above_one")),
    )
    yield (
        "Alarms from three measures of collapse",
        results["essay.no_warning"],
        *_get_cells(results, "claim.real_no_warning", "alarms.{}.rung"),
    )
