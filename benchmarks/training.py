"""Training, against GPT-2 and against our own model with the full softmax."""

import time
from collections.abc import Iterator
from functools import cache, partial
from itertools import count
from statistics import median

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import GPT2Config, GPT2LMHeadModel

from benchmarks.timing import Row, time_alternately, time_call
from benchmarks.workload import Workload
from offlist.data.readers import read_corpus
from offlist.data.tokenize import tokenize_corpus
from offlist.data.tokens import TokenizedCorpus
from offlist.model.hyperparameters import TrainingRunConfig
from offlist.model.network import Network
from offlist.pipeline.config.loading import load_config
from offlist.plumbing.kernels import has_native_bf16
from offlist.training.evaluate import evaluate_network
from offlist.training.optimizer import Optimizer, compute_lr_factor
from offlist.training.trainer import Trainer

SEED = 100  # the chapter's seeds are never used to tune speed
GPT2_LEARNING_RATES = (1e-3, 3e-3, 1e-2)
STEPS_PER_ROUND = 10
CPU = torch.device("cpu")


@cache
def load_corpus(workload: Workload) -> TokenizedCorpus:
    """Read and tokenize the workload's corpus."""
    vocab_size = load_config(workload.config_overrides).vocabulary
    return tokenize_corpus(read_corpus(workload.corpus), vocab_size)


def build_run_config(workload: Workload, **train_overrides: int) -> TrainingRunConfig:
    """Build the baseline arm's config for `SEED`, with `train_overrides` in its `train` section."""
    train_section = workload.config_overrides.get("train", {}) | train_overrides
    config = load_config({**workload.config_overrides, "seeds": [SEED], "train": train_section})
    return config.build_run_configs()[f"baseline-seed{SEED}"]


def sample_validation_batches(workload: Workload) -> Tensor:
    """Return [batches, batch_size, context + 1] token ids of the validation split."""
    run_config, split = build_run_config(workload), load_corpus(workload).splits["validation"]
    train_config, window_length = run_config.train, run_config.model.context + 1
    return torch.from_numpy(
        split.sample_disjoint_batches(
            train_config.validation_batches, train_config.batch_size, window_length
        )
    )


def compute_gpt2_loss(model: GPT2LMHeadModel, windows: Tensor) -> Tensor:
    """Return the mean next-token cross-entropy on [batch_size, context + 1] `windows`."""
    logits = model(windows[:, :-1], use_cache=False).logits
    return functional.cross_entropy(logits.flatten(0, 1).float(), windows[:, 1:].flatten())


def train_gpt2(workload: Workload, learning_rate: float) -> tuple[float, GPT2LMHeadModel]:
    """Train a GPT-2 of our size; return the seconds, without compilation, and the model.

    It uses fused AdamW, bf16 where our trainer does, and `torch.compile` unless `workload` is tiny.
    """
    run_config, corpus = build_run_config(workload), load_corpus(workload)
    model_config, train_config, split = run_config.model, run_config.train, corpus.splits["train"]
    torch.manual_seed(SEED)
    model = GPT2LMHeadModel(
        GPT2Config(
            vocab_size=corpus.vocab_size,
            n_positions=model_config.context,
            n_embd=model_config.width,
            n_layer=model_config.layers,
            n_head=model_config.heads,
            **dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0),
            **dict.fromkeys(("bos_token_id", "eos_token_id")),
        )
    )
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), fused=True)
    rng = np.random.default_rng(SEED)
    compute_loss = (
        compute_gpt2_loss if workload.is_tiny else torch.compile(compute_gpt2_loss, dynamic=False)
    )

    def compute_gradients(windows: Tensor) -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=has_native_bf16(CPU)):
            loss = compute_loss(model, windows)
        loss.backward()

    compute_gradients(sample_validation_batches(workload)[0].clone())  # triggers compilation
    optimizer.zero_grad()
    start_time = time.perf_counter()
    for step in range(1, train_config.steps + 1):
        starts = rng.integers(len(split.ids) - model_config.context, size=train_config.batch_size)
        compute_gradients(torch.from_numpy(split.gather_windows(starts, model_config.context + 1)))
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.param_groups[0]["lr"] = learning_rate * compute_lr_factor(step, train_config)
        optimizer.step()
        optimizer.zero_grad()
    return time.perf_counter() - start_time, model


def train_network(workload: Workload, step_count: int) -> Network:
    """Train our baseline network on a schedule of `step_count` steps."""
    trainer = Trainer(build_run_config(workload, steps=step_count), load_corpus(workload), CPU)
    for step in range(1, step_count + 1):
        trainer.step(step)
    return trainer.network


def benchmark_time_to_quality(workload: Workload) -> Iterator[Row]:
    """Time our shortest schedule that reaches GPT-2's best validation cross-entropy.

    GPT-2's three learning rates cost the same, so those runs are also its three timings.
    """
    batches, gpt2_times, gpt2_losses = sample_validation_batches(workload), [], []
    for learning_rate in GPT2_LEARNING_RATES:
        gpt2_seconds, model = train_gpt2(workload, learning_rate)
        gpt2_times.append(gpt2_seconds)
        with torch.no_grad():
            batch_losses = [compute_gpt2_loss(model, batch).item() for batch in batches]
        gpt2_losses.append(float(np.mean(batch_losses)))
    target_loss = min(gpt2_losses)
    for step_count in workload.select_size(range(100, 1201, 50), tiny=range(10, 101, 30)):
        loss = evaluate_network(train_network(workload, step_count), batches, 1)["cross_entropy"]
        if loss <= target_loss:
            break
    else:
        raise AssertionError(
            f"Expected a cross-entropy of at most {target_loss:.3f}, got {loss:.3f} "
            f"after {step_count} steps."
        )
    seconds = median(
        time_call(partial(train_network, workload, step_count))[0] for _ in GPT2_LEARNING_RATES
    )
    yield Row(
        "training, to GPT-2's cross-entropy",
        f"compiled GPT-2, {'bf16' if has_native_bf16(CPU) else 'float32'}",
        median(gpt2_times),
        seconds,
        f"GPT-2 ends at {target_loss:.3f}; a schedule of {step_count} steps ends at {loss:.3f}",
    )


def compute_full_softmax_loss(
    network: Network, states: Tensor, target_ids: np.ndarray, rng: np.random.Generator
) -> Tensor:
    """Return the exact cross-entropy, with the signature of `SampledSoftmax.__call__`."""
    return functional.nll_loss(network.compute_log_policy(states), torch.from_numpy(target_ids))


def benchmark_training_step(workload: Workload) -> Iterator[Row]:
    """Time our training step against the same step with the full softmax in float32."""
    run_config = build_run_config(workload)
    trainers = [Trainer(run_config, load_corpus(workload), CPU) for _ in range(2)]
    reference_trainer = trainers[0]
    reference_trainer.use_bf16, reference_trainer.cross_entropy = False, compute_full_softmax_loss
    reference_trainer.optimizer = Optimizer(
        reference_trainer.network, run_config.train, torch.float32
    )

    def run_steps(trainer: Trainer, step_numbers: Iterator[int]) -> None:
        for _ in range(STEPS_PER_ROUND):
            trainer.step(next(step_numbers))

    round_times, _ = time_alternately(
        *(partial(run_steps, trainer, count(1)) for trainer in trainers),
        round_count=workload.round_count,
    )
    batches = sample_validation_batches(workload)
    losses = [
        evaluate_network(trainer.network, batches, 1)["cross_entropy"] for trainer in trainers
    ]
    assert abs(losses[0] - losses[1]) < 0.1, losses
    reference_seconds, seconds = (round_time / STEPS_PER_ROUND for round_time in round_times)
    tokens_per_step = run_config.train.batch_size * run_config.model.context
    yield Row(
        "training, per step",
        "full softmax, float32",
        reference_seconds,
        seconds,
        f"{tokens_per_step / reference_seconds:,.0f} against {tokens_per_step / seconds:,.0f} "
        "tokens a second",
    )
