import copy
import re
import signal
import subprocess
import sys
from types import ModuleType

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY_CONFIG
from torch.nn import functional

from offlist.model.network import load_network
from offlist.model.prediction import predict_next_states
from offlist.pipeline.config.loading import load_config
from offlist.plumbing.device import select_device
from offlist.plumbing.errors import OfflistError
from offlist.training.evaluate import evaluate_network
from offlist.training.loop import train_model
from offlist.training.optimizer import Optimizer, compute_lr_factor, orthogonalize_matrices
from offlist.training.sampled_softmax import SampledSoftmax, compute_unigram_probs
from offlist.training.trainer import Trainer

CPU = torch.device("cpu")


def test_optimizer_matches_torch_muon_and_adamw(network, config):
    actual, expected = (copy.deepcopy(network).requires_grad_() for _ in range(2))
    train_config = config.train
    optimizer = Optimizer(actual, train_config, torch.bfloat16)
    matrices = [weight for weight in expected.encoder.blocks.parameters() if weight.ndim == 2]
    adamw_parameters = [
        parameter
        for parameter in expected.parameters()
        if all(parameter is not matrix for matrix in matrices)
    ]
    muon = torch.optim.Muon(matrices, weight_decay=0)
    adamw = torch.optim.AdamW(adamw_parameters, betas=(0.9, 0.95), weight_decay=0.01)
    for step in range(1, 5):
        for actual_parameter, expected_parameter in zip(
            actual.parameters(), expected.parameters(), strict=True
        ):
            expected_parameter.grad = torch.randn_like(expected_parameter)
            actual_parameter.grad = expected_parameter.grad.clone()
        optimizer.step(step)
        for reference, learning_rate in ((muon, 0.02), (adamw, 0.01)):
            reference.param_groups[0]["lr"] = learning_rate * compute_lr_factor(step, train_config)
            reference.step()
    for initial_parameter, actual_parameter, expected_parameter in zip(
        *(model.parameters() for model in (network, actual, expected)), strict=True
    ):
        tolerance = 0.05 if any(expected_parameter is matrix for matrix in matrices) else 1e-4
        assert (actual_parameter - expected_parameter).norm() < tolerance * (
            expected_parameter - initial_parameter
        ).norm()


@pytest.mark.parametrize("column_count", [32, 96, 128])
def test_newton_schulz_applies_its_polynomial_to_each_singular_value(column_count):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(
        torch.randn(3, 32, column_count).double(), full_matrices=False
    )
    values = functional.normalize(torch.logspace(0, -6, 32).double(), dim=0)
    orthogonalized = orthogonalize_matrices((left * values @ right).float())
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    assert torch.linalg.matrix_norm(orthogonalized - left * values @ right, 2).max() < 0.01


def test_sparse_and_dense_gradients_give_the_same_updates(network, config):
    models = [copy.deepcopy(network).requires_grad_() for _ in range(2)]
    optimizers = [Optimizer(model, config.train, torch.float32) for model in models]
    for step, token_ids in enumerate(([3, 5, 3], [5, 9], [200]), 1):
        for sparse, model, optimizer in zip((True, False), models, optimizers, strict=True):
            model.embedding.sparse = sparse
            model.embedding(torch.tensor(token_ids)).square().sum().backward()
            assert model.embedding.weight.grad.is_sparse == sparse
            for weight in model.parameters():
                weight.grad = torch.ones_like(weight) if weight.grad is None else weight.grad
            optimizer.step(step)
    torch.testing.assert_close(*(model.embedding.weight for model in models))


def test_lr_schedule_has_warmup_plateau_and_decay():
    factors = [compute_lr_factor(step, load_config().train) for step in (1, 20, 301, 451, 600)]
    assert factors == pytest.approx([1 / 20, 1, 1, 0.5, 1 / 300])


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-5), (True, 1e-2)])
def test_sampled_softmax_and_its_gradient_are_exact_when_every_token_is_sampled(
    network, tokens, rng, bf16, tolerance
):
    model, states = copy.deepcopy(network).requires_grad_(), torch.randn(32, 8, requires_grad=True)
    targets = rng.integers(tokens.vocab_size, size=32)
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        sampled = SampledSoftmax(tokens.token_counts, 32, sample_count=200_000)(
            model, states, targets, rng
        )
    exact = functional.nll_loss(model.compute_log_policy(states), torch.from_numpy(targets))
    assert sampled.item() == pytest.approx(exact.item(), rel=tolerance)
    inputs = states, model.policy_weight, model.policy_bias
    gradients = (torch.autograd.grad(3 * loss, inputs) for loss in (sampled, exact))
    for actual, expected in zip(*gradients, strict=True):
        assert (actual.to_dense() - expected).norm() < tolerance * expected.norm()


def test_sampled_softmax_is_nearly_unbiased(network, tokens, rng):
    model = copy.deepcopy(network)
    model.policy_bias.copy_(torch.from_numpy(np.log(compute_unigram_probs(tokens.token_counts))))
    states, softmax = torch.randn(32, 8), SampledSoftmax(tokens.token_counts, 32, sample_count=32)
    differences = []
    for _ in range(200):
        targets = rng.choice(tokens.vocab_size, 32, p=compute_unigram_probs(tokens.token_counts))
        exact = functional.nll_loss(model.compute_log_policy(states), torch.from_numpy(targets))
        # The target's own logit is corrected too, which lowers its loss by a known amount.
        sampled = (
            softmax(model, states, targets, rng) - softmax._log_inclusion_probs[targets].mean()
        )
        differences.append((sampled - exact).item())
    assert abs(np.mean(differences)) < 0.02


def test_validation_loss_matches_a_float64_reference(network, tokens, monkeypatch):
    monkeypatch.setattr("offlist.training.evaluate.TILE_STATE_COUNT", 40)
    monkeypatch.setattr("offlist.training.evaluate.TILE_TOKEN_COUNT", 70)
    batches = torch.from_numpy(tokens.splits["validation"].sample_disjoint_batches(3, 4, 9))
    metrics = evaluate_network(network, batches, prediction_weight=0.5)
    float64_network, windows = copy.deepcopy(network).double(), batches.flatten(0, 1)
    states = float64_network.encode_states(windows[:, :-1])
    logits = states @ float64_network.policy_weight.T + float64_network.policy_bias
    cross_entropy = functional.cross_entropy(logits.mT, windows[:, 1:])
    transitions = float64_network.predict_transition(
        states[:, :-1], float64_network.embedding(windows[:, 1:-1])
    )
    errors = (
        functional.mse_loss(predicted, states[:, 1:])
        for predicted in (transitions, float64_network.forecast(states[:, :-1]))
    )
    assert metrics["cross_entropy"] == pytest.approx(cross_entropy.item(), rel=1e-5)
    assert metrics["validation_loss"] == pytest.approx(
        (cross_entropy + 0.5 * sum(errors)).item(), rel=1e-5
    )


def test_stop_gradient_detaches_the_target(network):
    model, tokens = copy.deepcopy(network).requires_grad_(), torch.zeros(2, 8, dtype=torch.long)
    assert predict_next_states(model, tokens).target.requires_grad
    assert not predict_next_states(model, tokens, stop_gradient=True).target.requires_grad


def test_arms_with_the_same_seed_share_weights_and_batches(config, tokens):
    """A penalty with zero weight still samples its noise, which must not affect the losses."""
    losses_by_arm = []
    for run_config in list(config.build_run_configs().values())[:5]:
        trainer = Trainer(run_config.model_copy(update={"penalty_weight": 0}), tokens, CPU)
        losses_by_arm.append([trainer.step(step).item() for step in range(1, 4)])
    assert all(losses == pytest.approx(losses_by_arm[0], rel=1e-4) for losses in losses_by_arm)


@pytest.mark.parametrize("bf16", [False, True])
def test_training_reduces_the_loss(tokens, monkeypatch, bf16):
    monkeypatch.setattr("offlist.training.trainer.has_native_bf16", lambda device: bf16)
    overrides = TINY_CONFIG | {"train": TINY_CONFIG["train"] | {"steps": 120, "batch_size": 16}}
    run_config = load_config(overrides).build_run_configs()["baseline-seed0"]
    trainer = Trainer(run_config, tokens, CPU)
    batches = torch.from_numpy(tokens.splits["validation"].sample_disjoint_batches(8, 16, 9))
    before = evaluate_network(trainer.network, batches, 1)["cross_entropy"]
    for step in range(1, 121):
        trainer.step(step)
    assert evaluate_network(trainer.network, batches, 1)["cross_entropy"] < before - 0.3


KILL_AT_STEP_10_SCRIPT = """
import os, signal, sys, pathlib, torch
from offlist.pipeline.config.loading import load_config
from offlist.training.loop import Trainer, train_model
torch.set_num_threads(1)
step = Trainer.step
Trainer.step = lambda self, n: os.kill(os.getpid(), signal.SIGKILL) if n == 10 else step(self, n)
tokens, path = map(pathlib.Path, sys.argv[1:])
run_config = load_config({}).build_run_configs()["regularized-seed0"]
train_model(run_config, tokens, torch.device("cpu"), path)
"""


@pytest.mark.slow
def test_killed_job_resumes_to_identical_bytes(config, tokens_file, tmp_path, capsys):
    run_config = config.build_run_configs()["regularized-seed0"]
    uninterrupted_path, resumed_path, restarted_path = (
        tmp_path / name / "key/model.safetensors" for name in "abc"
    )
    train_model(run_config, tokens_file, CPU, uninterrupted_path)
    command = [
        sys.executable,
        "-c",
        KILL_AT_STEP_10_SCRIPT.format(TINY_CONFIG),
        tokens_file,
        resumed_path,
    ]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    (checkpoint,) = resumed_path.parent.iterdir()
    restarted_path.parent.mkdir(parents=True)
    (restarted_path.parent / checkpoint.name).write_bytes(checkpoint.read_bytes()[:-100])
    capsys.readouterr()

    train_model(run_config, tokens_file, CPU, resumed_path)
    assert f"step 4 of {checkpoint}" in capsys.readouterr().err
    train_model(run_config, tokens_file, CPU, restarted_path)
    assert f"{checkpoint.name} is truncated" in capsys.readouterr().err
    assert (
        uninterrupted_path.read_bytes() == resumed_path.read_bytes() == restarted_path.read_bytes()
    )
    assert list(resumed_path.parent.iterdir()) == [resumed_path]
    assert [entry["step"] for entry in load_network(uninterrupted_path, CPU)[1]["history"]] == [
        4,
        8,
        12,
    ]


def test_divergence_error_names_the_arm_seed_and_step(tokens_file, tmp_path):
    config = load_config(
        TINY_CONFIG | {"seeds": [7], "train": TINY_CONFIG["train"] | {"learning_rate": 1e30}}
    )
    path = tmp_path / "baseline-seed7.safetensors"
    with pytest.raises(OfflistError, match=r"baseline-seed7.*step \d+"):
        train_model(config.build_run_configs()[path.stem], tokens_file, CPU, path)
    assert not path.exists()


def test_penalty_receives_its_parameters(config, tokens):
    run_configs = config.build_run_configs()
    default_config, variant_config = (
        run_configs[f"ranking{variant}-seed0"] for variant in ("", "-flatter_draws")
    )
    assert Trainer(default_config, tokens, CPU).step(1) != Trainer(
        variant_config, tokens, CPU
    ).step(1)


def test_documented_penalty_without_parameters_or_docstring_trains(config, tokens, monkeypatch):
    documentation = (ROOT / "docs/configuration.md").read_text()
    exec(
        re.findall(r"```python\n(.*?)```", documentation, re.S)[0],
        vars(module := ModuleType("spread")),
    )
    monkeypatch.setitem(sys.modules, "offlist.penalties.spread", module)
    baseline_config = config.build_run_configs()["baseline-seed0"]
    penalized_config = baseline_config.model_copy(
        update={"penalty": "spread", "penalty_weight": 10}
    )
    assert Trainer(penalized_config, tokens, CPU).step(1) > Trainer(
        baseline_config, tokens, CPU
    ).step(1)


def test_logged_loss_uses_the_same_batches_at_every_step(tokens_file, tmp_path, capsys):
    train_config = TINY_CONFIG["train"] | {
        "interim_batches": 1,
        "learning_rate": 1e-9,
        "muon_learning_rate": 1e-9,
    }
    run_config = load_config(TINY_CONFIG | {"train": train_config}).build_run_configs()[
        "baseline-seed0"
    ]
    train_model(run_config, tokens_file, CPU, tmp_path / "a.safetensors")
    logged = capsys.readouterr().err
    assert len(set(re.findall(r"loss (\S+)", logged))) == 1 and "on all 2 batches" in logged


def test_unusable_gpu_is_skipped_and_the_cause_is_logged(monkeypatch, capsys):
    def raise_no_kernel_image(*arguments, **options):
        raise RuntimeError("no kernel image is available\nand more")

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(torch, "ones", raise_no_kernel_image)
    assert select_device("auto", 1) == CPU
    (line,) = capsys.readouterr().err.splitlines()
    assert "no kernel image" in line
    with pytest.raises(OfflistError, match=r"`device`.*no kernel image"):
        select_device("cuda", 1)


def test_auto_does_not_fall_back_to_the_cpu_when_the_gpu_is_out_of_memory(monkeypatch):
    error = RuntimeError("CUDA error: out of memory")

    def raise_out_of_memory(*arguments, **options):
        raise error

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch, "ones", raise_out_of_memory)
    with pytest.raises(OfflistError, match="`device`") as raised:
        select_device("auto", 1)
    assert raised.value.__cause__ is error


def test_cuda_on_a_cpu_build_names_the_environment_variable(monkeypatch, capsys):
    monkeypatch.setattr(torch.version, "cuda", None)
    assert select_device("auto", 1) == CPU and not capsys.readouterr().err
    with pytest.raises(OfflistError, match="OFFLIST_TORCH=cuda"):
        select_device("cuda", 1)
