"""The derived numbers and names of the study with pretrained models."""

from statistics import fmean
from typing import Any

from offlist.intervals import exact, share_of_positions
from offlist.model.design import ESSAY_TOLERANCE, LIST_SIZE
from offlist.paper.claims import DESIGN_SOURCE, DerivedNumbers, numbers, texts
from offlist.paper.results import Results
from offlist.studies.guided import design
from offlist.studies.guided.candidate_lists import WIDE_LIST_HALF

# Copies of constants whose modules import torch, which rendering must not. A test compares them.
SEARCH_CONSTANTS = {"extra_tokens": 4, "slope_multiplier": 5, "min_correlation": 0.3}


@numbers
def derive_guided_design_numbers(results: Results) -> DerivedNumbers:
    step_records = results.load_json("guided_steps")
    constants = SEARCH_CONSTANTS | {
        "low": design.LOW_WEIGHT,
        "middle": design.MIDDLE_WEIGHT,
        "text": design.TOPIC_WEIGHT,
        "high": design.HIGH_WEIGHT,
        "max": design.MAX_WEIGHT,
        "prompted": design.PROMPTED_WEIGHT,
        "greedy": design.GREEDY_WEIGHT,
        "rad_low": design.RAD_WEIGHTS[0],
        "rad_high": design.RAD_WEIGHTS[-1],
        "cap": design.MAX_EVALUATIONS,
        "goals": len(results.settings["guided"]["goals"]),
        "plausible": design.PLAUSIBILITY_THRESHOLD,
        "amateur_temperature": design.AMATEUR_TEMPERATURE,
        "on_topic_threshold": design.ON_TOPIC_THRESHOLD,
        "wide_half": WIDE_LIST_HALF,
    }
    for name, value in constants.items():
        yield f"guided.{name}", exact(value, "setting"), DESIGN_SOURCE
    yield "guided.tolerance", exact(ESSAY_TOLERANCE, "share"), DESIGN_SOURCE
    measured = {name: step_records[name] for name in ("vocabulary", "guess_passes")}
    for name, size in (measured | {"scanned": len(step_records["scan"])}).items():
        yield f"guided.{name}", exact(size, "count"), "guided_steps.json"
    log_probs = [step["minima"][str(design.HIGH_WEIGHT)]["log"] for step in step_records["scan"]]
    surprisal = exact(-fmean(log_probs), "amount", len(log_probs))
    yield "guided.strong_surprisal", surprisal, "guided_steps.json"
    followed_count = results.rows("guided_miss_steps")["prompt"].nunique()
    yield "guided.followed", exact(followed_count, "count"), "guided_miss_steps.csv"


@numbers
def derive_goal_word_bound(results: Results) -> DerivedNumbers:
    """Yield the highest rate, over all methods, of texts on topic without a word of the goal."""
    measure = "on_topic_without_goal_words"
    rates = (results[f"guided_topics.{name}.{measure}"] for name in design.TOPIC_METHODS)
    highest = max(rates, key=lambda rate: rate.value)
    yield f"guided.max_{measure}", highest.estimate, highest.table


@numbers
def derive_matched_miss_rate(results: Results) -> DerivedNumbers:
    """Yield the rerank's miss rate at the steps that follow an off-list pick in the paired text.

    The miss rate varies with the step, so its rate over all steps is not the right reference.
    """
    rerank, one_pick = (
        results.rows("guided_miss_steps", method=method.name).pivot(index="prompt", columns="step")
        for method in (design.RERANK, design.ONE_PICK)
    )
    is_pick = one_pick["picked_rank"].to_numpy() > LIST_SIZE
    is_after_pick = is_pick.cumsum(1) > is_pick
    if is_after_pick.any():
        is_missed = rerank["minimum_rank"].to_numpy()[is_after_pick] > LIST_SIZE
        estimate = share_of_positions(is_missed[None], is_after_pick.nonzero()[0])
        name = f"guided_misses.{design.RERANK.name}.missed_at_matched_steps"
        yield name, estimate, "guided_miss_steps.csv"


@numbers
def derive_sentiment_pair_counts(results: Results) -> DerivedNumbers:
    """Count the prompts on which greedy search over all tokens equals, beats or trails the list."""
    short_list, all_tokens = (
        results.rows("guided_samples", rule=f"sentiment.greedy.{name}.{design.GREEDY_WEIGHT}")
        .set_index("prompt")
        .eval("attained = aim == model_label")
        for name in (f"top_{design.RAD_LIST_SIZE}", "all")
    )
    masks = {
        "identical": short_list["text"] == all_tokens["text"],
        "wins": all_tokens["attained"] & ~short_list["attained"],
        "losses": short_list["attained"] & ~all_tokens["attained"],
    }
    for name, mask in masks.items():
        yield f"sentiment_pairs.{name}", exact(mask.sum(), "count", len(mask)), "guided_samples.csv"


def get_model_names(results: Results) -> dict[str, str]:
    """Return each role's model name without its owner and revision, if the study was measured."""
    results.load_json("guided_steps")
    model_specs = results.settings["guided"]["models"]
    return {role: model.partition("@")[0].rpartition("/")[2] for role, model in model_specs.items()}


@texts
def describe_guided_run(results: Results) -> dict[str, dict[str, Any]]:
    model_names = get_model_names(results)
    first_goal = next(iter(results.settings["guided"]["goals"].values()))
    return {"guided_run": model_names | {"first_goal": first_goal}}
