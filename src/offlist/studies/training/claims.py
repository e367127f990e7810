"""The numbers, texts and table that describe the corpus, the arms and the hardware."""

from typing import Any

import pandas as pd

from offlist.data.readers import get_default_corpus_directory
from offlist.intervals import exact
from offlist.model.design import LIST_SIZE
from offlist.paper.claims import (
    DESIGN_SOURCE,
    ESSAY_SOURCE,
    DerivedNumbers,
    TableRows,
    check,
    numbers,
    table,
    texts,
)
from offlist.paper.results import Results
from offlist.paper.summary import flatten_numbers
from offlist.paper.text import Text
from offlist.pipeline.config.penalty_signatures import get_penalty_parameters


@numbers
def derive_corpus_sizes(results: Results) -> DerivedNumbers:
    corpus = results.load_json("corpus")
    for name, value in flatten_numbers("corpus", corpus):
        yield name, exact(value, "share" if name.endswith("repeated") else "setting"), "corpus.json"
    yield "corpus.chance", exact(LIST_SIZE / corpus["vocabulary"], "share"), "corpus.json"
    seeds = exact(len(results.settings["seeds"]), "count")
    yield "config.seed_count", seeds, "training.provenance.json"
    yield "essay.actions", exact(16_392, "count"), ESSAY_SOURCE


@texts
def describe_provenance(results: Results) -> dict[str, dict[str, Any]]:
    # Committed designs may come from a different device than this run's models.
    models = results.load_json("models")
    models += results.load_json("designs.models") if "designs.models.json" in results.files else []
    machines = {"{processor}, training in {precision}".format_map(model) for model in models}
    checksum = results.load_json("corpus")["checksum"]
    train = results.settings["train"]
    run_description = {"corpus_checksum": checksum, "machines": sorted(machines)}
    run_description["gradient"] = "is kept out of" if train["stop_gradient"] else "also flows into"
    # The prose omits a loss weight of 1.
    weights = {name: train[f"{name}_weight"] for name in ("cross_entropy", "prediction")}
    return {
        "run": run_description
        | {"loss_factors": {name: weight for name, weight in weights.items() if weight != 1}}
    }


@numbers
def derive_default_corpus_counts(results: Results) -> DerivedNumbers:
    addresses = pd.read_csv(get_default_corpus_directory().with_name("metadata.csv"))["is_sotu"]
    for name, count in {"addresses": addresses.sum(), "others": (~addresses).sum()}.items():
        yield f"sotu.{name}", exact(count, "count"), "the sotu package"


@numbers
def derive_sigreg_directions(results: Results) -> DerivedNumbers:
    parameters = results.settings["arms"].get("regularized", {}).get("parameters", {})
    directions = (get_penalty_parameters("sigreg") | parameters)["directions"]
    yield "sigreg.directions", exact(int(directions), "count"), DESIGN_SOURCE


@check("the regularized arm is the baseline with SIGReg", id="uses_sigreg")
def check_regularized_uses_sigreg(results: Results) -> bool:
    weight, arms = results["config.arms.regularized.weight"], results.settings["arms"]
    return (
        weight.value > 0
        and arms["regularized"]["penalty"] == "sigreg"
        and not arms.get("baseline", {}).get("penalty")
    )


@check("the untrained control takes no training step", id="control_is_untrained")
def check_control_is_untrained(results: Results) -> bool:
    return results["config.controls.untrained.train.steps"].value == 0


@table(id="design")
def build_model_design_table(results: Results) -> TableRows:
    yield "Model", "Weight", "What it adds to the loss, or how it differs"
    for name in results.arms:
        penalty_description = results.penalties.get(name)
        weight = results[f"config.arms.{name}.weight"] if penalty_description else ""
        yield Text(results.label(name)), weight, Text(penalty_description or "nothing")
    for name, control in results.settings["controls"].items():
        changes = results.describe_changes(control)
        if control["train"].get("steps") == 0:
            changes = "no training; its policy starts from the tokens’ frequencies"
        elif control["train"].get("cross_entropy_weight") == 0:
            steps = (results.settings["train"] | control["train"])["steps"]
            changes = f"trained for {steps:,} steps without the policy’s loss, so that it collapses"
        yield Text(results.label(name)), "", Text(f"a control, on one seed: {changes}")
