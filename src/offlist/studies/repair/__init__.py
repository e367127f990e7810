"""Can a search find the minimum without scanning for it?"""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from offlist.model.design import BASELINE, CONTROLS
from offlist.model.energy_settings import EnergyWeights, SearchConfig, build_sweep_settings
from offlist.model.model_name import ModelName
from offlist.plumbing.schema import Identifier, PositiveInt, Section, limit_size

# Above this goal weight, certified search evaluates nearly all actions, so it runs on one seed.
HIGH_GOAL_WEIGHT = 10


class RepairConfig(Section):
    arms: list[Identifier] | None = None
    rank: Annotated[PositiveInt, Field(le=1024)]
    probes: Annotated[PositiveInt, limit_size(8192)]
    states: Annotated[PositiveInt, Field(le=1024)]
    goals: Annotated[PositiveInt, Field(le=64)]

    @model_validator(mode="after")
    def _validate_sample_sizes(self) -> Self:
        if self.probes <= self.rank:
            raise ValueError(
                f"`probes` must exceed `rank` for the least-squares fit, "
                f"got `probes` {self.probes} and `rank` {self.rank}"
            )
        if self.states * self.goals < self.rank:
            raise ValueError(
                f"`states` times `goals` must be at least `rank` ({self.rank}), "
                f"got {self.states} × {self.goals} examples"
            )
        return self


def select_aware_list_settings(search: SearchConfig, arm: str) -> dict[str, EnergyWeights]:
    """Return the settings for `arm`'s energy-aware list.

    The baseline arm adds the sweep's last setting, which has the highest goal weight.
    """
    selected = {
        name: search.settings[name] for name in ("steered", "hindsight") if name in search.settings
    }
    return selected | dict(
        list(build_sweep_settings(search).items())[-1:] if arm == BASELINE else []
    )


def select_certified_settings(
    search: SearchConfig, arm: str, is_first_seed: bool
) -> dict[str, EnergyWeights]:
    """Return the settings for `arm`'s certified search; only the baseline arm has any.

    Settings without a policy term are excluded: they give no lower bound, so the search is a scan.
    """
    sweep = {
        name: weights
        for name, weights in build_sweep_settings(search).items()
        if is_first_seed or weights.objective <= HIGH_GOAL_WEIGHT
    }
    candidate_settings = search.settings | sweep if arm == BASELINE else {}
    return {name: weights for name, weights in candidate_settings.items() if weights.policy}


def select_searches(
    model: ModelName, search: SearchConfig, repair: RepairConfig, first_seed: int
) -> dict[str, Any]:
    """Return the `listed` and `certified` arguments of `repair_model` for `model`.

    The result is empty for controls, variants and arms outside `repair.arms`.
    """
    is_selected_arm = repair.arms is None or model.arm in repair.arms
    if model.variant != "main" or model.arm in CONTROLS or not is_selected_arm:
        return {}
    selected = {
        "listed": select_aware_list_settings(search, model.arm),
        "certified": select_certified_settings(search, model.arm, model.seed == first_seed),
    }
    return {
        kind: {name: weights.model_dump() for name, weights in settings.items()}
        for kind, settings in selected.items()
    }
