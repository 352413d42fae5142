"""NumPy's differences, integrals, interpolation, grids and covariances."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fastad.common.dtypes import COMPLEX128, FLOAT64
from fastad.core.access import dtype_of
from fastad.core.apply import cast
from fastad.core.read import require
from fastad.core.tensor import Tensor, constant
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.complexes import join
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
from fastad.ops.calculus import gradient
from fastad.ops.comparisons import isclose
from fastad.ops.complexes import imag, real
from fastad.ops.covariance import correlations
from fastad.ops.elementwise import pow
from fastad.ops.joining import cat, vstack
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
    if a.is_complex():
        return join(_round(a.real, decimals), _round(a.imag, decimals))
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
    only("edge_order", edge_order, 1, 2)
    axes = normalize_axis_tuple(range(f.ndim) if axis is None else axis, f.ndim)
    spacings = (varargs or (1.0,)) * (len(axes) if len(varargs) < 2 else 1)
    if any(f.shape[each] <= edge_order for each in axes):
        raise ValueError(f"gradient: at least {edge_order + 1} elements are needed along each axis")
    f, steps = inexact(f), [array(step, FLOAT64) for step in spacings]
    if len(steps) != len(axes) or any(
        step.ndim and step.shape != (f.shape[each],) for each, step in zip(axes, steps, strict=True)
    ):
        raise ValueError("gradient: each axis needs one distance, or a coordinate for each element")
    found = gradient(f, spacing=steps, dim=axes, edge_order=edge_order)
    slopes = tuple(cast(each, dtype_of(f)) for each in found)
    return slopes if len(slopes) > 1 else slopes[0]


@implements(np.interp, arrays=3)
def _interp(
    x: Tensor, xp: Tensor, fp: Tensor, left: Any = None, right: Any = None, period: Any = None
) -> Tensor:
    if fp.is_complex():
        ends = [None if end is None else array(end, COMPLEX128) for end in (left, right)]
        parts = ([None if z is None else part(z) for z in (fp, *ends)] for part in (real, imag))
        return join(*(_interp(x, xp, y, low, high, period) for y, low, high in parts))
    x, xp, fp = (cast(each, FLOAT64) for each in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not len(xp):
        raise ValueError("interp: xp and fp must be vectors of the same length, and not empty")
    if period is not None:
        period = array(period, FLOAT64).abs()
        require(period != 0, lambda: ValueError("interp: period must not be zero"))
        xp, order = (xp % period).sort()
        xp, fp = cat([xp[-1:] - period, xp, xp[:1] + period]), fp[order]
        return _interp(x % period, xp, cat([fp[-1:], fp, fp[:1]]))
    upper = searchsorted(xp, x, right=True).clamp(1, len(xp) - 1)
    lower = (upper - 1).clamp_min(0)
    inside = _between(x, xp[lower], xp[upper], fp[lower], fp[upper])
    inside = p.where(x > xp[-1], fp[-1] if right is None else array(right, FLOAT64), inside)
    return p.where(x < xp[0], fp[0] if left is None else array(left, FLOAT64), inside)


def _between(x: Tensor, x0: Tensor, x1: Tensor, y0: Tensor, y1: Tensor) -> Tensor:
    """A line through two points. Where it has no finite slope, the points themselves still hold."""
    slope = (y1 - y0) / (x1 - x0)
    forth, back = slope * (x - x0) + y0, slope * (x - x1) + y1
    line = p.where(forth.isnan() | p.eq(x, x1), back, forth)
    is_level = p.eq(y0, y1) & ~x.isnan()
    point = p.where(p.eq(x, x1) | p.eq(x0, x1), y1, p.where(p.eq(x, x0) | is_level, y0, line))
    return p.where(line.isnan(), point, line)


@implements(np.linspace, arrays=0)
def _linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    *,
    axis: int = 0,
) -> Any:
    start, stop = map(inexact, promoted(start, stop))
    span, gaps = stop - start, num - bool(endpoint)
    counts = constant(np.arange(num).reshape(num, *[1] * span.ndim))
    values = cast(counts, dtype_of(span)) * (step := span / max(gaps, 1)) + start
    values = (p.where(counts == gaps, stop, values) if gaps > 0 else values).movedim(0, axis)
    return (values, step if gaps > 0 else step * np.nan) if retstep else values


@implements(np.logspace, arrays=0)
def _logspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10) -> Any:
    if np.ndim(base):
        raise Unsupported("is not supported with several bases")
    return pow(*promoted(base, _linspace(start, stop, num, endpoint)))


@implements(np.geomspace, arrays=0)
def _geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Tensor:
    start, stop = array(start, FLOAT64), array(stop, FLOAT64)
    require((start != 0) & (stop != 0), lambda: ValueError("geomspace: an end cannot be zero"))
    sign = start.detach().sign()
    values = sign * _logspace((sign * start).log10(), (sign * stop).log10(), num, endpoint)
    counts = constant(np.arange(num).reshape(num, *[1] * (values.ndim - 1)))
    return p.where(counts == 0, start, p.where(counts == num - bool(endpoint), stop, values))


@implements(np.unwrap)
def _unwrap(p: Tensor, *, axis: int = -1, period: float = 2 * np.pi) -> Tensor:
    if not p.dtype.is_floating_point:
        raise Unsupported("is not supported with integers")
    angles = p.movedim(axis, -1)
    steps = angles.detach().diff()
    turns = steps.sign() * (steps.abs() / period - 0.5).ceil()  # a step of half a turn is kept
    unwrapped = cat([angles[..., :1], angles[..., 1:] - period * turns.cumsum(-1)], -1)
    return unwrapped.movedim(-1, axis)


@implements(np.ediff1d)
def _ediff1d(ary: Tensor, to_end: Any = None, to_begin: Any = None) -> Tensor:
    parts = to_begin, ary.flatten().diff(), to_end
    return cat([array(part, ary.dtype).flatten() for part in parts if part is not None])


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
    v = v.conj()
    if len(a) < len(v):  # which side of "same" gets the odd element
        return _convolve(a.flip(0), v, mode).flip(0)
    return _convolve(a, v.flip(0), mode)


@implements(np.cov)
def _cov(
    m: Tensor,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    *,
    aweights: Any = None,
) -> Tensor:
    given = [m] if y is None else [m, array(y)]
    rows = vstack([cast(each if rowvar else each.T, FLOAT64) for each in given])
    correction = int(not bias) if ddof is None else ddof
    if aweights is None:
        centred = rows - rows.mean(1, True)
        return (centred @ centred.T / max(rows.shape[1] - correction, 0)).squeeze()
    if (weights := array(aweights, FLOAT64)).shape != rows.shape[1:]:
        raise RuntimeError("cov: aweights must have one weight for each observation")
    require(~(weights < 0), lambda: ValueError("cov: aweights cannot be negative"))
    shares = weights / weights.sum()
    centred = rows - (rows @ shares)[:, None]
    return (centred * shares @ centred.T / (1 - correction * (shares @ shares))).squeeze()


@implements(np.corrcoef)
def _corrcoef(x: Tensor, y: Any = None, rowvar: bool = True) -> Tensor:
    return correlations(_cov(x, y, rowvar))


@implements(np.nan_to_num)
def _nan_to_num(x: Tensor, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    return x.nan_to_num(nan, posinf, neginf)


implement({
    np.fix: lambda x: x.trunc(),
    np.sinc: lambda x: inexact(x).sinc(),
    np.isposinf: lambda x: x.isposinf(),
    np.isneginf: lambda x: x.isneginf(),
    np.i0: lambda x: inexact(x).i0(),
})  # fmt: skip
