"""Tables of each topic method's outcome and cost, and of its picks from beyond the list."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from offlist.comparing.estimates import estimate_proportion
from offlist.intervals import Estimate, exact
from offlist.model.design import LIST_SIZE
from offlist.pipeline.tabulate import Row, row
from offlist.studies.guided.design import TOPIC_BASELINES
from offlist.studies.guided.outcomes import estimate_outcomes
from offlist.studies.guided.sample_tables import TextResults
from offlist.studies.guided.word_measures import has_goal_word, has_repeated_word


def build_topic_rows(results: TextResults, goals: dict[str, str]) -> Iterator[Row]:
    """Yield a row for each method and measure, including paired differences from the baselines."""
    for name, result in results.items():
        baselines = {
            baseline.name.replace(".", "_"): results[baseline.name]
            for baseline in TOPIC_BASELINES
            if baseline.name != name
        }
        estimates = estimate_outcomes(result, baselines, "on_topic")
        estimates |= _compute_text_measures(result, goals)
        yield from (
            row(value, method=name, measure=measure) for measure, value in estimates.items()
        )


def _compute_text_measures(
    result: dict[str, Any], goals: dict[str, str]
) -> Iterator[tuple[str, Estimate]]:
    texts, is_off_list = result["texts"], result["rank"] >= LIST_SIZE
    uses_goal_word = np.array(
        [has_goal_word(text, goals[aim]) for text, aim in zip(texts, result["aims"], strict=True)]
    )
    is_on_topic = result["labels"] == result["aims"]
    yield "on_topic_without_goal_words", estimate_proportion(is_on_topic & ~uses_goal_word)
    yield "repeats", estimate_proportion(np.array(list(map(has_repeated_word, texts))))
    yield "texts_with_off_list_pick", estimate_proportion(is_off_list.any(1))
    prompt_indices = np.arange(len(texts)).repeat(is_off_list.shape[1])
    yield "off_list_picks", estimate_proportion(is_off_list.ravel(), prompt_indices)
    yield "evaluations", exact(result["evaluations"].mean(), "amount", len(texts))


def build_pick_rows(
    results: TextResults, decode_tokens: Callable[[list[int]], str]
) -> Iterator[Row]:
    """Yield each pick from beyond the top-8, with its 1-based rank and its span in the text.

    The token itself is no column, since a spreadsheet would run one such as "=" as a formula.
    """
    for name, result in results.items():
        for index, step in np.argwhere(result["rank"] >= LIST_SIZE).tolist():
            reply_ids, text_length = result["tokens"][index].tolist(), len(result["texts"][index])
            # Counted from the end, as a tokenizer may drop the space that starts a reply.
            reply_length = len(decode_tokens(reply_ids))
            start, end = (
                text_length - reply_length + len(decode_tokens(reply_ids[:count]))
                for count in (step, step + 1)
            )
            yield {
                "method": name,
                "prompt": index,
                "step": step,
                "rank": int(result["rank"][index, step]) + 1,
                "start": start,
                "end": end,
            }
