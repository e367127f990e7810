"""The settings of an audit of a pretrained decoder. docs/decoders.md explains each key."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, WrapValidator, model_validator

from offlist.auditing.options import AuditOptions
from offlist.plumbing.schema import (
    DeviceName,
    Encoding,
    ExistingPath,
    NonNegativeFloat,
    PathString,
    PositiveFloat,
    PositiveInt,
    Section,
    StrictString,
    UniqueItems,
    read_yaml,
    validate_settings,
)

Probability = Annotated[NonNegativeFloat, Field(le=1)]


def _validate_follow(value: Any, validate_union: Callable[[Any], Any]) -> Any:
    """Report one error for the union, where pydantic would report one per branch."""
    try:
        return validate_union(value)
    except ValidationError:
        raise ValueError("expected a list size of at least 1, or exact") from None


class DecoderConfig(Section):
    """The config of `offlist audit-model`."""

    model: PathString
    energy: StrictString
    out: PathString
    corpus: ExistingPath | None = None
    encoding: Encoding = "utf-8"
    text_field: StrictString = "text"
    quoted: bool | None = None
    prompts: ExistingPath | None = None
    steps: PositiveInt = 20
    follow: Annotated[PositiveInt | Literal["exact"] | None, WrapValidator(_validate_follow)] = None
    positions: Annotated[PositiveInt, Field(le=1_000_000)] = 48
    context: PositiveInt = 64
    list_sizes: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (4, 8, 128)
    tolerance: NonNegativeFloat = AuditOptions.tolerance
    top_p: tuple[Probability, ...] = ()
    min_p: tuple[Probability, ...] = ()
    mass: bool = False
    temperature: PositiveFloat | None = None
    weights: Annotated[tuple[float, ...], UniqueItems] = ()
    parameters: dict[str, Any] = Field(default_factory=dict)
    depends_on: list[ExistingPath] | None = None
    alpha: Probability = 0.6
    amateur: PathString | None = None
    amateur_weight: NonNegativeFloat = 1
    amateur_temperature: PositiveFloat = 1
    device: DeviceName = "auto"
    threads: PositiveInt | None = None

    @property
    def is_resumable(self) -> bool:
        """Whether stored positions may be reused.

        Not every file read of a custom energy can be detected, so it must declare `depends_on`.
        """
        return ":" not in self.energy or self.depends_on is not None

    @model_validator(mode="after")
    def _validate_energy(self) -> Self:
        builtin_energies = ("contrastive_search", "contrastive_decoding")
        if self.energy not in builtin_energies and not re.fullmatch(
            r"[^.:][^:]*:[^:]+", self.energy
        ):
            raise ValueError(
                f"`energy` must be {', '.join(builtin_energies)} or module:function, "
                f"got {self.energy!r}"
            )
        if (self.energy == "contrastive_decoding") != (self.amateur is not None):
            raise ValueError(
                "`amateur` must be set if and only if `energy` is contrastive_decoding, "
                f"got `amateur` {self.amateur!r} and `energy` {self.energy!r}"
            )
        if self.energy == "contrastive_search" and not all(
            0 <= weight <= 1 for weight in self.weights
        ):
            raise ValueError(
                "`weights` are values of α for contrastive_search and must be between 0 and 1, "
                f"got {list(self.weights)}"
            )
        if self.weights and "weight" in self.parameters:
            raise ValueError("`weights` overrides `weight` in `parameters`: set only one of them")
        return self

    @model_validator(mode="after")
    def _reject_unused_keys(self) -> Self:
        is_used = {
            "alpha": self.energy == "contrastive_search" and not self.weights,
            "amateur_weight": self.energy == "contrastive_decoding" and not self.weights,
            "amateur_temperature": self.energy == "contrastive_decoding",
            **dict.fromkeys(("parameters", "depends_on"), ":" in self.energy),
            "temperature": bool(self.top_p or self.min_p or self.mass),
            **dict.fromkeys(("steps", "follow"), bool(self.prompts)),
            **dict.fromkeys(("corpus", "positions", "context"), not self.prompts),
        }
        for key in (key for key in is_used if key in self.model_fields_set and not is_used[key]):
            raise ValueError(f"`{key}` has no effect with these settings: delete it")
        return self


def load_decoder_config(path: Path) -> DecoderConfig:
    """Read and validate the YAML file at `path`. `out` defaults to runs/<file stem>."""
    return validate_settings(DecoderConfig, {"out": f"runs/{path.stem}"} | read_yaml(path))
