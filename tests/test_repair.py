import re

import numpy as np
import pytest
import torch
from helpers import ROOT, compute_reference_comparison
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import offlist
from offlist import AwareList
from offlist.model.energy import EnergyModel
from offlist.model.energy_settings import EnergyWeights, compute_weighted_energy
from offlist.model.model_name import ModelName
from offlist.model.search_interface import compute_all_terms
from offlist.pipeline.config.loading import load_config
from offlist.plumbing.errors import OfflistError
from offlist.search.certified import certified_search
from offlist.studies.repair import RepairConfig, select_certified_settings, select_searches
from offlist.studies.repair.cost import CostModel
from offlist.studies.repair.lists import MeanStateTable, build_aware_lists, sample_training_block
from offlist.studies.repair.run_searches import _cache_terms, search_aware

WEIGHTS = st.sampled_from([0, 0, 0.5, 1, 1000])
TERMS = st.integers(1, 60).flatmap(
    lambda size: arrays(np.float64, (3, size), elements=st.integers(0, 4) | st.floats(0, 8))
)


@given(TERMS, WEIGHTS, WEIGHTS, WEIGHTS)
def test_certified_search_matches_exhaustive_search_and_counts_evaluations(
    terms, policy_weight, world_weight, objective_weight
):
    requested_ids = []

    def compute_distances(actions):
        requested_ids.extend(actions.tolist())
        return {"world": terms[1, actions], "objective": terms[2, actions]}

    result = certified_search(
        terms[0],
        compute_distances,
        {"policy": policy_weight, "world": world_weight, "objective": objective_weight},
    )
    energy = policy_weight * terms[0] + world_weight * terms[1] + objective_weight * terms[2]
    expected = compute_reference_comparison(-terms[0], energy, [1])
    assert (result.minimum, result.lowest) == (expected["minimum"], energy.min())
    assert requested_ids == expected["order"][: result.evaluations]
    min_evaluation_count = max(
        expected["rank"] + 1, (policy_weight * terms[0] < energy.min()).sum()
    )
    assert result.evaluations <= 1.5 * min_evaluation_count or not policy_weight


@pytest.mark.parametrize("name", ["policy", "world"])
def test_certified_search_rejects_negative_weights_and_terms(name):
    with pytest.raises(OfflistError, match=f"`{name}`.*-1"):
        certified_search(np.ones(3), None, {"policy": 1, "world": 1} | {name: -1})
    with pytest.raises(OfflistError, match=r"`world`.*-1"):
        certified_search(np.ones(3), lambda actions: {"world": -np.ones(1)}, {"world": 1})


def test_certified_settings_include_sweep_and_require_policy_term():
    search = load_config().search
    sweep = {f"sweep_{index}" for index in range(len(search.sweep))}
    assert set(select_certified_settings(search, "baseline", True)) == {"default"} | sweep
    assert (
        max(
            weights.objective
            for weights in select_certified_settings(search, "baseline", False).values()
        )
        == 10
    )


@pytest.mark.parametrize(
    ("repair", "is_likelihood_searched"), [({}, False), ({"arms": None}, True)]
)
def test_repair_arms_selects_searched_arms(repair, is_likelihood_searched):
    config = load_config({"repair": repair})
    is_searched = {
        arm: bool(select_searches(ModelName(arm, "main", 0), config.search, config.repair, 0))
        for arm in ("ranking", "likelihood")
    }
    assert is_searched == {"ranking": True, "likelihood": is_likelihood_searched}


def sample_low_rank_rows(rng, row_count, noise=0.0):
    """Return [row_count, 300] energies of rank 5, plus a random constant per row."""
    basis = np.random.default_rng(1).standard_normal((5, 300))
    rows = rng.standard_normal((row_count, 5)) @ basis + 50 * rng.random((row_count, 1))
    return rows + noise * rng.standard_normal(rows.shape)


def test_aware_list_matches_full_svd_and_least_squares(rng):
    examples, rows = sample_low_rank_rows(rng, 200, 0.05), sample_low_rank_rows(rng, 9, 0.05)
    aware_list = AwareList(examples, rank=5, probes=20)

    def center_rows(values):
        return values - values.mean(-1, keepdims=True)

    basis = np.linalg.svd(center_rows(examples), full_matrices=False)[2][:5]
    coefficients = center_rows(examples) @ basis.T
    probe_to_coefficients = np.linalg.lstsq(
        center_rows(examples[:, aware_list.probes]), coefficients, rcond=1e-9
    )[0]
    for row in rows:
        approximation = center_rows(row[aware_list.probes]) @ probe_to_coefficients @ basis
        result = aware_list.search(row.__getitem__, 6)
        assert result.listed.tolist() == approximation.argsort()[:6].tolist()
        assert result.minimum == min(result.listed, key=row.__getitem__)
        assert result.lowest == row[result.minimum]


@given(st.integers(0, 1000), st.integers(1, 400))
def test_aware_list_is_exact_for_low_rank_energy_with_known_term(seed, k):
    rng = np.random.default_rng(seed)
    aware_list, rows = AwareList(sample_low_rank_rows(rng, 30), 8, 24), sample_low_rank_rows(rng, 4)
    known = np.where(rng.random(rows.shape) < 0.5, np.inf, 3 * rng.random(rows.shape))
    requested_shapes = []

    def score_actions(actions):
        requested_shapes.append(actions.shape)
        return torch.from_numpy(np.take_along_axis(rows, actions, axis=1))

    result = aware_list.search(score_actions, k, positions=4, known=known)
    np.testing.assert_allclose(result.lowest, (rows + known).min(1), atol=1e-3)
    assert requested_shapes == [(4, 24), (4, min(k, 300))]


@pytest.mark.parametrize(
    ("invalid_call", "pattern"),
    [
        (lambda aware_list: AwareList(np.ones(5)), r"`energies`.*\(5,\)"),
        (lambda aware_list: AwareList(np.full((2, 5), np.inf)), r"`energies`.*\(2, 5\).*\b10\b"),
        (
            lambda aware_list: AwareList(np.ones((2, 5)), rank=3, probes=3),
            "`rank`.*rank=3, probes=3",
        ),
        (lambda aware_list: aware_list.search(np.sin, 0), r"`k`.*\b0\b"),
        (
            lambda aware_list: aware_list.search(lambda actions: np.ones(300)),
            r"`score`.*\(24,\).*\(300,\)",
        ),
        (lambda aware_list: aware_list.search(lambda actions: actions * np.nan), "`score`.*nan"),
        (
            lambda aware_list: aware_list.search(np.sin, known=np.ones(7)),
            r"`known`.*\b300\b.*\(7,\)",
        ),
    ],
)
def test_aware_list_rejects_invalid_arguments(rng, invalid_call, pattern):
    with pytest.raises(OfflistError, match=pattern):
        invalid_call(AwareList(sample_low_rank_rows(rng, 30), 8, 24))


def test_docs_example_finds_minimum():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/repair.md").read_text(), re.S)[:1]
    assert len(example.splitlines()) <= 10
    exec(example, namespace := {})
    assert (
        namespace["found"].minimum
        == namespace["energy"](namespace["state"], np.arange(5000)).argmin()
    )


@pytest.mark.parametrize(
    "weights", [EnergyWeights(world=1, objective=3), EnergyWeights(policy=1, world=90)]
)
def test_aware_list_finds_scan_minimum_on_network(network, tokens, rng, weights):
    model = EnergyModel(network)
    sample = sample_training_block(model, tokens.splits["train"], 64)
    settings = {"other": EnergyWeights(objective=3), "tested": weights}
    aware_list = build_aware_lists(
        sample, settings, RepairConfig(rank=40, probes=80, states=64, goals=4)
    )["tested"]
    block = model.at(*rng.integers(300, size=(3, 6, 8)))
    energy, result = (
        compute_weighted_energy(compute_all_terms(block), weights),
        search_aware(aware_list, block, weights, 8),
    )
    assert result.minimum.tolist() == energy.argmin(1).tolist()
    np.testing.assert_allclose(result.lowest, energy.min(1), rtol=1e-4)


def test_aware_list_keeps_precision_with_large_energy_offset(rng):
    examples, rows = ((sample_low_rank_rows(rng, n) + 3000).astype(np.float32) for n in (200, 20))
    result = AwareList(examples, 5, 20).search(
        lambda actions: np.take_along_axis(rows, actions, 1), 2, positions=20
    )
    assert result.minimum.tolist() == rows.argmin(1).tolist()


def test_aware_lists_do_not_depend_on_shared_scans(network, tokens, monkeypatch):
    sample = sample_training_block(EnergyModel(network), tokens.splits["train"], 16)
    settings = {"a": EnergyWeights(world=1, objective=3), "b": EnergyWeights(hindsight=1)}
    repair = RepairConfig(rank=8, probes=16, states=16, goals=4)
    shared_lists = build_aware_lists(sample, settings, repair)
    monkeypatch.setattr("offlist.studies.repair.lists.MAX_EXAMPLE_BYTES", 1)
    separate_lists = build_aware_lists(sample, settings, repair)
    assert [
        aware_list._probe_to_coefficients.tolist() for aware_list in separate_lists.values()
    ] == [aware_list._probe_to_coefficients.tolist() for aware_list in shared_lists.values()]
    assert not np.allclose(
        shared_lists["a"]._probe_to_coefficients, shared_lists["b"]._probe_to_coefficients
    )


def test_cached_terms_match_block_for_small_and_large_requests(network, rng):
    block = EnergyModel(network).at(*rng.integers(300, size=(3, 2, 8)))
    get_cached_terms, order = _cache_terms(block, 1), rng.permutation(300)
    for actions in (order[:3], order[1:9], order[5:280], order[270:]):
        for name, values in get_cached_terms(actions).items():
            np.testing.assert_allclose(values, block.compute_terms(1)[name][actions], rtol=1e-4)


def test_mean_state_table_is_exact_at_mean_state(network, rng):
    block = EnergyModel(network).at(*rng.integers(300, size=(3, 1, 8)))
    for name, values in MeanStateTable(block, np.arange(5)).compute_terms(block, 0).items():
        np.testing.assert_allclose(values, block.compute_terms(0)[name], rtol=1e-3)


def test_cost_model_matches_default_config():
    config, steered = load_config(), EnergyWeights(world=1, objective=1)
    costs, evaluation_cost = (
        CostModel(config.model, config.vocabulary, config.repair),
        256 * 64 + 4 * 64,
    )
    assert costs.compute_exhaustive_cost(steered) == 16_392 * evaluation_cost
    assert costs.compute_rerank_cost(8) == 16_392 * 64 + 8 * evaluation_cost
    assert (
        costs.compute_aware_list_cost(128, steered)
        == (448 + 16_392) * 144 + (448 + 128) * evaluation_cost
    )
    assert costs.compute_aware_setup_cost() > 512 * costs.compute_exhaustive_cost(steered)


def test_certified_search_accepts_masked_tensors_and_rejects_log_probs():
    log_probs = torch.tensor([2.0, 1, -torch.inf, 0], requires_grad=True).log_softmax(0)
    distances = torch.tensor([9.0, 9, 0, 1]).bfloat16()

    def compute_distances(actions):
        return {"distance": distances.index_select(0, actions)}

    for weights in ({"policy": 1, "distance": 1}, {"distance": 1}):
        assert offlist.certified_search(-log_probs, compute_distances, weights).minimum == 3
    with pytest.raises(OfflistError, match=r"`policy`.*-inf"):
        offlist.certified_search(log_probs, compute_distances, {"policy": 1, "distance": 1})
