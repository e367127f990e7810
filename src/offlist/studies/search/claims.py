"""The essay's claims about the list, and our claims about the cost of a miss."""

from offlist.intervals import Estimate, exact
from offlist.model.design import BASELINE, ESSAY_POSITION_COUNT, LIST_SIZE, RANKING, WIDE_LIST_SIZE
from offlist.paper.claims import (
    ESSAY_SOURCE,
    Claim,
    DerivedNumbers,
    Finding,
    bounded,
    claim,
    combine_all,
    combine_any,
    is_below,
    numbers,
)
from offlist.paper.results import NotMeasuredError, Results


@numbers
def derive_miss_rates(results: Results) -> DerivedNumbers:
    yield "essay.positions", exact(ESSAY_POSITION_COUNT, "count"), ESSAY_SOURCE
    for row in results.rows("coverage", k=LIST_SIZE).itertuples():
        miss = Estimate(1 - row.value, 1 - row.high, 1 - row.low, row.n, row.unit, row.interval)
        yield f"miss.{row.arm}.{row.setting}", miss, "coverage.csv"


default_hits = bounded(
    f"Weak goal: the top-{LIST_SIZE} holds the minimum",
    f"coverage.{{arm}}.default.{LIST_SIZE}",
    "above",
    exact(0.95, "share"),
    essay_estimate=exact(1, "share"),
    arm=BASELINE,
)
default_is_policy = bounded(
    "Weak goal: the top token is seldom overruled",
    "search.{arm}.default.steering",
    "below",
    exact(0.1, "share"),
    essay_text="no figure",
    arm=BASELINE,
)
world_misses = bounded(
    f"World energy: the top-{LIST_SIZE} misses the minimum",
    "miss.{arm}.world",
    "above",
    exact(0.5, "share"),
    essay_estimate=exact(0.7, "share"),
    arm=BASELINE,
)
steered_misses = bounded(
    f"Strong goal: the top-{LIST_SIZE} misses the minimum",
    "miss.{arm}.steered",
    "above",
    exact(0.9, "share"),
    essay_estimate=exact(1, "share"),
    arm=BASELINE,
)
missing_costs_words = bounded(
    "With an oracle energy, a miss costs true tokens",
    "search.{arm}.hindsight.recovery_gain",
    "above",
    exact(0, "count"),
    arm=BASELINE,
)


@claim(
    f"The top-{WIDE_LIST_SIZE} seldom holds the minimum",
    "below {}",
    id="wide_list_fails",
    threshold=exact(0.5, "share"),
    essay_estimate=exact(0.5, "share"),
    essay_text="under half",
    arm=BASELINE,
)
def judge_wide_list_coverage(results: Results, definition: Claim) -> Finding:
    coverages = [
        results[f"coverage.{definition.arm}.{name}.{WIDE_LIST_SIZE}"]
        for name in ("world", "steered")
    ]
    return Finding(
        combine_all(is_below(rate, definition.bound) for rate in coverages),
        max(coverages, key=lambda rate: rate.high),
    )


@claim(
    f"No weight overrules often while the top-{LIST_SIZE} holds the minimum",
    "at no weight",
    id="no_middle_ground",
    measured_format="{} overruled",
)
def judge_sweep_tradeoff(results: Results, definition: Claim) -> Finding:
    """Test every sweep weight, and report the highest overruled rate among those with coverage."""
    sweep = [
        f"{definition.arm or BASELINE}.sweep_{index}"
        for index in range(len(results.settings["search"]["sweep"]))
    ]
    if not sweep:
        raise NotMeasuredError
    overruled = [results[f"search.{setting}.steering"] for setting in sweep]
    coverage_failures = [
        is_below(results[f"coverage.{setting}.{LIST_SIZE}"], default_hits.bound)
        for setting in sweep
    ]
    pairs = list(zip(overruled, coverage_failures, strict=True))
    passes = combine_all(
        combine_any([is_below(rate, default_is_policy.bound), coverage_fails])
        for rate, coverage_fails in pairs
    )
    covered_rates = [
        rate for rate, coverage_fails in pairs if coverage_fails is False
    ] or overruled[:1]
    return Finding(passes, max(covered_rates, key=lambda rate: rate.value))


@claim(
    "Trained to rank tokens, the world energy puts the true one far above chance",
    "under {} of chance’s rank",
    id="learned_energy_knows_words",
    measured_format="rank {}",
    threshold=exact(0.2, "share"),
)
def judge_true_token_rank(results: Results, definition: Claim) -> Finding:
    rank, chance_rank = (
        results[f"search.{RANKING}.world.true_word_place"],
        results["random_word.policy_place"],
    )
    return Finding(is_below(rank, definition.bound * chance_rank.value), rank)


learned_default_hits = default_hits.copy_for_arm(RANKING)
learned_default_is_policy = default_is_policy.copy_for_arm(RANKING)
learned_world_misses = world_misses.copy_for_arm(RANKING)
learned_steered_misses = steered_misses.copy_for_arm(RANKING)
learned_wide_list_fails = judge_wide_list_coverage.copy_for_arm(RANKING)
