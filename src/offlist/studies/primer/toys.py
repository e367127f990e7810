"""The toy data, networks and training loop that the primer's checks share."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

SAMPLE_COUNT = 200
HIDDEN_SIZE = 20
LEARNING_RATE = 0.01


def build_parabola_data() -> tuple[Tensor, Tensor]:
    """Return X on [−1, 1] and Y = X², each as [samples, 1]."""
    x = torch.linspace(-1, 1, SAMPLE_COUNT)[:, None]
    return x, x.square()


def build_mlp(input_size: int, output_size: int) -> nn.Module:
    """Build a tanh network with one hidden layer of `HIDDEN_SIZE` units."""
    return nn.Sequential(
        nn.Linear(input_size, HIDDEN_SIZE), nn.Tanh(), nn.Linear(HIDDEN_SIZE, output_size)
    )


def train_models(
    learning_rates: Mapping[Any, float], compute_loss: Callable[[], Tensor], steps: int
) -> None:
    """Minimize `compute_loss()` in place with `steps` steps of full-batch Adam.

    `learning_rates` maps each model to its initial rate, which decays linearly to zero.
    """
    param_groups = [
        {
            "lr": rate,
            "params": [
                parameter
                for model in learning_rates
                if learning_rates[model] == rate
                for parameter in model.parameters()
            ],
        }
        for rate in dict.fromkeys(learning_rates.values())
    ]
    optimizer = torch.optim.Adam(param_groups, fused=True)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        compute_loss().backward()
        optimizer.step()
        scheduler.step()


def compute_regressor_energy(output: Tensor, target: Tensor) -> Tensor:
    """Return ½(output − target)², elementwise with broadcasting."""
    return (output - target).square() / 2


def train_regressor(steps: int) -> nn.Module:
    """Return an MLP trained on Y = X² with the energy loss for `steps` steps."""
    (x, y), model = build_parabola_data(), build_mlp(1, 1)
    train_models(
        {model: LEARNING_RATE}, lambda: compute_regressor_energy(model(x), y).mean(), steps
    )
    return model
