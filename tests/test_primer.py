import copy
import math

import pytest
import torch

from offlist.studies.primer import inference, regression
from offlist.studies.primer.collapse import (
    LOSSES,
    Y_GRID,
    ImplicitRegressor,
    train_implicit_regressors,
)
from offlist.studies.primer.toys import build_parabola_data, train_models, train_regressor


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


def test_grid_minimizer_matches_regressor_output():
    assert 0 < inference.compute_regressor_error(train_regressor(30)) <= 0.501


def test_two_class_agreement_uses_trained_classifier(monkeypatch):
    trained_models, original_train_models = [], inference.train_models
    monkeypatch.setattr(
        inference,
        "train_models",
        lambda *arguments: (trained_models.extend(arguments[0]), original_train_models(*arguments)),
    )
    assert inference.compute_two_class_agreement(150) == 1
    x = torch.randn(500, 2)
    assert (trained_models[0](x)[:, 0].sign() == x.prod(1).sign()).float().mean() > 0.9


def test_contrastive_terms_match_closed_forms():
    measures = regression.compare_losses(train_regressor(30))
    assert measures["perceptron_term"] == pytest.approx(0, abs=1e-12)
    assert measures["likelihood_term"] == pytest.approx(math.log(math.sqrt(2 * math.pi)))
    assert measures["gradient_gap"] < 1e-8


def test_gradients_differ_with_truncated_quadrature(monkeypatch):
    monkeypatch.setattr(regression, "QUADRATURE_GRID", torch.linspace(0, 1, 50).double())
    assert regression.compare_losses(train_regressor(30))["gradient_gap"] > 0.01


def test_energy_loss_minimizer_matches_least_squares():
    assert regression.compute_least_squares_gap() < 1e-7


def test_losses_match_formulas():
    positive, negative, grid = (
        torch.tensor([0.5]),
        torch.tensor([0.75]),
        torch.full((1, len(Y_GRID)), 3.0),
    )
    expected = {
        "energy": 0.5,
        "hinge": 0.75,
        "log": math.log(1 + math.exp(-0.25)),
        "square_square": 0.25 + 0.0625,
        "likelihood": 0.5 + math.log(2 * math.exp(-3)),
    }
    assert {name: loss(positive, negative, grid).item() for name, loss in LOSSES.items()} == (
        pytest.approx(expected)
    )


def test_excess_energy_is_positive_after_training_and_zero_when_collapsed():
    model = ImplicitRegressor()
    train_implicit_regressors([model], [0.03], "likelihood", 100)
    assert model.compute_mean_excess_energy() > 1
    model.y_encoder[-1].weight.data.zero_()
    assert model.compute_mean_excess_energy() == 0


@pytest.mark.parametrize("loss", LOSSES)
def test_batched_training_matches_separate_training(loss):
    models, learning_rates, (x, y) = (
        [ImplicitRegressor() for _ in range(3)],
        [0.01, 0.03, 0.01],
        build_parabola_data(),
    )
    expected = []
    for model, rate in zip(copy.deepcopy(models), learning_rates, strict=True):

        def compute_reference_loss(model=model):
            grid = torch.cdist(model.x_encoder(x), model.y_encoder(Y_GRID), p=1)
            negative = grid.masked_fill((Y_GRID.T - y).abs() <= 0.2, torch.inf).amin(1)
            return LOSSES[loss](
                (model.x_encoder(x) - model.y_encoder(y)).abs().sum(1), negative, grid
            ).mean()

        train_models({model: rate}, compute_reference_loss, 3)
        expected.append(compute_reference_loss().item())
    assert train_implicit_regressors(models, learning_rates, loss, 3) == pytest.approx(
        expected, rel=1e-3
    )
