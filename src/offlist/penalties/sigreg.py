"""Regularized collapse prevention: make every projection of the states a unit Gaussian."""

from typing import Any

import torch
from torch import Generator, Tensor
from torch.nn import functional

from offlist.model.prediction import Prediction

KNOT_COUNT = 17
INTEGRATION_LIMIT = 3.0


def penalty(batch: Prediction, generator: Generator, directions: int = 64) -> Tensor:
    """SIGReg, which pulls every projection of the states towards a unit Gaussian"""
    states = batch.states.flatten(0, 1)
    direction_vectors = torch.randn(
        states.shape[1], int(directions), generator=generator, device=generator.device
    )
    return compute_gaussian_mismatch(
        states @ functional.normalize(direction_vectors, dim=0).to(states)
    )


def compute_gaussian_mismatch(projections: Tensor) -> Tensor:
    """Return the mean Epps-Pulley distance of [samples, directions] from a unit Gaussian.

    This is the Gaussian-weighted squared error of each direction's characteristic function.
    """
    knots = torch.linspace(0, INTEGRATION_LIMIT, KNOT_COUNT, device=projections.device).to(
        projections
    )
    gaussian = torch.exp(-knots.square() / 2)[:, None]
    cosines, sines = _CharacteristicFunction.apply(projections)
    error = ((cosines - gaussian).square() + sines.square()) * gaussian
    return 2 * torch.trapezoid(error, knots, dim=0).mean()


class _CharacteristicFunction(torch.autograd.Function):
    """The means of cos(t·x) and sin(t·x) at each knot t, as two [knots, directions] tensors.

    The knots are evenly spaced, so each follows from the two before it by Chebyshev's
    recurrence: one multiply-add instead of a sine, and the backward pass reuses them.
    """

    @staticmethod
    def forward(ctx: Any, projections: Tensor) -> tuple[Tensor, Tensor]:
        angle = projections * (INTEGRATION_LIMIT / (KNOT_COUNT - 1))
        harmonics = projections.new_empty(KNOT_COUNT, 2, *projections.shape)
        harmonics[0, 0], harmonics[0, 1] = 1, 0
        harmonics[1, 0], harmonics[1, 1] = angle.cos(), angle.sin()
        for knot in range(2, KNOT_COUNT):
            torch.addcmul(
                harmonics[knot - 2],
                harmonics[1, 0],
                harmonics[knot - 1],
                value=-2,
                out=harmonics[knot],
            )
            harmonics[knot].neg_()
        ctx.save_for_backward(harmonics)
        cosines, sines = harmonics.mean(2).unbind(1)
        return cosines, sines

    @staticmethod
    def backward(ctx: Any, grad_cosines: Tensor, grad_sines: Tensor) -> Tensor:
        (harmonics,) = ctx.saved_tensors
        gradient = torch.zeros_like(harmonics[0, 0])
        for knot in range(1, KNOT_COUNT):
            scale = knot * INTEGRATION_LIMIT / (KNOT_COUNT - 1) / len(gradient)
            gradient.addcmul_(harmonics[knot, 0], grad_sines[knot], value=scale)
            gradient.addcmul_(harmonics[knot, 1], grad_cosines[knot], value=-scale)
        return gradient
