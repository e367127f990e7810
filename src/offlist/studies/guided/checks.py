"""The checks that guard the prose about the pretrained models."""

import math

from offlist.model.design import LIST_SIZE
from offlist.paper.claims import (
    MAJORITY_THRESHOLD,
    MINORITY_THRESHOLD,
    build_comparison_check,
    check,
    get_verdict,
)
from offlist.paper.results import Results
from offlist.studies.guided.claims import SENTIMENT_PREFIX, name_difference
from offlist.studies.guided.design import (
    AWARE,
    CONTRASTIVE_ENERGIES,
    FUDGE_LIST_SIZE,
    GREEDY_WEIGHT,
    HEAVY_RERANK,
    ONE_PICK,
    PROMPT_ONLY,
    PROMPTED_RERANK,
    RAD_LIST_SIZE,
    RERANK,
    TOPIC_METHODS,
)
from offlist.studies.guided.findings import get_model_names
from offlist.studies.search.findings import has_high_coverage

# The models that the prose describes and cites.
DEFAULT_MODELS = {
    "decoder": "SmolLM2-135M",
    "topic": "all-MiniLM-L6-v2",
    "sentiment": "distilbert-base-uncased-finetuned-sst-2-english",
    "topic_judge": "bart-large-mnli",
    "goal_judge": "flan-t5-base",
    "fluency_judge": "gpt2",
}


@check("the study uses its usual pretrained models", id="usual_models")
def check_default_models(results: Results) -> bool:
    return DEFAULT_MODELS.items() <= get_model_names(results).items()


@check(
    "the list holds most minima of a weak reward that changes little, and misses a strong one’s",
    id="both_ends_appear",
)
def check_weak_and_strong_coverage(results: Results) -> bool:
    return (
        has_high_coverage(results["claim.real_default_hits"])
        and get_verdict(results, "claim.real_steered_misses").passes
        and results["claim.real_default_is_policy"].below(MAJORITY_THRESHOLD)
    )


rerank_seldom_steers = build_comparison_check(
    f"the top-{LIST_SIZE} leaves most texts off the topic",
    f"guided_topics.{RERANK.name}.on_topic",
    MAJORITY_THRESHOLD,
)
one_pick_costs_fluency = build_comparison_check(
    f"one off-list pick is less fluent than the top-{LIST_SIZE}",
    0,
    name_difference(ONE_PICK, RERANK, "log_perplexity"),
)
aware_steers = build_comparison_check(
    f"an aware list is on topic more often than the top-{LIST_SIZE} at the same weight",
    0,
    name_difference(AWARE, RERANK),
)
prompt_alone_steers = build_comparison_check(
    f"the prompt alone is on topic more often than the top-{LIST_SIZE}",
    0,
    name_difference(PROMPT_ONLY, RERANK),
)


@check(
    "the sample cannot tell one off-list pick or the aware list from the prompted rerank",
    id="remedies_are_tied",
)
def check_remedies_are_tied(results: Results) -> bool:
    leads = (results[name_difference(method, PROMPTED_RERANK)] for method in (ONE_PICK, AWARE))
    return all(lead.compare_to(0) == 0 for lead in leads)


misses_are_rarer_after_pick = build_comparison_check(
    f"the top-{LIST_SIZE} misses less often after an off-list pick",
    f"guided_misses.{ONE_PICK.name}.missed_after_pick",
    f"guided_misses.{RERANK.name}.missed_at_matched_steps",
)
prompt_is_more_fluent = build_comparison_check(
    "the prompted rerank is more fluent than the aware list",
    0,
    name_difference(AWARE, PROMPTED_RERANK, "log_perplexity"),
)


@check(
    "a higher weight only costs fluency, while an aware list reaches the topic",
    id="weight_is_no_substitute",
)
def check_weight_is_no_substitute(results: Results) -> bool:
    gain = results[name_difference(HEAVY_RERANK, RERANK)]
    return (
        gain.below(MINORITY_THRESHOLD)
        and not gain.above(0)
        and results[name_difference(HEAVY_RERANK, RERANK, "log_perplexity")].above(0)
        and results[name_difference(AWARE, HEAVY_RERANK)].above(0)
    )


@check(
    "nearly all texts that reach their topic use a word of the goal sentence",
    id="topic_needs_goal_word",
)
def check_on_topic_texts_use_goal_words(results: Results) -> bool:
    def sum_rates(measure: str) -> float:
        return sum(results[f"guided_topics.{name}.{measure}"].value for name in TOPIC_METHODS)

    return sum_rates("on_topic_without_goal_words") < MINORITY_THRESHOLD * sum_rates("on_topic")


fudge_saves = build_comparison_check(
    "certified search scores little of FUDGE’s list",
    f"guided_rules.log_sentiment.sampled.top_{FUDGE_LIST_SIZE}.1.evaluated_share",
    MINORITY_THRESHOLD,
)
greedy_is_steered = build_comparison_check(
    f"the sentiment reward steers greedy decoding within the top-{RAD_LIST_SIZE}",
    0,
    f"{SENTIMENT_PREFIX}.top_{RAD_LIST_SIZE}.{GREEDY_WEIGHT}.attained_over_unguided",
)


@check(
    f"searching all tokens is no clear gain over the top-{RAD_LIST_SIZE} for sentiment",
    id="all_tokens_add_little",
)
def check_full_vocabulary_gain(results: Results) -> bool:
    lead = results[f"{SENTIMENT_PREFIX}.all.{GREEDY_WEIGHT}.attained_over_top_{RAD_LIST_SIZE}"]
    return not lead.above(0) and lead.value < MINORITY_THRESHOLD


@check(
    "both contrastive decoders miss most minima, which are far less probable than their picks",
    id="minimum_is_junk",
)
def check_contrastive_minima_are_improbable(results: Results) -> bool:
    def has_improbable_minima(energy: str) -> bool:
        coverage, minimum, selected = (
            results[f"guided_contrastive.{energy}.{measure}"]
            for measure in ("own_list", "exact_surprisal", "rerank_surprisal")
        )
        return coverage.below(MAJORITY_THRESHOLD) and minimum.above(
            selected.high - math.log(MINORITY_THRESHOLD)
        )

    return all(map(has_improbable_minima, CONTRASTIVE_ENERGIES))


list_finds_true_tokens = build_comparison_check(
    "contrastive decoding picks more true tokens with its list than without",
    *(
        f"guided_contrastive.contrastive_decoding.{search}_is_true"
        for search in ("exact", "rerank")
    ),
)
