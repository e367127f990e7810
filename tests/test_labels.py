from itertools import combinations

import numpy as np

from offlist.paper import style
from offlist.paper.labels import Label, draw_labels


def test_labels_stay_inside_and_cover_no_point_or_other_label():
    points = [(0.5, 0.5), (0.52, 0.5), (0.5, 0.53), (0.48, 0.47), (0.99, 0.99)]
    _, (axes,) = style.panels(1, 2.5)
    axes.plot(*zip(*points, strict=True), "o")
    axes.set(xlim=(0, 1), ylim=(0, 1))
    draw_labels(axes, [Label(f"label {index}", [xy], "black") for index, xy in enumerate(points)])
    boxes = [text.get_window_extent() for text in axes.texts if text.get_text()]
    assert len(boxes) == len(points)
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert not any(box.count_contains(axes.transData.transform(points)) for box in boxes)
    assert all(axes.bbox.padded(3).count_contains(np.array(box.corners())) == 4 for box in boxes)
