"""The implicit regressor on Y = X², trained with each of five losses."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from offlist.studies.primer.toys import build_mlp, build_parabola_data, train_models

EMBEDDING_SIZE = 6
MARGIN = 1.0
# A grid value is a negative if it is farther than this from the target.
MIN_NEGATIVE_DISTANCE = 0.2
Y_GRID = torch.linspace(-0.5, 1.5, 41)[:, None]

# The arguments are the target's energy, the lowest energy of a negative, and all grid energies.
LOSSES: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "energy": lambda positive, negative, grid: positive,
    "hinge": lambda positive, negative, grid: (MARGIN + positive - negative).relu(),
    "log": lambda positive, negative, grid: functional.softplus(positive - negative),
    "square_square": lambda positive, negative, grid: positive**2 + (MARGIN - negative).relu() ** 2,
    "likelihood": lambda positive, negative, grid: (
        positive + torch.trapezoid(torch.exp(-grid), Y_GRID[:, 0]).log()
    ),
}


class ImplicitRegressor(nn.Module):
    """E(X, Y) = ‖G₁(X) − G₂(Y)‖₁."""

    def __init__(self) -> None:
        super().__init__()
        self.x_encoder, self.y_encoder = build_mlp(1, EMBEDDING_SIZE), build_mlp(1, EMBEDDING_SIZE)

    def forward(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Return the energies at `y` as [inputs], and on `Y_GRID` as [inputs, grid]."""
        x_embedding = self.x_encoder(x)
        # The short embedding axis comes first, so that each operation runs over long rows.
        differences = x_embedding.T.contiguous()[:, None] - self.y_encoder(Y_GRID).T[:, :, None]
        return (x_embedding - self.y_encoder(y)).abs().sum(1), differences.abs().sum(0).T

    def compute_energy_surface(self, x: Tensor) -> Tensor:
        """Return the energies of [inputs, 1] `x` on `Y_GRID`, as [inputs, grid]."""
        return self(x, x)[1]

    def compute_mean_excess_energy(self) -> float:
        """Return the mean energy above each input's minimum; it is 0 for a collapsed model."""
        surface = self.compute_energy_surface(build_parabola_data()[0])
        return (surface - surface.amin(1, keepdim=True)).mean().item()


def train_implicit_regressors(
    models: list[ImplicitRegressor], learning_rates: list[float], loss_name: str, steps: int
) -> list[float]:
    """Train `models` in one batch with `LOSSES[loss_name]`, and return their final losses.

    `learning_rates` has one rate per model.
    """
    x, y = build_parabola_data()
    negative_mask = torch.where((Y_GRID.T - y).abs() <= MIN_NEGATIVE_DISTANCE, torch.inf, 0)
    model_parameters = [dict(model.named_parameters()) for model in models]
    compute_energies = torch.vmap(
        lambda parameters: torch.func.functional_call(models[0], parameters, (x, y))
    )

    def compute_losses() -> Tensor:
        positive, grid = compute_energies(
            {
                name: torch.stack([parameters[name] for parameters in model_parameters])
                for name in model_parameters[0]
            }
        )
        negative = (grid + negative_mask).amin(-1)
        return LOSSES[loss_name](positive, negative, grid).mean(-1)

    train_models(
        dict(zip(models, learning_rates, strict=True)), lambda: compute_losses().sum(), steps
    )
    return compute_losses().tolist()
