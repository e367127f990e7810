"""The energy d(T(z, a), y) at the true next state and at three kinds of arbitrary point."""

import torch
from torch import Generator, Tensor

from offlist.model.network import compute_distance, sample_gaussian_like

PROBE_KINDS = ("own_gaussian", "unit_gaussian", "other_states")


def compute_probe_energies(
    predicted_states: Tensor, target_states: Tensor, generator: Generator
) -> dict[str, Tensor]:
    """Return the [rows, time] energies at the true next states (`data`) and each of `PROBE_KINDS`.

    `predicted_states` and `target_states` are [rows, time, state].
    """
    points = {
        "data": target_states,
        "own_gaussian": sample_gaussian_like(target_states, generator),
        "unit_gaussian": torch.randn(target_states.shape, generator=generator).to(target_states),
        # Another row's states, at other times.
        "other_states": target_states.roll(1, dims=0).flip(1),
    }
    return {kind: compute_distance(predicted_states, point) for kind, point in points.items()}


def compute_mean_variance(states: Tensor) -> float:
    """Return the variance of [..., state] `states`, averaged over the state dimensions."""
    return states.flatten(0, -2).var(0).mean().item()


def summarize_energies(energies: dict[str, Tensor]) -> dict[str, float]:
    """Return each kind's mean energy, and the rate at which it is below the `data` energy."""
    means = {kind: energy.mean().item() for kind, energy in energies.items()}
    lower_energy_rates = {
        f"{kind}_cheaper": (energies[kind] < energies["data"]).float().mean().item()
        for kind in PROBE_KINDS
    }
    return means | lower_energy_rates


def compute_position_variance_fraction(states: Tensor) -> float:
    """Return the fraction of the variance of [rows, time, state] `states` explained by time."""
    between_position_variance = states.mean(0).var(0, correction=0).sum()
    return (between_position_variance / states.flatten(0, 1).var(0, correction=0).sum()).item()
