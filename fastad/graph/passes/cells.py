"""Cut overlapping windows into cells, in each of which the same pieces add up.

The gradient of `x[1:] - x[:-1]` is then one pass, not one for zeros and one for each piece.
"""

import math
from itertools import pairwise, product

from fastad.graph.primitives.primitive import Window
from fastad.graph.tasks import Shape

# Each cell is a kernel, so only a few are worth it, and only for a large result.
_MOST_CELLS, _MOST_WINDOWS, _FEWEST_POINTS = 9, 8, 1 << 14

Cell = tuple[Window, dict[int, Window]]  # where it is, and where in each piece that covers it


def cells_of(shape: Shape, windows: tuple[Window, ...]) -> list[Cell] | None:
    if len(windows) > _MOST_WINDOWS or math.prod(shape) < _FEWEST_POINTS:
        return None
    boxes = [[x for x in window if isinstance(x, range) and x.step == 1] for window in windows]
    if any(len(box) < len(shape) for box in boxes):
        return None
    cuts = [
        sorted({0, size, *(end for box in boxes for end in (box[axis].start, box[axis].stop))})
        for axis, size in enumerate(shape)
    ]
    if math.prod(len(each) - 1 for each in cuts) > _MOST_CELLS:
        return None
    spans = ([range(*pair) for pair in pairwise(each)] for each in cuts)
    return [(cell, _within(cell, boxes)) for cell in product(*spans)]


def _within(cell: tuple[range, ...], boxes: list[list[range]]) -> dict[int, Window]:
    return {
        at: tuple(
            range(x.start - y.start, x.stop - y.start) for x, y in zip(cell, box, strict=True)
        )
        for at, box in enumerate(boxes)
        if all(x.start in y for x, y in zip(cell, box, strict=True))
    }
