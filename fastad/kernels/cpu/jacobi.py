"""`eigh` and `svd` of many small matrices at once, one in each lane, by Jacobi's rotations.

The vectors have any signs. A matrix whose vectors are open in any other way, since its values
nearly repeat, is left to LAPACK, as is one whose squares might leave the range of a float.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from operator import add

import numpy as np

from fastad.common.dtypes import FLOAT64, INT64
from fastad.graph.tasks import Routine
from fastad.kernels.cpu.elementwise import convert
from fastad.kernels.cpu.emitter import Emitter, Pointer, Variable
from fastad.kernels.cpu.extent import Extent, Index
from fastad.kernels.cpu.maths.control import repeat
from fastad.kernels.cpu.scratch_pool import borrowed
from fastad.kernels.cpu.vector import Vector

_REGISTERS = 2  # of matrices, so that one's roots and quotients fill the other's waits
_MOST_SWEEPS = 30
_FAR = 1e60
_EPSILON = float(np.finfo(FLOAT64).eps)


class _Matrices:
    """Matrices that are not wide, each on top of the product of the rotations so far.

    They are kept by columns in float64, with a vector for each element and one for each value.
    """

    def __init__(self, emitter: Emitter, room: Pointer, m: int, n: int, lanes: int) -> None:
        self.emitter, self.room, self.m, self.n, self.lanes = emitter, room, m, n, lanes
        self.value_row, self.height = m + n, m + n + 1
        self.zero = emitter.constant(0, FLOAT64, lanes)

    def at(self, row: Index, column: Index) -> Pointer:
        return self.room.step(column, self.height * self.lanes).step(row, self.lanes)

    def get(self, row: Index, column: Index) -> Vector:
        return self.at(row, column).load(self.lanes)

    def start(self) -> Vector:
        """Begin with no rotation. Gives the largest magnitude in each matrix."""
        largest = Variable(self.zero)
        with self.emitter.loop(self.n) as j:
            for i in range(self.m):
                size = abs(self.get(i, j))
                largest.set((size > largest.get()).where(size, largest.get()))
            for i in range(self.n):
                self.at(self.m + i, j).store(self.zero)
            self.at(j, j).step(self.m, self.lanes).store(self.zero.like(1))
        return largest.get()

    @contextmanager
    def pairs(self) -> Iterator[tuple[Extent, Extent]]:
        with self.emitter.loop(self.n - 1) as first:
            p = Extent(self.emitter.builder, first)
            with self.emitter.loop(self.n - 1 - p) as offset:
                yield p, p + 1 + offset

    def converge(self, step: Callable[[Extent, Extent], Vector]) -> Vector:
        """Sweep the pairs until `step` turns none. Gives the lanes that came to rest."""

        def sweep(count: Vector, _: Vector) -> list[Vector]:
            has_turned = Variable(self.zero != 0)
            with self.pairs() as (p, q):
                has_turned.set(has_turned.get() | step(p, q))
            return [count + 1, has_turned.get()]

        state = self.emitter.constant(0, INT64, self.lanes), self.zero != 0
        return ~repeat(sweep, state, lambda count, turned: turned & (count < _MOST_SWEEPS))[1]

    def rotate(self, p: Extent, q: Extent, gap: Vector, link: Vector, turns: Vector) -> Vector:
        """Turn two columns to clear the `link` in their 2 x 2 problem. Gives the angle's tangent.

        Other lanes keep their bits, so that no matrix's result depends on its neighbours.
        """
        double = link + link
        length = (gap * gap + double * double).intrinsic("sqrt")
        tangent = double / (gap + length.intrinsic("copysign", gap))
        cosine = ((abs(gap) + length) / (length + length)).intrinsic("sqrt")
        sine = tangent * cosine
        for row in range(self.value_row):
            x, y = self.get(row, p), self.get(row, q)
            self.at(row, p).store(turns.where(cosine * x - sine * y, x))
            self.at(row, q).store(turns.where(sine * x + cosine * y, y))
        return tangent

    def sort(self, descending: bool, least_gap: Vector) -> Vector:
        """Order the columns by their values. Gives the lanes in which those are well apart."""
        are_apart = Variable(self.zero == 0)
        with self.pairs() as (p, q):
            rise = self.get(self.value_row, q) - self.get(self.value_row, p)
            are_apart.set(are_apart.get() & (abs(rise) > least_gap))
            swaps = rise > 0 if descending else rise < 0
            with self.emitter.loop(self.height) as row:
                x, y = self.get(row, p), self.get(row, q)
                self.at(row, p).store(swaps.where(y, x))
                self.at(row, q).store(swaps.where(x, y))
        return are_apart.get()


def _diagonalise(a: _Matrices, largest: Vector, least_gap: Vector) -> Vector:
    def step(p: Extent, q: Extent) -> Vector:
        first, second, link = a.get(p, p), a.get(q, q), a.get(p, q)
        # Relative to the two values, so that small ones of a graded matrix keep their digits.
        floor = abs(first * second) + largest * largest * _EPSILON**4
        turns = link * link > floor * _EPSILON**2
        with a.emitter.builder.if_then(turns.any()):
            shift = a.rotate(p, q, second - first, link, turns) * link
            a.at(p, p).store(turns.where(first - shift, first))
            a.at(q, q).store(turns.where(second + shift, second))
            for pair in (p, q), (q, p):
                a.at(*pair).store(turns.where(0, link))
            for row in range(a.n):
                for column in p, q:
                    a.at(column, row).store(a.get(row, column))
        return turns

    has_converged = a.converge(step)
    with a.emitter.loop(a.n) as j:
        a.at(a.value_row, j).store(a.get(j, j))
    return has_converged & a.sort(False, least_gap)


def _orthogonalise(a: _Matrices, largest: Vector, least_gap: Vector) -> Vector:
    def dot(p: Index, q: Index) -> Vector:
        return reduce(add, (a.get(row, p) * a.get(row, q) for row in range(a.m)))

    def step(p: Extent, q: Extent) -> Vector:
        first, second, link = dot(p, p), dot(q, q), dot(p, q)
        # A column that is all rounding error would never come to rest.
        floor = largest * largest * _EPSILON**2
        turns = (link * link > first * second * (a.m * _EPSILON**2)) & (first > floor)
        turns &= second > floor
        with a.emitter.builder.if_then(turns.any()):
            a.rotate(p, q, second - first, link, turns)
        return turns

    has_converged = a.converge(step)
    with a.emitter.loop(a.n) as j:
        a.at(a.value_row, j).store(length := dot(j, j).intrinsic("sqrt"))
        scale = 1 / length
        for row in range(a.m):
            a.at(row, j).store(a.get(row, j) * scale)
    is_found = has_converged & a.sort(True, least_gap)
    return is_found & (a.get(a.value_row, a.n - 1) > least_gap)


def _load(a: _Matrices, lane: Index, source: Pointer, task: Routine, is_svd: bool) -> None:
    rows, columns = task.shapes[1][-2:]
    for i in range(rows):
        for j in range(columns) if is_svd else range(i + 1):
            at = j * columns + i if task.param and not is_svd else i * columns + j
            element = convert(source.step(at).load(1), FLOAT64)
            places = [(i, j) if rows >= columns else (j, i)] if is_svd else sorted({(i, j), (j, i)})
            for place in places:
                a.at(*place).step(lane).store(element)


def _store(a: _Matrices, lane: Index, out: Pointer, task: Routine, is_svd: bool) -> None:
    """Write the parts as LAPACK would."""

    def copy(target: Pointer, rows: range, row_stride: int, column_stride: int) -> Pointer:
        with a.emitter.loop(a.n) as j:
            for i, row in enumerate(rows):
                element = convert(a.at(row, j).step(lane).load(1), out.dtype)
                target.step(j, column_stride).step(i * row_stride).store(element)
        return target.step(len(rows) * a.n)

    left, right = range(a.m), range(a.m, a.value_row)
    if not is_svd or task.shapes[1][-2] < task.shapes[1][-1]:
        left, right = right, left
    out = copy(out, left, 1, len(left))
    out = copy(out, right, a.n, 1) if is_svd else out
    copy(out, range(a.value_row, a.height), 1, 1)


@contextmanager
def leftovers(emitter: Emitter, task: Routine, is_svd: bool) -> Iterator[tuple[Pointer, Pointer]]:
    """Decompose the batch. The body runs with the result and matrix of each one left to LAPACK."""
    (*batch, rows, columns), size, dtype = task.shapes[1], task.shapes[0][-1], task.dtypes[0]
    m, n, lanes = max(rows, columns), min(rows, columns), _REGISTERS * emitter.target.lanes(FLOAT64)
    outs, matrices = emitter.operand(0, dtype), emitter.operand(1, dtype)
    count, found = math.prod(batch), emitter.scratch(lanes, INT64)
    with (
        borrowed(emitter, (m + n + 1) * n * lanes, FLOAT64) as room,
        emitter.loop((count + lanes - 1) // lanes) as group,
    ):
        a = _Matrices(emitter, room, m, n, lanes)
        first = Extent(emitter.builder, group) * lanes
        with emitter.loop(lanes) as lane:
            index = emitter.bounded("smin", first + lane, count - 1)
            _load(a, lane, matrices.step(index, rows * columns), task, is_svd)
        largest = a.start()
        least_gap = largest * math.sqrt(np.finfo(dtype).eps)
        is_found = (_orthogonalise if is_svd else _diagonalise)(a, largest, least_gap)
        found.store(convert(is_found & (largest > 1 / _FAR) & (largest < _FAR), INT64))
        with emitter.loop(emitter.bounded("smin", count - first, lanes)) as lane:
            out = outs.step(first + lane, size)
            for is_done in emitter.either((found.step(lane).load(1) != 0).lane(0)):
                if is_done:
                    _store(a, lane, out, task, is_svd)
                else:
                    yield out, matrices.step(first + lane, rows * columns)
