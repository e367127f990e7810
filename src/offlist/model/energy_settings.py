"""The energy settings that a scan evaluates, each a weighted sum of energy terms."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field, field_validator

from offlist.plumbing.schema import (
    Identifier,
    NonNegativeFloat,
    PositiveInt,
    Section,
    UniqueItems,
    limit_size,
)


class EnergyWeights(Section):
    """The weight of each energy term. A model returns the terms under the same names."""

    policy: NonNegativeFloat = 0
    world: NonNegativeFloat = 0
    objective: NonNegativeFloat = 0
    hindsight: NonNegativeFloat = 0


class SearchConfig(Section):
    """The config section `search`."""

    positions: Annotated[PositiveInt, Field(ge=2), limit_size(1_000_000)]
    list_sizes: Annotated[list[PositiveInt], Field(min_length=1), limit_size(100)]
    frequent_count: PositiveInt
    settings: Annotated[dict[Identifier, EnergyWeights], Field(min_length=1)]
    sweep: Annotated[list[NonNegativeFloat], UniqueItems, AfterValidator(sorted), limit_size(100)]

    @field_validator("settings")
    @classmethod
    def _validate_settings(cls, settings: dict[str, EnergyWeights]) -> dict[str, EnergyWeights]:
        for name, weights in settings.items():
            if name.startswith("sweep_"):
                raise ValueError(f"rename {name}: the prefix sweep_ is reserved for `search.sweep`")
            if weights == EnergyWeights():
                raise ValueError(f"{name} must have a weight above 0, but all its weights are 0")
        return settings


def build_sweep_settings(search: SearchConfig) -> dict[str, EnergyWeights]:
    """Return a setting `sweep_<index>` for each objective weight in `search.sweep`."""
    return {
        f"sweep_{index}": EnergyWeights(policy=1, world=1, objective=weight)
        for index, weight in enumerate(search.sweep)
    }


def compute_weighted_energy(terms: Mapping[str, Any], weights: EnergyWeights) -> Any:
    """Return the weighted sum of `terms`, which may omit those with zero weight."""
    weighted_terms = [weight * terms[name] for name, weight in weights if weight]
    return sum(weighted_terms[1:], weighted_terms[0])
