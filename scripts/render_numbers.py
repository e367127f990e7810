"""Compute the named numbers and each claim's verdict."""

from pathlib import Path

from offlist.paper.results import Results
from offlist.paper.summary import summarize_results
from offlist.pipeline.job import run_render_job


def render_numbers(
    tables: list[Path],
    studies: list[Path],
    labels: dict[str, dict[str, str]] | None = None,
    corpus_name: str | None = None,
    penalties: dict[str, str] | None = None,
) -> dict[str, str]:
    """Return the text of numbers.json, claims.json and printed.json, by file name.

    Args:
        tables: The tables and provenance records to report.
        studies: The modules that define the claims.
        labels: Display labels by group (arms, controls, variants) and entry name.
        corpus_name: The name of the user's corpus, or None for the default corpus.
        penalties: By arm, the description of its penalty.
    """
    return summarize_results(Results(tables, labels or {}, penalties), studies, corpus_name)


run_render_job(render_numbers)
