"""Does the background theory hold on toy models?"""

from typing import Annotated

from offlist.plumbing.schema import PositiveInt, Section, limit_size


class PrimerConfig(Section):
    steps: Annotated[PositiveInt, limit_size(100_000)]
