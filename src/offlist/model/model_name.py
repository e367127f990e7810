"""The name of a trained model, which is the stem of its files."""

import re
from pathlib import Path
from typing import NamedTuple, Self


class ModelName(NamedTuple):
    """The stem of a model's file, and of each file that measures it. `arm` may name a control."""

    arm: str
    variant: str
    seed: int

    def __str__(self) -> str:
        return f"{self.arm}{'' if self.variant == 'main' else f'-{self.variant}'}-seed{self.seed}"

    @property
    def group(self) -> str:
        """The column `arm` in the tables of searches, where each variant counts as an arm."""
        return self.arm if self.variant == "main" else f"{self.arm}_{self.variant}"

    @classmethod
    def from_path(cls, path: str | Path) -> Self:
        """Parse the stem of `path`. Any other stem is taken as an arm with seed 0."""
        match = re.fullmatch(r"(\w+)(?:-(\w+))?-seed(\d+)", stem := Path(path).stem)
        return cls(match[1], match[2] or "main", int(match[3])) if match else cls(stem, "main", 0)
