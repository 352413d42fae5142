"""Transposing a loop's operand in registers, a strip at a time, by way of the stack."""

from collections.abc import Iterator

from fastad.kernels.cpu.emitter import Emitter, Pointer
from fastad.kernels.cpu.extent import Index, times
from fastad.kernels.cpu.nest import SQUARE
from fastad.kernels.cpu.packing import transposed_squares


class Stage:
    """Contiguous rows of `lanes` elements, for an operand whose columns lie `stride` apart."""

    def __init__(self, emitter: Emitter, first: Pointer, stride: int, lanes: int) -> None:
        self.emitter, self.first, self.stride, self.lanes = emitter, first, stride, lanes
        self.room = emitter.scratch(SQUARE * lanes, first.dtype)
        self.side = min(lanes, emitter.target.lanes(first.dtype))

    def row(self, index: Index) -> Pointer:
        return self.room.step(index, self.lanes)

    def read(self, height: Index) -> None:
        for is_whole in self.emitter.either(self.emitter.exceeds(height, SQUARE - 1)):
            if is_whole:
                for rows, columns in self._squares():
                    self._transpose(columns, rows)
            else:
                with self.emitter.loop(height) as i:
                    self.row(i).store(self.first.step(i).load(self.lanes, self.stride))

    def write(self, height: Index) -> None:
        for is_whole in self.emitter.either(self.emitter.exceeds(height, SQUARE - 1)):
            if is_whole:
                for rows, columns in self._squares():
                    self._transpose(rows, columns)
            else:
                with self.emitter.loop(height) as i:
                    self.first.step(i).store(self.row(i).load(self.lanes), self.stride)

    def _squares(self) -> Iterator[tuple[list[Pointer], list[Pointer]]]:
        """Where each square's rows start in the stage, and its columns in the operand."""
        emitter, side = self.emitter, self.side
        with emitter.loop(self.lanes // side) as across, emitter.loop(SQUARE // side) as down:
            top, left = (times(emitter.builder, each, side) for each in (down, across))
            staged, corner = self.row(top).step(left), self.first.step(top).step(left, self.stride)
            yield (
                [staged.step(i, self.lanes) for i in range(side)],
                [corner.step(j, self.stride) for j in range(side)],
            )

    def _transpose(self, sources: list[Pointer], targets: list[Pointer]) -> None:
        vectors = transposed_squares([each.load(self.side) for each in sources])
        for target, vector in zip(targets, vectors, strict=True):
            target.store(vector)
