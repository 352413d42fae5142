"""NumPy's differences, integrals, interpolation, polynomials and covariances."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fastad.common.dtypes import BOOL, FLOAT64
from fastad.core.access import dtype_of
from fastad.core.apply import cast
from fastad.core.tensor import Tensor, constant
from fastad.graph.primitives import basic as p
from fastad.interop.numpy.table import (
    Unsupported,
    array,
    implement,
    implements,
    inexact,
    only,
    promoted,
)
from fastad.ops import choosing
from fastad.ops.comparisons import isclose
from fastad.ops.elementwise import pow
from fastad.ops.joining import cat, stack, vstack
from fastad.ops.ordering import searchsorted


@implements(np.clip)
def _clip(
    a: Tensor, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Tensor:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    for bound, clamp in ((low, choosing.clamp_min), (high, choosing.clamp_max)):
        a = a if bound is None else clamp(*promoted(a, bound))
    return a


@implements(np.round, np.around)
def _round(a: Tensor, decimals: int = 0) -> Tensor:
    is_whole = not a.dtype.is_floating_point and decimals >= 0
    return a if is_whole else cast(inexact(a).round(decimals=decimals), dtype_of(a))


@implements(np.isclose, arrays=0)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    a, b = map(inexact, promoted(a, b))
    return isclose(a, b, rtol, atol, equal_nan)


@implements(np.allclose, arrays=0)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> bool:
    return bool(_isclose(a, b, rtol, atol, equal_nan).all())


@implements(np.array_equal, arrays=2)
def _array_equal(a1: Tensor, a2: Tensor, equal_nan: bool = False) -> bool:
    if a1.shape != a2.shape:
        return False
    a1, a2 = promoted(a1, a2)
    return bool((p.eq(a1, a2) | (a1.isnan() & a2.isnan() & bool(equal_nan))).all())


@implements(np.diff, is_view=True)
def _diff(a: Tensor, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    if not n:
        return a
    parts = promoted(*(array(part) for part in (prepend, a, append) if part is not None))
    edge = a.new_zeros(a.shape).sum(axis, True).shape
    return cat([part if part.ndim else part.expand(edge) for part in parts], axis).diff(n, axis)


@implements(np.trapezoid)
def _trapezoid(y: Tensor, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    if x is not None:
        x = array(x)
        dx = (x if x.ndim == 1 else x.movedim(axis, -1)).diff()
    y, dx = map(inexact, promoted(y.movedim(axis, -1), dx))
    return (dx * (y[..., 1:] + y[..., :-1]) / 2).sum(-1)


@implements(np.gradient)
def _gradient(f: Tensor, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    only("edge_order", edge_order, 1)
    axes = normalize_axis_tuple(range(f.ndim) if axis is None else axis, f.ndim)
    spacings = (varargs or (1.0,)) * (len(axes) if len(varargs) < 2 else 1)
    slopes = [
        _slopes(inexact(f).movedim(each, -1), array(spacing, FLOAT64)).movedim(-1, each)
        for each, spacing in zip(axes, spacings, strict=True)
    ]
    return tuple(slopes) if len(slopes) > 1 else slopes[0]


def _slopes(f: Tensor, spacing: Tensor) -> Tensor:
    """Inside, each one-sided slope counts by the length of the other step."""
    if f.shape[-1] < 2:
        raise ValueError("gradient: at least two elements are needed along each axis")
    steps = spacing.diff() if spacing.ndim else spacing.expand(f.shape[-1] - 1)
    sided, left, right = f.diff() / steps, steps[:-1], steps[1:]
    inside = (sided[..., :-1] * right + sided[..., 1:] * left) / (left + right)
    return cast(cat([sided[..., :1], inside, sided[..., -1:]], -1), dtype_of(f))


@implements(np.interp, arrays=3)
def _interp(x: Tensor, xp: Tensor, fp: Tensor, left: Any = None, right: Any = None) -> Tensor:
    x, xp, fp = (cast(each, FLOAT64) for each in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not len(xp):
        raise ValueError("interp: xp and fp must be vectors of the same length, and not empty")
    last = len(xp) - 1
    upper = searchsorted(xp, x, right=True).clamp(1, last)
    lower = (upper - 1).clamp_min(0)
    width = xp[upper] - xp[lower]
    slope = (fp[upper] - fp[lower]) / p.where(width == 0, 1, width)
    inside = p.where(width == 0, fp[upper], slope * (x - xp[lower]) + fp[lower])
    inside = p.where(x > xp[last], fp[last] if right is None else array(right, FLOAT64), inside)
    return p.where(x < xp[0], fp[0] if left is None else array(left, FLOAT64), inside)


@implements(np.linspace, arrays=0)
def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Tensor:
    start, stop = map(inexact, promoted(start, stop))
    span, gaps = stop - start, num - bool(endpoint)
    counts = constant(np.arange(num).reshape(num, *[1] * span.ndim))
    values = cast(counts, dtype_of(span)) * (span / max(gaps, 1)) + start
    return p.where(counts == gaps, stop, values) if gaps > 0 else values


@implements(np.logspace, arrays=0)
def _logspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Tensor:
    return pow(10, _linspace(start, stop, num, endpoint))


@implements(np.polyval, arrays=2)
def _polyval(p: Tensor, x: Tensor) -> Tensor:
    p, x = promoted(p, x)
    value = x.new_zeros(x.shape)
    for coefficient in p.unbind():
        value = value * x + coefficient
    return value


@implements(np.vander)
def _vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    if x.ndim != 1 or N == 0:
        raise Unsupported("is only supported for a vector and at least one column")
    x = array(x, np.promote_types(dtype_of(x), int))
    powers = [x**power for power in range(len(x) if N is None else N)]
    return stack(powers if increasing else powers[::-1], -1)


@implements(np.convolve, arrays=2)
def _convolve(a: Tensor, v: Tensor, mode: str = "full") -> Tensor:
    only("mode", mode, "full", "same", "valid")
    if max(a.ndim, v.ndim) > 1:
        raise ValueError("convolve: expected vectors")
    short, long = sorted((each.flatten() for each in promoted(a, v)), key=len)
    reach = len(short) - 1
    margins = {"full": (reach, reach), "same": (len(short) // 2, reach // 2), "valid": (0, 0)}
    before, after = map(long.new_zeros, margins[mode])
    return cat([before, long, after]).unfold(0, len(short), 1) @ short.flip(0)


@implements(np.correlate, arrays=2)
def _correlate(a: Tensor, v: Tensor, mode: str = "valid") -> Tensor:
    if len(a) < len(v):  # which side of "same" gets the odd element
        return _convolve(a.flip(0), v, mode).flip(0)
    return _convolve(a, v.flip(0), mode)


@implements(np.cov)
def _cov(
    m: Tensor, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None
) -> Tensor:
    given = [m] if y is None else [m, array(y)]
    rows = vstack([cast(each if rowvar else each.T, FLOAT64) for each in given])
    centred = rows - rows.mean(1, True)
    freedom = rows.shape[1] - (int(not bias) if ddof is None else ddof)
    return (centred @ centred.T / max(freedom, 0)).squeeze()


@implements(np.corrcoef)
def _corrcoef(x: Tensor, y: Any = None, rowvar: bool = True) -> Tensor:
    covariance = _cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    deviations = covariance.diagonal().sqrt()
    return (covariance / deviations[:, None] / deviations).clamp(-1, 1)


@implements(np.nan_to_num)
def _nan_to_num(x: Tensor, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    return x.nan_to_num(nan, posinf, neginf)


implement({
    np.fix: lambda x: x.trunc(),
    np.sinc: lambda x: inexact(x).sinc(),
    np.isposinf: lambda x: x.isposinf(),
    np.isneginf: lambda x: x.isneginf(),
    np.isreal: lambda x: x.new_ones(x.shape, dtype=BOOL),
    np.ediff1d: lambda ary: ary.flatten().diff(),
})  # fmt: skip
