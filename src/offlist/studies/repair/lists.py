"""Two energy-aware candidate lists for our network: a low-rank model and a mean-state table."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from offlist.data.tokens import Split
from offlist.model.energy import EnergyBlock, EnergyModel, compute_squared_distances
from offlist.model.energy_settings import EnergyWeights, compute_weighted_energy
from offlist.plumbing.store import Arrays
from offlist.search.aware import AwareList
from offlist.studies.repair import RepairConfig

MAX_EXAMPLE_BYTES = 900_000_000


def drop_policy_weight(weights: EnergyWeights) -> EnergyWeights:
    """Return a copy of `weights` whose policy weight is 0."""
    return weights.model_copy(update={"policy": 0})


def sample_training_block(model: EnergyModel, split: Split, state_count: int) -> EnergyBlock:
    """Encode `state_count` random passages of `split`, each with the previous one as its goal."""
    starts = np.random.default_rng(0).integers(len(split.ids) - model.context, size=state_count)
    passages = split.gather_windows(starts, model.context + 1)
    return model.at(passages[:, :-1], np.roll(passages[:, :-1], 1, 0), passages[:, 1:])


def build_aware_lists(
    sample: EnergyBlock, settings: Mapping[str, EnergyWeights], repair: RepairConfig
) -> dict[str, AwareList]:
    """Fit an `AwareList` for each of `settings` to example energies at the states of `sample`.

    As many settings as fit in `MAX_EXAMPLE_BYTES` share one scan of each state.
    """
    setting_items, aware_lists = list(settings.items()), {}
    group_size = max(1, MAX_EXAMPLE_BYTES // (repair.goals * sample.policy.nbytes))
    for start in range(0, len(setting_items), group_size):
        examples = _compute_example_energies(
            sample, dict(setting_items[start : start + group_size]), repair.goals
        )
        for name in list(examples):
            aware_lists[name] = AwareList(examples.pop(name), repair.rank, repair.probes)
    return aware_lists


@torch.no_grad()
def _compute_example_energies(
    sample: EnergyBlock, settings: Mapping[str, EnergyWeights], goal_count: int
) -> Arrays:
    """Return [states × goal_count, actions] energies by setting, with goals from random passages.

    The next state depends on the current one, so the hindsight target cannot come from another
    passage. The transition of a token sampled from the policy replaces it.
    """
    rng, (state_count, vocab_size) = np.random.default_rng(0), sample.policy.shape
    energies = {
        name: np.empty((state_count, goal_count, vocab_size), np.float32) for name in settings
    }
    for state_index, state in enumerate(sample.states):
        world_target = sample.targets[state_index, 0]
        offsets = sample.model.compute_offsets(state, world_target)
        probs = np.exp(-sample.policy[state_index].astype(np.float64))
        token_ids = rng.choice(vocab_size, goal_count, p=probs / probs.sum())
        targets = sample.targets[rng.integers(state_count, size=goal_count)] - world_target
        targets[:, sample.names.index("world")] = 0
        targets[:, sample.names.index("hindsight")] = offsets[token_ids]
        distances = compute_squared_distances(offsets, targets.transpose(0, 1).flatten(0, 1))
        terms = dict(zip(sample.names, np.split(distances, len(sample.names)), strict=True))
        for name, weights in settings.items():
            energies[name][state_index] = compute_weighted_energy(
                terms, drop_policy_weight(weights)
            )
    return {name: values.reshape(-1, vocab_size) for name, values in energies.items()}


class MeanStateTable:
    """A simple baseline: the mean state's transitions, shifted to match at the probe actions."""

    def __init__(self, sample: EnergyBlock, probe_ids: np.ndarray) -> None:
        self._probe_ids, mean_state = probe_ids, sample.states.mean(0)
        self._table: Tensor = sample.model.compute_offsets(mean_state, torch.zeros_like(mean_state))
        self._table -= self._table[probe_ids].mean(0)

    def compute_terms(self, block: EnergyBlock, row: int) -> Arrays:
        """Return the policy term and the approximate distances at `row`, each as [actions]."""
        state = block.states[row]
        shift = block.model.compute_offsets(state, torch.zeros_like(state), self._probe_ids).mean(0)
        approximate_distances = compute_squared_distances(self._table, block.targets[row] - shift)
        return {"policy": block.policy[row]} | dict(
            zip(block.names, approximate_distances, strict=True)
        )
