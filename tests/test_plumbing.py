"""No cache key covers the unhashed modules, so they must reproduce stored samples exactly."""

import json

import numpy as np
import pytest
from helpers import extract_stored_sample
from results_builder import DATA, load_stored_results

from offlist.model.hyperparameters import TrainingRunConfig
from offlist.model.model_name import ModelName
from offlist.pipeline.cache.digests import compute_digest
from offlist.pipeline.job import JobInvocation
from offlist.pipeline.tabulate import serialize_with_provenance
from offlist.plumbing.store import compute_array_checksum, load_arrays, save_arrays


def test_stored_arrays_round_trip_byte_identically(tmp_path):
    samples = list(
        extract_stored_sample("release_0.1.0", tmp_path).glob("results/*/*/*.safetensors")
    )
    assert len(samples) == 2
    for path in samples:
        original_bytes, (arrays, header) = path.read_bytes(), load_arrays(path)
        save_arrays(path, arrays, **header)
        assert path.read_bytes() == original_bytes


def test_stored_tables_are_rewritten_byte_identically():
    tables = {
        f"{name}.csv": frame.to_dict("records")
        for name, frame in load_stored_results().frames.items()
    }
    tables |= {
        name: json.loads((DATA / name).read_bytes()) for name in ("examples.json", "corpus.json")
    }
    files = serialize_with_provenance(JobInvocation("tabulate_all", [], {}, []), tables)
    assert len(tables) > 15
    for name in tables:
        assert files[name] == (DATA / name).read_text(), name


def test_floats_are_written_with_seven_significant_digits():
    files = serialize_with_provenance(
        JobInvocation("tabulate_a", [], {}, []), {"a.csv": [{"a": 2 / 3, "b": 1e-9 / 3}]}
    )
    assert files["a.csv"] == "a,b\n0.6666667,3.333333e-10\n"


def test_digests_and_checksums_are_stable():
    assert compute_digest("a", [1, 0.5], {"b": None}) == "f75137fe8ce55256"
    assert compute_array_checksum({"a": np.arange(3, dtype="<i4")}) == 494276218


def test_stored_training_config_round_trips_through_schema():
    settings = load_stored_results().settings
    run_config = TrainingRunConfig(model=settings["model"], train=settings["train"]).model_dump()
    assert (run_config["model"], run_config["train"]) == (settings["model"], settings["train"])


@pytest.mark.parametrize("model", json.loads((DATA / "models.json").read_bytes())[::7])
def test_model_name_parses_into_arm_variant_and_seed(model):
    assert ModelName.from_path(model["file"]) == (model["arm"], model["variant"], model["seed"])


def test_model_groups_match_stored_tables():
    groups = {
        ModelName.from_path(model["file"]).group
        for model in load_stored_results().load_json("models")
    }
    assert (
        {"baseline", "ranking_flatter_draws"}
        <= set(load_stored_results().rows("coverage")["arm"])
        <= groups
    )
