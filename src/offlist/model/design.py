"""Sizes and names that the essay or the claims fix, and that no config changes."""

from collections.abc import Iterable

LIST_SIZE = 8
WIDE_LIST_SIZE = 128
# The policy's list that the energy-aware list of 8 has to beat.
REFERENCE_LIST_SIZE = 1024
ESSAY_POSITION_COUNT = 96
ESSAY_TOLERANCE = 0.05
# The arms that correspond to the essay's two models.
ESSAY_ARMS = BASELINE, REGULARIZED = "baseline", "regularized"
STANDARD_ARMS = (*ESSAY_ARMS, "contrastive", "likelihood")
# The arm whose world energy is trained to rank the true token first.
RANKING = "ranking"
CONTROLS = ("collapsed", "untrained")


def add_essay_list_sizes(list_sizes: Iterable[int]) -> list[int]:
    """Return `list_sizes`, sorted, with the three sizes that the claims need."""
    return sorted({1, LIST_SIZE, WIDE_LIST_SIZE, *list_sizes})
