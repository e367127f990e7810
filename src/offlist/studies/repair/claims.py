"""The claims about the two searches in the small model."""

from offlist.intervals import exact
from offlist.model.design import BASELINE, LIST_SIZE, RANKING, REFERENCE_LIST_SIZE, WIDE_LIST_SIZE
from offlist.paper.claims import (
    MINORITY_THRESHOLD,
    Claim,
    DerivedNumbers,
    Finding,
    build_comparison_check,
    check,
    claim,
    is_above,
    numbers,
)
from offlist.paper.results import NotMeasuredError, Results


@numbers
def derive_highest_weight_evaluations(results: Results) -> DerivedNumbers:
    last_index = len(results.settings["search"]["sweep"]) - 1
    count = results[f"repair.{BASELINE}.sweep_{last_index}.certified_evaluations"]
    yield f"repair.{BASELINE}.loudest.certified_evaluations", count.estimate, count.table


@check(
    "certified search is cheap at the default weights and nearly a scan at the highest",
    id="certified_grows",
)
def check_certified_cost_grows(results: Results) -> bool:
    default_count, highest_weight_count = (
        results[f"repair.{BASELINE}.{setting}.certified_evaluations"]
        for setting in ("default", "loudest")
    )
    return default_count.below(LIST_SIZE) and highest_weight_count.above(
        (1 - MINORITY_THRESHOLD) * results["corpus.vocabulary"].value
    )


aware_list_holds_most = build_comparison_check(
    "the small model’s aware list holds nearly all minima",
    1 - MINORITY_THRESHOLD,
    f"searches.{BASELINE}.steered.aware_{LIST_SIZE}.coverage",
)


@check("the energy-aware list takes less arithmetic than the scan", id="aware_list_pays")
def check_aware_list_cost(results: Results) -> bool:
    return results[f"searches.{BASELINE}.steered.aware_{WIDE_LIST_SIZE}.cost"].below(1)


@check("the energy-aware list covers more than one stored table does", id="beats_one_table")
def check_aware_list_beats_table(results: Results) -> bool:
    return results[f"repair.{BASELINE}.steered.aware_over_table"].above(0)


learned_is_harder = build_comparison_check(
    "the energy-aware list covers less of a learned energy",
    *(f"searches.{arm}.steered.aware_{LIST_SIZE}.coverage" for arm in (RANKING, BASELINE)),
)


@claim(
    "Small model: certified search finds the minimum", "at every position", id="certified_is_exact"
)
def judge_certified_exactness(results: Results, definition: Claim) -> Finding:
    errors = [
        number for name, number in results.numbers.items() if name.endswith(".certified_errors")
    ]
    if not errors:
        raise NotMeasuredError
    error_count, search_count = (
        sum(count.value for count in errors),
        sum(count.n for count in errors),
    )
    exact_rate = exact(1 - error_count / search_count, "share", search_count)
    return Finding(error_count == 0, results.make_number("", exact_rate, "repair.csv"))


@claim(
    f"Small model: an aware list of {LIST_SIZE} holds the strong goal’s minimum",
    f"more often than the top-{REFERENCE_LIST_SIZE:,}",
    id="aware_list_recovers",
    threshold=exact(0, "count"),
)
def judge_aware_list_coverage(results: Results, definition: Claim) -> Finding:
    passes = is_above(results[f"repair.{BASELINE}.steered.aware_lead"], definition.bound)
    return Finding(passes, results[f"searches.{BASELINE}.steered.aware_{LIST_SIZE}.coverage"])
