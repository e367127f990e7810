"""The model and the terms of its energy."""

from matplotlib.figure import Figure

from offlist.paper.diagrams import Box, draw_diagram
from offlist.paper.figures import shows
from offlist.paper.results import Results

HEIGHT = 1.85
BOXES = {
    "context": Box("context", "given", 0.37, 1.15, 0.62),
    "encoder": Box("encoder", "learned", 1.25, 1.15, 0.66),
    "state": Box("state $z$", "given", 2.1, 1.15, 0.6),
    "word": Box("candidate token $a$", "given", 1.79, 0.68, 1.22),
    "passage": Box("another passage", "given", 0.61, 0.21, 1.1),
    "goal_encoder": Box("encoder", "learned", 1.8, 0.21, 0.66),
    "policy": Box(r"policy $\pi(a \mid z)$", "learned", 3.5, 1.62, 1.25),
    "forecast": Box("forecast $F(z)$", "learned", 3.5, 1.15, 1.25),
    "transition": Box("transition $T(z, a)$", "learned", 3.5, 0.68, 1.25),
    "goal": Box("goal state $g$", "given", 3.5, 0.21, 1.25),
    "policy_term": Box(r"policy: $-\log\,\pi(a \mid z)$", "term", 5.45, 1.62, 1.58),
    "world_term": Box("world: $d(T(z, a), F(z))$", "term", 5.45, 1.0, 1.58),
    "objective_term": Box("goal: $d(T(z, a), g)$", "term", 5.45, 0.36, 1.58),
}
ARROWS = {
    "context": ["encoder"],
    "encoder": ["state"],
    "state": ["policy", "forecast", "transition"],
    "word": ["transition"],
    "passage": ["goal_encoder"],
    "goal_encoder": ["goal"],
    "policy": ["policy_term"],
    "forecast": ["world_term"],
    "transition": ["world_term", "objective_term"],
    "goal": ["objective_term"],
}


@shows(id="model")
def draw_model_diagram(results: Results) -> Figure:
    """The model and the terms of its energy."""
    return draw_diagram(BOXES, ARROWS, HEIGHT)
