import copy
import platform
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import compute_reference_comparison

from offlist.data.positions import Positions, sample_positions
from offlist.model.design import add_essay_list_sizes
from offlist.model.energy import EnergyModel
from offlist.model.energy_settings import EnergyWeights, build_sweep_settings
from offlist.model.network import Network
from offlist.model.scan import scan_positions
from offlist.model.search_interface import iterate_blocks
from offlist.pipeline.config.loading import load_config


def compute_reference_terms(network, passage, goal):
    """Return the energy terms, computed in float64 for one action at a time."""
    float64_network = copy.deepcopy(network).double()
    state, goal, next_state = (
        float64_network.encode_states(torch.from_numpy(tokens)[None])[0, -1]
        for tokens in (passage[:-1], goal, passage[1:])
    )
    targets = torch.stack([float64_network.forecast(state), goal, next_state])
    transitions = torch.stack(
        [
            float64_network.predict_transition(state, action)
            for action in float64_network.embedding.weight
        ]
    )
    world, objective, hindsight = ((transitions - targets[:, None]) ** 2).mean(-1).numpy()
    policy = (
        -(float64_network.policy_weight @ state + float64_network.policy_bias)
        .log_softmax(0)
        .numpy()
    )
    return {"policy": policy, "world": world, "objective": objective, "hindsight": hindsight}


@pytest.mark.slow
@pytest.mark.parametrize("onednn", {False, platform.machine() == "x86_64"})
def test_scan_matches_a_float64_reference_over_the_whole_vocabulary(rng, monkeypatch, onednn):
    monkeypatch.setattr("offlist.plumbing.kernels.PREFER_ONEDNN", onednn)
    config = load_config()
    torch.manual_seed(0)
    network = Network(config.model, config.vocabulary).requires_grad_(False)
    for parameter in network.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    passages, goals = (rng.integers(config.vocabulary, size=(2, size)) for size in (65, 64))
    token_counts = rng.integers(200, size=config.vocabulary)
    model, is_frequent = EnergyModel(network), token_counts >= 100
    result = scan_positions(
        model, Positions(passages, goals, np.arange(2)), config.search, token_counts
    )
    ((_, block),) = iterate_blocks(model, passages, goals, "")
    list_sizes = add_essay_list_sizes(config.search.list_sizes)
    for row in range(2):
        terms = compute_reference_terms(network, passages[row], goals[row])
        for name, values in block.compute_terms(row).items():
            np.testing.assert_allclose(values, terms[name], rtol=2e-5)
        for name, weights in (config.search.settings | build_sweep_settings(config.search)).items():
            energy = sum(weight * terms[term] for term, weight in weights)
            expected = compute_reference_comparison(-terms["policy"], energy, list_sizes)
            actual = {key.removeprefix(f"{name}."): values[row] for key, values in result.items()}
            assert actual["minimum"] == expected["minimum"]
            # At high ranks, adjacent scores can differ by less than float32 resolves.
            assert actual["rank"] == pytest.approx(expected["rank"], rel=1e-3)
            assert actual["pick"] == expected["picks"][list_sizes.index(8)]
            assert actual["list"].tolist() == expected["order"][:8]
            assert actual["true_rank"] == pytest.approx(
                (energy < energy[passages[row, -1]]).sum(), abs=1
            )
            np.testing.assert_allclose(
                actual["regret"], expected["regret"], atol=2e-5 * energy.min()
            )
            if name in config.search.settings:
                assert actual["median"] == pytest.approx(np.median(energy), rel=1e-5)
                np.testing.assert_allclose(
                    actual["head_energies"], np.sort(energy)[:128], rtol=2e-5
                )
                restricted = compute_reference_comparison(
                    -terms["policy"][is_frequent], energy[is_frequent], [1]
                )
                assert actual["frequent_rank"] == pytest.approx(restricted["rank"], rel=1e-3)


class LookupTableModel:
    """A minimal `Searchable` that reads its terms from a [terms, tokens, actions] table."""

    def __init__(self, table):
        self.table = table

    def at(self, contexts, goals, next_contexts):
        return SimpleNamespace(
            policy=self.table[0, contexts[:, -1]],
            compute_terms=lambda row, actions=None: dict(
                zip(EnergyWeights.model_fields, self.table[:, contexts[row, -1]], strict=True)
            ),
        )


def test_scan_accepts_any_searchable_model(config, tokens, rng):
    table = rng.random((len(EnergyWeights.model_fields), tokens.vocab_size, tokens.vocab_size))
    positions = sample_positions(tokens.splits["test"], 20, 8)
    result = scan_positions(LookupTableModel(table), positions, config.search, tokens.token_counts)
    assert (result["world.minimum"] == table[1, positions.passages[:, -2]].argmin(1)).all()
