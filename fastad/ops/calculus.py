"""Integrals and derivatives of sampled values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastad.common.defaults import defaults
from fastad.common.dtypes import INEXACT
from fastad.core.apply import broadcast_shapes, cast
from fastad.core.promotion import Operand
from fastad.core.tensor import Tensor, to_tensor
from fastad.ops.arguments import Dims, to_axis, to_ints
from fastad.ops.joining import cat
from fastad.ops.naming import numpy_keywords
from fastad.ops.reductions import numeric
from fastad.ops.views import with_axis

__all__ = ["cumulative_trapezoid", "gradient", "trapezoid", "trapz"]


def _doubled_areas(
    operation: str, y: Tensor, x: Tensor | None, dx: Operand | None, dim: int
) -> tuple[Tensor, int]:
    """Of each trapezoid, along the last axis, and the axis of `y` that this stands for."""
    y, axis = with_axis(operation, numeric(operation, y), dim, IndexError)
    heights = y.movedim(axis, -1)
    sides = heights[..., :-1] + heights[..., 1:]
    if x is None:
        return sides * (1 if dx is None else dx), axis - y.ndim
    if dx is not None:
        raise TypeError(f"{operation}: got both x and dx")
    x = numeric(operation, x)
    if x.ndim != 1:
        x = x[(None,) * (y.ndim - x.ndim)].movedim(axis, -1)
    elif len(x) != y.shape[axis]:
        raise RuntimeError(f"{operation}: expected {y.shape[axis]} sample points, not {len(x)}")
    widths = x[..., 1:] - x[..., :-1]
    broadcast_shapes(operation, sides.shape, widths.shape)
    return sides * widths, axis - y.ndim


@numpy_keywords
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Any = None, dim: int = -1) -> Tensor:
    """The integral along `dim` by the trapezoidal rule, of samples at `x`, or `dx` apart."""
    return _doubled_areas("trapezoid", y, x, dx, dim)[0].sum(-1) / 2


trapz = trapezoid


@numpy_keywords
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: Any = None, dim: int = -1
) -> Tensor:
    """The `trapezoid` up to each sample but the first."""
    areas, axis = _doubled_areas("cumulative_trapezoid", y, x, dx, dim)
    return (areas.movedim(-1, axis).contiguous().cumsum(axis)) / 2


def _slopes(y: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """Along the last axis, of the parabola through each sample and its neighbours."""
    size = y.shape[-1]
    if size <= edge_order:
        raise RuntimeError(f"gradient: expected more than {edge_order} samples, but got {size}")
    if not np.ndim(spacing):
        chords, inner = y.diff() / spacing, (y[..., 2:] - y[..., :-2]) / (2 * spacing)
        first_share: Any = 0.5
        last_share: Any = 0.5
    elif (points := to_tensor("gradient", spacing)).shape == (size,):
        widths = points.diff()
        chords, shares = y.diff() / widths, widths[:-1] / (widths[:-1] + widths[1:])
        inner = (1 - shares) * chords[..., :-1] + shares * chords[..., 1:]
        first_share, last_share = shares[:1], 1 - shares[-1:]
    else:
        raise RuntimeError(f"gradient: expected {size} coordinates, but got shape {points.shape}")
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first = first + first_share * (first - chords[..., 1:2])
        last = last + last_share * (last - chords[..., -2:-1])
    return cat([first, inner, last], -1)


@numpy_keywords
def gradient(
    input: Tensor, *, spacing: Any = None, dim: Dims = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    """The finite differences of samples along each axis in `dim`, central but for the ends.

    `spacing` is one distance, or has a distance or a vector of coordinates for each of those axes.
    """
    y = to_tensor("gradient", input)
    y = y if y.dtype.kind in INEXACT else cast(y, defaults.float)
    dims = range(y.ndim) if dim is None else to_ints("gradient", (dim,))
    axes = [to_axis("gradient", each, y.ndim) for each in dims]
    if not isinstance(spacing, Sequence):
        spacing = [1 if spacing is None else spacing] * len(axes)
    if len(spacing) != len(axes) or len(set(axes)) < len(axes) or (axes and not y.ndim):
        raise RuntimeError(
            f"gradient: expected distinct dimensions of {y.shape} and a spacing for each, but got "
            f"{len(spacing)} for {axes}"
        )
    if edge_order not in (1, 2):
        raise RuntimeError(f"gradient: edge_order must be 1 or 2, not {edge_order}")
    return tuple(
        _slopes(y.movedim(axis, -1), each, edge_order).movedim(-1, axis).contiguous()
        for axis, each in zip(axes, spacing, strict=True)
    )
