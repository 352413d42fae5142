"""Changes of layout for matrix products: copies into scratch, and transposes in registers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from fastad.kernels.cpu.emitter import Emitter, Pointer
from fastad.kernels.cpu.extent import I64, Extent, Index, Mask, as_value
from fastad.kernels.cpu.vector import Vector, padded, pieces, resize

# Shuffles are cheap within each 16 bytes of a vector and dear across them.
SEGMENT_BYTES = 16


@dataclass(frozen=True)
class Matrix:
    """Elements in memory, at two strides."""

    first: Pointer
    row_stride: int
    column_stride: int

    def at(self, row: Index, column: Index) -> Matrix:
        """The part of this matrix from the given element on."""
        return self.step(row, self.row_stride).step(column, self.column_stride)

    def step(self, index: Index, stride: int) -> Matrix:
        """The matrix that starts `index * stride` elements further on."""
        if index == 0:
            return self
        return Matrix(self.first.step(index, stride), self.row_stride, self.column_stride)

    def masked(self, mask: Mask | None) -> Matrix:
        """The matrix of which each row is one ragged vector."""
        return Matrix(self.first.masked(mask), self.row_stride, self.column_stride)

    def transposed(self) -> Matrix:
        return Matrix(self.first, self.column_stride, self.row_stride)

    def load(self, row: Index, column: Index, lanes: int) -> Vector:
        return self.at(row, column).first.load(lanes, self.column_stride)


def pack(emitter: Emitter, source: Matrix, packed: Matrix, rows: Index, columns: int) -> None:
    """Copy `source` into the contiguous rows of `packed`, with the last vector of each padded."""
    dtype = source.first.dtype
    vectors, height = pieces(columns, emitter.target.lanes(dtype)), SEGMENT_BYTES // dtype.itemsize
    pays = rows != 1 and source.row_stride == 1 and source.column_stride not in (0, 1)
    can_transpose = pays and not source.first.mask
    if can_transpose and isinstance(rows, Extent):
        can_transpose = emitter.exceeds(rows, height - 1)
    for transposes in emitter.either(can_transpose):
        if transposes:
            height = min(height, rows) if isinstance(rows, int) else height
            _pack_transposed(emitter, source, packed, as_value(rows), vectors, height)
            continue
        with emitter.loop(rows) as row:
            line, packed_line = source.at(row, 0), packed.at(row, 0)
            for column, lanes in vectors:
                vector = line.load(0, column, lanes)
                packed_line.first.step(column).store(resize(vector, padded(lanes)))


def _pack_transposed(
    emitter: Emitter,
    source: Matrix,
    packed: Matrix,
    rows: Index,
    vectors: list[tuple[int, int]],
    height: int,
) -> None:
    """Take `height` rows at a time. The last few overlap those before, rather than being ragged."""
    builder = emitter.builder
    last = builder.sub(rows, I64(height))
    with emitter.loop(builder.udiv(builder.add(rows, I64(height - 1)), I64(height))) as group:
        row = builder.mul(group, I64(height))
        row = builder.select(builder.icmp_signed("<", row, last), row, last)
        source, packed = source.at(row, 0).transposed(), packed.at(row, 0)
        for column, lanes in vectors:
            segments = [source.load(column + lane, 0, height) for lane in range(lanes)]
            for offset, vector in enumerate(_segments_to_rows(segments)):
                packed.at(offset, column).first.store(resize(vector, padded(lanes)))


def _segments_to_rows(columns: list[Vector]) -> list[Vector]:
    """Transpose up to a vector's worth of columns, each at most one segment long."""
    side, height = SEGMENT_BYTES // columns[0].dtype.itemsize, columns[0].lanes
    columns = [resize(column, side) for column in columns]
    columns += columns[-1:] * (max(side, padded(len(columns))) - len(columns))
    return transposed_squares([_join(columns[first::side]) for first in range(side)])[:height]


def transposed_runs(destination: Matrix, rows: list[Vector]) -> Iterator[tuple[Pointer, Vector]]:
    """Regroup `rows` as pieces of columns, each with its place in a column-major `destination`."""
    side, width = SEGMENT_BYTES // rows[0].dtype.itemsize, rows[0].lanes
    for top, height in pieces(len(rows), side):
        group = [resize(row, max(side, padded(width))) for row in rows[top : top + height]]
        squares = transposed_squares(group + group[-1:] * (side - height))
        for column in range(width):
            first = column - column % side
            run = squares[column % side].shuffle(list(range(first, first + height)))
            yield destination.at(top, column).first, run


def _join(vectors: list[Vector]) -> Vector:
    if len(vectors) == 1:
        return vectors[0]
    half = len(vectors) // 2
    low, high = _join(vectors[:half]), _join(vectors[half:])
    return low.shuffle(list(range(2 * low.lanes)), high)


def transposed_squares(vectors: list[Vector]) -> list[Vector]:
    """Transpose each square that the vectors' segments form, by repeated interleaving."""
    side, lanes = len(vectors), vectors[0].lanes
    low = [lane - lane % side + lane % side // 2 + lane % 2 * lanes for lane in range(lanes)]
    high = [lane + side // 2 for lane in low]
    for _ in range(side.bit_length() - 1):
        pairs = zip(vectors[: side // 2], vectors[side // 2 :], strict=True)
        vectors = [one.shuffle(half, other) for one, other in pairs for half in (low, high)]
    return vectors
