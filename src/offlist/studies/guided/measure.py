"""Build the study's tables from its scans, generated texts and judge outputs."""

from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from offlist.pipeline.tabulate import Tables, row, tabulate
from offlist.plumbing.files import read_json
from offlist.plumbing.store import load_arrays
from offlist.studies.guided import miss_tables
from offlist.studies.guided.contrastive_tables import (
    build_example_positions,
    compute_contrastive_measures,
)
from offlist.studies.guided.design import (
    DECODING_CONFIGS,
    ON_TOPIC_THRESHOLD,
    RERANK,
    SENTIMENT_LABELS,
)
from offlist.studies.guided.hub import download_snapshot
from offlist.studies.guided.sample_tables import TextResults, build_sample_rows
from offlist.studies.guided.scan_tables import build_scan_rows, build_step_records
from offlist.studies.guided.sentiment_tables import build_sentiment_rows
from offlist.studies.guided.topic_tables import build_pick_rows, build_topic_rows

# The label of a text that is not on its topic. No topic starts with a parenthesis.
OFF_TOPIC_LABEL = "(other)"


def tabulate_guided(
    decoder: Path,
    guess: Path,
    scans: list[Path],
    weak: Path,
    topic_texts: list[Path],
    topic_labels: list[Path],
    topic_fluency: Path,
    wide_lists: list[Path],
    sentiment_texts: list[Path],
    sentiment_labels: Path,
    sentiment_fluency: Path,
    contrastive: list[Path],
    goals: list[tuple[str, str]],
) -> Tables:
    """Return the contents of the study's tables by file name.

    Args:
        decoder: Record of the decoder, from `fetch_model`.
        guess: The context-free output of `scan_context`.
        scans: Outputs of `scan_context`, one for each context.
        weak: Output of `search_weak_end`.
        topic_texts, topic_labels: Outputs of `write_topic_texts` and `judge_topic`, by method.
        wide_lists: Outputs of `follow_texts`, one for each followed method.
        sentiment_texts: Outputs of `write_sentiment_texts`, one for each rule.
        sentiment_labels: Output of `judge_sentiment`.
        topic_fluency, sentiment_fluency: Outputs of `judge_fluency`.
        contrastive: Outputs of `scan_contrastive`, one for each energy.
        goals: Each topic's name and goal sentence.
    """
    decoder_record, topics = read_json(decoder), [topic for topic, _ in goals]
    tokenizer = Tokenizer.from_file(f"{download_snapshot(decoder_record['model'])}/tokenizer.json")
    context_scans = [load_arrays(path)[0] for path in scans]
    guess_arrays, guess_header = load_arrays(guess)
    topic = _load_topic_results(topic_texts, topic_labels, topic_fluency, topics)
    sentiment = _load_sentiment_results(sentiment_texts, sentiment_labels, sentiment_fluency)
    followed = {path.stem: load_arrays(path)[0] for path in wide_lists}
    contrastive_scans = {path.stem: load_arrays(path) for path in contrastive}
    first_misses = miss_tables.build_first_miss_records(
        followed[RERANK.name], topic[RERANK.name], tokenizer.decode
    )
    return {
        "guided_scan.csv": build_scan_rows(context_scans, guess_arrays["cosines"]),
        "guided_weak.csv": miss_tables.build_weak_rows(load_arrays(weak)[0]),
        "guided_topics.csv": list(build_topic_rows(topic, dict(goals))),
        "guided_picks.csv": list(build_pick_rows(topic, tokenizer.decode)),
        "guided_misses.csv": list(miss_tables.build_miss_rows(followed, topic)),
        "guided_miss_steps.csv": list(miss_tables.build_miss_step_rows(followed, topic)),
        "guided_rules.csv": list(build_sentiment_rows(sentiment)),
        "guided_samples.csv": [*build_sample_rows(topic, "topic."), *build_sample_rows(sentiment)],
        "guided_contrastive.csv": [
            row(estimate, energy=energy, measure=measure)
            for energy, (scan, _) in contrastive_scans.items()
            for measure, estimate in compute_contrastive_measures(energy, scan)
        ],
        "guided_steps.json": {
            "transformers": decoder_record["transformers"],
            "vocabulary": guess_arrays["cosines"].shape[1],
            "guess_passes": guess_header["passes"],
            "scan": list(build_step_records(context_scans, topics, tokenizer.decode)),
            "first_misses": list(first_misses),
            "contrastive": {
                energy: header["parameters"]
                | {"first": list(build_example_positions(scan, header))}
                for energy, (scan, header) in contrastive_scans.items()
            },
        },
    }


def _load_text_results(texts: list[Path], fluency: Path, targets: list[str]) -> TextResults:
    results = {}
    for path, log_perplexities in zip(
        texts, load_arrays(fluency)[0]["log_perplexity"], strict=True
    ):
        arrays, header = load_arrays(path)
        aims = np.resize(targets, len(log_perplexities))
        results[path.stem] = header | arrays | {"aims": aims, "log_perplexity": log_perplexities}
    return results


def _load_topic_results(
    texts: list[Path], labels: list[Path], fluency: Path, topics: list[str]
) -> TextResults:
    results = _load_text_results(texts, fluency, topics)
    for path in labels:
        is_on_topic = load_arrays(path)[0]["probability"] > ON_TOPIC_THRESHOLD
        result = results[path.stem]
        result["labels"] = np.where(is_on_topic, result["aims"], OFF_TOPIC_LABEL)
    return results


def _load_sentiment_results(texts: list[Path], labels: Path, fluency: Path) -> TextResults:
    results = _load_text_results(texts, fluency, SENTIMENT_LABELS)
    for (name, result), label_indices in zip(
        results.items(), load_arrays(labels)[0]["labels"], strict=True
    ):
        result["labels"] = np.array(SENTIMENT_LABELS)[label_indices]
        if DECODING_CONFIGS[name].reward == "log_sentiment":
            # Report FUDGE's score as a probability, like that of the other rules.
            result["reward"] = np.exp(result["reward"])
    return results


if __name__ == "__main__":
    tabulate(tabulate_guided)
