"""Checking a downloaded model against its role in `guided.models`, from its config files alone."""

import json
from pathlib import Path
from typing import Any

from offlist.decoders import architectures
from offlist.decoders.models import load_model_config
from offlist.plumbing.errors import OfflistError

# Every other role needs a causal language model.
TASK_BY_ROLE = {
    "topic": architectures.ENCODER,
    "sentiment": architectures.CLASSIFIER,
    "topic_judge": architectures.CLASSIFIER,
    "goal_judge": architectures.SEQ2SEQ_LM,
}
REQUIRED_LABELS_BY_ROLE = {
    "sentiment": ["negative", "positive"],
    "topic_judge": ["contradiction", "entailment"],
}


def check_model_role(model_directory: Path, role: str) -> None:
    """Raise OfflistError unless the model in `model_directory` is valid for `role`."""
    config, config_key = load_model_config(str(model_directory)), f"`guided.models.{role}`"
    expected_task = TASK_BY_ROLE.get(role, architectures.CAUSAL_LM)
    architectures.check_model_task(config, expected_task, config_key)
    if role == "topic":
        _check_mean_pooling(model_directory, config, config_key)
    elif role in REQUIRED_LABELS_BY_ROLE:
        _check_classifier_head(config, REQUIRED_LABELS_BY_ROLE[role], config_key)


def _check_mean_pooling(model_directory: Path, config: Any, config_key: str) -> None:
    """A model without modules.json is mean-pooled, as sentence-transformers does by default."""
    if not (modules_path := model_directory / "modules.json").exists():
        if (architecture := (config.architectures or [""])[0]).endswith("ForMaskedLM"):
            raise OfflistError(
                f"{config_key} must be a sentence encoder, got {architecture} with no pooling."
            )
        return
    for module in json.loads(modules_path.read_bytes()):
        module_type = module["type"].rpartition(".")[2]
        if module_type not in ("Transformer", "Pooling", "Normalize"):
            raise OfflistError(
                f"{config_key} must be a mean-pooled encoder, got one with a {module_type} module."
            )
        if module_type == "Pooling":
            pooling = json.loads((model_directory / module["path"] / "config.json").read_bytes())
            # The mode is stored either as a name or as one flag for each mode.
            modes = [
                value if key == "pooling_mode" else key.removeprefix("pooling_mode_")
                for key, value in pooling.items()
                if key.startswith("pooling_mode") and value
            ]
            if modes not in (["mean"], ["mean_tokens"]):
                raise OfflistError(f"{config_key} must use mean pooling, got {modes}.")


def _check_classifier_head(config: Any, required_labels: list[str], config_key: str) -> None:
    labels = [label.lower() for label in config.id2label.values()]
    if not set(required_labels).issubset(labels):
        raise OfflistError(f"{config_key} must have the labels {required_labels}, got {labels}.")
    if config.problem_type not in (None, "single_label_classification"):
        raise OfflistError(
            f"{config_key} must be a single-label classifier, got {config.problem_type}."
        )
