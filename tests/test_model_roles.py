"""Fetching the models of the study `guided`, and checking them against their roles."""

import json
from unittest.mock import Mock

import huggingface_hub
import pytest
import transformers as hf
from helpers import ROOT, run_snakemake
from tiny_hub import MODELS, get_snapshot_path, populate_hub_cache

from offlist.plumbing.errors import OfflistError
from offlist.studies.guided.fetch import fetch_model
from offlist.studies.guided.roles import check_model_role

LABELS = {"id2label": {0: "NEGATIVE", 1: "POSITIVE"}}
INFERENCE_LABELS = {"id2label": dict(enumerate(["contradiction", "neutral", "ENTAILMENT"]))}
CAUSAL_ROLES = {"decoder", "fluency_judge", "expert", "amateur"}
MEAN_POOLING = {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}


@pytest.fixture
def fetch_local_model(tmp_path, monkeypatch):
    """Run the job on a snapshot with this config, and return whether it wrote its record."""

    def download_snapshot(repo_id, revision, allow_patterns):
        file_names = [str(path.relative_to(snapshot)) for path in snapshot.rglob("*.*")]
        allowed = huggingface_hub.utils.filter_repo_objects(
            file_names, allow_patterns=allow_patterns
        )
        for file_name in set(file_names) - set(allowed):
            (snapshot / file_name).unlink()
        return str(snapshot)

    def fetch_local_model(role, config, pooling=None, last_module="Normalize"):
        config.save_pretrained(snapshot)
        (snapshot / "model.safetensors").touch()
        if pooling:
            modules = [
                {"path": f"{index}_{name}", "type": f"sentence_transformers.models.{name}"}
                for index, name in enumerate(["Transformer", "Pooling", last_module])
            ]
            (snapshot / "modules.json").write_text(json.dumps(modules))
            (snapshot / "1_Pooling").mkdir()
            (snapshot / "1_Pooling/config.json").write_text(json.dumps(pooling))
        fetch_model(tmp_path / f"{role}.json", MODELS[role], role)
        return (tmp_path / f"{role}.json").exists()

    snapshot = tmp_path / "snapshot"
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download_snapshot)
    return fetch_local_model


@pytest.mark.parametrize(
    ("config_class", "architecture", "options", "accepting_roles"),
    [
        (hf.GPT2Config, "GPT2LMHeadModel", {}, CAUSAL_ROLES),
        (hf.LlamaConfig, "LlamaForCausalLM", {}, CAUSAL_ROLES),
        (hf.BertConfig, "BertModel", {}, {"topic"}),
        (hf.T5Config, "T5ForConditionalGeneration", {}, {"goal_judge"}),
        (hf.BertConfig, "BertForSequenceClassification", LABELS, {"sentiment"}),
        (hf.GPT2Config, "GPT2ForSequenceClassification", LABELS, {"sentiment"}),
        (hf.BartConfig, "BartForSequenceClassification", INFERENCE_LABELS, {"topic_judge"}),
        (hf.BertConfig, "BertForSequenceClassification", {"num_labels": 1}, set()),
        (hf.BertConfig, "BertForTokenClassification", LABELS, set()),
        (hf.BertConfig, "BertForMaskedLM", {}, set()),
        (
            hf.BertConfig,
            "BertForSequenceClassification",
            LABELS | {"problem_type": "multi_label_classification"},
            set(),
        ),
    ],
)
def test_architecture_is_accepted_only_for_its_roles(
    fetch_local_model, config_class, architecture, options, accepting_roles
):
    config = config_class(architectures=[architecture], **options)
    for role in MODELS:
        if role in accepting_roles:
            assert fetch_local_model(role, config)
        else:
            with pytest.raises(OfflistError, match=f"`guided.models.{role}`"):
                fetch_local_model(role, config)


@pytest.mark.parametrize("architecture", ["BertModel", "BertForMaskedLM"])
@pytest.mark.parametrize("pooling", [MEAN_POOLING, {"pooling_mode": "mean"}])
def test_mean_pooled_topic_encoder_is_accepted(fetch_local_model, architecture, pooling):
    assert fetch_local_model("topic", hf.BertConfig(architectures=[architecture]), pooling)


@pytest.mark.parametrize(
    ("pooling", "last_module"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, "Normalize"),
        (MEAN_POOLING | {"pooling_mode_max_tokens": True}, "Normalize"),
        ({"pooling_mode": "cls"}, "Normalize"),
        (MEAN_POOLING, "Dense"),
    ],
)
def test_topic_encoder_with_other_pooling_is_rejected(fetch_local_model, pooling, last_module):
    config = hf.BertConfig(architectures=["BertModel"])
    with pytest.raises(OfflistError, match=r"`guided\.models\.topic`"):
        fetch_local_model("topic", config, pooling, last_module)


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [
        (OverflowError("timeout value out of range"), OverflowError),
        (PermissionError("read-only cache"), OfflistError),
    ],
)
def test_download_error_keeps_its_cause(tmp_path, monkeypatch, error, expected_type):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", Mock(side_effect=error))
    with pytest.raises(expected_type, match=str(error)):
        fetch_model(tmp_path / "topic.json", MODELS["topic"], "topic")


@pytest.mark.slow
def test_workflow_rejects_cross_encoder_before_any_measuring_job(tmp_path):
    populate_hub_cache(tmp_path / "hub")
    for role in MODELS:
        check_model_role(get_snapshot_path(tmp_path / "hub", role), role)
    models = MODELS | {"topic": MODELS["sentiment"]}
    (tmp_path / "models.yaml").write_text(json.dumps({"guided": {"models": models}}))
    arguments = ["guided", "--snakefile", ROOT / "Snakefile", "--cores", "4"]
    environment = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    output = run_snakemake(
        tmp_path, *arguments, "--configfile", "models.yaml", succeeds=False, **environment
    )
    assert "`guided.models.topic`" in output
    log_directories = (tmp_path / "results/logs").iterdir()
    assert [path.name for path in log_directories if any(path.iterdir())] == ["fetch_model"]
