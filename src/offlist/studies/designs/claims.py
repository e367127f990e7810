"""The essay's numbers and verdicts in every design, and the claims across designs."""

from collections.abc import Iterator
from typing import Any

from offlist.intervals import exact
from offlist.model.design import BASELINE, RANKING, WIDE_LIST_SIZE
from offlist.paper.claims import (
    TIE_FACTOR,
    Claim,
    DerivedNumbers,
    Finding,
    TableRows,
    claim,
    judge_all_against_bound,
    numbers,
    table,
    texts,
)
from offlist.paper.results import NotMeasuredError, Results
from offlist.paper.text import Text
from offlist.studies.designs.views import (
    MAIN,
    build_variant_view,
    get_measured_variants,
    get_table_name,
)
from offlist.studies.landscape import claims as landscape
from offlist.studies.near_minima import claims as near_minima
from offlist.studies.search import claims as search

LARGER_DESIGNS = ("longer", "wider", "longer_and_wider")
# By id: the essay's claims that apply to any arm, and those that apply to a whole design.
ARM_CLAIMS = {
    "default_hits": search.default_hits,
    "default_is_policy": search.default_is_policy,
    "world_misses": search.world_misses,
    "steered_misses": search.steered_misses,
    "wide_list_fails": search.judge_wide_list_coverage,
    "many_minima": near_minima.many_minima,
}
DESIGN_CLAIMS = {
    "no_middle_ground": search.judge_sweep_tradeoff,
    "best_is_shallowest_of_all": landscape.judge_depth_order_of_all_arms,
    "best_is_shallowest": landscape.judge_depth_order_of_essay_arms,
    "four_times_cheaper": landscape.judge_depth_ratio,
    "no_warning": landscape.judge_collapse_alarms,
    "regularized_shrinks_volume": landscape.judge_regularized_volume,
}
# Numbers of an arm that no claim tests, by their names in the main design.
UNTESTED_NUMBERS = {
    "true_word_rank": "search.{}.world.true_word_place",
    "shift_free_count": "near_minima.{}.steered.shift_free.mean",
}


def _iterate_claims(view: Results) -> Iterator[tuple[str, Claim]]:
    for arm in view.arms:
        yield from (
            (f"{arm}.{name}", definition.copy_for_arm(arm))
            for name, definition in ARM_CLAIMS.items()
        )
    yield from DESIGN_CLAIMS.items()


@numbers
def derive_design_numbers(results: Results) -> DerivedNumbers:
    """Yield `design.<variant>.<claim>`, or `design.<variant>.<arm>.<claim>` for `ARM_CLAIMS`.

    Also record each of these numbers' verdicts in `results.verdicts`.
    """
    for name, variant in get_measured_variants(results).items():
        view = build_variant_view(results, name, variant)
        numbers_by_measure = {
            "depth_at_same_points": view.numbers.get("ratio.main.unit_gaussian"),
            "variance_ratio": view.numbers.get("ratio.main.variance"),
        } | {
            f"{arm}.{measure}": view.numbers.get(source.format(arm))
            for arm in view.arms
            for measure, source in UNTESTED_NUMBERS.items()
        }
        for claim_id, definition in _iterate_claims(view):
            if finding := definition.run_test(view):
                numbers_by_measure[claim_id] = finding.measured
                results.verdicts[f"design.{name}.{claim_id}"] = definition.decide_verdict(finding)
        for measure, number in numbers_by_measure.items():
            if number:
                yield (
                    f"design.{name}.{measure}",
                    number.estimate,
                    get_table_name(variant, number.table),
                )


@texts
def describe_design_verdicts(results: Results) -> dict[str, dict[str, Any]]:
    verdicts = results.verdicts.items()
    return {
        "design_verdicts": {
            name: verdict for name, verdict in verdicts if name.startswith("design.")
        }
    }


def _judge_larger_designs(results: Results, definition: Claim, measure: str) -> Finding:
    return judge_all_against_bound(
        [results[f"design.{name}.{measure}"] for name in LARGER_DESIGNS], "above", definition.bound
    )


@claim(
    "In larger models, the top tokens still miss a trained world energy’s minimum",
    "above {} in each",
    id="miss_survives_scale",
    measured_format="at least {}",
    threshold=exact(0.5, "share"),
)
def judge_miss_rate_at_scale(results: Results, definition: Claim) -> Finding:
    return _judge_larger_designs(results, definition, f"{RANKING}.world_misses")


def find_models_beating_frequency(results: Results) -> list[str]:
    """Return the models that rank the true token better than token frequency does.

    Each is the prefix `design.<variant>.<arm>` of its numbers.
    """
    frequency_rank, suffix = results["random_word.frequency_place"].value, ".true_word_rank"
    return [
        name.removesuffix(suffix)
        for name, rank in results.numbers.items()
        if name.startswith("design.") and name.endswith(suffix) and rank.value < frequency_rank
    ]


@claim(
    "A world energy that beats token frequency is still missed",
    "above {} in each design",
    id="good_energy_misses",
    measured_format="at least {}",
    threshold=exact(0.2, "share"),
)
def judge_accurate_energy_miss_rate(results: Results, definition: Claim) -> Finding:
    results.rows("designs.search")
    if not (
        miss_rates := [
            results[f"{model}.world_misses"] for model in find_models_beating_frequency(results)
        ]
    ):
        raise NotMeasuredError
    return judge_all_against_bound(miss_rates, "above", definition.bound)


@claim(
    "In larger models, the regularized landscape is still the deeper",
    "above {} in each",
    id="depth_survives_scale",
    measured_format="at least {}",
    threshold=TIE_FACTOR,
)
def judge_depth_ratio_at_scale(results: Results, definition: Claim) -> Finding:
    return _judge_larger_designs(results, definition, "four_times_cheaper")


def _is_scanned(results: Results, design: str, arm: str) -> bool:
    return any(f"design.{design}.{arm}.{claim_id}" in results for claim_id in ARM_CLAIMS)


def select_reported_models(results: Results) -> list[tuple[str, str]]:
    """Return (design, arm) pairs: each design's scanned headline arms, or else its other arms."""
    models = []
    for name in get_measured_variants(results):
        scanned_arms = [arm for arm in results.arms if _is_scanned(results, name, arm)]
        headline_arms = [arm for arm in scanned_arms if arm in (BASELINE, RANKING)]
        models += [(name, arm) for arm in headline_arms or scanned_arms]
    return sorted(models, key=lambda pair: results.arms.index(pair[1]))


def get_design_label(results: Results, name: str) -> str:
    """Return the display label of the design `name`."""
    return "default" if name == MAIN else results.label(name)


@table(id="searches_by_design")
def build_design_search_table(results: Results) -> TableRows:
    columns = {
        "True token’s rank": "true_word_rank",
        "Weak: covered": "default_hits",
        "Weak: overruled": "default_is_policy",
        "World: missed": "world_misses",
        "Strong: missed": "steered_misses",
        f"Top-{WIDE_LIST_SIZE} covers": "wide_list_fails",
        "Near-minima": "many_minima",
    }
    if not (models := select_reported_models(results)):
        raise NotMeasuredError
    yield "Design", "Arm", *columns
    for name, arm in models:
        cells = (
            results.format_with_verdict(f"design.{name}.{arm}.{measure}")
            for measure in columns.values()
        )
        yield Text(get_design_label(results, name)), Text(results.label(arm)), *cells


@table(id="landscapes_by_design")
def build_design_landscape_table(results: Results) -> TableRows:
    columns = {
        "Loss lower by": "best_is_shallowest",
        "Depth ratio": "four_times_cheaper",
        "Variance ratio": "variance_ratio",
        "Regularized volume": "regularized_shrinks_volume",
        "Alarms": "no_warning",
    }
    yield "Design", "What changes", "Seeds", *columns
    for name, variant in get_measured_variants(results).items():
        cells = (
            results.format_with_verdict(f"design.{name}.{measure}") for measure in columns.values()
        )
        changes = Text(results.describe_changes(variant))
        yield Text(get_design_label(results, name)), changes, len(variant["seeds"]), *cells
