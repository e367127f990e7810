"""Does the best model have the shallowest energy, and do the collapse metrics detect it?"""

from typing import Annotated

from offlist.plumbing.schema import PositiveInt, Section, limit_size


class LandscapeConfig(Section):
    batches: Annotated[PositiveInt, limit_size(1000)]
