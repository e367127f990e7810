"""Checking that a checkpoint was trained for the task that it is loaded for.

The `Auto` classes of `transformers` load any checkpoint whose tensor names fit: a masked language
model as a causal one, or a cross-encoder without its head.
"""

import re
from typing import Any

from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from offlist.plumbing.errors import OfflistError

CAUSAL_LM = "a causal language model"
SEQ2SEQ_LM = "an encoder-decoder language model"
CLASSIFIER = "a sequence classifier"
ENCODER = "an encoder"


def infer_model_task(config: Any) -> str | None:
    """Return one of the four tasks above, or None for any other head."""
    architecture = (config.architectures or [""])[0]
    head = re.search(r"For([A-Z]\w*)$", architecture)
    head_name = head[1] if head else None
    if head_name == "SequenceClassification":
        return CLASSIFIER
    if head_name not in (None, "CausalLM", "ConditionalGeneration", "MaskedLM"):
        return None
    if getattr(config, "is_encoder_decoder", False):
        return SEQ2SEQ_LM
    is_bidirectional = config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(
        config, "is_decoder", False
    )
    return ENCODER if is_bidirectional or architecture.endswith("EncoderModel") else CAUSAL_LM


def check_model_task(config: Any, expected_task: str, model_name: str) -> None:
    """Raise `OfflistError`, naming `model_name`, unless `config` is for `expected_task`."""
    if (task := infer_model_task(config)) != expected_task:
        architecture = (config.architectures or [config.model_type])[0]
        raise OfflistError(
            f"{model_name} must be {expected_task}, got {architecture}"
            f"{f', which is {task}' if task else ''}."
        )
