"""Where an index that is not known can still point, as that of a sort stays within its own row."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastad.common.dtypes import INT64
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Family
from fastad.graph.primitives.scans import argsort
from fastad.graph.primitives.selection import leading, ranked
from fastad.graph.tape import Row
from fastad.jit.sparsity.indices import Known

_DEEPEST = 24  # rows between an index and what bounds it
_LARGEST = 1 << 31  # so that no product of two bounds overflows
_MOST_CANDIDATES = 1 << 26


class Span(NamedTuple):
    """Each element is `low` plus a multiple of `step`, and at most `high`."""

    low: np.ndarray
    high: np.ndarray
    step: int


def _gcd(*parts: Any) -> int:
    return math.gcd(*(int(np.gcd.reduce(np.ravel(each))) for each in parts))


class Bounds:
    """Of the rows of integers on one tape."""

    def __init__(self, rows: Any, known: Known) -> None:
        self._rows, self._known = rows, known
        self._spans: dict[int, Span | None] = {}
        self._read: list[int] = []  # the known rows that those come from

    def candidates(self, number: int, size: int) -> np.ndarray | None:
        """For each element of an index into `size` places, a row of the values that it may have."""
        if (span := self._span(number, _DEEPEST)) is None:
            return None
        step = span.step or 1
        width = int((span.high - span.low).max(initial=0)) // step + 1
        if width >= size or width * span.low.size > _MOST_CANDIDATES:
            return None
        for each in self._read:
            self._known.rely_on(each)
        return np.minimum(span.low[:, None] + step * np.arange(width), span.high[:, None])

    def _span(self, number: int, depth: int) -> Span | None:
        if number not in self._spans:
            row = self._rows[number]
            span = self._derived(number, row, depth - 1) if depth and row.dtype == INT64 else None
            if span and max(-int(span.low.min(initial=0)), span.high.max(initial=0)) < _LARGEST:
                ends = (np.broadcast_to(each, row.shape) for each in span[:2])
                self._spans[number] = Span(next(ends), next(ends), span.step)
        return self._spans.setdefault(number, None)

    def _derived(self, number: int, row: Row, depth: int) -> Span | None:
        if (value := self._known.value(number)) is not None and len(value) == 1:
            self._read.append(number)
            return Span(value[0], value[0], 0)
        if row.primitive in (argsort, leading, ranked):
            return Span(np.array(0), np.array(self._rows[row.operands[0]].shape[-1] - 1), 1)
        if row.primitive is p.take and (table := self._span(row.operands[0], depth)):
            return Span(table.low.min(initial=_LARGEST), table.high.max(initial=0), 1)
        if row.primitive is p.where:
            return self._chosen(row, depth)
        is_monotonic = row.primitive.family is Family.VIEW or row.primitive in (
            p.amin,
            p.amax,
            p.add,
        )
        if not is_monotonic and row.primitive is not p.mul:
            return None
        spans: Any = [self._span(each, depth) for each in row.operands]
        if not all(spans):
            return None
        if row.primitive is p.mul:
            factor, other = sorted(spans, key=lambda span: span.step)
            ends = factor.low * other.low, factor.low * other.high
            step = _gcd(factor.low) * other.step
            return None if factor.step else Span(np.minimum(*ends), np.maximum(*ends), step)
        lows, highs, steps = zip(*spans, strict=True)
        step = 1 if row.primitive.family is Family.REDUCTION else math.gcd(*steps)
        low, high = (row.primitive.evaluate(each, row.param) for each in (lows, highs))
        return Span(low, high, step)

    def _chosen(self, row: Row, depth: int) -> Span | None:
        condition, (first, second) = self._rows[row.operands[0]], row.operands[1:]
        if condition.primitive is p.lt:  # as when a negative index would count from the end
            left, right = (self._span(each, depth) for each in condition.operands)
            if left and right and (left.low >= right.high).all():
                return self._span(second, depth)
        one, other = self._span(first, depth), self._span(second, depth)
        if not one or not other:
            return None
        step = _gcd(one.step, other.step, one.low - other.low)
        return Span(np.minimum(one.low, other.low), np.maximum(one.high, other.high), step)
