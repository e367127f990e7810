"""The training loop, with evaluations and resumable checkpoints."""

import math
import time
from pathlib import Path

import torch

from offlist.data.tokens import TokenizedCorpus
from offlist.model.hyperparameters import TrainingRunConfig
from offlist.plumbing.device import get_device_name
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.files import remove_partial_files
from offlist.plumbing.log import log_debug, log_info
from offlist.plumbing.store import (
    InvalidArtifactError,
    compute_array_checksum,
    get_output_relative_path,
    load_arrays,
    save_arrays,
)
from offlist.training.evaluate import evaluate_network
from offlist.training.trainer import Trainer

# Evaluations within this interval of the last checkpoint write none; a write takes about 0.1 s.
MIN_CHECKPOINT_INTERVAL_SECONDS = 10
# Reading a loss synchronizes the GPU, so the losses of this many steps are read together.
CUDA_LOSS_CHECK_INTERVAL = 25


def train_model(
    run_config: TrainingRunConfig,
    tokens_file: Path,
    device: torch.device,
    output_path: Path,
    corpus: TokenizedCorpus | None = None,
) -> None:
    """Train a model, resuming from a checkpoint beside `output_path` if there is one.

    Args:
        run_config: The hyperparameters, seed and penalty.
        tokens_file: The tokenized corpus. Its path is recorded in the model's header.
        device: The training device.
        output_path: The file for the weights and the evaluation history.
        corpus: The contents of `tokens_file`, if the caller has loaded it already.

    Raises:
        OfflistError: A training or validation loss is not finite.
    """
    if corpus is None:
        corpus = TokenizedCorpus.load(tokens_file)
    train_config = run_config.train
    trainer = Trainer(run_config, corpus, device)
    batches = corpus.splits["validation"].sample_disjoint_batches(
        train_config.validation_batches, train_config.batch_size, run_config.model.context + 1
    )
    validation_batches = torch.from_numpy(batches).to(device)
    checkpoint_path = output_path.with_suffix(".resume.safetensors")
    history, last_checkpoint_time = _restore_checkpoint(trainer, checkpoint_path), -math.inf

    def raise_if_diverged(loss: float, step: int) -> None:
        if not math.isfinite(loss):
            raise OfflistError(
                f"Training diverged: the loss is {loss} for {output_path.stem}, "
                f"at step {step}. Lower `train.learning_rate` or the arm's weight."
            )

    evaluation_numbers = range(1, train_config.evaluations + 1)
    evaluation_steps = sorted(
        {
            math.ceil(train_config.steps * number / train_config.evaluations)
            for number in evaluation_numbers
        }
    )
    check_interval = CUDA_LOSS_CHECK_INTERVAL if device.type == "cuda" else 1
    for evaluation_step in evaluation_steps[len(history) :]:
        for first_step in range(
            int(history[-1]["step"]) + 1 if history else 1, evaluation_step + 1, check_interval
        ):
            steps = range(first_step, min(first_step + check_interval, evaluation_step + 1))
            losses = torch.stack([trainer.step(step) for step in steps]).tolist()
            for step, loss in zip(steps, losses, strict=True):
                raise_if_diverged(loss, step)
        interim_batches = validation_batches[: train_config.interim_batches]
        metrics = evaluate_network(trainer.network, interim_batches, train_config.prediction_weight)
        loss = metrics["validation_loss"]
        message = (
            f"{output_path.stem}: step {evaluation_step} of {train_config.steps}, "
            f"validation loss {loss:.3f}"
        )
        if evaluation_step == train_config.steps and len(validation_batches) > len(interim_batches):
            metrics = evaluate_network(
                trainer.network, validation_batches, train_config.prediction_weight
            )
            message += (
                f" ({metrics['validation_loss']:.3f} on all {len(validation_batches)} batches)"
            )
        raise_if_diverged(metrics["validation_loss"], evaluation_step)
        history.append({"step": evaluation_step, **metrics, "interim_loss": loss})
        if (
            evaluation_step < train_config.steps
            and time.monotonic() - last_checkpoint_time >= MIN_CHECKPOINT_INTERVAL_SECONDS
        ):
            checkpoint_arrays = trainer.network.export_arrays() | trainer.optimizer.export_arrays()
            save_arrays(checkpoint_path, checkpoint_arrays, history=history)
            last_checkpoint_time = time.monotonic()
        log_debug(message)

    weights = trainer.network.export_arrays()
    save_arrays(
        output_path,
        weights,
        weights=compute_array_checksum(weights),
        model=run_config.model.model_dump(),
        train=train_config.model_dump(),
        tokens=get_output_relative_path(tokens_file),
        history=history,
        processor=get_device_name(device),
        precision="bfloat16" if trainer.use_bf16 else "float32",
        threads=torch.get_num_threads(),
        torch=torch.__version__,
    )
    checkpoint_path.unlink(missing_ok=True)
    for written_path in (output_path, checkpoint_path):
        remove_partial_files(written_path)


def _restore_checkpoint(trainer: Trainer, checkpoint_path: Path) -> list[dict[str, float]]:
    """Restore `trainer` and return its history, which is empty without a valid checkpoint."""
    if not checkpoint_path.exists():
        return []
    try:
        arrays, header = load_arrays(checkpoint_path)
    except InvalidArtifactError as error:
        log_info(f"{error.description} Training restarts from step 1.")
        return []
    trainer.network.restore_arrays(arrays)
    trainer.optimizer.restore_arrays(arrays)
    log_info(f"Resuming from step {header['history'][-1]['step']} of {checkpoint_path}")
    return header["history"]
