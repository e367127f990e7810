"""Probing every model on the same held-out batches."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from offlist.data.tokens import TokenizedCorpus
from offlist.model.design import CONTROLS
from offlist.model.model_name import ModelName
from offlist.model.network import load_network
from offlist.model.prediction import predict_next_states
from offlist.pipeline.tabulate import Row, Tables, tabulate
from offlist.plumbing.device import select_device
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.log import track_progress
from offlist.plumbing.schema import DeviceName
from offlist.studies.landscape import LandscapeConfig
from offlist.studies.landscape.probe import (
    compute_mean_variance,
    compute_position_variance_fraction,
    compute_probe_energies,
    summarize_energies,
)

SCATTER_POINT_COUNT = 300


@torch.no_grad()
def tabulate_landscape(
    tokens: Path,
    models: list[Path],
    landscape: LandscapeConfig,
    *,
    device: DeviceName = "auto",
    threads: int = 1,
) -> Tables:
    """Return probes.csv, position_shares.csv and clouds.csv for the checkpoints `models`."""
    test_split, torch_device = (
        TokenizedCorpus.load(tokens).splits["test"],
        select_device(device, threads),
    )
    table_names = ("probes.csv", "position_shares.csv", "clouds.csv")
    tables: Tables = {name: [] for name in table_names}
    for path in track_progress(models, "landscape"):
        (network, header), model_name = load_network(path, torch_device), ModelName.from_path(path)
        batches = test_split.sample_disjoint_batches(
            landscape.batches, header["train"]["batch_size"], network.config.context + 1
        )
        if len(batches) < landscape.batches:
            raise OfflistError(
                f"`landscape.batches` must be at most {len(batches)}, the number of batches in "
                f"the test split, got {landscape.batches}."
            )
        keys = model_name._asdict()
        predictions = [
            predict_next_states(network, torch.from_numpy(batch[:, :-1]).to(torch_device))
            for batch in batches
        ]
        for index, prediction in enumerate(predictions):
            # Arms of one seed get the same noise, so that the measures are paired.
            generator = torch.Generator().manual_seed(model_name.seed * len(predictions) + index)
            energies = compute_probe_energies(prediction.transition, prediction.target, generator)
            measures = {"variance": compute_mean_variance(prediction.target)} | summarize_energies(
                energies
            )
            tables["probes.csv"].append(keys | {"batch": index} | measures)
        states = torch.cat([prediction.states for prediction in predictions])
        tables["position_shares.csv"].append(
            keys | {"position_share": compute_position_variance_fraction(states)}
        )
        if (
            model_name[1:] == ("main", ModelName.from_path(models[0]).seed)
            and model_name.arm not in CONTROLS
        ):
            arm_keys = {"arm": model_name.arm}
            predicted_state = predictions[0].transition[0, -1]
            tables["clouds.csv"] += [
                arm_keys | point for point in _project_states(states, predicted_state)
            ]
    return tables


def _project_states(states: Tensor, predicted_state: Tensor) -> Iterator[Row]:
    """Project sampled `states` onto two principal axes, with `predicted_state` as the origin.

    The coordinates are scaled so that x² + y² is the energy of a point in that plane.
    """
    flat_states = states.flatten(0, 1).double().cpu()
    principal_axes = torch.linalg.eigh(flat_states.T.cov()).eigenvectors[:, [-1, -2]]
    sampled_states = flat_states[
        np.random.default_rng(0).permutation(len(flat_states))[:SCATTER_POINT_COUNT]
    ]
    projected = (
        (sampled_states - predicted_state.cpu()) @ principal_axes / flat_states.shape[1] ** 0.5
    )
    return ({"x": round(x, 4), "y": round(y, 4)} for x, y in projected.tolist())


if __name__ == "__main__":
    tabulate(tabulate_landscape)
