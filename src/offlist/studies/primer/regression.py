"""For a regressor, three losses are equivalent, and the linear case is least squares."""

import copy
import math

import torch
from scipy.optimize import minimize, minimize_scalar
from torch import Tensor, nn

from offlist.studies.primer.toys import SAMPLE_COUNT, build_parabola_data, compute_regressor_energy

BETA = 1.0
QUADRATURE_GRID = torch.linspace(-15, 15, 3001, dtype=torch.float64)
FEATURE_COUNT = 4


def compare_losses(regressor: nn.Module) -> dict[str, float]:
    """Compare the energy, perceptron and likelihood losses of `regressor`.

    Returns the largest relative gap between their gradients, and the contrastive terms. Those are
    computed numerically, without their closed forms.
    """
    model = copy.deepcopy(regressor).double()
    x, y = (column.double() for column in build_parabola_data())
    # Noisy targets, so that the gradients being compared are not all near zero.
    y = y + torch.randn_like(y)
    output = model(x)
    minimizers = [
        minimize_scalar(
            lambda target, prediction=prediction: compute_regressor_energy(
                prediction, torch.tensor(target)
            ).item()
        ).x
        for prediction in output.detach()[:, 0]
    ]
    min_energies = compute_regressor_energy(output, output.new_tensor(minimizers)[:, None])
    weights = torch.exp(-BETA * compute_regressor_energy(output, QUADRATURE_GRID))
    log_partition = torch.trapezoid(weights, QUADRATURE_GRID).log() / BETA

    def compute_gradient(loss: Tensor) -> Tensor:
        gradients = torch.autograd.grad(loss, list(model.parameters()), retain_graph=True)
        return torch.cat([gradient.flatten() for gradient in gradients])

    energy_loss = compute_regressor_energy(output, y).mean()
    energy_gradient = compute_gradient(energy_loss)
    contrastive_gradients = (
        compute_gradient(energy_loss - min_energies.mean()),
        compute_gradient(energy_loss + log_partition.mean()),
    )
    constant = math.log(2 * math.pi / BETA) / (2 * BETA)
    return {
        "gradient_gap": max(
            ((other - energy_gradient).norm() / energy_gradient.norm()).item()
            for other in contrastive_gradients
        ),
        "perceptron_term": min_energies.max().item(),
        "likelihood_term": log_partition.mean().item(),
        "likelihood_term_gap": (log_partition - constant).abs().max().item(),
    }


def compute_least_squares_gap() -> float:
    """Return the relative distance from the energy loss's minimizer to the least-squares fit."""
    x, y = (column.double() for column in build_parabola_data())
    features = x ** torch.arange(FEATURE_COUNT)
    noisy_targets = y[:, 0] + 0.1 * torch.randn(SAMPLE_COUNT, dtype=torch.float64)
    compute_gradient_and_loss = torch.func.grad_and_value(
        lambda weights: compute_regressor_energy(features @ weights, noisy_targets).mean()
    )

    def evaluate_objective(weights: object) -> tuple[float, object]:
        gradient, loss = compute_gradient_and_loss(torch.as_tensor(weights))
        return loss.item(), gradient.numpy()

    optimized_weights = torch.from_numpy(
        minimize(evaluate_objective, [0.0] * FEATURE_COUNT, jac=True, tol=1e-10).x
    )
    # The default driver gives different last bits from run to run.
    lstsq_weights = torch.linalg.lstsq(features, noisy_targets[:, None], driver="gels").solution[
        :, 0
    ]
    return ((optimized_weights - lstsq_weights).norm() / lstsq_weights.norm()).item()
