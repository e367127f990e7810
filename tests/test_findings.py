"""The chapter states a finding only for a run that supports it, and quotes examples by rule."""

import json
import re

import pandas as pd
import pytest
from memoized_summary import memoize_summary_steps
from results_builder import EDITS, FAIL, INCONCLUSIVE, PASS, ResultsBuilder

from offlist.processors import aware_search
from offlist.studies.guided import topic_searches
from offlist.studies.guided.examples import select_missed_step, select_near_minima_step
from offlist.studies.guided.findings import SEARCH_CONSTANTS


@pytest.fixture(scope="module", autouse=True)
def memoized_summary():
    with pytest.MonkeyPatch.context() as monkeypatch:
        memoize_summary_steps(monkeypatch)
        yield


def render_plain_text(directory, *edits):
    """Return the chapter's Markdown after `edits`, with each number as plain text."""
    builder = ResultsBuilder(directory)
    for edit in edits:
        edit(builder)
    builder.write_summary()
    return re.sub(r"\[([^][]*)\]\{\.number.*?\}", r"\1", builder.render_markdown())


def build_removal_edit(name):
    return lambda builder: builder.remove_component(name)


@pytest.fixture(scope="module")
def default_text(tmp_path_factory):
    return render_plain_text(tmp_path_factory.mktemp("default"))


def test_first_table_has_every_number_of_the_essay(default_text):
    table = re.search(r"(?m)(^\|.*\n)+", default_text)[0]
    header, _, *rows = (line.strip("|").split("|") for line in table.splitlines())
    assert header[-1].strip() == "Untrained control"
    assert [cell for row in rows if (cell := row[1].strip())] == [
        *("0%", "70%", "100%", "96 of 96", "half or more"),
        *("12.9", "yes", "4×", "18 of 18", "0"),
    ]
    assert "Top-128" in table and "within 5%" in table


def set_chance_rank(builder):
    builder.set_estimate("search", "measure == 'true_word_place'", 8196)


def set_low_aware_coverage(builder):
    builder.set_estimate("searches", "search == 'aware_8' and measure == 'coverage'", 0.18)


def train_the_control(builder):
    builder.results.settings["controls"]["untrained"]["train"]["steps"] = 5


def steer_without_goal_words(builder):
    builder.set_estimate("guided_topics", "measure == 'on_topic_without_goal_words'", 0.2)


def remove_variants(builder):
    builder.remove_component("designs")
    builder.results.settings["variants"] = {}


@pytest.mark.parametrize(
    ("edit", "phrases"),
    [
        (set_chance_rank, ["learns to favour the true token"]),
        (set_low_aware_coverage, ["A low-rank list of"]),
        (
            train_the_control,
            ["model before training", "an untrained model has", "has learned nothing"],
        ),
        (remove_variants, ["We retrain the small model"]),
        (
            EDITS["one_pick_steers"][FAIL],
            ["Letting each text take", "can turn a text", "can lie off the"],
        ),
        (EDITS["prompt_moves_the_list"][FAIL], ["Our advice", "put the goal in the prompt"]),
        (EDITS["real_steered_misses"][FAIL], ["The miss is real", "The list does miss"]),
        (steer_without_goal_words, ["Success here mostly means", "Few texts pass without"]),
        (build_removal_edit("baseline"), ["is a dilemma", "the small model is *baseline*"]),
    ],
)
def test_finding_is_removed_when_its_condition_fails(default_text, tmp_path, edit, phrases):
    text = render_plain_text(tmp_path, edit)
    assert [phrase for phrase in phrases if phrase not in default_text or phrase in text] == []


@pytest.mark.parametrize(
    ("verdict", "phrase"),
    [(PASS, "list beats this"), (FAIL, "does not beat this"), (INCONCLUSIVE, "cannot tell")],
)
def test_comparison_with_the_prompt_follows_its_verdict(tmp_path, verdict, phrase):
    assert phrase in render_plain_text(tmp_path, EDITS["aware_beats_prompt"][verdict])


def test_verdict_names_each_system_when_they_differ(tmp_path):
    edits = EDITS["real_steered_misses"][FAIL], EDITS["steered_misses"][PASS]
    expected = "not reproduced in the decoder and reproduced in the small model"
    assert f"off the list:* {expected}." in render_plain_text(tmp_path, *edits)


def test_run_without_optional_studies_describes_no_decoder(tmp_path):
    text = render_plain_text(tmp_path, *map(build_removal_edit, ("guided", "designs")))
    main_text = text.partition("## References")[0]
    assert not re.findall(r"(?i)(?:pretrained|the) decoder|on topic|advice|both systems", main_text)
    assert "The list does miss the minimum." in main_text


def copy_control_to_all_arms(builder):
    """Give every model the measurements of the untrained control."""
    for name in ("coverage", "search", "near_minima", "training", "probes"):
        frame = builder.results.frames[name]
        control = frame[frame["arm"] == "untrained"]
        models = frame.filter(["arm", "variant", "seed"]).drop_duplicates()
        builder.results.frames[name] = pd.concat(
            [control.assign(**model) for model in models.to_dict("records")], ignore_index=True
        )


def test_run_in_which_nothing_learns_claims_no_effect_of_training(default_text, tmp_path):
    text = render_plain_text(tmp_path, copy_control_to_all_arms)
    phrases = [
        *(
            "We see the same effect",
            "a matter of scale",
            "has the smallest states",
            "shallow is not flat",
        ),
        *(
            "say little about its quality",
            "learns to favour",
            "the order reverses",
        ),
        *("predicts tokens better", "the first matters most", "catch a model that collapses"),
    ]
    assert [phrase for phrase in phrases if phrase not in default_text or phrase in text] == []


def test_goals_and_models_come_from_the_config(tmp_path):
    def edit(builder):
        settings = builder.results.settings["guided"]
        settings["goals"] = {"weather": "Rain falls"}
        settings["models"]["topic"] = "owner/mine@commit"

    text = render_plain_text(tmp_path, edit)
    assert "“Rain falls”" in text and "Rockets" not in text and "sentence encoder" not in text


def test_printed_search_constants_match_the_code():
    assert SEARCH_CONSTANTS == {
        "extra_tokens": topic_searches.OFF_LIST_COUNT,
        "slope_multiplier": aware_search.SLOPE_MULTIPLIER,
        "min_correlation": aware_search.MIN_CORRELATION,
    }


def test_example_steps_are_selected_by_rank_count_and_probability(tmp_path):
    def build_step(name, rank, log_prob, count):
        token = {"rank": rank, "log": log_prob}
        return {
            "context": name,
            "minima": {"30": token},
            "near_minima": [token],
            "near_minimum_count": count,
        }

    rows = [("a", 20, -1, 1), ("b", 21, -3, 2), ("c", 90, -2, 9), ("d", 5, -5, 3), ("e", 5, -4, 3)]
    builder = ResultsBuilder(tmp_path)
    builder.replace_json("guided_steps.json", {"scan": [build_step(*row) for row in rows]})
    assert select_missed_step(builder.results)["context"] == "c"
    assert select_near_minima_step(builder.results)["context"] == "e"


def test_sentiment_pairs_count_identical_texts_wins_and_losses(tmp_path):
    builder = ResultsBuilder(tmp_path)
    wide_rule = "rule == 'sentiment.greedy.all.10'"
    builder.set_columns("guided_samples", "prompt >= 0", text="a", aim="x", model_label="x")
    builder.set_columns("guided_samples", f"{wide_rule} and prompt < 9", text="b")
    builder.set_columns("guided_samples", f"{wide_rule} and prompt < 2", model_label="y")
    builder.set_columns("guided_samples", f"not {wide_rule} and 0 < prompt < 6", model_label="y")
    builder.write_summary()
    numbers = json.loads(builder.summary_paths[0].read_text())["numbers"]
    counts = [numbers[f"sentiment_pairs.{x}"]["value"] for x in ("identical", "wins", "losses")]
    assert counts == [64 - 9, 4, 1]


def test_matched_miss_rate_counts_only_steps_after_the_paired_pick(tmp_path):
    builder = ResultsBuilder(tmp_path)
    builder.set_columns("guided_miss_steps", "step >= 0", picked_rank=8, minimum_rank=8)
    builder.set_columns("guided_miss_steps", "step <= 10", minimum_rank=9)
    pick_query = "method == 'one_pick.30' and step == 9 and prompt < 4"
    builder.set_columns("guided_miss_steps", pick_query, picked_rank=9)
    builder.write_summary()
    rate = builder.results["guided_misses.top_8.30.missed_at_matched_steps"]
    assert (rate.value, rate.n) == (pytest.approx(0.1), 4 * 10)


def test_text_table_splits_both_texts_at_the_pick(tmp_path):
    def edit(builder):
        builder.set_columns("guided_samples", "prompt >= 0", text="We saw a tax rise", aim="sea")
        builder.set_columns(
            "guided_samples",
            "rule == 'topic.one_pick.30'",
            text="We saw a wave break",
            model_label="sea",
        )
        builder.set_columns("guided_picks", "prompt >= 0", start=8, end=13)

    assert "| sea | We saw a | …tax rise | …**wave** break ✓ |" in render_plain_text(tmp_path, edit)


def test_run_without_off_list_picks_has_no_text_table(tmp_path):
    def edit(builder):
        del builder.results.frames["guided_picks"]

    assert "tbl:texts" not in render_plain_text(tmp_path, edit)
