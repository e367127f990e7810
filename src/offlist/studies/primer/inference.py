"""Does minimizing an energy by search give its closed-form solution?

The multiclass case needs no check: its minimizer is the smallest output by definition.
"""

import torch
from torch import nn
from torch.nn import functional

from offlist.studies.primer.toys import (
    LEARNING_RATE,
    SAMPLE_COUNT,
    build_mlp,
    compute_regressor_energy,
    train_models,
)

GRID_STEP = 0.001


def compute_regressor_error(regressor: nn.Module) -> float:
    """Return the largest gap, in grid steps, between the grid minimizer and G(X) on new inputs."""
    with torch.no_grad():
        output = regressor(2 * torch.rand(SAMPLE_COUNT, 1) - 1)
    grid = torch.arange(-3, 3, GRID_STEP)
    minimizers = grid[compute_regressor_energy(output, grid).argmin(1)]
    return (minimizers - output[:, 0]).abs().max().item() / GRID_STEP


def compute_two_class_agreement(steps: int) -> float:
    """Train for `steps` steps, and return the rate at which sign G(X) minimizes −Y·G(X)."""
    model, x, test_x = build_mlp(2, 1), torch.randn(SAMPLE_COUNT, 2), torch.randn(SAMPLE_COUNT, 2)
    y = x.prod(1, keepdim=True).sign()
    train_models(
        {model: LEARNING_RATE}, lambda: functional.softplus(-2 * y * model(x)).mean(), steps
    )
    labels, output = torch.tensor([-1.0, 1.0]), model(test_x)
    minimizers = labels[(-labels * output).argmin(1)]
    return (minimizers == output[:, 0].sign()).double().mean().item()
