"""The table of every generated text."""

from collections.abc import Iterator
from typing import Any

from offlist.pipeline.tabulate import Row

# By method or rule: the arrays and header of its texts, with each text's target (`aims`), its
# judge's label (`labels`) and its `log_perplexity`.
TextResults = dict[str, dict[str, Any]]


def build_sample_rows(results: TextResults, name_prefix: str = "") -> Iterator[Row]:
    """Yield a row for each method and prompt.

    A text starts with its prompt, so a spreadsheet cannot interpret the cell as a formula.
    """
    for name, result in results.items():
        for index, text in enumerate(result["texts"]):
            yield {
                "rule": name_prefix + name,
                "prompt": index,
                "aim": result["aims"][index],
                "model_label": result["labels"][index],
                "reward": round(float(result["reward"][index]), 4),
                "log_perplexity": round(float(result["log_perplexity"][index]), 4),
                "prompt_length": len(result["prompts"][index]),
                "text": text,
            }
