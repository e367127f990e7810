"""The essay's claims about the landscape."""

from offlist.intervals import estimate_seed_mean, exact
from offlist.model.design import BASELINE, REGULARIZED, STANDARD_ARMS
from offlist.paper.claims import (
    TIE_FACTOR,
    Claim,
    Finding,
    claim,
    combine_all,
    combine_unanimous,
    is_above,
    is_lower_loss,
    is_smaller,
)
from offlist.paper.results import NotMeasuredError, Results
from offlist.studies.landscape.arms import (
    ALARMS,
    compute_alarms,
    is_regularized_deeper,
    pivot_by_seed,
)


@claim(
    "Of all training losses, the best is the shallowest",
    "in every seed",
    id="best_is_shallowest_of_all",
    essay_text="yes",
    measured_format="the lowest loss is {} as deep",
)
def judge_depth_order_of_all_arms(results: Results, definition: Claim) -> Finding:
    if not set(STANDARD_ARMS) <= set(results.arms):
        raise NotMeasuredError
    losses, depths = (
        pivot_by_seed(results, "validation_loss"),
        pivot_by_seed(results, "own_gaussian"),
    )
    outcomes, depth_ratios = [], []
    for (_, loss), (_, depth) in zip(losses.iterrows(), depths.iterrows(), strict=True):
        best = {arm for arm in loss.index if not is_lower_loss(loss.min(), loss[arm])}
        shallowest = {arm for arm in depth.index if not is_smaller(depth.min(), depth[arm])}
        outcomes.append(
            None if best & shallowest and len(best | shallowest) > 1 else best == shallowest
        )
        depth_ratios.append(depth[loss.idxmin()] / depth.min())
    return Finding(
        combine_unanimous(outcomes),
        results.make_number("", estimate_seed_mean(depth_ratios, "ratio"), "probes.csv"),
    )


@claim(
    "Of baseline and regularized, the better is the shallower",
    "in every seed",
    id="best_is_shallowest",
    essay_text="yes",
    measured_format="better by {}",
)
def judge_depth_order_of_essay_arms(results: Results, definition: Claim) -> Finding:
    lead = results["lead.validation_loss"]
    loss, depth = pivot_by_seed(results, "validation_loss"), pivot_by_seed(results, "own_gaussian")
    better = map(is_lower_loss, loss[BASELINE], loss[REGULARIZED])
    shallower = map(is_smaller, depth[BASELINE], depth[REGULARIZED])
    return Finding(combine_unanimous(map(combine_all, zip(better, shallower, strict=True))), lead)


@claim(
    "An arbitrary point costs more in the regularized model",
    "above {} in every batch",
    id="four_times_cheaper",
    threshold=TIE_FACTOR,
    essay_estimate=exact(4, "ratio"),
)
def judge_depth_ratio(results: Results, definition: Claim) -> Finding:
    ratio = results["ratio.main.own_gaussian"]
    seed_outcomes = is_regularized_deeper(results, "main").groupby("seed").all()
    return Finding(
        None if is_above(ratio, definition.bound) is None else combine_unanimous(seed_outcomes),
        ratio,
    )


@claim(
    "The collapse measures give no warning",
    "alarms in a collapsed model only",
    id="no_warning",
    essay_estimate=exact(0, "count"),
    essay_text="none",
    measured_format="alarms: {}",
)
def judge_collapse_alarms(results: Results, definition: Claim) -> Finding:
    alarm_count = results[f"alarms.{BASELINE}.rung"]
    if results["alarms.collapsed.at_end"].value < len(ALARMS):
        return Finding(None, alarm_count)
    seed_outcomes = compute_alarms(results).any(axis=1).loc[BASELINE].groupby("seed").any()
    return Finding(combine_unanimous(~seed_outcomes), alarm_count)


@claim(
    "Default design: regularizing shrinks the volume of low energy",
    "in every seed",
    id="regularized_shrinks_volume",
    measured_format="volume {}",
)
def judge_regularized_volume(results: Results, definition: Claim) -> Finding:
    """Compare the volumes in each seed, and report the regularized model's volume."""
    _, measured = (results[f"model.{arm}.volume"] for arm in (BASELINE, REGULARIZED))
    volume = pivot_by_seed(results, "volume")
    return Finding(
        combine_unanimous(map(is_smaller, volume[REGULARIZED], volume[BASELINE])), measured
    )
