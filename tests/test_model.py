import math
from itertools import product

import pytest
import torch
from torch.nn import functional

from offlist.model.encoder import _compute_causal_attention
from offlist.model.network import compute_distance, sample_gaussian_like
from offlist.model.prediction import Prediction, predict_next_states
from offlist.penalties import batch_likelihood, noise_hinge, sigreg, word_ranking
from offlist.studies.landscape.probe import (
    compute_mean_variance,
    compute_position_variance_fraction,
    compute_probe_energies,
    summarize_energies,
)
from offlist.training.evaluate import (
    compute_effective_rank,
    compute_low_energy_volume,
    compute_mean_cosine,
    compute_unit_deviation,
)

COLLAPSE_METRICS = (compute_unit_deviation, compute_effective_rank, compute_mean_cosine)


def make_generator(seed=0):
    return torch.Generator().manual_seed(seed)


def sample_gaussian(*shape, seed=0):
    return torch.randn(shape, generator=make_generator(seed), dtype=torch.float64)


def test_encoder_is_causal(network):
    token_ids = torch.randint(300, (3, 8), generator=make_generator())
    modified_ids = token_ids.clone()
    modified_ids[:, 5:] += 1
    before, after = network.encode_states(token_ids), network.encode_states(modified_ids)
    assert torch.equal(before[:, :5], after[:, :5])
    assert (before[:, 5:] != after[:, 5:]).any(-1).all()


def test_encode_last_state_matches_encode_states(network):
    token_ids = torch.randint(300, (20, 8), generator=make_generator())
    torch.testing.assert_close(
        network.encode_last_state(token_ids), network.encode_states(token_ids)[:, -1]
    )


def test_attention_matches_torch():
    inputs = [sample_gaussian(2, 6, 3, 4, seed=seed) for seed in range(3)]
    heads_first = (tensor.transpose(1, 2) for tensor in inputs)
    expected = functional.scaled_dot_product_attention(*heads_first, is_causal=True)
    torch.testing.assert_close(
        _compute_causal_attention(*inputs), expected.transpose(1, 2).flatten(2)
    )


def test_rotary_embedding_depends_only_on_relative_position(network):
    block, hidden_states = network.encoder.blocks[0], sample_gaussian(2, 4, 16).float()
    rotary_factors = torch.polar(torch.ones_like(network.encoder.angles), network.encoder.angles)
    torch.testing.assert_close(
        block(hidden_states, rotary_factors[:4], False),
        block(hidden_states, rotary_factors[4:], False),
    )
    assert not torch.allclose(
        block(hidden_states, rotary_factors[:4], False),
        block(hidden_states, rotary_factors[::2], False),
    )


def compute_reference_sigreg(projections):
    knots = torch.linspace(-3, 3, 33, dtype=torch.float64)
    angles, phi = projections[..., None] * knots, torch.exp(-(knots**2) / 2)
    error = (angles.cos().mean(0) - phi) ** 2 + angles.sin().mean(0) ** 2
    return torch.trapezoid(error * phi, knots).mean()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 1e-4)])
def test_sigreg_and_its_gradient_match_the_reference(dtype, tolerance):
    reference_input = (2 * sample_gaussian(50, 7) + 0.5).requires_grad_()
    actual_input = reference_input.detach().to(dtype).requires_grad_()
    values = (
        compute_reference_sigreg(reference_input),
        sigreg.compute_gaussian_mismatch(actual_input),
    )
    sum(values).backward()
    assert values[1].item() == pytest.approx(values[0].item(), rel=tolerance)
    assert (
        actual_input.grad - reference_input.grad
    ).norm() < tolerance * reference_input.grad.norm()


def test_sigreg_matches_closed_forms():
    def compute_penalty(states):
        return sigreg.penalty(
            Prediction(states[None], *[states] * 3, None), make_generator()
        ).item()

    def integrate_gaussian(rate):
        return math.sqrt(math.pi / rate) * math.erf(3 * math.sqrt(rate))

    def compute_closed_form(variance):
        """Return SIGReg for projections distributed as N(0, variance)."""
        rates = (variance + 0.5, (variance + 2) / 2, 1.5)
        return sum(
            coefficient * integrate_gaussian(rate)
            for coefficient, rate in zip((1, -2, 1), rates, strict=True)
        )

    sample_count = 8000
    assert compute_penalty(sample_gaussian(sample_count, 16)) < 3 / sample_count
    assert compute_penalty(torch.zeros(10, 16).double()) == pytest.approx(
        compute_closed_form(0), rel=1e-3
    )
    directions = functional.normalize(torch.randn(16, 64, generator=make_generator()), dim=0)
    rank_one = functional.pad(sample_gaussian(sample_count, 1), (0, 15))
    expected = sum(compute_closed_form(cosine**2) for cosine in directions[0].tolist()) / 64
    assert compute_penalty(rank_one) == pytest.approx(expected, rel=0.01)


def test_noise_hinge_and_batch_likelihood_match_their_formulas():
    transitions, targets = sample_gaussian(4, 3, 5), sample_gaussian(4, 3, 5, seed=1)
    batch = Prediction(targets, targets, transitions, transitions, None)
    noise = sample_gaussian_like(targets, make_generator())
    hinges, likelihoods = [], []
    for row in range(4):
        for time in range(3):
            energies = [
                compute_distance(transitions[row, time], other[time]).item() for other in targets
            ]
            noise_energy = compute_distance(transitions[row, time], noise[row, time]).item()
            hinges.append(max(0, 1 + energies[row] - noise_energy))
            partition = sum(math.exp(-energy / 0.1) for energy in energies)
            likelihoods.append(energies[row] / 0.1 + math.log(partition))
    assert noise_hinge.penalty(batch, make_generator()).item() == pytest.approx(sum(hinges) / 12)
    assert batch_likelihood.penalty(batch, make_generator()).item() == pytest.approx(
        sum(likelihoods) / 12
    )


@pytest.mark.parametrize(("seed", "power"), [(0, 1), (1, 0.5), (2, 0)])
@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-5), (True, 2e-3)])
def test_ranking_penalty_matches_its_formula(network, monkeypatch, seed, power, bf16, tolerance):
    monkeypatch.setattr(word_ranking, "has_native_bf16", lambda device: bf16)
    token_ids = torch.randint(300, (3, 8), generator=make_generator(seed))
    unigram = torch.rand(300, generator=make_generator(9), dtype=torch.float64)
    batch, generator, losses = (
        predict_next_states(network, token_ids, unigram=unigram),
        make_generator(seed),
        [],
    )
    negative_ids = torch.multinomial(
        unigram**power, 5, replacement=True, generator=generator
    ).tolist()
    for time in range(int(torch.randint(4, (), generator=generator)), 7, 4):
        for row in range(3):
            state = batch.states[row, time]
            candidate_transitions = (
                network.predict_transition(state, network.embedding.weight[token_id])
                for token_id in [token_ids[row, time + 1], *negative_ids]
            )
            energies = [
                compute_distance(value, network.forecast(state)).item() / 0.3
                for value in candidate_transitions
            ]
            losses.append(energies[0] + math.log(sum(math.exp(-value) for value in energies)))
    actual = word_ranking.penalty(
        batch, make_generator(seed), temperature=0.3, negatives=5, power=power
    )
    assert actual.item() == pytest.approx(sum(losses) / len(losses), rel=tolerance)


def test_volume_matches_a_pairwise_count_and_is_scale_invariant():
    targets = sample_gaussian(2, 4, 5, 3)
    transitions = targets + 0.5 * sample_gaussian(2, 4, 5, 3, seed=1)
    threshold = compute_distance(transitions, targets).quantile(0.95)
    is_below = [
        compute_distance(transitions[batch, row, time], state) < threshold
        for batch, row, time, other in product(range(2), range(4), range(5), range(4))
        for state in targets[batch, other]
        if other != row
    ]
    assert 0 < sum(is_below) < len(is_below)
    for scale in (1, 1e-3):
        volume = compute_low_energy_volume(scale * transitions + 1, scale * targets + 1)
        assert volume == pytest.approx(sum(is_below).item() / len(is_below))


def test_volume_of_an_uninformative_transition_equals_the_quantile():
    volume = compute_low_energy_volume(
        sample_gaussian(4, 16, 20, 8), sample_gaussian(4, 16, 20, 8, seed=1)
    )
    assert volume == pytest.approx(0.95, abs=0.02)


def test_collapse_metrics_match_known_values():
    signs = torch.tensor([1.0, -1.0]).repeat(2000)[:, None]
    cases = [
        (sample_gaussian(4000, 64), (1, 64, 0)),
        (torch.ones(4000, 64), (0, 1, 1)),
        (signs * sample_gaussian(4000, 1).abs() * torch.ones(64), (1, 1, 0)),
    ]
    for states, expected in cases:
        measured = [compute_metric(states) for compute_metric in COLLAPSE_METRICS]
        assert measured == pytest.approx(expected, rel=0.005, abs=0.005)


def test_effective_rank_and_mean_cosine_match_their_definitions():
    states = sample_gaussian(30, 6) + 1
    spectrum = torch.linalg.svdvals(states) / torch.linalg.svdvals(states).sum()
    cosines = functional.cosine_similarity(states[:, None], states[None], dim=-1)
    assert compute_effective_rank(states) == pytest.approx(
        (-spectrum * spectrum.log()).sum().exp().item()
    )
    assert compute_mean_cosine(states) == pytest.approx(
        cosines[~torch.eye(30, dtype=bool)].mean().item()
    )


@pytest.mark.parametrize("scale", [0.01, 0.5, 30])
def test_rescaling_changes_energies_but_not_collapse_metrics_or_energy_ratios(scale):
    targets = sample_gaussian(8, 20, 6) + 0.3
    transitions = targets + 0.2 * sample_gaussian(8, 20, 6, seed=1)
    for compute_metric in COLLAPSE_METRICS:
        flat_states = targets.flatten(0, 1)
        assert compute_metric(scale * flat_states) == pytest.approx(compute_metric(flat_states))
    before, after = (
        summarize_energies(
            compute_probe_energies(factor * transitions, factor * targets, make_generator(2))
        )
        for factor in (1, scale)
    )
    assert after["own_gaussian"] == pytest.approx(scale**2 * before["own_gaussian"])
    assert after["own_gaussian"] / after["data"] == pytest.approx(
        before["own_gaussian"] / before["data"]
    )


def test_gaussian_noise_energy_is_twice_the_variance():
    states = 3 * sample_gaussian(40, 50, 16) + 5
    energies = summarize_energies(compute_probe_energies(states, states, make_generator(1)))
    assert energies["own_gaussian"] == pytest.approx(2 * compute_mean_variance(states), rel=0.02)
    assert energies["other_states"] == pytest.approx(2 * 9, rel=0.03)
    assert energies["unit_gaussian"] == pytest.approx(9 + 25 + 1, rel=0.03)
    assert energies["data"] == energies["own_gaussian_cheaper"] == 0


def test_fraction_of_variance_explained_by_position():
    by_position, by_row = (
        sample_gaussian(1, 10, 4).expand(500, -1, -1),
        sample_gaussian(500, 10, 4, seed=1),
    )
    assert compute_position_variance_fraction(by_position) == pytest.approx(1)
    assert compute_position_variance_fraction(by_row) == pytest.approx(1 / 500, abs=0.002)
