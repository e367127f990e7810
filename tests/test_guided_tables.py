"""The parts of the study `guided` that need no model."""

import huggingface_hub
import numpy as np
import pytest
from tiny_hub import MODELS

from offlist.pipeline.config.loading import load_config
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.store import load_arrays
from offlist.studies.guided import checkpointing, fetch
from offlist.studies.guided.contrastive_tables import compute_candidate_mask
from offlist.studies.guided.design import DECODING_CONFIGS, TOPIC_METHODS
from offlist.studies.guided.miss_tables import build_miss_rows
from offlist.studies.guided.sentiment_tables import build_sentiment_rows
from offlist.studies.guided.topic_tables import build_pick_rows, build_topic_rows
from offlist.studies.guided.word_measures import has_goal_word, has_repeated_word


def get_values(rows, key):
    return {(row[key], row["measure"]): row["value"] for row in rows}


def test_capped_step_counts_as_miss():
    result = {
        "aims": np.array(["negative", "positive"]),
        "labels": np.array(["negative", "negative"]),
        "reward": np.array([0.9, 0.1]),
        "log_perplexity": np.array([1.0, 9.0]),
        "rank": np.array([[0, 19], [20, 0]]),
        "certified": np.array([[True, True], [True, False]]),
        "evaluations": np.full((2, 2), 5),
    }
    values = get_values(build_sentiment_rows(dict.fromkeys(DECODING_CONFIGS, result)), "rule")
    assert values["sentiment.greedy.all.10", "top_20"] == 0.5
    assert values["sentiment.sampled.top_20.10", "evaluated_share"] == 0.25


def test_topic_comparisons_are_paired_by_prompt():
    def build_result(method):
        is_aware = method.kind == "aware"
        return {
            "texts": ["a rocket", "an orbit", "a desk"],
            "aims": np.array(["space"] * 3),
            "labels": np.array(["space", "space" if is_aware else "(other)", "(other)"]),
            "reward": np.array([0, 10, 20]) + is_aware * np.array([0.2, 0.3, 0.4]),
            "log_perplexity": np.array([1.0, 9.0, 5.0]),
            "rank": np.array([[0, 8], [7, 0], [9, 9]]),
            "evaluations": np.full(3, 8.0),
        }

    results = {name: build_result(method) for name, method in TOPIC_METHODS.items()}
    rows = list(build_topic_rows(results, {"space": "Rockets fly."}))
    aware = {row["measure"]: row for row in rows if row["method"] == "aware_8.30"}
    difference = aware["reward_over_top_8_100"]
    assert difference["value"] == pytest.approx(0.3) and difference["low"] > 0
    assert aware["on_topic_over_prompt"]["unit"] == "points"
    expected = {"on_topic": 2 / 3, "on_topic_without_goal_words": 1 / 3, "off_list_picks": 1 / 2}
    assert {name: aware[name]["value"] for name in expected} == pytest.approx(expected)


def test_misses_after_a_pick_exclude_the_pick_and_texts_without_one():
    picked_ranks = np.array([[0, 8, 0, 0], [7, 0, 0, 0], [0, 0, 0, 99], [50, 0, 0, 0]])
    minimum_ranks = np.array([[9, 8, 8, 7], [9, 9, 9, 9], [0, 0, 0, 99]])
    rows = build_miss_rows({"a": {"rank": minimum_ranks}}, {"a": {"rank": picked_ranks}})
    assert get_values(rows, "method") == pytest.approx(
        {
            ("a", "missed"): 8 / 12,
            ("a", "missed_until_pick"): 7 / 10,
            ("a", "missed_after_pick"): 1 / 2,
            ("a", "texts_with_a_miss"): 1,
        }
    )


def test_pick_span_locates_the_token_in_its_text():
    tokens = [" the", " =1+1", " moon"]
    result = {"tokens": np.array([[0, 1, 2]]), "rank": np.array([[0, 8, 7]])}
    result["texts"] = [text := "We go to the =1+1 moon"]
    # Like SentencePiece, this decoder drops a leading space.
    (row,) = build_pick_rows({"a": result}, lambda ids: "".join(tokens[i] for i in ids).lstrip())
    assert (row["step"], row["rank"], text[row["start"] : row["end"]]) == (1, 9, " =1+1")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Music, musical musicians and MUSIC.", True),
        ("Music, musical musicians and muses.", False),
        ("the the the the the", False),
    ],
)
def test_repeated_word_is_compared_by_its_first_five_letters(text, expected):
    assert has_repeated_word(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [("They play on.", True), ("A SONG", True), ("The choir's hymn and their organ", False)],
)
def test_goal_word_is_a_content_word(text, expected):
    assert has_goal_word(text, "The band plays music and sings their patient's songs.") == expected


@pytest.mark.parametrize("goals", [None, {"=1+1": "A sum."}, {"space": " "}, ["cars"]])
def test_config_rejects_invalid_goals(goals):
    with pytest.raises(OfflistError, match="goals"):
        load_config({"guided": {"goals": goals}})


def test_candidate_mask_matches_published_method():
    log_probs = np.log([[0.5, 0.2, 0.051, 0.049, *[0.02] * 10]])
    decoding_mask = compute_candidate_mask("contrastive_decoding", log_probs)
    search_mask = compute_candidate_mask("contrastive_search", log_probs)
    assert decoding_mask.nonzero()[1].tolist() == [0, 1, 2]
    assert search_mask.nonzero()[1].tolist() == list(range(8))


def test_interrupted_job_resumes_from_checkpoint(tmp_path):
    processed_items, output = [], tmp_path / "a.b.safetensors"

    def process_item(item):
        processed_items.append(item)
        if processed_items == [0, 1]:
            raise KeyboardInterrupt
        return {"values": np.array([item])}

    with pytest.raises(KeyboardInterrupt):
        checkpointing.run_with_checkpoints(output, range(3), process_item)
    checkpointing.save_final_result(
        output, checkpointing.run_with_checkpoints(output, range(3), process_item)
    )
    assert processed_items == [0, 1, 1, 2] and [*tmp_path.iterdir()] == [output]
    assert load_arrays(output)[0]["values"].tolist() == [0, 1, 2]


def test_fetch_uses_pinned_revision_and_reports_failure_in_one_line(monkeypatch, tmp_path):
    def raise_connection_error(name, revision, **options):
        assert revision == "0" * 40
        raise ConnectionError("first line\nsecond line")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", raise_connection_error)
    with pytest.raises(OfflistError, match=r"^[^\n]*tiny/topic .*ConnectionError[^\n]*$"):
        fetch.fetch_model(tmp_path / "topic.json", MODELS["topic"], "topic")
    with pytest.raises(OfflistError, match=r"guided\.models\.decoder.*owner/name@commit"):
        load_config({"guided": {"models": {"decoder": "tiny/decoder"}}})
