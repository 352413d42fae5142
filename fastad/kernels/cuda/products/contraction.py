"""The one form that matrix products and convolutions take, and the source that their kernels share.

A point has four coordinates: its batch, row, column and depth. Each may stand for several axes.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from fastad.graph.statements import contiguous_strides
from fastad.graph.tasks import Result, Shape, Term
from fastad.kernels.cuda.language.source import Source, load, store, type_name
from fastad.kernels.cuda.plans.elementwise import expression, literal
from fastad.kernels.cuda.plans.indices import narrowed, offset
from fastad.kernels.cuda.products.epilogue import SUM

Walk = tuple[tuple[int, int], ...]  # the size and stride of each axis, from the outside in

_ROOM = 2  # threads beyond a ragged edge never double a count that is large


class Point(NamedTuple):
    """Expressions for the coordinates."""

    batch: str
    row: str
    column: str
    depth: str = "0"


class Index(NamedTuple):
    """A number for each point, such as its place in an operand: the sum of four walks."""

    batch: Walk = ()
    rows: Walk = ()
    columns: Walk = ()
    depth: Walk = ()

    def at(self, point: Point) -> str:
        parts = map(_walked, self, point)
        return " + ".join(part for part in parts if part != "0") or "0"

    def spacing(self, coordinate: str) -> int:
        """How far apart neighbours are along one of the walks, or 0 if it has no axis."""
        walk = getattr(self, coordinate)
        return next((abs(stride) for size, stride in reversed(walk) if size > 1), 0)

    def within(self, limit: int, point: Point) -> list[str]:
        """The conditions that it lies in [0, limit), without those that always hold."""
        spans = [(size - 1) * stride for walk in self for size, stride in walk]
        conditions = [f"{self.at(point)} >= 0"] if min(spans, default=0) < 0 else []
        reaches = sum(span for span in spans if span > 0) >= limit
        return conditions + ([f"{self.at(point)} < {limit}"] if reaches else [])


def _walked(walk: Walk, coordinate: str) -> str:
    """The source of the offset at a coordinate of a walk.

    Dividing is faster in 32 bits, but narrowing would hide that neighbours share a pointer.
    """
    axes = [(size, stride) for size, stride in walk if size > 1]
    sizes, strides = tuple(size for size, _ in axes), tuple(stride for _, stride in axes)
    is_plain = all(outer == size * stride for (_, outer), (size, stride) in pairwise(axes))
    number = f"({coordinate})"
    return offset(number if is_plain else narrowed(number, _ROOM * prod(sizes)), sizes, strides)


Bounds = tuple[tuple[Index, int], ...]  # each index must lie in [0, its limit)


class Factor(NamedTuple):
    """One side of a product. It counts as zero outside its `bounds`, and is not read there."""

    operand: int
    place: Index
    bounds: Bounds = ()


@dataclass(frozen=True)
class Epilogue:
    """What becomes of each sum within `bounds`: as in a loop, with the place of each operand."""

    terms: tuple[Term, ...]
    results: tuple[Result, ...]
    places: dict[int, Index]
    bounds: Bounds = ()

    @staticmethod
    def storing(dtype: np.dtype, operand: int, place: Index, bounds: Bounds = ()) -> Epilogue:
        terms, results = (Term(SUM, dtype, ()),), (Result(0, operand, None),)
        return Epilogue(terms, results, {operand: place}, bounds)


@dataclass(frozen=True)
class Contraction:
    """For each batch, row and column, the product of the factors, summed over the depth.

    With `parts`, each part of the depth has a sum of its own, as if it were another batch.
    """

    dtype: np.dtype
    batch: int
    m: int
    n: int
    k: int
    factors: tuple[Factor, ...]
    epilogue: Epilogue
    operands: int
    parts: int = 1

    @property
    def sums(self) -> int:
        return self.parts * self.batch * self.m * self.n

    def in_parts(self, parts: int) -> tuple[Contraction, Contraction]:
        """A contraction that leaves partial sums in a further operand, and one that adds them."""
        scratch, sizes = self.operands, (parts, self.batch, self.m, self.n)
        part, batch, rows, columns = walks(sizes)
        partial_sums = Epilogue.storing(self.dtype, scratch, Index(batch, rows, columns, part))
        factor = Factor(scratch, partial_sums.places[scratch])
        return (
            replace(self, epilogue=partial_sums, operands=scratch + 1, parts=parts),
            replace(self, k=parts, factors=(factor,), operands=scratch + 1),
        )


def walks(sizes: Shape) -> list[Walk]:
    """A walk for each axis of a contiguous array."""
    return [(axis,) for axis in zip(sizes, contiguous_strides(sizes), strict=True)]


def below(coordinate: str, extent: int, covered: int) -> list[str]:
    """The condition for a ragged edge, if threads cover more than the extent."""
    return [f"{coordinate} < {extent}"] if covered > extent else []


def _all(conditions: Iterable[str]) -> str:
    return " & ".join(f"({condition})" for condition in conditions)


class ProductSource(Source):
    """A kernel for a contraction. An epilogue's points have their `part` as their depth."""

    def __init__(self, task: Contraction) -> None:
        super().__init__(task.operands)
        self.task, self.zero = task, literal(0, task.dtype)
        for factor in task.factors:
            self.pointer(f"factor{factor.operand}", factor.operand, task.dtype)

    def unravel(self, number: str, **sizes: int) -> None:
        """Defines each name as the position of `number` along an axis of that size."""
        for name in sizes:
            walk = tuple((size, int(axis == name)) for axis, size in sizes.items())
            self.line(f"{name} = {_walked(walk, number)}")

    def where(self, conditions: list[str]) -> AbstractContextManager[None]:
        return self.only_if(_all(conditions))

    def plus_product(self, total: str, *factors: str) -> str:
        if self.task.dtype.kind == "f" and len(factors) == 2:
            return f"fma({', '.join(factors)}, {total})"
        return f"{type_name(self.task.dtype)}({total} + {' * '.join(factors)})"

    def read(self, name: str, factor: Factor, point: Point, edges: list[str]) -> None:
        value = f"factor{factor.operand}[{factor.place.at(point)}]"
        self._assign(name, value, self.task.dtype, _inside(factor.bounds, point, edges))

    def _assign(self, name: str, value: str, dtype: np.dtype, conditions: list[str]) -> None:
        otherwise = f" if {_all(conditions)} else {literal(0, dtype)}" if conditions else ""
        self.line(f"{name} = {value}{otherwise}")

    def locate_epilogue(self) -> None:
        terms, results = self.task.epilogue.terms, self.task.epilogue.results
        dtypes = {term.arguments[0]: term.dtype for term in terms if term.name == "load"}
        dtypes |= {result.operand: terms[result.term].dtype for result in results}
        for operand, dtype in dtypes.items():
            self.pointer(f"operand{operand}", operand, dtype)

    def finish(self, sums: dict[str, tuple[Point, list[str]]]) -> None:
        """Runs the epilogue on each sum, at its point, unless that is beyond one of its edges.

        All loads come first, since the compiler could not move one above a store.
        """
        epilogue = self.task.epilogue
        terms, places = epilogue.terms, epilogue.places
        names = {each: [each, *(f"{each}_{i}" for i in range(1, len(terms)))] for each in sums}
        inside = {each: _inside(epilogue.bounds, *sums[each]) for each in sums}
        for total, (point, _) in sums.items():
            for name, term in zip(names[total], terms, strict=True):
                if term.name == "load":
                    (operand,) = term.arguments
                    value = load(f"operand{operand}", places[operand].at(point), term.dtype)
                    self._assign(name, value, term.dtype, inside[total])
        for total, (point, _) in sums.items():
            with self.where(inside[total]):
                for name, term in zip(names[total], terms, strict=True):
                    if term.name not in (SUM, "load"):
                        self.line(f"{name} = {expression(term, terms, names[total])}")
                for number, operand, _ in epilogue.results:
                    place, value = places[operand].at(point), names[total][number]
                    self.line(store(f"operand{operand}", place, value, terms[number].dtype))


def _inside(bounds: Bounds, point: Point, edges: list[str]) -> list[str]:
    return edges + [each for index, limit in bounds for each in index.within(limit, point)]
