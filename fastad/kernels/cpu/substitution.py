"""Triangular systems with several right sides, at the speed of a matrix product.

Each block on the diagonal is solved in register tiles, and BLAS takes it out of the later rows.
"""

from fastad.graph.primitives.solving import Triangle
from fastad.kernels.cpu import fortran
from fastad.kernels.cpu.emitter import Emitter, Pointer, Variable
from fastad.kernels.cpu.extent import Extent
from fastad.kernels.cpu.packing import Matrix
from fastad.kernels.cpu.scratch_pool import borrowed
from fastad.kernels.cpu.vector import Vector, padded, resize

_BLOCK = 384  # rows at most


def substitute(
    emitter: Emitter, x: Pointer, a: Pointer, n: int, width: int, triangle: Triangle
) -> None:
    """Solve in place for the `width` columns of `x`."""
    builder, descends = emitter.builder, triangle.upper == triangle.transposed
    matrix = Matrix(a, 1, n) if triangle.transposed else Matrix(a, n, 1)
    count = (n + _BLOCK - 1) // _BLOCK
    with emitter.loop(count) as index:
        done, size = (Extent(builder, each) for each in emitter.cut(n, index, count))
        rest = n - done - size
        first, later = (done, done + size) if descends else (rest, 0)
        # Read from its last row and column, an upper triangle is a lower one.
        corner, sign = (first, 1) if descends else (first + size - 1, -1)
        strides = sign * matrix.row_stride, sign * matrix.column_stride
        block = Matrix(matrix.at(corner, corner).first, *strides)
        sides = Matrix(x.step(corner, width), sign * width, 1)
        _solve_block(emitter, sides, block, size, width, triangle.unit)
        for _ in emitter.when(count != 1 and emitter.exceeds(rest, 0)):
            forms, solved = ("N", "NT"[triangle.transposed]), x.step(first, width)
            factors = solved, width, matrix.at(later, first).first, n
            update = -1.0, *factors, 1.0, x.step(later, width), width
            fortran.call(emitter, "gemm", x.dtype, *forms, width, rest, size, *update)


def _solve_block(
    emitter: Emitter, x: Matrix, a: Matrix, size: Extent, width: int, is_unit: bool
) -> None:
    height, vectors = (6, 4) if emitter.target.registers >= 32 else (4, 2)
    widest, odd = vectors * emitter.target.lanes(x.first.dtype), size % height
    with borrowed(emitter, _BLOCK * widest, x.first.dtype) as room:
        for lanes, start in emitter.vectors(width, x.first, lanes=widest):
            strip, known = Matrix(start, x.row_stride, 1), Matrix(room, padded(lanes), 1)
            # The rows that fill no tile go first, where they have the least to subtract.
            for first, count, rows in (0, odd, 1), (odd, size // height, height):
                with emitter.loop(count) as index:
                    row = Extent(emitter.builder, index) * rows + first
                    _solve_tile(emitter, strip, known, a.at(row, 0), row, (rows, lanes), is_unit)


def _solve_tile(
    emitter: Emitter,
    x: Matrix,
    known: Matrix,
    a: Matrix,
    row: Extent,
    shape: tuple[int, int],
    is_unit: bool,
) -> None:
    """Solve `x` from `row` on, where `a` starts. `known` holds a copy of each solved row."""
    rows, lanes = shape
    wide, x, diagonal = padded(lanes), x.at(row, 0), a.at(0, row)
    sums = [Variable(emitter.constant(0, x.first.dtype, wide)) for _ in range(rows)]

    def take_in(solved: Vector, column: Matrix, first: int) -> None:
        for i in range(first, rows):
            factor = column.at(i, 0).first.load(wide, stride=0)
            sums[i].set(factor.intrinsic("fmuladd", solved, sums[i].get()))

    with emitter.loop(row) as j:
        take_in(known.load(j, 0, wide), a.at(0, j), 0)
    for i in range(rows):
        solved = resize(x.load(i, 0, lanes), wide) - sums[i].get()
        if not is_unit:
            solved /= diagonal.at(i, i).first.load(wide, stride=0)
        x.at(i, 0).first.store(resize(solved, lanes))
        known.at(row + i, 0).first.store(solved)
        take_in(solved, diagonal.at(0, i), i + 1)
