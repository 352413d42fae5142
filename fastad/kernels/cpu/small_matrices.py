"""Factorising and solving in registers, for matrices that take less time than a call of LAPACK."""

from fastad.graph.primitives.solving import Triangle
from fastad.kernels.cpu.emitter import Pointer
from fastad.kernels.cpu.vector import Vector

# Unrolled code would still win beyond this size, but would take too long to compile.
LARGEST = 10


def cholesky(out: Pointer, a: Pointer, n: int) -> None:
    factor: dict[tuple[int, int], Vector] = {}
    for j in range(n):
        for i in range(j, n):
            rest = a.step(i * n + j).load(1)
            for k in range(j):
                rest -= factor[i, k] * factor[j, k]
            factor[i, j] = rest.intrinsic("sqrt") if i == j else rest / factor[j, j]
    for i in range(n):
        for j in range(n):
            out.step(i * n + j).store(factor.get((i, j), factor[0, 0].like(0)))


def lu(out: Pointer, a: Pointer, n: int) -> None:
    """Factorise with a vector for each row. Selects swap them, as no branch could be predicted."""
    rows = [a.step(i * n).load(n) for i in range(n)]
    for j in range(n):
        top, position = rows[j], rows[j].like(j)
        for i in range(j + 1, n):
            size = abs(rows[i].shuffle([j] * n))
            wins = (size > abs(top.shuffle([j] * n))) | (size != size)
            top, position = wins.where(rows[i], top), wins.where(i, position)
        pivot = top.shuffle([j])
        for i in range(j + 1, n):
            row = (position == i).where(rows[j], rows[i])
            multiplier = (row.shuffle([j]) / (pivot == 0).where(1, pivot)).shuffle([0] * n)
            row = row.shuffle([*range(j), *range(n + j, 2 * n)], row - multiplier * top)
            rows[i] = row.shuffle([n if lane == j else lane for lane in range(n)], multiplier)
        out.step(j).store(top, stride=n)
        out.step(n * n + j).store(position.shuffle([0]))


def substitute(x: Pointer, a: Pointer, n: int, width: int, lanes: int, triangle: Triangle) -> None:
    """Solve in place for `lanes` of the `width` columns of `x`."""

    def entry(i: int, j: int) -> Vector:
        return a.step(j * n + i if triangle.transposed else i * n + j).load(lanes, stride=0)

    solved: dict[int, Vector] = {}
    for i in range(n) if triangle.upper == triangle.transposed else reversed(range(n)):
        rest = x.step(i * width).load(lanes)
        for j, known in solved.items():
            rest -= entry(i, j) * known
        solved[i] = rest if triangle.unit else rest / entry(i, i)
    for i, row in solved.items():
        x.step(i * width).store(row)
