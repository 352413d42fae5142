"""Arithmetic on windows: the parts of an array that slices read and updates write."""

import math

from fastad.graph.primitives.primitive import Window
from fastad.graph.tasks import Shape


def window_shape(window: Window) -> Shape:
    return tuple([len(part) for part in window if isinstance(part, range)])


def window_size(window: Window) -> int:
    return math.prod(window_shape(window))


def nested(outer: Window, inner: Window) -> Window:
    """The window that selects what `inner` does from within `outer`."""
    parts = iter(inner)
    return tuple(
        [_within(axis, next(parts)) if isinstance(axis, range) else axis for axis in outer]
    )


def _within(axis: range, part: int | range) -> int | range:
    if isinstance(part, int):
        return axis[part]
    start, step = axis.start + axis.step * part.start, axis.step * part.step
    return range(start, start + step * len(part), step)
