"""An audit's statistics for one block of positions."""

import numpy as np

from offlist.auditing.minima import locate_minima
from offlist.auditing.options import AuditOptions
from offlist.plumbing.errors import OfflistError
from offlist.search.groups import count_true
from offlist.search.statistics import gather_columns, gather_per_row

Columns = dict[str, np.ndarray]


def measure_block(
    scores: np.ndarray, energy: np.ndarray, options: AuditOptions, position_indices: np.ndarray
) -> tuple[Columns, Columns]:
    """Measure a block of [positions, actions] scores and energies.

    `position_indices` holds each row's index in the input, for error messages.

    Returns:
        The per-position columns, and the sums over the positions, both by name.
    """
    finite_count = energy.size if energy.max() < np.inf else np.count_nonzero(energy < np.inf)
    columns = locate_minima(
        scores, energy, options.list_sizes, options.tolerance, position_indices
    )._asdict()
    sums = {"regret": columns.pop("regret"), "finite_count": np.array(finite_count)}
    min_energy = gather_per_row(energy, columns["minimum"])[:, None]
    list_masks = compute_truncation_masks(scores, options, position_indices)
    for index, list_mask in enumerate(list_masks):
        columns[f"is_covered_{index}"] = (list_mask & (energy == min_energy)).any(1)
        columns[f"size_{index}"] = count_true(list_mask).astype(np.int32)
    if options.mass:
        weights = np.exp(options.apply_temperature(min_energy - energy))
        cumulative = gather_columns(weights, argsort_descending(scores)).cumsum(1, dtype=np.float64)
        total_weight = cumulative[:, -1]
        sums["mass_by_size"] = (cumulative / total_weight[:, None]).sum(0)
        list_masses = (
            (weights * list_mask).sum(1, dtype=np.float64) / total_weight
            for list_mask in list_masks
        )
        sums["truncated_mass"] = np.array([mass.sum() for mass in list_masses])
    return columns, sums


def argsort_descending(scores: np.ndarray) -> np.ndarray:
    """Return each row's actions in descending order of score, with ties to the lower action."""
    if scores.dtype != np.float32:
        return np.argsort(-scores, axis=1, kind="stable")
    # A stable argsort is several times slower than sorting int64 keys whose high half holds the
    # score's bits, transformed to order as the floats do, and whose low half holds the action.
    bits = (0 - scores).view(np.int32)
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64) << 32
    keys |= np.arange(scores.shape[1])
    keys.sort(axis=1)
    return keys & 0xFFFFFFFF


def compute_truncation_masks(
    scores: np.ndarray, options: AuditOptions, position_indices: np.ndarray
) -> list[np.ndarray]:
    """Return a boolean [positions, actions] mask for each of `options.truncations`."""
    if not options.truncations:
        return []
    from offlist.auditing import truncation  # deferred, since it imports torch

    if not (is_finite := np.isfinite(scores.max(1))).all():
        raise OfflistError(
            f"At position {position_indices[is_finite.argmin()]}, the highest score is not finite, "
            "and `top_p` and `min_p` need logits or log-probabilities."
        )
    is_unmasked, scores = scores > -np.inf, options.apply_temperature(scores)
    return [
        getattr(truncation, f"compute_{rule}_mask")(scores, fraction) & is_unmasked
        for rule, fraction in options.truncations
    ]
