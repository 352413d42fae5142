"""Diagonals and triangles. In a flattened matrix, a diagonal is an evenly spaced slice."""

from functools import partial
from typing import Any

import numpy as np

from fastad.common.dtypes import INT64
from fastad.core.access import strided_view
from fastad.core.apply import can_view, in_order
from fastad.core.promotion import Operand
from fastad.core.tensor import Tensor, constant, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Primitive, Window
from fastad.graph.tasks import Shape
from fastad.ops.arguments import to_axis, to_int, to_shape
from fastad.ops.conversion import as_tensor
from fastad.ops.reductions import numeric
from fastad.ops.writing import attach_in_place

__all__ = ["tril_indices", "triu_indices"]


def _two_axes(operation: str, dim1: int, dim2: int, ndim: int) -> tuple[int, int]:
    first, second = to_axis(operation, dim1, ndim), to_axis(operation, dim2, ndim)
    if first == second:
        raise RuntimeError(f"{operation}: dimensions {dim1} and {dim2} cannot be identical")
    return first, second


def _flattened(shape: Shape, offset: int) -> tuple[Shape, Window]:
    """The shape with its last two axes made one, and the window of a diagonal in that."""
    *batch, rows, columns = shape
    row, column, step = max(-offset, 0), max(offset, 0), columns + 1
    start, length = row * columns + column, min(rows - row, columns - column)
    part = range(start, start + length * step, step) if length > 0 else range(0)
    return (*batch, rows * columns), (*map(range, batch), part)


@method
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of the diagonal of two axes, which becomes the last axis."""
    x, offset = to_tensor("diagonal", input), to_int("diagonal", offset)
    first, second = _two_axes("diagonal", dim1, dim2, x.ndim)
    matrices = x.movedim(sorted((first, second)), (-2, -1))
    offset = offset if first < second else -offset
    shape, window = _flattened(matrices.shape, offset)
    if can_view(matrices, shape):
        return p.window(p.reshape(matrices, param=shape), param=window)
    steps = [(p.reshape, shape), (p.window, window)]
    return strided_view(matrices, steps, partial(_diagonal, offset))


def _diagonal(offset: int, array: np.ndarray) -> np.ndarray:
    line = array.diagonal(offset, -2, -1)
    line.flags.writeable = array.flags.writeable
    return line


@method
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices that hold the last axis of `input` on a diagonal, and zeros elsewhere."""
    x, offset = to_tensor("diag_embed", input), to_int("diag_embed", offset)
    axes = _two_axes("diag_embed", dim1, dim2, x.ndim + 1)
    size = x.shape[-1] + abs(offset)
    square = (*x.shape[:-1], size, size)
    shape, window = _flattened(square, offset)
    matrices = p.reshape(p.assemble(x, param=(shape, (window,), True)), param=square)
    return p.clone(matrices.movedim((-2, -1), axes), param="C")


@method
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """The diagonal matrix of a vector, or a copy of the diagonal of a matrix."""
    x = to_tensor("diag", input)
    if x.ndim not in (1, 2):
        raise RuntimeError(f"diag: expected a vector or a matrix, but got shape {x.shape}")
    return diag_embed(x, diagonal) if x.ndim == 1 else x.diagonal(diagonal).clone()


@method
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if (x := numeric("trace", input)).ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, but got shape {x.shape}")
    return diagonal(x).sum()


@method
def fill_diagonal_(self: Tensor, fill_value: Operand, wrap: bool = False) -> Tensor:
    """This tensor, with its main diagonal set to `fill_value`.

    With `wrap`, the diagonal of a tall matrix starts again, one row after it ends.
    """
    if self.ndim < 2 or (self.ndim > 2 and len(set(self.shape)) > 1):
        raise RuntimeError(
            f"fill_diagonal_: expected a matrix or more dimensions of one size, not {self.shape}"
        )
    for row in range(0, len(self), self.shape[1] + 1) if wrap else [0]:
        line = self[row:]
        while line.ndim > 1:
            line = diagonal(line)
        line.fill_(fill_value)
    return self


def _triangle(operation: str, keeps: Primitive, input: Tensor, offset: int) -> Tensor:
    if (x := to_tensor(operation, input)).ndim < 2:
        raise RuntimeError(f"{operation}: expected at least 2 dimensions, but got shape {x.shape}")
    rows, columns = np.indices(x.shape[-2:], sparse=True)
    offset = min(to_int(operation, offset), columns.size)
    return in_order(p.where(keeps(constant(columns), constant(rows + offset)), x, False))


@method
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """A copy of each matrix, with zeros above the given diagonal."""
    return _triangle("tril", p.le, input, diagonal)


@method
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """A copy of each matrix, with zeros below the given diagonal."""
    return _triangle("triu", p.ge, input, diagonal)


def tril_indices(
    row: int, col: int, offset: int = 0, *, dtype: Any = INT64, device: Any = None
) -> Tensor:
    """The rows and the columns of a matrix's lower triangle, as two rows of indices."""
    row, col = to_shape("tril_indices", (row, col))
    pairs = np.tril_indices(row, to_int("tril_indices", offset), col)
    return as_tensor(constant(np.stack(pairs)), dtype, device)


def triu_indices(
    row: int, col: int, offset: int = 0, *, dtype: Any = INT64, device: Any = None
) -> Tensor:
    """The rows and the columns of a matrix's upper triangle, as two rows of indices."""
    row, col = to_shape("triu_indices", (row, col))
    pairs = np.triu_indices(row, to_int("triu_indices", offset), col)
    return as_tensor(constant(np.stack(pairs)), dtype, device)


attach_in_place(tril, saves_nothing=True)
attach_in_place(triu, saves_nothing=True)
