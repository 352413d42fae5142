"""The innermost step of every product: a tile of the output, summed in registers."""

import numpy as np

from fastad.kernels.cpu.emitter import Emitter, Variable
from fastad.kernels.cpu.packing import Matrix
from fastad.kernels.cpu.vector import Vector, padded, pieces, resize


def _multiply_add(a: Vector, b: Vector, c: Vector) -> Vector:
    return a.intrinsic("fmuladd", b, c) if a.dtype.kind == "f" else a * b + c


class Tile:
    """Running sums, in registers of a power of two of lanes: LLVM takes other widths apart."""

    def __init__(self, emitter: Emitter, dtype: np.dtype, rows: int, columns: int) -> None:
        self.rows, self.vectors = rows, pieces(columns, emitter.target.lanes(dtype))
        self.sums = {
            column: [Variable(emitter.constant(0, dtype, padded(lanes))) for _ in range(rows)]
            for column, lanes in self.vectors
        }

    def add(self, strip: Matrix, panel: Matrix, is_padded: bool = False) -> None:
        """Take in the strip's first column times the panel's first row."""
        factors = {}
        for column, lanes in self.vectors:
            loaded = panel.load(0, column, padded(lanes) if is_padded else lanes)
            factors[column] = resize(loaded, padded(lanes))
        for row in range(self.rows):
            element = strip.at(row, 0).first.load(factors[0].lanes, stride=0)
            for column, factor in factors.items():
                total = self.sums[column][row]
                total.set(_multiply_add(factor, resize(element, factor.lanes), total.get()))

    def totals(self) -> dict[int, list[Vector]]:
        """The tile's rows, for each column at which a vector starts."""
        return {
            column: [resize(total.get(), lanes) for total in self.sums[column]]
            for column, lanes in self.vectors
        }
