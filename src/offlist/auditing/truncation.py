"""Top-p and min-p masks that equal those of `transformers`' logits warpers.

The arithmetic is done in torch, so that a token at the cutoff is rounded as in the warpers.
"""

import numpy as np
import torch

from offlist.search.groups import count_true
from offlist.search.statistics import gather_per_row


def compute_top_p_mask(scores: np.ndarray, top_p: float) -> np.ndarray:
    """Return the [positions, actions] mask of the most probable tokens with total mass `top_p`."""
    sorted_scores = np.sort(scores, axis=1)
    is_dropped = (torch.from_numpy(sorted_scores).softmax(-1).cumsum(-1) <= 1 - top_p).numpy()
    drop_count = np.minimum(count_true(is_dropped), scores.shape[1] - 1)
    cutoff = gather_per_row(sorted_scores, drop_count)[:, None]
    is_kept = scores >= cutoff
    # Which tokens of a tie at the cutoff are dropped depends on torch's sort, which is unstable.
    for row in np.flatnonzero(count_true(is_kept) > scores.shape[1] - drop_count):
        is_kept[row, torch.tensor(scores[row]).sort().indices[: drop_count[row]].numpy()] = False
    return is_kept


def compute_min_p_mask(scores: np.ndarray, min_p: float) -> np.ndarray:
    """Return the [positions, actions] mask of tokens with at least `min_p` × top probability."""
    probs = torch.tensor(scores).softmax(-1)
    return (probs >= min_p * probs.amax(-1, keepdim=True)).numpy()
