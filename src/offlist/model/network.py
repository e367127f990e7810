"""The network: encoder, policy head, transition model and forecast model."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from offlist.model.encoder import Encoder
from offlist.model.hyperparameters import ModelConfig
from offlist.plumbing.kernels import Linear, apply_linear
from offlist.plumbing.store import Arrays, load_arrays


def compute_distance(first: Tensor, second: Tensor) -> Tensor:
    """Return d(u, v), the mean squared difference over the last dimension."""
    return (first - second).square().mean(-1)


def sample_gaussian_like(states: Tensor, generator: torch.Generator) -> Tensor:
    """Sample Gaussian noise with the shape and per-dimension mean and std of `states`."""
    std, mean = torch.std_mean(states.detach().flatten(0, -2), dim=0)
    noise = torch.randn(states.shape, generator=generator, device=generator.device)
    return mean + std * noise.to(states)


class Network(nn.Module):
    """An encoder with a policy π(a | z), a transition T(z, a) and a forecast F(z)."""

    def __init__(self, config: ModelConfig, vocab_size: int) -> None:
        super().__init__()
        self.config = config
        # A step uses few rows of `embedding` and `policy_weight`, so their gradients are sparse.
        self.embedding = nn.Embedding.from_pretrained(
            0.05 * torch.randn(vocab_size, config.width), freeze=False, sparse=True
        )
        self.policy_weight = nn.Parameter(0.01 * torch.randn(vocab_size, config.state))
        self.policy_bias = nn.Parameter(torch.zeros(vocab_size))
        self.encoder = Encoder(config)
        self.action_norm = nn.LayerNorm(config.width)
        self.transition_state = Linear(config.state, config.hidden)
        self.transition_action = Linear(config.width, config.hidden, bias=False)
        self.transition_out = Linear(config.hidden, config.state)
        self.forecast = nn.Sequential(
            Linear(config.state, config.hidden), nn.GELU(), Linear(config.hidden, config.state)
        )

    @property
    def device(self) -> torch.device:
        return self.policy_bias.device

    def encode_states(self, token_ids: Tensor) -> Tensor:
        """Encode [batch, time] token ids as [batch, time, state]."""
        return self.encoder(self.embedding(token_ids))

    def encode_last_state(self, token_ids: Tensor) -> Tensor:
        """Encode [batch, time] token ids as the [batch, state] of the last time step."""
        return self.encoder(self.embedding(token_ids), last_only=True)[:, 0]

    def compute_log_policy(self, states: Tensor) -> Tensor:
        """Return log π as [..., vocab_size] for [..., state] inputs."""
        return apply_linear(states, self.policy_weight, self.policy_bias).log_softmax(-1)

    def project_actions(self, embedded_actions: Tensor) -> Tensor:
        """Return the state-independent part of the transition's first layer, [..., hidden]."""
        return self.transition_action(self.action_norm(embedded_actions))

    def predict_transition(self, states: Tensor, embedded_actions: Tensor) -> Tensor:
        """Return T(z, a) for broadcastable [..., state] states and [..., width] embeddings."""
        hidden = self.transition_state(states) + self.project_actions(embedded_actions)
        return self.transition_out(functional.gelu(hidden))

    def export_arrays(self) -> Arrays:
        """Return the state dict as NumPy arrays."""
        return {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}

    def restore_arrays(self, arrays: Arrays) -> None:
        """Load the state dict from `arrays`, ignoring any other keys."""
        self.load_state_dict({name: torch.from_numpy(arrays[name]) for name in self.state_dict()})


def load_network(path: Path, device: torch.device) -> tuple[Network, dict[str, Any]]:
    """Load a model file onto `device` with frozen parameters, and return it with its header."""
    arrays, header = load_arrays(path)
    network = Network(ModelConfig(**header["model"]), len(arrays["policy_bias"]))
    network.restore_arrays(arrays)
    return network.requires_grad_(False).to(device), header
