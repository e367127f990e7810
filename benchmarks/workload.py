"""The inputs and the size that every benchmark runs with."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from offlist.plumbing.bundle import BUNDLE_DIRECTORY

Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Workload:
    """By default the full size. tests/test_benchmarks.py passes a tiny one, with local inputs.

    Attributes:
        is_tiny: Whether to use the smallest sizes, at which the timings are meaningless.
        config_overrides: Overrides of config/config.yaml.
        corpus: A corpus location; None selects the default corpus.
        local_models: Model directories, by role in `guided.models`, that replace downloads.
        finished_project: A project to copy with its results, instead of the bundle without them.
        snakemake_arguments: Arguments for every Snakemake call in that copy.
    """

    is_tiny: bool = False
    config_overrides: Mapping[str, Any] = field(default_factory=dict)
    corpus: str | None = None
    local_models: Mapping[str, str] = field(default_factory=dict)
    finished_project: Path | None = None
    snakemake_arguments: tuple[str, ...] = ()

    def select_size(self, full: Value, *, tiny: Value) -> Value:
        """Return `tiny` for a tiny workload, otherwise `full`."""
        return tiny if self.is_tiny else full

    @property
    def round_count(self) -> int:
        """The `round_count` for `time_alternately`."""
        return self.select_size(5, tiny=0)

    @property
    def expert_model(self) -> str:
        return self.local_models.get("expert", "openai-community/gpt2")

    @property
    def amateur_model(self) -> str:
        return self.local_models.get("amateur", "distilbert/distilgpt2")

    def copy_project(self, destination: Path) -> Path:
        """Copy the project that Snakemake is to run in to `destination`, and return that path."""
        if self.finished_project:
            return shutil.copytree(self.finished_project, destination)
        ignore = shutil.ignore_patterns(".*", "results", "runs")
        return shutil.copytree(BUNDLE_DIRECTORY, destination, ignore=ignore)


FULL_WORKLOAD = Workload()
