"""How many tokens have an energy close to the minimum?"""

from offlist.plumbing.schema import NonNegativeFloat, Section


class NearMinimaConfig(Section):
    tolerance: NonNegativeFloat
