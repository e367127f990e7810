"""A drawing of the three predictors, each as an energy."""

from matplotlib.figure import Figure

from offlist.paper.diagrams import Box, draw_diagram
from offlist.paper.figures import shows
from offlist.paper.results import Results

# Each predictor's energy, the answers that it ranges over, and its minimum.
PREDICTORS = {
    "regressor": (r"$\frac{1}{2}\|G(X) - Y\|^2$", "any number", "$G(X)$"),
    "two classes": (r"$-Y\,G(X)$", "−1 or +1", "the sign of $G(X)$"),
    "many classes": ("output $Y$ of $G(X)$", "a class", "the smallest output"),
}
COLUMN_WIDTH, HEIGHT = 2.1, 1.85


@shows(id="architectures")
def draw_architectures(results: Results) -> Figure:
    """A regressor and two classifiers, as energies."""
    boxes: dict[str, Box] = {}
    arrows: dict[str, list[str]] = {}
    for index, (name, (energy, answers, minimum)) in enumerate(PREDICTORS.items()):
        x = (index + 0.5) * COLUMN_WIDTH
        boxes |= {
            f"{name} title": Box(f"{name}: minimum at\n{minimum}", "label", x, 1.65, 0),
            f"{name} energy": Box(f"$E$ = {energy}", "term", x, 1.22, 1.75),
            f"{name} network": Box("network $G$", "learned", x - 0.5, 0.7, 0.75),
            f"{name} input": Box("input $X$", "given", x - 0.5, 0.18, 0.75),
            f"{name} answer": Box(f"$Y$: {answers}", "given", x + 0.42, 0.18, 0.92),
        }
        arrows |= {
            f"{name} input": [f"{name} network"],
            f"{name} network": [f"{name} energy"],
            f"{name} answer": [f"{name} energy"],
        }
    return draw_diagram(boxes, arrows, HEIGHT, upwards=True)
