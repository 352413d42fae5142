"""A search along a direction for a step that meets the strong Wolfe conditions."""

import math
from collections.abc import Callable
from typing import NamedTuple

from fastad.core.tensor import Tensor

_DECREASE, _CURVATURE = 1e-4, 0.9  # Wolfe's two constants
_NARROWEST = 1e-9  # change in a parameter that is still worth searching


class Point(NamedTuple):
    """What was found at one step along the direction."""

    step: float
    loss: float
    slope: float
    gradient: Tensor


def _cubic_minimum(a: Point, b: Point, low: float, high: float) -> float:
    """Of the cubic with the losses and slopes of two points, or the middle if it has none."""
    a, b = (a, b) if a.step <= b.step else (b, a)
    try:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.step - b.step)
        root = math.sqrt(bend * bend - a.slope * b.slope)
        best = b.step - (b.step - a.step) * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        best = math.nan
    return (low + high) / 2 if math.isnan(best) else min(max(best, low), high)


class WolfeSearch:
    """Widens an interval until it holds such a step, and then narrows it."""

    def __init__(self, evaluate: Callable[[float], Point], start: Point, tries: int) -> None:
        self._evaluate, self._start, self._tries_left = evaluate, start, tries

    def _has_fallen(self, point: Point) -> bool:
        """False for NaN, so that the search backs away from it."""
        return point.loss <= self._start.loss + _DECREASE * point.step * self._start.slope

    def _is_flat(self, point: Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * self._start.slope

    def _try(self, step: float) -> Point:
        self._tries_left -= 1
        return self._evaluate(step)

    def best(self, step: float, reach: float) -> Point:
        """`reach` is the largest change in a parameter that a step of 1 makes."""
        before, point, widenings = self._start, self._evaluate(step), 0
        while self._tries_left > 0:
            if not self._has_fallen(point) or (widenings > 1 and point.loss >= before.loss):
                return self._narrowed(before, point, reach)
            if self._is_flat(point):
                return point
            if point.slope >= 0:
                return self._narrowed(before, point, reach)
            least, most = point.step + 0.01 * (point.step - before.step), 10 * point.step
            before, point = point, self._try(_cubic_minimum(before, point, least, most))
            widenings += 1
        return point if point.loss < self._start.loss else self._start

    def _narrowed(self, best: Point, other: Point, reach: float) -> Point:
        best, other = (other, best) if other.loss < best.loss else (best, other)
        was_at_edge = False
        while self._tries_left > 0 and abs(best.step - other.step) * reach >= _NARROWEST:
            low, high = sorted((best.step, other.step))
            step, margin = _cubic_minimum(best, other, low, high), 0.1 * (high - low)
            is_at_edge = min(step - low, high - step) < margin
            if is_at_edge and (was_at_edge or not low < step < high):  # or it would hardly shrink
                step, is_at_edge = min(max(step, low + margin), high - margin), False
            point, was_at_edge = self._try(step), is_at_edge
            if not self._has_fallen(point) or point.loss >= best.loss:
                best, other = (point, best) if point.loss < best.loss else (best, point)
            elif self._is_flat(point):
                return point
            else:
                best, other = point, best if point.slope * (other.step - best.step) >= 0 else other
        return best
