"""The distance from each of some points to each of others."""

import math
from typing import Any

from fastad.common.dtypes import FLOAT64
from fastad.core.access import dtype_of
from fastad.core.apply import broadcast_shapes, cast
from fastad.core.tensor import Tensor
from fastad.graph.primitives.basic import maximum, where
from fastad.ops.norms import floating, root, vector_norm
from fastad.ops.products import checked_product, in_one_dtype

__all__ = ["cdist"]

# From so many points and so many coordinates on, `cdist` uses matrix products.
_SIZES_FOR_A_PRODUCT = {
    "use_mm_for_euclid_dist": (0, 1),
    "use_mm_for_euclid_dist_if_necessary": (26, 5),
    "donot_use_mm_for_euclid_dist": (math.inf, math.inf),
}


def _lengths(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    """The terms of `(a[i] - b[j]) @ (c[i] - d[j])` that belong to one row."""
    return (a * c).sum(-1, True) + (b * d).sum(-1, True).mT


def _squares(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The squared distances, and the terms from which they were left by cancellation."""
    lengths = _lengths(a, b, a, b)
    return lengths - 2 * checked_product("cdist", a, b.mT), lengths.detach()


def _squares_in_parts(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """As `_squares`, where there is no wider dtype. Only the points' last bits meet rounding.

    Their first bits are on a grid so coarse that sums of their products are exact.
    """
    centre = a.detach().nan_to_num(0, 0, 0).median(-2, True).values
    a, b, bits = a - centre, b - centre, (50 - a.shape[-1].bit_length()) // 2

    def on_grid(x: Tensor) -> Tensor:
        rounder = x.abs().amax(-1, True) * 2.0 ** (53 - bits)
        return (x + rounder) - rounder

    coarse_a, coarse_b = on_grid(a.detach()), on_grid(b.detach())
    exact, lengths = _squares(coarse_a, coarse_b)
    fine_a, fine_b, sum_a, sum_b = a - coarse_a, b - coarse_b, a + coarse_a, b + coarse_b
    rest = _lengths(fine_a, fine_b, sum_a, sum_b) - (fine_a @ sum_b.mT + sum_a @ fine_b.mT)
    return exact + rest, lengths * 2.0 ** (2 - bits)


def _scale(a: Tensor, b: Tensor) -> Tensor:
    """A power of two that brings the squares of float64 coordinates into range."""
    peak = maximum(*(x.detach().nan_to_num(0, 0, 0).abs().amax((-2, -1), True) for x in (a, b)))
    return where(peak < 2.0**-400, 2.0**600, where(peak > 2.0**480, 2.0**-600, a.new_ones(())))


def _by_products(a: Tensor, b: Tensor) -> Tensor:
    scale: Any = 1
    if dtype_of(a) == FLOAT64:
        scale = _scale(a, b)
        squares, terms = _squares_in_parts(a * scale, b * scale)
    else:
        squares, terms = _squares(cast(a, FLOAT64), cast(b, FLOAT64))
    is_rounding = squares < terms * (2.0**-51 * math.sqrt(a.shape[-1]))
    return cast(root(where(is_rounding, 0, squares)) / scale, dtype_of(a))


def cdist(
    x1: Tensor, x2: Tensor, p: Any = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary"
) -> Tensor:
    """The distance from each row of `x1` to each row of `x2`.

    Unlike in torch, points that are close together keep their digits, also far from the origin.
    With `p=inf`, ties have other gradients.
    """
    a, b = floating("cdist", x1, None), floating("cdist", x2, None)
    a, b = in_one_dtype("cdist", a, b)
    if compute_mode not in _SIZES_FOR_A_PRODUCT:
        raise ValueError(f"cdist: {compute_mode!r} is not a valid value for compute_mode")
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1]:
        raise RuntimeError(f"cdist: shapes {a.shape} and {b.shape} must be rows of equal length")
    if not p >= 0:
        raise RuntimeError(f"cdist: p must be non-negative, but got {p}")
    points, coordinates = _SIZES_FOR_A_PRODUCT[compute_mode]
    is_large = max(a.shape[-2], b.shape[-2]) >= points and a.shape[-1] >= coordinates
    broadcast_shapes("cdist", a.shape[:-2], b.shape[:-2])
    if is_large and p == 2 and a.numel() and b.numel():
        return _by_products(a, b)
    # With the coordinates first, the long axis is the one that is contiguous.
    differences = a.mT.contiguous().unsqueeze(-1) - b.mT.contiguous().unsqueeze(-2)
    return vector_norm(differences, p if a.shape[-1] else 1, -3)
