"""The energy-aware list: estimate all energies from a few exact ones, then rerank exactly.

The method is that of Yadav et al. 2022 (arXiv 2210.12579).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from offlist.plumbing.errors import OfflistError
from offlist.search.statistics import gather_per_row, select_top_k
from offlist.search.tensors import to_float_array

# The randomized SVD's extra sketch columns, and its number of power iterations.
OVERSAMPLING, POWER_ITERATIONS = 16, 2
# Singular values below this fraction of the largest are float32 rounding error.
PINV_RTOL = 1e-5


class AwareListResult(NamedTuple):
    """The result of `AwareList.search`. With `positions`, each field has a row per position."""

    minimum: np.ndarray  # the candidate with the lowest exact energy
    lowest: np.ndarray  # that energy
    listed: np.ndarray  # the k candidates, in ascending order of estimated energy


class AwareList:
    """A low-rank model of an energy over the actions, fitted to example rows.

    At a new position, the exact energies of a few fixed probe actions give the coefficients of the
    basis, and so an estimate for every action.

    Args:
        energies: Finite example energies, [examples, actions].
        rank: The number of leading right singular vectors in the basis.
        probes: The number of probe actions. It must exceed `rank`.
        seed: The seed for the choice of probes and for the randomized SVD.
    """

    def __init__(self, energies: Any, rank: int = 96, probes: int = 192, seed: int = 0) -> None:
        examples = to_float_array(energies)
        if examples.ndim != 2 or not examples.size or not np.isfinite(examples).all():
            raise OfflistError(
                f"`energies` must be a finite [examples, actions] array, got shape "
                f"{examples.shape} with {np.count_nonzero(~np.isfinite(examples))} non-finite "
                "values. Mask actions at search time, through `known`."
            )
        if not 1 <= rank < probes:
            raise OfflistError(
                f"`rank` must be at least 1 and below `probes`, got rank={rank}, probes={probes}."
            )
        if rank > len(examples):
            raise OfflistError(
                f"`rank` is {rank}, but `energies` has only {len(examples)} examples. Pass several "
                f"times as many examples as the {probes} `probes`."
            )
        rng = np.random.default_rng(seed)
        self.probes = np.sort(rng.permutation(examples.shape[1])[:probes])
        self._basis = _compute_svd_basis(examples, rank, rng)
        # Least-squares fit, over the examples, from probe energies to basis coefficients.
        probe_energy = _center_rows(examples[:, self.probes].astype(np.float64))
        coefficients = examples @ _center_rows(self._basis).T
        pseudoinverse = linalg.pinv(probe_energy, rtol=PINV_RTOL)
        self._probe_to_coefficients = (pseudoinverse @ coefficients).astype(np.float32)

    @property
    def nbytes(self) -> int:
        """The memory that the fitted arrays take, in bytes."""
        return self._basis.nbytes + self._probe_to_coefficients.nbytes + self.probes.nbytes

    def search(
        self,
        score: Callable[[np.ndarray], Any],
        k: int = 128,
        *,
        positions: int | None = None,
        known: Any = None,
    ) -> AwareListResult:
        """Find the lowest exact energy among the `k` actions with the lowest estimates.

        Args:
            score: Maps an array of actions to their energies, in the same shape: [n], or
                [positions, n] with `positions`. It is called twice, for probes and candidates.
            k: The number of candidates to rerank.
            positions: The number of positions to search in one batch, or None for one position.
            known: An energy term that is free to evaluate, such as the policy's, as [actions] or
                [positions, actions]. It is added exactly, so `score` and the examples must
                exclude it. +inf masks an action.
        """
        row_count, action_count = positions or 1, self._basis.shape[1]
        if k < 1:
            raise OfflistError(f"`k` must be at least 1, got {k}.")

        def score_actions(action_ids: np.ndarray) -> np.ndarray:
            requested_ids = action_ids if positions else action_ids[0]
            energy = to_float_array(score(requested_ids))
            if energy.shape != requested_ids.shape or not np.isfinite(energy).all():
                raise OfflistError(
                    "`score` must return a finite energy for each action, in shape "
                    f"{requested_ids.shape}; got shape {energy.shape}, with values from "
                    f"{energy.min()} to {energy.max()}."
                )
            return energy.reshape(action_ids.shape)

        probe_energy = _center_rows(score_actions(np.tile(self.probes, (row_count, 1))))
        coefficients = probe_energy @ self._probe_to_coefficients
        proposal_scores = -coefficients.astype(self._basis.dtype) @ self._basis
        if known is not None:
            known = to_float_array(known)
            valid_shapes = (action_count,), (row_count, action_count)
            if known.shape not in valid_shapes or not (known > -np.inf).all():
                raise OfflistError(
                    f"`known` must give each of {action_count} actions a number or +inf, in shape "
                    f"{valid_shapes[0]} or {valid_shapes[1]}; got shape {known.shape}, with a "
                    f"minimum of {known.min(initial=np.inf)}."
                )
            known = np.broadcast_to(known, proposal_scores.shape)
            proposal_scores = proposal_scores - known
        candidate_ids = select_top_k(proposal_scores, k)
        energy = score_actions(candidate_ids)
        if known is not None:
            energy = energy + np.take_along_axis(known, candidate_ids, axis=1)
        best_index = energy.argmin(1)
        result_fields = (
            gather_per_row(candidate_ids, best_index),
            gather_per_row(energy, best_index),
            candidate_ids,
        )
        return AwareListResult(*(field if positions else field[0] for field in result_fields))


def _center_rows(rows: np.ndarray) -> np.ndarray:
    """Subtract each row's mean; a per-row constant does not change the ranking."""
    return rows - rows.mean(1, keepdims=True)


def _compute_svd_basis(rows: np.ndarray, rank: int, rng: np.random.Generator) -> np.ndarray:
    """Return the leading right singular vectors of the centered `rows`, as [rank, actions].

    This is a randomized SVD; a full one would cost ten times more. Centering the thin products
    is equivalent to centering `rows`, and avoids copying them.
    """
    sketch = rng.standard_normal((len(rows), rank + OVERSAMPLING)).astype(rows.dtype)
    for _ in range(POWER_ITERATIONS):
        # Orthonormalize both factors, or float32 would lose the small singular values.
        sketch = _orthonormalize(rows @ _orthonormalize(_center_rows(sketch.T @ rows).T))
    singular_vectors = linalg.svd(_center_rows(sketch.T @ rows).T, full_matrices=False)[0]
    return np.ascontiguousarray(singular_vectors[:, :rank].T, np.float32)


def _orthonormalize(columns: np.ndarray) -> np.ndarray:
    return linalg.qr(columns, mode="economic")[0]
