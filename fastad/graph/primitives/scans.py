"""The primitives that walk along an axis: running totals, a linear recurrence, and sorting."""

# mypy: disable-error-code="has-type"

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastad.common.dtypes import FLOAT32, FLOAT64
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Family, Primitive, Window

Array = np.ndarray

# With fewer lines side by side than this, Python's floats are quicker than NumPy's arrays.
_MANY_LINES = 16
# The elementwise primitive by which each running total takes in its next term.
STEPS = {"cumsum": "add", "cumprod": "mul", "cummax": "maximum", "cummin": "minimum"}


class Walk(NamedTuple):
    """The parameter of a scan. Its axis is negative, so batch axes can be put in front."""

    axis: int
    backwards: bool = False

    def turned(self) -> "Walk":
        return Walk(self.axis, not self.backwards)

    def ahead(self, value: Any) -> Window:
        """The window of every element but the one that the walk starts at."""
        window = list(map(range, value.shape))
        window[self.axis] = window[self.axis][:-1] if self.backwards else window[self.axis][1:]
        return tuple(window)

    def steps(self, array: Array) -> Array:
        """A view whose first axis is the walk."""
        return array.swapaxes(0, self.axis)[:: -1 if self.backwards else 1]


def arrivals(value: Any, walk: Walk) -> Any:
    """The element at which each step arrives."""
    return p.window(value, param=walk.ahead(value))


def departures(value: Any, walk: Walk) -> Any:
    return arrivals(value, walk.turned())


def accumulator(dtype: np.dtype) -> np.dtype:
    return FLOAT64 if dtype == FLOAT32 else dtype


def _running(combine: np.ufunc) -> Callable[[Array, Walk], Array]:
    def compute(a: Array, walk: Walk) -> Array:
        result = np.empty(a.shape, accumulator(a.dtype))
        combine.accumulate(walk.steps(a), 0, result.dtype, walk.steps(result))
        if combine is np.add:
            result += 0  # a sum starts from +0, so it is never -0
        return result.astype(a.dtype, copy=False)

    return compute


def _carry(links: Any, terms: Any) -> Any:
    for i, link in enumerate(links):
        terms[i + 1] += link * terms[i]
    return terms


def _recur(links: Array, terms: Array, walk: Walk) -> Array:
    result = terms.astype(FLOAT64, order="C")
    factors, steps = walk.steps(links), walk.steps(result)
    if result.size >= _MANY_LINES * len(steps):
        _carry(factors, steps)
    else:
        for line in np.ndindex(steps.shape[1:]):
            steps[:, *line] = _carry(factors[:, *line].tolist(), steps[:, *line].tolist())
    return result.astype(terms.dtype, copy=False)


def _order(a: Array, descending: bool) -> Array:
    if not descending:
        return np.argsort(a, kind="stable")
    return a.shape[-1] - 1 - np.argsort(a[..., ::-1], kind="stable")[..., ::-1]


def linked(links: Any, terms: Any, walk: Walk) -> Any:
    """The `recurrence` of the terms, or the terms themselves if there are no links."""
    return recurrence(links, terms, param=walk) if links.shape[walk.axis] else terms


def _of_terms(g: Any, a: Any, param: Walk) -> Any:
    return linked(a, g, param.turned())


def _of_links(g: Any, a: Any, y: Any, param: Walk) -> Any:
    return arrivals(_of_terms(g, a, param), param) * departures(y, param)


def _of_factors(g: Any, a: Any, y: Any, param: Walk) -> Any:
    """What follows each factor, times what precedes it. Nothing divides, so zeros are no matter."""
    following = _of_terms(g, arrivals(a, param), param)
    later = arrivals(following, param) * departures(y, param)
    return p.update(following, later, param=param.ahead(a))


def _scan(name: str, combine: np.ufunc, *rules: Any, dtypes: Any = p.NUMBER) -> Primitive:
    return Primitive(name, Family.ROUTINE, _running(combine), *rules, dtypes=dtypes)


cumsum = _scan("cumsum", np.add, lambda g, param: cumsum(g, param=param.turned()))
cumprod = _scan("cumprod", np.multiply, _of_factors)
# These two have no derivative: they only find positions and shifts.
cummax = _scan("cummax", np.maximum, dtypes=p.ANY)
cummin = _scan("cummin", np.minimum, dtypes=p.ANY)

# Each element is its term in `b`, plus the element before it times the link between the two.
# So `a`, the links, is one shorter than `b`.
recurrence = Primitive("recurrence", Family.ROUTINE, _recur, _of_links, _of_terms, dtypes=p.REAL)

# The stable order of the last axis, in which NaN is greatest. The parameter says if it descends.
# The operand has 32 or 64 bits, and the axis is no longer than `LONGEST_SORT`.
argsort = Primitive("argsort", Family.ROUTINE, _order)
LONGEST_SORT = 2**31 - 1
