"""The exact scan, the audit of arrays and the pretrained look-ahead."""

import copy
import os
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import AutoModelForCausalLM

import offlist
from benchmarks.timing import Row, time_alternately
from benchmarks.workload import Workload
from offlist.decoders.lookahead import Lookahead
from offlist.decoders.models import load_model
from offlist.model.energy import EnergyModel
from offlist.model.network import Network, compute_distance
from offlist.model.search_interface import compute_all_terms
from offlist.pipeline.config.loading import load_config
from offlist.plumbing.device import select_device
from offlist.plumbing.kernels import apply_linear

POSITION_COUNT = 16
REFERENCE_BATCH_SIZE = 128


@torch.no_grad()
def benchmark_exact_scan(workload: Workload) -> Iterator[Row]:
    """Time the scan against running the transition MLP on every concatenated (state, action)."""
    config = load_config(workload.config_overrides)
    network = Network(config.model, config.vocabulary).to(select_device("auto", 1))
    output_layer = network.transition_out
    block = EnergyModel(network).at(
        *np.random.default_rng(0).integers(config.vocabulary, size=(3, POSITION_COUNT, 8))
    )
    actions = network.action_norm(network.embedding.weight)
    input_weight = torch.cat(
        [network.transition_state.weight, network.transition_action.weight], dim=1
    )

    def compute_reference_distances(state: Tensor, targets: Tensor) -> np.ndarray:
        inputs = torch.cat([state.expand(len(actions), -1), actions], dim=1)
        hidden = functional.linear(inputs, input_weight, network.transition_state.bias)
        hidden = functional.gelu(hidden)
        transitions = functional.linear(hidden, output_layer.weight, output_layer.bias)
        return compute_distance(transitions, targets[:, None]).cpu().numpy()

    hidden = torch.randn(config.vocabulary, config.model.hidden).to(network.device)
    (reference_seconds, seconds, matmul_seconds), (expected, terms, _) = time_alternately(
        lambda: np.stack(list(map(compute_reference_distances, block.states, block.targets)), 1),
        lambda: compute_all_terms(block),
        lambda: [
            apply_linear(hidden, output_layer.weight)[0, 0].item() for _ in range(POSITION_COUNT)
        ],
        round_count=workload.round_count,
    )
    np.testing.assert_allclose(list(terms.values())[1:], expected, rtol=1e-4)
    yield Row(
        "exact scan, per position",
        "concatenate, run the MLP",
        reference_seconds / POSITION_COUNT,
        seconds / POSITION_COUNT,
        f"its float32 matrix product alone takes {1000 * matmul_seconds / POSITION_COUNT:.2g} ms",
    )


def audit_by_sorting(scores: np.ndarray, energy: np.ndarray) -> np.ndarray:
    """Return [positions, 4]: the minimum's rank, the near-minimum count and two regrets.

    It uses NumPy's fastest sort, which is not stable for ties.
    """
    chunks = []
    for row_indices in np.array_split(np.arange(len(scores)), max(1, scores.size // 2**19)):
        rows = slice(row_indices[0], row_indices[-1] + 1)
        sorted_energy = np.take_along_axis(energy[rows], np.argsort(-scores[rows], axis=1), axis=1)
        min_energy = sorted_energy.min(1)
        threshold = min_energy + 0.05 * np.abs(min_energy)
        near_minimum_counts = (sorted_energy <= threshold[:, None]).sum(1)
        regrets = [sorted_energy[:, :k].min(1) - min_energy for k in (8, 128)]
        chunks.append(np.stack([sorted_energy.argmin(1), near_minimum_counts, *regrets], axis=1))
    return np.concatenate(chunks)


def benchmark_audit(workload: Workload) -> Iterator[Row]:
    """Time `offlist.audit` against sorting on one core, and then alone on all cores."""
    all_cores = os.sched_getaffinity(0)
    shapes = workload.select_size([(4096, 50_257), (200_000, 50)], tiny=[(8, 2000), (200, 50)])
    for shape in shapes:
        scores, energy = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
        energy -= scores
        os.sched_setaffinity(0, {min(all_cores)})
        try:
            (reference_seconds, seconds, read_seconds), (expected, result, _) = time_alternately(
                partial(audit_by_sorting, scores, energy),
                partial(offlist.audit, scores, energy),
                lambda arrays=(scores, energy): [array.max() for array in arrays],
                round_count=workload.round_count,
            )
        finally:
            os.sched_setaffinity(0, all_cores)
        (parallel_seconds,), _ = time_alternately(
            partial(offlist.audit, scores, energy), round_count=workload.round_count
        )
        # The reference may order tied scores either way, and rounds its threshold to float32.
        np.testing.assert_allclose(
            result.positions[["rank", "near_minima"]], expected[:, :2], atol=1
        )
        np.testing.assert_allclose(result.coverage["regret"], expected[:, 2:].mean(0), rtol=1e-4)
        yield Row(
            f"`offlist.audit`, {shape[0]:,} × {shape[1]:,}",
            "NumPy's `argsort`",
            reference_seconds,
            seconds,
            f"{seconds / read_seconds:.1f} times one read; "
            f"{reference_seconds / parallel_seconds:.1f}× on {len(all_cores)} cores",
        )


@torch.no_grad()
def benchmark_lookahead(workload: Workload) -> Iterator[Row]:
    """Time `Lookahead` against repeating the context's key-value cache for each candidate."""
    reference_model = AutoModelForCausalLM.from_pretrained(
        workload.amateur_model, use_safetensors=True
    ).base_model.eval()
    model = load_model(workload.amateur_model, torch.device("cpu"))
    context_ids = torch.arange(64) + workload.select_size(1000, tiny=0)
    candidate_ids = torch.arange(workload.select_size(2048, tiny=200))

    def compute_reference_states() -> Tensor:
        prefix_cache, states = reference_model(context_ids[None], use_cache=True).cache, []
        for batch in candidate_ids.split(REFERENCE_BATCH_SIZE):
            cache = copy.deepcopy(prefix_cache)
            cache.batch_repeat_interleave(len(batch))
            states.append(reference_model(batch[:, None], cache=cache).last_hidden_state[:, 0])
        return torch.cat(states)

    (reference_seconds, seconds), (expected, states) = time_alternately(
        compute_reference_states,
        lambda: torch.cat(list(Lookahead(model, context_ids).states(candidate_ids))),
        round_count=min(workload.round_count, 3),
    )
    assert ((states - expected).norm(dim=1) < 1e-4 * expected.norm(dim=1)).all()
    scale = model.config.vocab_size / len(candidate_ids)
    yield Row(
        "look-ahead, per position",
        "a repeated prefix cache",
        reference_seconds * scale,
        seconds * scale,
        f"distilgpt2; scaled up from {len(candidate_ids):,} candidates",
    )
