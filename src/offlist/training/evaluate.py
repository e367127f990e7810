"""The evaluation metrics, computed in float32 and with the full softmax."""

import torch
from torch import Tensor, linalg, special
from torch.nn import functional

from offlist.model.network import Network, compute_distance, sample_gaussian_like
from offlist.model.prediction import predict_next_states
from offlist.plumbing.kernels import apply_linear

# Logits are computed in tiles of this size, which fit in the CPU cache.
TILE_STATE_COUNT, TILE_TOKEN_COUNT = 1024, 512
TRUE_STATE_QUANTILE = 0.95


# Three scale-invariant collapse metrics, each of [samples, dimensions] states.
def compute_unit_deviation(states: Tensor) -> float:
    """Return the scaled per-dimension std of the unit states: 1 if isotropic, 0 if constant."""
    return functional.normalize(states, dim=1).std(0).mean().item() * states.shape[1] ** 0.5


def compute_effective_rank(states: Tensor) -> float:
    """Return RankMe: the exponential of the entropy of the normalized singular values."""
    states_float64 = states.double()
    singular_values = linalg.eigvalsh(states_float64.T @ states_float64).clamp(min=0).sqrt()
    spectrum = functional.normalize(singular_values, p=1, dim=0)
    return special.entr(spectrum).sum().exp().item()


def compute_mean_cosine(states: Tensor) -> float:
    """Return the mean cosine similarity over all pairs of distinct samples."""
    unit_states, sample_count = functional.normalize(states.double(), dim=1), len(states)
    return (unit_states.sum(0).square().sum() - unit_states.square().sum()).item() / (
        sample_count * (sample_count - 1)
    )


def compute_low_energy_volume(transitions: Tensor, targets: Tensor) -> float:
    """Return the fraction of other passages' states that have a low energy.

    The threshold is the `TRUE_STATE_QUANTILE` quantile of the true next states' energies. Both
    arguments are [batches, batch_size, time, state]. Each transition is compared with the targets
    of the other rows of its batch.
    """
    # Centered and in float64, because a collapsed model's states differ only in their last bits.
    target_mean = targets.double().mean((0, 1, 2))
    centered_transitions, centered_targets = (
        transitions.double() - target_mean,
        targets.double() - target_mean,
    )
    threshold = (centered_transitions - centered_targets).norm(dim=-1).quantile(TRUE_STATE_QUANTILE)
    _, batch_size, sequence_length, _ = centered_transitions.shape
    row_indices = torch.arange(batch_size, device=centered_transitions.device).repeat_interleave(
        sequence_length
    )
    is_other_row = row_indices[:, None] != row_indices
    batch_pairs = zip(
        centered_transitions.flatten(1, 2), centered_targets.flatten(1, 2), strict=True
    )
    below_count = sum(
        int(((torch.cdist(batch_transitions, batch_targets) < threshold) & is_other_row).sum())
        for batch_transitions, batch_targets in batch_pairs
    )
    return below_count / (len(centered_transitions) * int(is_other_row.sum()))


def compute_exact_cross_entropy(network: Network, states: Tensor, targets: Tensor) -> float:
    """Return the mean full-softmax loss of [samples, state] states and [samples] target ids."""
    weight, bias = network.policy_weight, network.policy_bias
    vocab_tiles = list(
        zip(weight.split(TILE_TOKEN_COUNT), bias.split(TILE_TOKEN_COUNT), strict=True)
    )
    total_loss = 0.0
    for state_tile, target_ids in zip(
        states.split(TILE_STATE_COUNT), targets.split(TILE_STATE_COUNT), strict=True
    ):
        tile_log_sums = state_tile.new_empty(len(vocab_tiles), len(state_tile))
        for tile_log_sum, vocab_tile in zip(tile_log_sums, vocab_tiles, strict=True):
            logits = apply_linear(state_tile, *vocab_tile)
            # This equals `logits.logsumexp(-1)`, in one pass over the tile instead of four.
            tile_log_sum[:] = logits[:, 0] - logits.log_softmax(-1)[:, 0]
        total_loss += (
            (
                tile_log_sums.logsumexp(0)
                - (state_tile * weight[target_ids]).sum(1)
                - bias[target_ids]
            )
            .sum()
            .item()
        )
    return total_loss / len(targets)


@torch.no_grad()
def evaluate_network(
    network: Network, batches: Tensor, prediction_weight: float
) -> dict[str, float]:
    """Return the losses and collapse metrics on [batches, batch_size, context + 1] token ids.

    `prediction_weight` multiplies the transition and forecast errors in `validation_loss`.
    """
    predictions = [predict_next_states(network, batch[:, :-1]) for batch in batches]
    states = torch.cat([batch.states for batch in predictions]).flatten(0, 1)
    cross_entropy = compute_exact_cross_entropy(network, states, batches[..., 1:].flatten())
    errors = torch.stack([torch.stack(batch.compute_errors()) for batch in predictions])
    transition_error, forecast_error = errors.mean(0).tolist()
    targets = torch.cat([batch.target for batch in predictions])
    noise_states = sample_gaussian_like(targets, torch.Generator().manual_seed(0))
    transitions = torch.cat([batch.transition for batch in predictions])
    return {
        "validation_loss": cross_entropy + prediction_weight * (transition_error + forecast_error),
        "cross_entropy": cross_entropy,
        "transition_error": transition_error,
        "forecast_error": forecast_error,
        "unit_deviation": compute_unit_deviation(states),
        "effective_rank": compute_effective_rank(states)
        if states.isfinite().all()
        else float("nan"),
        "mean_cosine": compute_mean_cosine(states),
        "raw_deviation": states.std(0).mean().item(),
        "arbitrary_energy": compute_distance(transitions, noise_states).mean().item(),
        "volume": compute_low_energy_volume(
            *(tensor.unflatten(0, batches.shape[:2]) for tensor in (transitions, targets))
        ),
    }
