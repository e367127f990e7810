"""Train one model, or resume it."""

from pathlib import Path

from pydantic import Json

from offlist.data.corpus_size import CorpusRequirements, check_corpus_size
from offlist.data.tokens import TokenizedCorpus
from offlist.model.hyperparameters import (
    ModelConfig,
    PenaltyParameters,
    TrainingConfig,
    TrainingRunConfig,
)
from offlist.pipeline.job import run_job
from offlist.plumbing.device import select_device
from offlist.plumbing.schema import DeviceName
from offlist.training.loop import train_model


def run_training(
    tokens: Path,
    output: Path,
    model: ModelConfig,
    train: TrainingConfig,
    seed: int = 0,
    penalty: str | None = None,
    penalty_weight: float = 1,
    parameters: PenaltyParameters | None = None,
    *,
    device: DeviceName = "auto",
    threads: int = 1,
    needs: Json[CorpusRequirements] | None = None,
) -> None:
    """Train on `tokens` and write the model to `output`, after checking the corpus for `needs`."""
    corpus = TokenizedCorpus.load(tokens)
    if needs:  # the tokens file may have been built for a config with smaller requirements
        check_corpus_size(corpus, needs)
    run_config = TrainingRunConfig(
        model=model,
        train=train,
        seed=seed,
        penalty=penalty,
        penalty_weight=penalty_weight,
        parameters=parameters or {},
    )
    train_model(run_config, tokens, select_device(device, threads), output, corpus)


run_job(run_training)
