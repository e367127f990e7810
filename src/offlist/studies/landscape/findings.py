"""The checks that guard the prose about the landscape, and its printed table."""

from offlist.model.design import BASELINE, CONTROLS
from offlist.paper.claims import (
    MINORITY_THRESHOLD,
    TIE_FACTOR,
    TableRows,
    build_arm_table,
    build_comparison_check,
    check,
    is_lower_loss,
    is_smaller,
    table,
)
from offlist.paper.results import Results
from offlist.studies.landscape.arms import pivot_by_seed


@check("the difference in depth is one of scale", id="depth_is_scale")
def check_depth_is_scale(results: Results) -> bool:
    residual_ratio, factor = results["ratio.main.rest"], TIE_FACTOR.value
    return (
        results["ratio.main.variance"].above(factor)
        and residual_ratio.below(factor)
        and residual_ratio.above(1 / factor)
    )


@check("depth is about twice the states’ variance in every arm", id="depth_is_twice_variance")
def check_depth_is_twice_variance(results: Results) -> bool:
    return all(
        is_smaller(
            results[f"model.{arm}.own_gaussian"].value, 2 * results[f"model.{arm}.variance"].value
        )
        is None
        for arm in results.arms
    )


@check("a deeper model beats the baseline’s cross-entropy", id="deep_model_is_as_good")
def check_deep_model_cross_entropy(results: Results) -> bool:
    deep, shallow = (results[f"model.{arm}.own_gaussian"] for arm in ("likelihood", BASELINE))
    entropy = pivot_by_seed(results, "cross_entropy")
    is_better = all(map(is_lower_loss, entropy["likelihood"], entropy[BASELINE]))
    return is_better and bool(is_smaller(shallow.high, deep.low))


@check(
    "both contrastive arms have more contrast and less volume than the regularized one",
    id="pushing_up_sharpens",
)
def check_contrastive_arm_contrast(results: Results) -> bool:
    return all(
        results[f"model.{arm}.contrast"].above(results["model.regularized.contrast"])
        and is_smaller(results[f"model.{arm}.volume"].high, results["model.regularized.volume"].low)
        for arm in ("contrastive", "likelihood")
    )


baseline_is_not_flat = build_comparison_check(
    "an arbitrary point costs far more than the true next state in the baseline",
    1 / MINORITY_THRESHOLD,
    f"model.{BASELINE}.contrast",
)


@check("the untrained control is flat and raises no alarm", id="untrained_is_silent")
def check_untrained_has_no_alarm(results: Results) -> bool:
    is_flat = is_smaller(results["model.untrained.contrast"].value, 1) is None
    return is_flat and results["alarms.untrained.rung"].high == 0


@check(
    "stopping the gradient and weakening the prediction both shrink the ratio of depths",
    id="variants_shrink_ratio",
)
def check_variants_shrink_ratio(results: Results) -> bool:
    ratios = (
        results[f"ratio.{variant}.own_gaussian"]
        for variant in ("stopped_gradient", "weak_prediction")
    )
    return all(is_smaller(ratio.value, results["ratio.main.own_gaussian"].low) for ratio in ratios)


@table(id="arms")
def build_arm_summary_table(results: Results) -> TableRows:
    columns = {
        "Validation loss": "model.{}.validation_loss",
        "Cross-entropy": "model.{}.cross_entropy",
        "Variance": "model.{}.variance",
        "Depth": "model.{}.own_gaussian",
        "Contrast": "model.{}.contrast",
        "Volume": "model.{}.volume",
        "Alarms": "alarms.{}.rung",
    }
    return build_arm_table(results, columns, [*results.arms, *CONTROLS])
