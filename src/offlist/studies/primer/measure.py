"""Running the primer's checks on a few seeds."""

from collections import defaultdict
from itertools import product

import torch

from offlist.intervals import estimate_seed_mean
from offlist.pipeline.tabulate import Row, Tables, row, tabulate
from offlist.plumbing.log import track_progress
from offlist.studies.primer import PrimerConfig, inference, regression
from offlist.studies.primer.collapse import (
    LOSSES,
    Y_GRID,
    ImplicitRegressor,
    train_implicit_regressors,
)
from offlist.studies.primer.toys import LEARNING_RATE, train_regressor

# Independent of the config's `seeds`, so that changing those does not rerun the toy models.
SEEDS = (0, 1, 2)
# No single rate minimizes every loss, so each loss keeps its run with the lowest training loss.
LEARNING_RATES = (0.003, LEARNING_RATE, 0.03, 0.1)
PLOT_INPUTS = torch.linspace(-1, 1, 17)[:, None]


def tabulate_primer(primer: PrimerConfig) -> Tables:
    """Return primer.csv, with means over `SEEDS`, and primer_surfaces.csv for the figure."""
    torch.set_num_threads(1)
    measurements: dict[tuple[str, str], list[float]] = defaultdict(list)
    surfaces = []
    for seed in SEEDS:
        torch.manual_seed(seed)
        regressor = train_regressor(primer.steps)
        scalar_measures = regression.compare_losses(regressor) | {
            "regressor_error": inference.compute_regressor_error(regressor),
            "least_squares_gap": regression.compute_least_squares_gap(),
        }
        for name, value in scalar_measures.items():
            measurements[name, "amount"].append(value)
        measurements["two_class_agreement", "share"].append(
            inference.compute_two_class_agreement(primer.steps)
        )
    runs = list(product(SEEDS, LEARNING_RATES))
    for loss_name in track_progress(list(LOSSES), "primer"):
        models = {(seed, rate): _build_untrained_model(seed) for seed, rate in runs}
        learning_rates = [rate for _, rate in runs]
        final_losses = dict(
            zip(
                runs,
                train_implicit_regressors(
                    [*models.values()], learning_rates, loss_name, primer.steps
                ),
                strict=True,
            )
        )
        for seed in SEEDS:
            best_run = min(product([seed], LEARNING_RATES), key=final_losses.__getitem__)
            for name, run in {"relief": best_run, "one_rate": (seed, LEARNING_RATE)}.items():
                excess_ratio = (
                    models[run].compute_mean_excess_energy()
                    / _build_untrained_model(seed).compute_mean_excess_energy()
                )
                measurements[f"{name}_{loss_name}", "share"].append(excess_ratio)
            measurements[f"loss_{loss_name}", "loss"].append(final_losses[best_run])
            surfaces += [
                {"seed": seed} | point for point in _build_surface_rows(models[best_run], loss_name)
            ]
    estimates = [
        row(estimate_seed_mean(values, unit), measure=name)
        for (name, unit), values in measurements.items()
    ]
    return {"primer.csv": estimates, "primer_surfaces.csv": surfaces}


def _build_untrained_model(seed: int) -> ImplicitRegressor:
    torch.manual_seed(seed)
    return ImplicitRegressor()


def _build_surface_rows(model: ImplicitRegressor, loss_name: str) -> list[Row]:
    energies = model.compute_energy_surface(PLOT_INPUTS).tolist()
    return [
        {"loss": loss_name, "x": round(x, 3), "y": round(y, 3), "energy": round(energy, 3)}
        for x, column in zip(PLOT_INPUTS[:, 0].tolist(), energies, strict=True)
        for y, energy in zip(Y_GRID[::2, 0].tolist(), column[::2], strict=True)
    ]


if __name__ == "__main__":
    tabulate(tabulate_primer)
