"""Sample the prompts: sentence prefixes from the default corpus."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from offlist.data.readers import read_corpus
from offlist.decoders.models import load_tokenizer
from offlist.pipeline.job import run_job
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.files import FORMAT_VERSION, write_json
from offlist.studies.guided.loading import get_snapshot_directory

PROMPT_TOKEN_COUNT = 6
SENTENCE_PREFIX_PATTERN = rf"(?<=\. )[A-Z][a-z]+(?: [a-z]+){{{PROMPT_TOKEN_COUNT - 1}}}(?![\w'’-])"


def sample_prompts(tokenizer: Any, prompt_count: int, seed: int = 0) -> list[str]:
    """Sample distinct sentence prefixes in which each word is a single token."""
    prefixes = sorted(
        set(re.findall(SENTENCE_PREFIX_PATTERN, "\n".join(read_corpus(None).documents)))
    )
    encodings = tokenizer(prefixes, add_special_tokens=False)["input_ids"]
    eligible_prompts = [
        prefix
        for prefix, token_ids in zip(prefixes, encodings, strict=True)
        if len(token_ids) == PROMPT_TOKEN_COUNT
    ]
    if len(eligible_prompts) < prompt_count:
        raise OfflistError(
            "`guided.prompts`, `guided.topic_prompts` and `guided.weak_contexts` must be at most "
            f"{len(eligible_prompts)}, got {prompt_count}: the tokenizer of "
            "`guided.models.decoder` encodes only that many sentence prefixes as "
            f"{PROMPT_TOKEN_COUNT} tokens."
        )
    rng = np.random.default_rng(seed)
    return rng.choice(eligible_prompts, prompt_count, replace=False).tolist()


def draw_prompts(decoder: Path, output: Path, count: int, seed: int) -> None:
    """Write `count` prompts for the tokenizer of the `decoder` record to the JSON `output`."""
    prompts = sample_prompts(load_tokenizer(get_snapshot_directory(decoder)), count, seed)
    write_json(output, {"format_version": FORMAT_VERSION, "prompts": prompts})


if __name__ == "__main__":
    run_job(draw_prompts)
