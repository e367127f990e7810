"""Loading a downloaded model with its tokenizer."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForCausalLM, GenerationConfig

from offlist.decoders.models import load_model, load_tokenizer
from offlist.plumbing.files import read_json
from offlist.studies.guided.hub import download_snapshot


class PretrainedModel(NamedTuple):
    model: Any
    tokenizer: Any


def get_snapshot_directory(record_path: Path) -> str:
    """Return the snapshot directory of the model whose record `fetch_model` wrote."""
    return download_snapshot(read_json(record_path)["model"])


def load_pretrained(
    record_path: Path, device: torch.device, auto_class: Any = AutoModelForCausalLM
) -> PretrainedModel:
    """Load the model of a record from `fetch_model` with `auto_class`, and its tokenizer."""
    directory = get_snapshot_directory(record_path)
    return PretrainedModel(load_model(directory, device, auto_class), load_tokenizer(directory))


def load_decoder(record_path: Path, device: torch.device) -> PretrainedModel:
    """Load a decoder whose `generate` bans special tokens, line breaks and repeated trigrams."""
    model, tokenizer = decoder = load_pretrained(record_path, device)
    token_texts = tokenizer.backend_tokenizer.decode_batch(
        [[token_id] for token_id in range(model.config.vocab_size)]
    )
    # A special token decodes to an empty string, as does an id that only pads the vocabulary.
    unusable_ids = [
        token_id for token_id, text in enumerate(token_texts) if text.splitlines() != [text]
    ]
    # A new config, so that no default of the checkpoint applies.
    model.generation_config = GenerationConfig(
        do_sample=False,
        suppress_tokens=sorted({*unusable_ids, *tokenizer.all_special_ids}),
        no_repeat_ngram_size=3,
        pad_token_id=0,
    )
    return decoder
