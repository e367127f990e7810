"""The text and the tables of a comparison's report. All are plain text, which a format escapes."""

import math
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

if TYPE_CHECKING:
    from offlist.comparing.result import Comparison

MAX_TOKENS_PER_SEARCH, MAX_EXAMPLE_PROMPTS = 6, 3
MAX_CONTEXT_CHARACTERS, MAX_TEXT_CHARACTERS = 40, 240
OUTCOME_NAMES = {"judge": "Judge", "reward": "Final reward", "log_perplexity": "Log-perplexity"}


class Table(NamedTuple):
    caption: str
    header: list[str]
    rows: list[list[str]]


class Section(NamedTuple):
    title: str
    text: str
    tables: list[Table]
    figure_caption: str = ""  # set in the section that shows the plot


class Report(NamedTuple):
    title: str
    sections: list[Section]


def build_report(result: "Comparison") -> Report:
    """Return the content of comparison.html and comparison.pdf."""
    figure_caption = "Outcome against fluency, with 95% intervals. Further left is more fluent."
    off_list_text = (
        f"Tokens from beyond the top-{result.list_size}: {len(result.off_list_tokens):,} of "
        f"{result.texts['length'].sum():,}, all in off_list_tokens.csv. A token that fits its "
        "context shows that the list held the search back. One that raises the reward without "
        "making sense, or recurs in every reply, shows that the search exploits the reward."
    )
    off_list_tables = [_build_off_list_table(result)] if len(result.off_list_tokens) else []
    return Report(
        f"Searches compared on {result.model_name}",
        [
            Section("Summary", format_paragraph(result), []),
            Section("Results", "", format_tables(result), figure_caption),
            Section("Tokens from off the list", off_list_text, off_list_tables),
            Section("Replies", "All replies are in texts.csv.", _build_reply_tables(result)),
        ],
    )


def format_paragraph(result: "Comparison") -> str:
    """Return the method and each search's results, as one paragraph."""
    baseline, *others = result.labels
    prompt_count = len(result.texts) // len(result.labels)
    judge_name = "judge's pass rate" if is_proportion(result, "judge") else "judge's mean score"
    names = {"judge": judge_name, "reward": "final reward", "log_perplexity": "log-perplexity"}
    outcomes = _list_outcomes(result)

    def format_results(label: str, column: str) -> str:
        estimates = [_format_estimate(result, label, measure, column) for measure in outcomes]
        evaluations = result.summary["value"][label, "evaluations"]
        cost = f", at {_format_number(evaluations)} reward evaluations per token"
        return f"{_join_items(estimates)}{cost if evaluations > 0 else ''}"

    sentences = [
        f"We compared {_format_count(len(result.labels), 'decoding method')} for "
        f"{result.model_name} on {_format_count(prompt_count, 'prompt')}, with replies of up to "
        f"{_format_count(result.max_new_tokens, 'token')}.",
        f"With the baseline, “{baseline}”, the "
        f"{_join_items([names[measure] for measure in outcomes])} were "
        f"{format_results(baseline, 'value')}.",
        *(f"“{label}” changed them by {format_results(label, 'difference')}." for label in others),
        "Log-perplexity is in nats per token, under the unguided model given the prompt alone.",
        "Parentheses give 95% intervals over prompts, paired for the changes and not adjusted for "
        "multiple comparisons."
        if result.texts["prompt_ids"].map(tuple).nunique() > 1
        else "A single distinct prompt gives no intervals.",
    ]
    return " ".join(sentences)


def format_tables(result: "Comparison") -> list[Table]:
    """Return the summary as tables: outcomes, paired differences, and costs."""

    def build_table(caption: str, labels: list[str], names: dict[str, str], column: str) -> Table:
        rows = [
            [label, *(_format_estimate(result, label, measure, column) for measure in names)]
            for label in labels
        ]
        return Table(caption, ["Search", *names.values()], rows)

    outcome_names = {measure: OUTCOME_NAMES[measure] for measure in _list_outcomes(result)}
    cost_names = {
        "evaluations": "Evaluations per token",
        "seconds": "Seconds per reply",
        "length": "Tokens per reply",
        "off_list": f"Replies that leave the top-{result.list_size}",
    }
    baseline, *others = result.labels
    tables = [
        build_table("Means, with 95% intervals.", result.labels, outcome_names, "value"),
        build_table(f"Paired differences from “{baseline}”.", others, outcome_names, "difference"),
        build_table("Cost, length and use of the list.", result.labels, cost_names, "value"),
    ]
    return [table for table in tables if table.rows]


def is_proportion(result: "Comparison", measure: str) -> bool:
    """Return whether `measure` is a boolean column of `result.texts`."""
    return measure in result.texts and result.texts[measure].dtype == bool


def _list_outcomes(result: "Comparison") -> list[str]:
    return [measure for measure in OUTCOME_NAMES if measure in result.texts]


def _format_estimate(result: "Comparison", label: str, measure: str, column: str) -> str:
    """Format the summary's `column`, "value" or "difference", with its interval if it has one."""
    row, is_difference = result.summary.loc[(label, measure)], column == "difference"
    prefix = "difference_" if is_difference else ""
    numbers, suffix = row[[column, f"{prefix}low", f"{prefix}high"]].to_numpy(), ""
    if is_proportion(result, measure):
        numbers, suffix = 100 * numbers, " points" if is_difference else "%"
    sign = "+" if is_difference and numbers[0] > 0 else ""
    half_width = (numbers[2] - numbers[1]) / 2
    if not half_width > 0:
        return f"{sign}{_format_number(numbers[0])}{suffix}"
    # All three are rounded at the second significant digit of the half-width.
    decimals = max(0, 1 - math.floor(math.log10(half_width)))
    value, low, high = (_format_number(number, decimals) for number in numbers)
    return f"{sign}{value}{suffix} ({low} to {high})"


def _format_number(value: float, decimals: int | None = None) -> str:
    """Format `value` with `decimals`; by default as a whole number or with 3 significant digits."""
    if math.isnan(value):
        return "unknown"
    if decimals is None and (abs(value) >= 99.95 or value == round(value)):
        decimals = 0
    return format(value, "#.3g" if decimals is None else f"z,.{decimals}f").replace("-", "−")


def _join_items(items: list[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}"


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _build_off_list_table(result: "Comparison") -> Table:
    rows = []
    for label, tokens in result.off_list_tokens.groupby("search", sort=False):
        groups = [group for _, group in tokens.groupby("token_id", sort=False)]
        for group in sorted(groups, key=len, reverse=True)[:MAX_TOKENS_PER_SEARCH]:
            first = group.iloc[0]
            before = _shorten_text(first["before"][::-1], MAX_CONTEXT_CHARACTERS)[::-1]
            token = _shorten_text(first["token"], MAX_CONTEXT_CHARACTERS)
            after = _shorten_text(first["after"], MAX_CONTEXT_CHARACTERS)
            rank = _format_number(group["rank"].median() + 1)
            space = " " if token.startswith(" ") else ""
            context = f"{before}{space}[{token.removeprefix(space)}]{after}"
            rows.append([label, token.replace(" ", "·"), f"{len(group):,}", rank, context])
    return Table(
        f"The most frequent tokens from beyond the top-{result.list_size}, up to "
        f"{MAX_TOKENS_PER_SEARCH} per search. Ranks are medians, and count from 1. A dot marks a "
        "space.",
        ["Search", "Token", "Count", "Rank", "First occurrence, in brackets"],
        rows,
    )


def _build_reply_tables(result: "Comparison") -> list[Table]:
    def build_table(texts: pd.DataFrame) -> Table:
        rows = [
            [text.search, _shorten_text(text.reply) or "(empty)", _format_number(text.reward)]
            for text in texts.itertuples()
        ]
        caption = f"Replies to “{_shorten_text(texts['prompt'].iloc[0])}”"
        return Table(caption, ["Search", "Reply", "Reward"], rows)

    examples = result.texts[result.texts["prompt_index"] < MAX_EXAMPLE_PROMPTS]
    return [build_table(texts) for _, texts in examples.groupby("prompt_index")]


def _shorten_text(text: str, max_length: int = MAX_TEXT_CHARACTERS) -> str:
    """Cut `text` to `max_length` characters, and make its line breaks and tabs visible."""
    text = text if len(text) <= max_length else f"{text[:max_length]}…"
    return text.replace("\n", "↵").replace("\t", "⇥")
