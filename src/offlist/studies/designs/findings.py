"""The checks that guard the prose about the designs."""

from offlist.model.design import BASELINE, RANKING
from offlist.paper.claims import MAJORITY_THRESHOLD, check, get_verdict
from offlist.paper.results import Results
from offlist.studies.designs.claims import (
    ARM_CLAIMS,
    LARGER_DESIGNS,
    find_models_beating_frequency,
    select_reported_models,
)
from offlist.studies.designs.views import get_measured_variants
from offlist.studies.search.findings import has_high_coverage

FLATTER_DESIGNS = ("root_draws", "uniform_draws")


@check("it has a design other than the default", id="has_other_designs")
def check_other_designs_exist(results: Results) -> bool:
    return len(get_measured_variants(results)) > 1


@check(
    "the larger baselines keep the weak goal’s coverage and pass every other search test",
    id="baseline_is_stable",
)
def check_baseline_stability(results: Results) -> bool:
    models = [f"design.{design}.{BASELINE}" for design in LARGER_DESIGNS]
    other_claim_ids = [claim_id for claim_id in ARM_CLAIMS if claim_id != "default_hits"]
    return all(
        has_high_coverage(results[f"{model}.default_hits"])
        and all(get_verdict(results, f"{model}.{claim_id}").passes for claim_id in other_claim_ids)
        for model in models
    )


@check(
    "flatter draws give energies that rank the true token better than frequency does",
    id="flatter_draws_beat_frequency",
)
def check_flatter_draws_beat_frequency(results: Results) -> bool:
    ranks = (results[f"design.{design}.{RANKING}.true_word_rank"] for design in FLATTER_DESIGNS)
    return all(results["random_word.frequency_place"].above(rank) for rank in ranks)


@check(
    "the energies that beat token frequency are missed less often than the essay’s",
    id="good_energies_fail_essay",
)
def check_accurate_energies_fail_essay_tests(results: Results) -> bool:
    models = find_models_beating_frequency(results)
    return bool(models) and all(
        get_verdict(results, f"{model}.steered_misses").fails
        and results[f"{model}.world_misses"].below(results["essay.world_misses"])
        and results[f"{model}.wide_list_fails"].above(MAJORITY_THRESHOLD)
        for model in models
    )


@check(
    "the energies that beat token frequency are missed less often than all others",
    id="best_energies_are_missed_least",
)
def check_accurate_energies_miss_least(results: Results) -> bool:
    accurate_models = find_models_beating_frequency(results)
    models = [f"design.{design}.{arm}" for design, arm in select_reported_models(results)]
    models.sort(key=lambda model: results[f"{model}.world_misses"].value)
    is_accurate = [model in accurate_models for model in models]
    return any(is_accurate) and is_accurate == sorted(is_accurate, reverse=True)
