"""Kernels that factorise complex matrices. Their primitives say how each is laid out."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate

from fastad.common.dtypes import INT64, complex_dtype
from fastad.graph.primitives.complex_matrices import sizes
from fastad.graph.tasks import Routine
from fastad.kernels.cpu import fortran
from fastad.kernels.cpu.elementwise import convert
from fastad.kernels.cpu.emitter import INT32, Emitter, Pointer
from fastad.kernels.cpu.extent import as_value
from fastad.kernels.cpu.vector import Vector

_BLOCK = 64  # of LAPACK


@contextmanager
def _each_matrix(
    emitter: Emitter, task: Routine, *extra: int
) -> Iterator[tuple[list[Pointer], list[Pointer], Pointer]]:
    """The result's parts, a copy of the matrix and rooms for `extra` reals, and a status."""
    shape, dtype, info = task.shapes[1], task.dtypes[0], emitter.scratch(1, INT32)
    parts, count = (
        sizes(task.name.removeprefix("complex_"), shape, task.param),
        math.prod(shape[-3:]),
    )
    *starts, size = accumulate(parts, initial=0)
    *rooms, total = accumulate((count, *extra), initial=0)
    with emitter.loop(math.prod(shape[:-3])) as index:
        out = emitter.operand(0, dtype).step(index, size)
        info.store(emitter.constant(1, INT32, 1))
        with fortran.workspace(emitter, total, dtype) as room:
            fortran.copy(emitter, room, emitter.operand(1, dtype).step(index, count), count)
            yield list(map(out.step, starts)), list(map(room.step, rooms)), info
        with emitter.builder.if_then((info.load(1) != 0).lane(0)):
            emitter.fill(out, size, math.nan)


def _complex_pivots(emitter: Emitter, task: Routine) -> None:
    n, dtype = task.shapes[1][-2], complex_dtype(task.dtypes[0])
    with _each_matrix(emitter, task, n) as ((out, factors, rows), (a, room), info):
        swaps = fortran.as_integers(room)
        fortran.call(emitter, "getrf", dtype, n, n, a, n, swaps, info)
        info.store(emitter.constant(0, INT32, 1))  # a zero pivot is no failure
        fortran.copy(emitter, factors, a, 2 * n * n)
        with emitter.loop(n) as i:
            rows.step(i).store(convert(swaps.step(i).load(1) - 1, task.dtypes[0]))
            row = Vector.splat(emitter.builder, as_value(i), INT64, 2) + 1
            stays = convert(swaps.step(i).load(2, stride=0), INT64) == row
            pivot = a.step(i, 2 * n + 2).load(2)
            out.step(i, 2).store(stays.where(pivot, -pivot))


def _complex_eigh(emitter: Emitter, task: Routine) -> None:
    n, dtype = task.shapes[1][-2], complex_dtype(task.dtypes[0])
    work, reals, integers = n * n + (2 + _BLOCK) * n, 2 * n * n + 5 * n + 1, 5 * n + 3
    with _each_matrix(emitter, task, 2 * work, reals, integers) as (parts, (a, *rooms), info):
        rest = rooms[0], work, rooms[1], reals, fortran.as_integers(rooms[2]), integers, info
        fortran.call(emitter, "heevd", dtype, "V", "LU"[task.param], n, a, n, parts[1], *rest)
        fortran.copy(emitter, parts[0], a, 2 * n * n)


def _complex_svd(emitter: Emitter, task: Routine) -> None:
    (n, m), dtype = task.shapes[1][-3:-1], complex_dtype(task.dtypes[0])
    k, longer = min(m, n), max(m, n)
    job, height = ("A", n) if task.param else ("S", k)
    work, reals = k * k + 3 * k + longer + _BLOCK * (m + n), k * max(5 * k + 7, 2 * (m + n) + 1)
    with _each_matrix(emitter, task, 2 * work, reals, 8 * k) as ((u, vh, s), (a, *rooms), info):
        rest = rooms[0], work, rooms[1], fortran.as_integers(rooms[2]), info
        fortran.call(emitter, "gesdd", dtype, job, m, n, a, m, s, u, m, vh, height, *rest)


_KERNELS = _complex_pivots, _complex_eigh, _complex_svd
ROUTINES = {kernel.__name__.removeprefix("_"): kernel for kernel in _KERNELS}
