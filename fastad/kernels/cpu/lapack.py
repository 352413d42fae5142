"""Kernels that factorise and solve. Their primitives say what each computes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate

from fastad.common.dtypes import FLOAT64, INT64
from fastad.graph.primitives.solving import MOST_SQUARINGS, Triangle
from fastad.graph.primitives.spectral import BY_ROTATIONS, layout, qr_block, work_size
from fastad.graph.tasks import Routine, Shape
from fastad.kernels.cpu import fortran, jacobi, small_matrices, substitution
from fastad.kernels.cpu.elementwise import ELEMENTWISE, convert
from fastad.kernels.cpu.emitter import INT32, Emitter, Pointer, Variable
from fastad.kernels.cpu.extent import Index, as_value
from fastad.kernels.cpu.vector import Vector, call_intrinsic

_OF_ANY_SIZE = "cholesky", "solve_triangular", "lu", "solve", "determinant"
_FAR = 2.0**600


def with_needed_sizes(task: Routine) -> Routine:
    """The task with those extents no longer `Free` that its kernel has to know in advance."""
    rank = len(task.shapes[1]) - 2
    m, n = task.shapes[1][-2:]
    if task.name in _OF_ANY_SIZE and m == n and not _is_small(n):
        return task
    shapes = [(*shape[:rank], *map(int, shape[rank:])) for shape in task.shapes]
    for side in (0, -1) if task.name in ("solve", "solve_triangular") else ():
        shapes[side] = (*shapes[side][:-1], task.shapes[side][-1])  # any number of right sides
    return replace(task, shapes=tuple(shapes))


def _is_small(n: Index) -> bool:
    return isinstance(n, int) and n <= small_matrices.LARGEST


@contextmanager
def _each_matrix(emitter: Emitter, task: Routine) -> Iterator[list[Pointer]]:
    """A loop over the batch, with a pointer to each operand's part."""
    batch = task.shapes[1][:-2]
    with emitter.loop(math.prod(batch)) as index:
        yield [
            emitter.operand(position, task.dtypes[0]).step(index, math.prod(shape[len(batch) :]))
            for position, shape in enumerate(task.shapes)
        ]


def _countdown(emitter: Emitter, index: Index, count: int) -> Index:
    return emitter.builder.sub(as_value(count - 1), as_value(index))


def _cholesky(emitter: Emitter, task: Routine) -> None:
    n, dtype = task.shapes[0][-1], task.dtypes[0]
    with _each_matrix(emitter, task) as (out, a):
        if _is_small(n):
            small_matrices.cholesky(out, a, n)
            return
        fortran.copy(emitter, out, a, n * n)
        fortran.call(emitter, "potrf", dtype, "U", n, out, n, emitter.scratch(1, INT32))
        with emitter.loop(n - 1) as i, emitter.loop(_countdown(emitter, i, n)) as j:
            out.step(i, n + 1).step(j).step(1).store(emitter.constant(0, dtype, 1))


def _substitute(emitter: Emitter, x: Pointer, a: Pointer, shape: Shape, triangle: Triangle) -> None:
    """Solve a triangular system in place."""
    n, width = shape[-2:]
    part, diagonal = "L" if triangle.upper else "U", "U" if triangle.unit else "N"
    if _is_small(n):
        for lanes, strip in emitter.vectors(width, x):
            small_matrices.substitute(strip, a, n, width, lanes, triangle)
    elif width == 1:
        form = "N" if triangle.transposed else "T"
        fortran.call(emitter, "trsv", x.dtype, part, form, diagonal, n, a, n, x, 1)
    else:
        substitution.substitute(emitter, x, a, n, width, triangle)


def _solve_triangular(emitter: Emitter, task: Routine) -> None:
    with _each_matrix(emitter, task) as (out, a, b):
        fortran.copy(emitter, out, b, math.prod(task.shapes[0][-2:]))
        _substitute(emitter, out, a, task.shapes[0], task.param)


def _lu(emitter: Emitter, task: Routine) -> None:
    (m, n), dtype = task.shapes[1][-2:], task.dtypes[0]
    is_tall = isinstance(m, int) and isinstance(n, int) and m > n  # then both are known
    with _each_matrix(emitter, task) as (out, a):
        if _is_small(n) and not is_tall:
            small_matrices.lu(out, a, n)
            return
        swaps = out.step(m * n)
        integers = fortran.as_integers(swaps)
        fortran.copy_transposed(emitter, out, a, m, n)
        fortran.call(emitter, "getrf", dtype, m, n, out, m, integers, emitter.scratch(1, INT32))
        with emitter.loop(n) as step:  # from the end, since a float may be wider than its integer
            i = _countdown(emitter, step, n)
            swaps.step(i).store(convert(integers.step(i).load(1) - 1, dtype))
        if is_tall:
            with emitter.loop(m - n) as i:
                row = Vector.splat(emitter.builder, as_value(i), INT64, 1) + n
                swaps.step(n).step(i).store(convert(row, dtype))


def _exchange(emitter: Emitter, x: Pointer, swaps: Pointer, shape: Shape, undo: bool) -> None:
    n, width = shape[-2:]
    with emitter.loop(n) as step:
        i = _countdown(emitter, step, n) if undo else step
        other = convert(swaps.step(i).load(1), INT64).lane(0)
        other = call_intrinsic(emitter.builder, "umin", other, as_value(n - 1))
        for lanes, strip in emitter.vectors(width, x):
            first, second = strip.step(i, width), strip.step(other, width)
            kept = first.load(lanes)
            first.store(second.load(lanes))
            second.store(kept)


def _swap_rows(emitter: Emitter, task: Routine) -> None:
    with _each_matrix(emitter, task) as (out, a, swaps):
        fortran.copy(emitter, out, a, math.prod(task.shapes[0][-2:]))
        _exchange(emitter, out, swaps, task.shapes[0], undo=task.param)


def _square_matrix(emitter: Emitter, task: Routine) -> None:
    n, dtype = task.shapes[0][-1], task.dtypes[0]
    with _each_matrix(emitter, task) as (out, a, counts):
        count = convert(counts.load(1), INT64).intrinsic("umin", MOST_SQUARINGS)
        fortran.copy(emitter, out, a, n * n)
        with emitter.builder.if_then((count != 0).lane(0)):
            emitter.fill(out, n * n, math.nan)  # what stays if there is no room
            with fortran.workspace(emitter, n * n, dtype) as old:
                fortran.copy(emitter, old, a, n * n)
                with emitter.loop(count.lane(0)):
                    factors = old, n, old, n
                    fortran.call(emitter, "gemm", dtype, *"NN", n, n, n, 1.0, *factors, 0.0, out, n)
                    fortran.copy(emitter, old, out, n * n)


def _solve(emitter: Emitter, task: Routine) -> None:
    shape, transposed = task.shapes[0], task.param
    # The factors are stored by columns, so L is their upper triangle and U their lower one.
    lower, upper = Triangle(True, not transposed, unit=True), Triangle(False, not transposed)
    with _each_matrix(emitter, task) as (out, _, factors, b):
        swaps = factors.step(shape[-2], shape[-2])
        fortran.copy(emitter, out, b, math.prod(shape[-2:]))
        if not transposed:
            _exchange(emitter, out, swaps, shape, undo=False)
        for triangle in (upper, lower) if transposed else (lower, upper):
            _substitute(emitter, out, factors, shape, triangle)
        if transposed:
            _exchange(emitter, out, swaps, shape, undo=True)


def _in_range(x: Vector, scalings: Variable) -> Vector:
    """`x` brought within 2 ** 500 of 1, so that two can be multiplied. The steps are counted."""
    is_large, is_small = abs(x) > 2.0**500, abs(x) < 2.0**-500
    scalings.set(scalings.get() + is_large.where(x.like(1), is_small.where(x.like(-1), 0)))
    return x * is_large.where(x.like(1 / _FAR), is_small.where(x.like(_FAR), 1))


def _scaled_back(x: Vector, scalings: Vector) -> Vector:
    for done in range(3):  # any more would only repeat an overflow or an underflow
        x *= (scalings > done).where(x.like(_FAR), (scalings < -done).where(x.like(1 / _FAR), 1))
    return x


def _determinant(emitter: Emitter, task: Routine) -> None:
    n, dtype, part = task.shapes[1][-1], task.dtypes[0], task.param
    with _each_matrix(emitter, task) as (out, _, factors):
        result = Variable(emitter.constant(part != "log", FLOAT64, 1))
        scalings = Variable(emitter.constant(0, FLOAT64, 1))
        position = Variable(emitter.constant(0, dtype, 1))
        with emitter.loop(n) as i:
            pivot, swap = factors.step(i, n + 1).load(1), factors.step(n * n).step(i).load(1)
            if part == "log":
                result.set(result.get() + convert(ELEMENTWISE["log"](abs(pivot)), FLOAT64))
            else:
                factor = pivot if part == "value" else ELEMENTWISE["sign"](pivot)
                factor = convert((swap == position.get()).where(factor, -factor), FLOAT64)
                result.set(_in_range(result.get() * _in_range(factor, scalings), scalings))
                position.set(position.get() + 1)
        out.store(convert(_scaled_back(result.get(), scalings.get()), dtype))


@contextmanager
def _decomposing(
    emitter: Emitter, task: Routine, extra: int
) -> Iterator[tuple[Pointer, list[Pointer], Pointer, tuple[Pointer, int], Pointer]]:
    """Each matrix, its result's parts, `extra` room, the work array and its size, and a status."""
    shape, dtype, info = task.shapes[1], task.dtypes[0], emitter.scratch(1, INT32)
    name = task.name.removesuffix(BY_ROTATIONS)
    work = work_size(name, shape, task.param)
    *starts, size = accumulate(map(math.prod, layout(name, shape, task.param)), initial=0)
    is_plain = name == task.name
    with (
        _each_matrix(emitter, task)
        if is_plain
        else jacobi.leftovers(emitter, task, name == "svd") as (out, a)
    ):
        info.store(emitter.constant(1, INT32, 1))
        with fortran.workspace(emitter, extra + work, dtype) as room:
            yield a, list(map(out.step, starts)), room, (room.step(extra), work), info
        with emitter.builder.if_then((info.load(1) != 0).lane(0)):
            emitter.fill(out, size, math.nan)


def _eigh(emitter: Emitter, task: Routine) -> None:
    n, dtype = task.shapes[1][-1], task.dtypes[0]
    count = 5 * n + 3
    with _decomposing(emitter, task, count) as (a, (vectors, values), room, work, info):
        fortran.copy_transposed(emitter, vectors, a, n, n)
        rest = *work, fortran.as_integers(room), count, info
        fortran.call(emitter, "syevd", dtype, "V", "LU"[task.param], n, vectors, n, values, *rest)


def _eigh_evr(emitter: Emitter, task: Routine) -> None:
    n, dtype = task.shapes[1][-1], task.dtypes[0]
    with _decomposing(emitter, task, n * n + 12 * n) as (a, (vectors, values), room, work, info):
        fortran.copy_transposed(emitter, room, a, n, n)
        integers, found = fortran.as_integers(room.step(n * n)), emitter.scratch(1, INT32)
        given = "V", "A", "LU"[task.param], n, room, n, 0.0, 0.0, 1, n, 0.0
        rest = integers, *work, integers.step(2 * n), 10 * n, info
        fortran.call(emitter, "syevr", dtype, *given, found, values, vectors, n, *rest)


def _svd(emitter: Emitter, task: Routine) -> None:
    (m, n), dtype = task.shapes[1][-2:], task.dtypes[0]
    job, height = ("A", n) if task.param else ("S", min(m, n))
    with _decomposing(emitter, task, m * n + 8 * min(m, n)) as (a, (u, vh, s), room, work, info):
        fortran.copy_transposed(emitter, room, a, m, n)
        rest = *work, fortran.as_integers(room.step(m * n)), info
        fortran.call(emitter, "gesdd", dtype, job, m, n, room, m, s, u, m, vh, height, *rest)


def _qr(emitter: Emitter, task: Routine) -> None:
    (m, n), dtype = task.shapes[1][-2:], task.dtypes[0]
    columns, block = m if task.param else n, qr_block(m, n)
    with _decomposing(emitter, task, n * (block or 1)) as (a, (q, r), scales, work, info):
        fortran.copy_transposed(emitter, r, a, m, n)
        if block:
            reflections = block, r, m, scales, block
            fortran.call(emitter, "geqrt", dtype, m, n, *reflections, work[0], info)
            emitter.fill(q, m * columns, 0)
            with emitter.loop(columns) as i:
                q.step(i, m + 1).store(emitter.constant(1, dtype, 1))
            rest = *reflections, q, m, work[0], info
            fortran.call(emitter, "gemqrt", dtype, "L", "N", m, columns, n, *rest)
            return
        fortran.call(emitter, "geqrf", dtype, m, n, r, m, scales, *work, info)
        fortran.copy(emitter, q, r, m * n)
        fortran.call(emitter, "orgqr", dtype, m, columns, n, q, m, scales, *work, info)


_KERNELS = (
    _cholesky, _solve_triangular, _lu, _swap_rows, _square_matrix, _solve, _determinant, _eigh,
    _eigh_evr, _svd, _qr,
)  # fmt: skip
ROUTINES = {kernel.__name__.removeprefix("_"): kernel for kernel in _KERNELS}
ROUTINES |= {name + BY_ROTATIONS: ROUTINES[name] for name in ("eigh", "svd")}
