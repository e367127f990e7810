"""The search interface implemented by a `Network`: energy terms for all or selected actions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from offlist.model.network import Network, compute_distance, load_network
from offlist.plumbing.kernels import apply_linear

# A chunk of this many hidden activations fits in the CPU cache.
ACTIVATIONS_PER_CHUNK = 2**19


class EnergyModel:
    """A `Searchable` network, with the projections of all actions precomputed."""

    def __init__(self, network: Network) -> None:
        self.network, self.context = network, network.config.context
        with torch.no_grad():
            self.action_inputs = network.project_actions(network.embedding.weight)

    @torch.no_grad()
    def at(
        self, contexts: np.ndarray, goals: np.ndarray, next_contexts: np.ndarray
    ) -> "EnergyBlock":
        """Encode a block of positions; see `Searchable.at` for the arguments."""
        states, goal_states, next_states = (
            self.network.encode_last_state(torch.from_numpy(token_ids).to(self.network.device))
            for token_ids in (contexts, goals, next_contexts)
        )
        targets = {
            "world": self.network.forecast(states),
            "objective": goal_states,
            "hindsight": next_states,
        }
        neg_log_probs = self.network.compute_log_policy(states).neg_().cpu().numpy()
        return EnergyBlock(
            self, states, list(targets), torch.stack([*targets.values()], 1), neg_log_probs
        )

    @torch.no_grad()
    def compute_offsets(
        self, state: Tensor, origin: Tensor, actions: np.ndarray | None = None
    ) -> Tensor:
        """Return T(state, a) − origin for each action a, as [actions, state].

        `state` and `origin` are [state] vectors. `actions` are token ids, by default all.
        """
        action_inputs, output_layer = self.action_inputs, self.network.transition_out
        state_input, bias = self.network.transition_state(state), output_layer.bias - origin
        chunk_size = (
            ACTIVATIONS_PER_CHUNK // action_inputs.shape[1]
            if action_inputs.is_cpu
            else len(action_inputs)
        )
        if actions is None:
            hidden_chunks = (chunk + state_input for chunk in action_inputs.split(chunk_size))
        else:
            action_chunks = torch.from_numpy(actions).to(action_inputs.device).split(chunk_size)
            hidden_chunks = (
                action_inputs.index_select(0, chunk).add_(state_input) for chunk in action_chunks
            )
        return torch.cat(
            [
                apply_linear(torch.ops.aten.gelu_(chunk), output_layer.weight, bias)
                for chunk in hidden_chunks
            ]
        )


@dataclass(frozen=True)
class EnergyBlock:
    """A network's `Block`.

    Each term except `policy` is the distance from the transition to a target state.
    """

    model: EnergyModel
    states: Tensor  # [positions, state]
    names: list[str]  # the term that each target defines
    targets: Tensor  # [positions, terms, state]
    policy: np.ndarray  # [positions, actions]: −log π

    def compute_terms(self, row: int, actions: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Return each term at position `row` as [actions], by default for all actions."""
        forecast = self.targets[row, 0]
        # Distances are expanded as |a|² − 2ab + |b|², which loses precision for large a and b.
        # Using the forecast as the origin keeps both small.
        offsets = self.model.compute_offsets(self.states[row], forecast, actions)
        policy = self.policy[row] if actions is None else self.policy[row, actions]
        distances = compute_squared_distances(offsets, self.targets[row] - forecast)
        return {"policy": policy} | dict(zip(self.names, distances, strict=True))

    @torch.no_grad()
    def compute_candidate_terms(
        self, actions: np.ndarray, rows: slice = slice(None)
    ) -> dict[str, np.ndarray]:
        """Return each term except `policy` for the [positions, candidates] ids `actions`."""
        network, action_ids = self.model.network, torch.from_numpy(actions).to(self.states.device)
        hidden = functional.embedding(action_ids, self.model.action_inputs)
        hidden += network.transition_state(self.states[rows])[:, None]
        transitions = network.transition_out(torch.ops.aten.gelu_(hidden))
        distances = (
            compute_distance(transitions[:, None], self.targets[rows, :, None]).cpu().numpy()
        )
        return {name: distances[:, index] for index, name in enumerate(self.names)}


def compute_squared_distances(offsets: Tensor, targets: Tensor) -> np.ndarray:
    """Return the mean squared differences as [targets, actions].

    `offsets` is [actions, state] and `targets` is [targets, state], relative to the same origin.
    """
    squared_distances = torch.addmm(
        targets.square().sum(1, keepdim=True), targets, offsets.T, alpha=-2
    )
    squared_distances += torch.linalg.vector_norm(offsets, dim=1).square_()
    return squared_distances.clamp_(min=0).div_(offsets.shape[1]).cpu().numpy()


def open_model(path: Path, device: torch.device) -> tuple[EnergyModel, dict[str, Any]]:
    """Load a model file onto `device`, and return it as a `Searchable` with the file's header."""
    network, header = load_network(path, device)
    return EnergyModel(network), header
