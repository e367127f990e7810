"""The schema of the config. config/config.yaml has each key's default and meaning."""

import datetime
import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from offlist.model.design import CONTROLS, ESSAY_ARMS
from offlist.model.energy_settings import SearchConfig
from offlist.model.hyperparameters import (
    ModelConfig,
    PenaltyParameters,
    TrainingConfig,
    TrainingRunConfig,
)
from offlist.model.model_name import ModelName
from offlist.pipeline.config.penalty_signatures import (
    describe_penalty,
    get_penalty_parameters,
    list_penalties,
)
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.schema import (
    DeviceName,
    Encoding,
    ExistingPath,
    Identifier,
    NonNegativeFloat,
    NonNegativeInt,
    PathString,
    PositiveInt,
    Section,
    StrictString,
    UniqueItems,
    limit_size,
    validate_settings,
)
from offlist.studies.guided.design import GuidedConfig
from offlist.studies.landscape import LandscapeConfig
from offlist.studies.near_minima import NearMinimaConfig
from offlist.studies.primer import PrimerConfig
from offlist.studies.repair import RepairConfig

MODEL_GROUPS = ("arms", "controls", "variants")
MAX_VALUE_COUNT = 5_000_000_000
Seeds = Annotated[
    list[Annotated[NonNegativeInt, limit_size(2**32)]],
    Field(min_length=1),
    UniqueItems,
    limit_size(100),
]


def _parse_parameter_values(parameters: PenaltyParameters) -> PenaltyParameters:
    """Parse strings as JSON: numbers inside --config, and 1e-3 in YAML, arrive as strings."""
    for name, value in parameters.items():
        with suppress(ValueError, TypeError):
            parameters[name] = json.loads(value)
    return parameters


class ArmConfig(Section):
    """One arm: a penalty that is added to the loss, with its weight and parameters."""

    label: StrictString | None = None
    penalty: str | None = None
    weight: NonNegativeFloat = 1
    parameters: Annotated[PenaltyParameters, AfterValidator(_parse_parameter_values)] = Field(
        default_factory=dict
    )
    depends_on: list[ExistingPath] = Field(default_factory=list)

    @field_validator("penalty")
    @classmethod
    def _validate_penalty(cls, name: str | None) -> str | None:
        if name is not None and name not in (penalty_names := list_penalties()):
            raise ValueError(f"expected a module of offlist.penalties: {', '.join(penalty_names)}")
        return name

    @field_validator("parameters")
    @classmethod
    def _validate_parameters(
        cls, parameters: PenaltyParameters, info: ValidationInfo
    ) -> PenaltyParameters:
        defaults = get_penalty_parameters(name) if (name := info.data.get("penalty")) else {}
        required_names = {name for name, default in defaults.items() if default is None}
        if not required_names <= parameters.keys() <= defaults.keys():
            raise ValueError(f"this penalty takes {', '.join(defaults) or 'no parameter'}")
        return parameters


class ControlConfig(Section):
    """A control model: the main training config with the keys in `train` overridden."""

    label: StrictString | None = None
    train: dict[str, Any] = Field(default_factory=dict)


class VariantConfig(ControlConfig):
    """Overrides of the model, the training and the penalty's parameters, applied to `arms`."""

    arms: list[Identifier] = Field(default_factory=lambda: list(ESSAY_ARMS))
    model: dict[str, Any] = Field(default_factory=dict)
    parameters: PenaltyParameters = Field(default_factory=dict)
    seeds: Seeds | None = None
    scan: bool = False
    on_request: bool = False


class Author(Section):
    name: Annotated[StrictString, Field(min_length=1)]
    affiliation: StrictString | None = None


def _expand_author_name(author: Any) -> Any:
    return {"name": author} if isinstance(author, str) else author


def _convert_date_to_string(date: Any) -> Any:
    """Convert to a string: YAML parses 2027-01-02 as a date, and 2027 as an integer."""
    return str(date) if isinstance(date, datetime.date | int) else date


def _check_value_count(message_template: str, value_count: int) -> None:
    if value_count > MAX_VALUE_COUNT:
        raise ValueError(
            f"{message_template.format(value_count)}: the limit is {MAX_VALUE_COUNT:,}"
        )


def _check_model_size(model_config: ModelConfig, train: TrainingConfig, vocab_size: int) -> None:
    weight_count = (12 * model_config.layers * model_config.width + vocab_size) * model_config.width
    _check_value_count("`model` and `vocabulary` imply {:,} weights", weight_count)
    token_count = train.batch_size * model_config.context
    values_per_token = model_config.layers * (
        16 * model_config.width + model_config.heads * model_config.context
    )
    values_per_token += min(vocab_size, token_count + train.negatives)
    _check_value_count(
        "`train.batch_size` and `model` imply {:,} values per step", token_count * values_per_token
    )


class Config(Section):
    """The validated config of one run."""

    out: PathString
    title: StrictString | None
    authors: list[Annotated[Author, BeforeValidator(_expand_author_name)]]
    date: Annotated[StrictString | None, BeforeValidator(_convert_date_to_string)]
    corpus: ExistingPath | None
    text_field: StrictString
    encoding: Encoding
    quoted: bool | None
    seeds: Seeds
    device: DeviceName
    threads: Annotated[PositiveInt, limit_size(1024)]
    vocabulary: Annotated[PositiveInt, Field(ge=264, le=1_000_000)]
    model: ModelConfig
    train: TrainingConfig
    arms: Annotated[dict[Identifier, ArmConfig], Field(min_length=1)]
    controls: dict[Literal["collapsed", "untrained"], ControlConfig]
    variants: dict[Identifier, VariantConfig]
    search: SearchConfig
    near_minima: NearMinimaConfig
    landscape: LandscapeConfig
    repair: RepairConfig
    primer: PrimerConfig
    guided: GuidedConfig

    @field_validator("out")
    @classmethod
    def _reject_braces(cls, out: str) -> str:
        if "{" in out or "}" in out:
            raise ValueError("expected a path without braces, which Snakemake reads as wildcards")
        return out

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if (max_list_size := max(self.search.list_sizes)) > self.vocabulary:
            raise ValueError(
                f"`search.list_sizes` contains {max_list_size}: "
                f"expected at most `vocabulary`, which is {self.vocabulary}"
            )
        _check_model_size(self.model, self.train, self.vocabulary)
        example_count = self.repair.states * self.repair.goals * self.vocabulary
        _check_value_count("`repair` and `vocabulary` imply {:,} example energies", example_count)
        if conflicts := self.arms.keys() & set(CONTROLS):
            raise ValueError(f"`arms.{conflicts.pop()}` has a control's name: rename it")
        variant_groups = {
            f"{arm}_{name}" for name, variant in self.variants.items() for arm in variant.arms
        }
        if conflicts := self.arms.keys() & variant_groups:
            raise ValueError(
                f"`arms.{conflicts.pop()}` has the name of a variant's rows: rename it"
            )
        if "main" in self.variants:
            raise ValueError("`variants.main` has the main design's name: rename it")
        return self

    @property
    def corpus_name(self) -> str | None:
        return self.corpus and Path(self.corpus).resolve().name

    def build_run_configs(self, on_request: bool = False) -> dict[str, TrainingRunConfig]:
        """Return each model's training config by model name.

        The models are those of the default run or, with `on_request`, of the on-request variants.
        """
        first_seed, models = self.seeds[0], {}
        if not on_request:
            for name, arm in self.arms.items():
                for seed in self.seeds:
                    models[ModelName(name, "main", seed)] = arm, self.model, self.train
            for name, control in self.controls.items():
                train = self._override_training_config(f"controls.{name}", control)
                models[ModelName(name, "main", first_seed)] = ArmConfig(), self.model, train
        for name, variant in self.select_variants(on_request).items():
            key = f"variants.{name}"
            model_config = validate_settings(
                ModelConfig, self.model.model_dump() | variant.model, f"{key}.model."
            )
            train = self._override_training_config(key, variant)
            try:
                _check_model_size(model_config, train, self.vocabulary)
            except ValueError as error:
                raise OfflistError(f"In `{key}`, {error}.") from None
            for arm_name in filter(self.arms.__contains__, variant.arms):
                arm_fields = dict(self.arms[arm_name])
                arm_fields["parameters"] = arm_fields["parameters"] | variant.parameters
                arm = validate_settings(ArmConfig, arm_fields, f"{key}.")
                for seed in variant.seeds or [first_seed]:
                    models[ModelName(arm_name, name, seed)] = arm, model_config, train
        return {
            str(model): TrainingRunConfig(
                seed=model.seed,
                model=model_config,
                train=train,
                penalty=arm.penalty,
                penalty_weight=arm.weight if arm.penalty else 0,
                parameters=arm.parameters,
                depends_on=arm.depends_on,
            )
            for model, (arm, model_config, train) in models.items()
        }

    def select_variants(self, on_request: bool) -> dict[str, VariantConfig]:
        """Return the variants whose field `on_request` has the given value, by name."""
        return {
            name: variant
            for name, variant in self.variants.items()
            if variant.on_request == on_request
        }

    def _override_training_config(self, key: str, overrides: ControlConfig) -> TrainingConfig:
        return validate_settings(
            TrainingConfig, self.train.model_dump() | overrides.train, f"{key}.train."
        )

    def describe_penalties(self) -> dict[str, str]:
        """Return the description of each arm's penalty, for the arms with a nonzero weight."""
        arms = self.arms.items()
        return {
            name: describe_penalty(arm.penalty, arm.parameters)
            for name, arm in arms
            if arm.penalty and arm.weight
        }

    def get_labels(self) -> dict[str, dict[str, str]]:
        """Return the display labels by group (arms, controls, variants) and entry name."""
        return {
            group: {
                name: entry.label or name.replace("_", " ")
                for name, entry in getattr(self, group).items()
            }
            for group in MODEL_GROUPS
        }

    def dump_without_labels(self, on_request: bool = False) -> dict[str, Any]:
        """Dump the arms, the controls and the variants that `on_request` selects.

        Labels and `depends_on` paths are omitted, because they change no measurement.
        """
        return self.model_dump(
            include={
                "arms": True,
                "controls": True,
                "variants": set(self.select_variants(on_request)),
            },
            exclude={group: {"__all__": {"label", "depends_on"}} for group in MODEL_GROUPS},
        )
