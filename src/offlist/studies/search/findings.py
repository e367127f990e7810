"""The derived numbers, checks and printed table of the search study."""

from offlist.intervals import exact
from offlist.model.design import BASELINE, RANKING
from offlist.paper.claims import (
    MAJORITY_THRESHOLD,
    MINORITY_THRESHOLD,
    DerivedNumbers,
    TableRows,
    build_comparison_check,
    check,
    numbers,
    table,
)
from offlist.paper.number import Number
from offlist.paper.results import Results
from offlist.paper.text import Text
from offlist.studies.search import claims

# The terms with a nonzero weight in each default setting, which the prose assumes.
DEFAULT_TERMS = {
    "default": {"policy", "world", "objective"},
    "world": {"world"},
    "steered": {"world", "objective"},
    "hindsight": {"hindsight"},
}
# The chapter's name for each default setting.
SETTING_LABELS = {
    "default": "weak goal",
    "world": "world energy",
    "steered": "strong goal",
    "hindsight": "oracle",
}
# A median rank within this fraction of the chance rank counts as chance.
CHANCE_TOLERANCE = 0.2


def get_setting_label(name: str) -> str:
    """Return the chapter's name for the search setting `name`."""
    return SETTING_LABELS.get(name, name.replace("_", " "))


@numbers
def derive_published_list_sizes(results: Results) -> DerivedNumbers:
    sizes = {"fudge": 200, "rad": 20, "args": 10}
    for name, size in sizes.items():
        yield f"published.{name}", exact(size, "count"), "its authors' code"


@numbers
def derive_sweep_points(results: Results) -> DerivedNumbers:
    """Yield the sweep's miss rates at the steered setting's goal weight and at the last weight."""
    search = results.settings["search"]
    steered, sweep = search["settings"].get("steered", {}), search["sweep"]
    points = {"loudest": len(sweep) - 1} if sweep else {}
    if sweep:
        yield "config.search.loudest", exact(sweep[-1], "setting"), "search.provenance.json"
    if steered.get("world") == 1 and steered["objective"] in sweep:
        points["with_policy"] = sweep.index(steered["objective"])
    for name, index in points.items():
        miss = results[f"miss.{BASELINE}.sweep_{index}"]
        yield f"miss.{BASELINE}.{name}", miss.estimate, miss.table


@check(
    "the settings have their usual terms, with a light goal in the weak one", id="usual_settings"
)
def check_default_terms(results: Results) -> bool:
    settings = results.settings["search"]["settings"]
    terms = {
        name: {term for term in weights if weights[term]} for name, weights in settings.items()
    }
    weak_goal = settings.get("default")
    return (not weak_goal or weak_goal["objective"] < weak_goal["policy"]) and all(
        terms.get(name, default_terms) == default_terms
        for name, default_terms in DEFAULT_TERMS.items()
    )


def has_high_coverage(coverage: Number) -> bool:
    """Return whether the value is above `default_hits.bound` and the interval above a majority.

    This is weaker than `default_hits`, which a coverage of 100% passes only with over 71 documents.
    """
    return coverage.value > claims.default_hits.bound and coverage.above(MAJORITY_THRESHOLD)


@check("the list holds most of the weak goal’s minima", id="weak_goal_is_covered")
def check_weak_goal_coverage(results: Results) -> bool:
    return has_high_coverage(results["claim.default_hits"])


@check("dropping the policy’s term causes the strong goal’s miss", id="dropping_causes_miss")
def check_dropping_policy_causes_miss(results: Results) -> bool:
    with_policy, world, steered = (
        results[f"miss.{BASELINE}.{setting}"] for setting in ("with_policy", "world", "steered")
    )
    is_rarely_missed = with_policy.value < MINORITY_THRESHOLD and with_policy.below(
        MAJORITY_THRESHOLD
    )
    return is_rarely_missed and world.above(MAJORITY_THRESHOLD) and not steered.above(world)


@check("the plain world energy ranks the true token at chance", id="plain_energy_is_noise")
def check_plain_energy_is_at_chance(results: Results) -> bool:
    rank, chance_rank = (
        results[f"search.{BASELINE}.world.true_word_place"],
        results["random_word.policy_place"],
    )
    return all(
        abs(limit / chance_rank.value - 1) < CHANCE_TOLERANCE for limit in (rank.low, rank.high)
    )


@check("the untrained control misses most minima too", id="untrained_misses_too")
def check_untrained_miss_rate(results: Results) -> bool:
    return all(
        results[f"miss.untrained.{name}"].above(MAJORITY_THRESHOLD) for name in ("world", "steered")
    )


@check(
    "exact search under the world energy picks the true token less often than reranking does",
    id="list_hides_weak_energy",
)
def check_exact_search_lowers_recovery(results: Results) -> bool:
    return all(results[f"search.{arm}.world.recovery_gain"].below(0) for arm in (BASELINE, RANKING))


oracle_rewards_search = build_comparison_check(
    "exact search under the oracle picks the true token more often than reranking does",
    0,
    f"search.{RANKING}.hindsight.recovery_gain",
)


@table(id="settings")
def build_setting_table(results: Results) -> TableRows:
    yield "Setting", "Policy, $w_p$", "World, $w_w$", "Goal, $w_g$", "Oracle, $w_h$"
    for name, weights in results.settings["search"]["settings"].items():
        values = (results[f"config.search.settings.{name}.{term}"] for term in weights)
        yield Text(get_setting_label(name)), *values
