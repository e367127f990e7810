"""The schemas of the hyperparameters that determine a model's weights."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from offlist.plumbing.schema import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Section,
    limit_size,
)

PenaltyParameters = dict[str, Any]


class ModelConfig(Section):
    """The config section `model`."""

    width: Annotated[PositiveInt, limit_size(4096)]
    layers: Annotated[PositiveInt, limit_size(48)]
    heads: PositiveInt
    context: Annotated[PositiveInt, Field(ge=2), limit_size(4096)]
    state: Annotated[PositiveInt, Field(ge=2), limit_size(1024)]
    hidden: Annotated[PositiveInt, limit_size(8192)]

    @model_validator(mode="after")
    def _validate_head_count(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(
                "rotary embeddings need `width` to be a multiple of twice `heads`, "
                f"got width={self.width} and heads={self.heads}"
            )
        return self


class TrainingConfig(Section):
    """The config section `train`."""

    steps: Annotated[NonNegativeInt, limit_size(10_000_000)]
    batch_size: Annotated[PositiveInt, Field(ge=2), limit_size(4096)]
    learning_rate: PositiveFloat
    muon_learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat
    warmup_steps: NonNegativeInt
    negatives: Annotated[PositiveInt, limit_size(100_000)]
    cross_entropy_weight: NonNegativeFloat
    prediction_weight: NonNegativeFloat
    stop_gradient: bool
    evaluations: Annotated[PositiveInt, limit_size(1000)]
    validation_batches: Annotated[PositiveInt, limit_size(1024)]
    interim_batches: Annotated[PositiveInt, limit_size(1024)]


class TrainingRunConfig(Section):
    """Everything that determines a model's weights, apart from the tokens and the code."""

    model: ModelConfig
    train: TrainingConfig
    seed: NonNegativeInt = 0
    penalty: str | None = None
    penalty_weight: NonNegativeFloat = 0
    parameters: PenaltyParameters = Field(default_factory=dict)
    # Not serialized: the files' contents determine the weights, and their paths do not.
    depends_on: list[str] = Field(default_factory=list, exclude=True)
