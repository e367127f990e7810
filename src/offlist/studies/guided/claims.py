"""The essay's five search tests on pretrained models, and our claims about the cost of a miss."""

from dataclasses import replace

from offlist.intervals import exact
from offlist.model.design import ESSAY_TOLERANCE, LIST_SIZE, WIDE_LIST_SIZE
from offlist.paper.claims import (
    Claim,
    Finding,
    bounded,
    claim,
    combine_all,
    is_above,
    is_below,
    judge_all_against_bound,
)
from offlist.paper.results import NotMeasuredError, Results
from offlist.studies.guided.design import (
    AWARE,
    GREEDY_WEIGHT,
    HEAVY_RERANK,
    HIGH_WEIGHT,
    ONE_PICK,
    PROMPTED_RERANK,
    RAD_LIST_SIZE,
    RAD_WEIGHTS,
    RERANK,
    TopicMethod,
)
from offlist.studies.near_minima import claims as near_minima
from offlist.studies.search import claims as search

COLUMN_TITLE = "pretrained decoder"
HIGH_SCAN_PREFIX = f"guided_scan.{HIGH_WEIGHT}"
SENTIMENT_PREFIX, RAD_PREFIX = (
    f"guided_rules.sentiment.{rule}" for rule in ("greedy", f"sampled.top_{RAD_LIST_SIZE}")
)
NEAR_MINIMA_NAME = f"{HIGH_SCAN_PREFIX}.near_minima"
ONE_THIRD, MIN_TOPIC_GAIN = exact(1 / 3, "share"), exact(0.2, "points")


def name_difference(method: TopicMethod, baseline: TopicMethod, measure: str = "on_topic") -> str:
    """Return the name of the number that is `method`'s `measure` minus `baseline`'s."""
    return f"guided_topics.{method.name}.{measure}_over_{baseline.name.replace('.', '_')}"


real_default_hits = search.default_hits.copy_for_study(
    COLUMN_TITLE, f"guided_weak.top_{LIST_SIZE}", "above"
)
real_default_is_policy = search.default_is_policy.copy_for_study(
    COLUMN_TITLE, "guided_weak.overruled", "below"
)
real_steered_misses = search.steered_misses.copy_for_study(
    COLUMN_TITLE, f"{HIGH_SCAN_PREFIX}.missed", "above"
)
real_wide_list_fails = search.judge_wide_list_coverage.copy_for_study(
    COLUMN_TITLE, f"{HIGH_SCAN_PREFIX}.top_{WIDE_LIST_SIZE}", "below"
)


def _judge_near_minima(results: Results, definition: Claim) -> Finding:
    """Test the near-minima count, if the run's tolerance is the scan's `ESSAY_TOLERANCE`."""
    tolerance = results.settings.get("near_minima", {}).get("tolerance", ESSAY_TOLERANCE)
    if tolerance != ESSAY_TOLERANCE:
        raise NotMeasuredError
    return judge_all_against_bound([results[NEAR_MINIMA_NAME]], "above", definition.bound)


real_many_minima = replace(
    near_minima.many_minima.copy_for_study(COLUMN_TITLE, NEAR_MINIMA_NAME, "above"),
    test=_judge_near_minima,
)


misses_along_text = bounded(
    f"Topic: the top-{LIST_SIZE} misses the minimum along its own texts",
    f"guided_misses.{RERANK.name}.missed",
    "above",
    exact(0.2, "share"),
)
one_pick_steers = bounded(
    f"Topic: one off-list pick puts more texts on topic than the top-{LIST_SIZE}",
    name_difference(ONE_PICK, RERANK),
    "above",
    MIN_TOPIC_GAIN,
)
misses_fall_after_pick = bounded(
    f"Topic: after that pick, the top-{LIST_SIZE} seldom misses",
    f"guided_misses.{ONE_PICK.name}.missed_after_pick",
    "below",
    exact(0.1, "share"),
)


@claim(
    f"Topic: an aware list at β = {AWARE.weight} beats the top-{LIST_SIZE} at "
    f"β = {HEAVY_RERANK.weight}",
    "on topic more often, with a lower log-perplexity",
    id="list_beats_weight",
)
def judge_list_against_weight(results: Results, definition: Claim) -> Finding:
    gain, loss = (
        results[name_difference(AWARE, HEAVY_RERANK, measure)]
        for measure in ("on_topic", "log_perplexity")
    )
    return Finding(combine_all([is_above(gain, 0), is_below(loss, 0)]), gain)


prompt_moves_the_list = bounded(
    f"Topic: with the goal in the prompt, the top-{LIST_SIZE} puts more texts on topic",
    name_difference(PROMPTED_RERANK, RERANK),
    "above",
    MIN_TOPIC_GAIN,
)
aware_beats_prompt = bounded(
    f"Topic: an aware list beats the top-{LIST_SIZE} with the goal in the prompt",
    name_difference(AWARE, PROMPTED_RERANK),
    "above",
    exact(0, "points"),
)
aware_holds_minimum = bounded(
    f"Topic: at β = {HIGH_WEIGHT}, an aware list of {RAD_LIST_SIZE} holds the minimum",
    f"{HIGH_SCAN_PREFIX}.aware_{RAD_LIST_SIZE}",
    "above",
    exact(0.8, "share"),
)
list_suffices_for_sentiment = bounded(
    f"Sentiment: a wider search finds the minimum in the top-{RAD_LIST_SIZE}",
    f"{SENTIMENT_PREFIX}.all.{GREEDY_WEIGHT}.top_{RAD_LIST_SIZE}",
    "above",
    exact(0.9, "share"),
)


@claim(
    "Sentiment: under RAD’s rule, certified search scores little of the list",
    "below {} at both weights",
    id="certified_saves",
    measured_format="at most {}",
    threshold=ONE_THIRD,
)
def judge_certified_savings(results: Results, definition: Claim) -> Finding:
    fractions = [results[f"{RAD_PREFIX}.{weight}.evaluated_share"] for weight in RAD_WEIGHTS]
    return judge_all_against_bound(fractions, "below", definition.bound)
