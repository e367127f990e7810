"""Direct labels for the points and curves of a figure, placed where they cover the least."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

# Directions from a point to its label, in order of preference.
DIRECTIONS = ((1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1))
# In typographic points: the gaps between a point and its label, and the margin around a label.
# At any gap but the first, a leader line joins the two.
GAPS, MARGIN = (5.5, 14, 24), 2
# A label that is this close to the marker of another point could be mistaken for that point's.
MARKER_MARGIN = 8
SAMPLES_PER_SEGMENT = 20
NO_STYLE = ("None", "none")  # as a marker or a line style
BACKGROUND_STYLE = {"facecolor": "white", "edgecolor": "none", "pad": 0.3, "alpha": 0.85}
LEADER_STYLE = {"arrowstyle": "-", "lw": 0.4, "shrinkA": 1.5, "shrinkB": 3, "patchA": None}


class Label(NamedTuple):
    text: str
    anchors: Sequence[Any]  # the (x, y) data points that it may adjoin, in order of preference
    color: str
    weight: str = "normal"


class Placement(NamedTuple):
    box: Bbox  # in pixels
    anchor: Any
    offset: np.ndarray  # from the anchor to the nearest edge of `box`, in points
    has_leader: bool


def draw_labels(axes: Axes, labels: Iterable[Label]) -> None:
    """Draw each label beside one of its anchors. Call it last, since it needs the final layout."""
    figure = axes.get_figure(root=True)
    assert figure, "`axes` must belong to a figure"
    figure.draw_without_rendering()
    pixels_per_point = figure.dpi / 72
    # A line at zorder 0 is background, which a label may cover.
    lines = [line for line in axes.lines if line.get_zorder() > 0]
    markers = _sample_lines([line for line in lines if line.get_marker() not in NO_STYLE], 1)
    line_points = _sample_lines(
        [line for line in lines if line.get_linestyle() not in NO_STYLE], SAMPLES_PER_SEGMENT
    )
    text_boxes = [text.get_window_extent() for text in axes.texts]

    def compute_cost(placement: Placement) -> tuple[bool, int, int, int]:
        box, anchor = placement.box, axes.transData.transform(placement.anchor)
        other_markers = markers[~np.isclose(markers, anchor).all(1)]
        leader_box = Bbox([anchor, anchor + placement.offset * pixels_per_point])
        leader_box = Bbox([leader_box.min, leader_box.max]).padded(MARGIN * pixels_per_point)
        return (
            axes.bbox.count_contains(box.corners()) < 4,
            box.padded(MARGIN).count_overlaps(text_boxes),
            box.padded(MARKER_MARGIN * pixels_per_point).count_contains(other_markers)
            + leader_box.count_contains(other_markers),
            box.padded(MARGIN * pixels_per_point).count_contains(line_points),
        )

    for label in labels:
        annotation = axes.annotate(label.text, (0, 0), (0, 0), textcoords="offset points")
        annotation.set(color=label.color, size="small", weight=label.weight)
        annotation.set(in_layout=False, annotation_clip=False, bbox=BACKGROUND_STYLE)
        size = annotation.get_window_extent().size
        placements = []
        for gap, anchor, direction in product(GAPS, label.anchors, np.array(DIRECTIONS)):
            offset = direction * gap / np.hypot(*direction)
            edge = axes.transData.transform(anchor) + offset * pixels_per_point
            corner = edge + (direction - 1) * size / 2
            box = Bbox([corner, corner + size])
            placements.append(Placement(box, anchor, offset, has_leader=gap != GAPS[0]))
        best = min(placements, key=compute_cost)
        x_sign, y_sign = np.sign(best.offset).astype(int)
        annotation.xy, annotation.xyann = best.anchor, tuple(best.offset)
        annotation.set(ha=("center", "left", "right")[x_sign])
        annotation.set(va=("center", "bottom", "top")[y_sign])
        text_boxes.append(best.box)
        if best.has_leader:
            axes.annotate(
                "", best.anchor, annotation.xyann, "data", "offset points", arrowprops=LEADER_STYLE
            )


def _sample_lines(lines: list[Line2D], samples_per_segment: int) -> np.ndarray:
    """Return the [count, 2] pixel coordinates of evenly spaced points along `lines`."""
    paths = (line.get_transform().transform_path(line.get_path()) for line in lines)
    samples = (np.asarray(path.interpolated(samples_per_segment).vertices) for path in paths)
    return np.concatenate([np.empty((0, 2)), *samples])
