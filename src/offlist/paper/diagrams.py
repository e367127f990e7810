"""Box-and-arrow diagrams. All coordinates are in inches."""

from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

from offlist.paper import style

BOX_HEIGHT = 0.3
FILL_COLOURS = {"given": "white", "learned": style.LIGHT_GREY, "term": (style.AWARE_COLOUR, 0.1)}
ARROW_STYLE = {"arrowstyle": "-|>", "color": style.BLACK, "lw": 0.7, "shrinkA": 0, "shrinkB": 0}


class Box(NamedTuple):
    text: str
    kind: str  # a key of FILL_COLOURS, or "label" for text without a box
    x: float  # x and y are the centre
    y: float
    width: float


def draw_diagram(
    boxes: dict[str, Box], arrows: dict[str, list[str]], height: float, upwards: bool = False
) -> Figure:
    """Return a text-width figure of `boxes` joined by `arrows`.

    Args:
        boxes: The boxes by name.
        arrows: Maps the name of each source box to the names of its targets.
        height: The figure's height.
        upwards: Whether arrows point up instead of right.
    """
    figure = Figure(figsize=(style.TEXT_WIDTH, height))
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, style.TEXT_WIDTH), ylim=(0, height))
    axes.set_axis_off()
    for text, kind, x, y, width in boxes.values():
        if kind in FILL_COLOURS:
            corner, box_style = (
                (x - width / 2, y - BOX_HEIGHT / 2),
                "round,pad=0,rounding_size=0.05",
            )
            axes.add_patch(
                FancyBboxPatch(
                    corner,
                    width,
                    BOX_HEIGHT,
                    box_style,
                    fc=FILL_COLOURS[kind],
                    ec=style.GREY,
                    lw=0.7,
                )
            )
        axes.text(x, y, text, ha="center", va="center", parse_math=True)
    for name, targets in arrows.items():
        for source, target in ((boxes[name], boxes[target]) for target in targets):
            if upwards:
                tail = source.x, source.y + BOX_HEIGHT / 2
                tip = source.x, target.y - BOX_HEIGHT / 2
            else:
                tail = source.x + source.width / 2, source.y
                tip = target.x - target.width / 2, target.y + 0.16 * (source.y - target.y)
            axes.annotate("", tip, tail, arrowprops=ARROW_STYLE)
    return figure
