"""The primer's four claims, and the table of losses."""

from offlist.intervals import exact
from offlist.paper.claims import (
    DESIGN_SOURCE,
    Claim,
    DerivedNumbers,
    Finding,
    TableRows,
    bounded,
    check,
    claim,
    combine_all,
    combine_unanimous,
    is_above,
    is_below,
    numbers,
    table,
)
from offlist.paper.results import Results

GRID_STEPS, NUMERICAL_ERROR, FLAT_RELIEF = (
    exact(1, "count"),
    exact(1e-6, "amount"),
    exact(0.1, "share"),
)
LOSSES = {
    "energy": ("energy loss", "$E_c$"),
    "hinge": ("hinge", r"$\max(0, 1 + E_c - E_i)$"),
    "log": ("log", r"$\log(1 + \exp(E_c - E_i))$"),
    "square_square": ("square-square", r"$E_c^2 + {\max(0, 1 - E_i)}^2$"),
    "likelihood": ("NLL", r"$E_c + \log \int \exp(-E)\,dY$"),
}


@numbers
def derive_tolerances(results: Results) -> DerivedNumbers:
    thresholds = {
        "grid_steps": GRID_STEPS,
        "numerical_error": NUMERICAL_ERROR,
        "flat_relief": FLAT_RELIEF,
    }
    return ((f"threshold.{name}", value, DESIGN_SOURCE) for name, value in thresholds.items())


@claim(
    "Searching a predictor’s energy gives its closed form",
    "within {} grid step",
    id="inference_is_argmin",
    threshold=GRID_STEPS,
)
def judge_inference_error(results: Results, definition: Claim) -> Finding:
    error = results["primer.regressor_error"]
    agreement_rate = results["primer.two_class_agreement"]
    agrees = combine_unanimous([agreement_rate.low == 1, agreement_rate.high == 1])
    return Finding(combine_all([agrees, is_below(error, definition.bound)]), error)


@claim(
    "For a regressor, three losses are one",
    "below {}",
    id="regression_losses_agree",
    threshold=NUMERICAL_ERROR,
)
def judge_regression_loss_gaps(results: Results, definition: Claim) -> Finding:
    gaps = [
        results[f"primer.{name}"]
        for name in ("gradient_gap", "perceptron_term", "likelihood_term_gap")
    ]
    return Finding(combine_all(is_below(gap, definition.bound) for gap in gaps), gaps[0])


linear_is_least_squares = bounded(
    "A linear regressor is least squares", "primer.least_squares_gap", "below", NUMERICAL_ERROR
)


@claim(
    "Only the energy loss flattens the toy’s landscape",
    "it alone leaves under {}",
    id="energy_loss_collapses",
    threshold=FLAT_RELIEF,
)
def judge_energy_loss_collapse(results: Results, definition: Claim) -> Finding:
    energy_relief, *other_reliefs = (results[f"primer.relief_{loss}"] for loss in LOSSES)
    return Finding(
        combine_all(
            [
                is_below(energy_relief, definition.bound),
                *(is_above(relief, definition.bound) for relief in other_reliefs),
            ]
        ),
        energy_relief,
    )


@check(
    "at its best rate the energy loss flattens the toy’s landscape in every seed",
    id="energy_loss_goes_flat",
)
def check_energy_loss_flattens(results: Results) -> bool:
    return results["primer.relief_energy"].below(FLAT_RELIEF.value)


@check("each other loss keeps the toy’s relief in some seed", id="others_keep_relief")
def check_other_losses_keep_relief(results: Results) -> bool:
    return all(results[f"primer.relief_{loss}"].high > FLAT_RELIEF.value for loss in [*LOSSES][1:])


@table(id="losses")
def build_loss_table(results: Results) -> TableRows:
    yield "Loss", "Formula", "Goes flat", "Relief left, best rate", "At one fixed rate"
    for loss, (name, formula) in LOSSES.items():
        relief = results[f"primer.relief_{loss}"]
        outcome = relief.against(FLAT_RELIEF.value, "in no seed", "in every seed", "in some seeds")
        yield name, formula, outcome, relief.ranged, results[f"primer.one_rate_{loss}"].ranged
