"""NumPy's sums, extremes, statistics and sorting."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fastad.common.dtypes import BOOL, FLOAT64, INT64
from fastad.core.access import dtype_of
from fastad.core.apply import cast
from fastad.core.read import require
from fastad.core.tensor import Tensor
from fastad.graph.primitives import basic as p
from fastad.interop.numpy.table import (
    Entry,
    array,
    implement,
    implements,
    inexact,
    only,
    positions,
    promoted,
)
from fastad.ops import ordering, reductions, scans
from fastad.ops.joining import cat
from fastad.ops.reductions import Axes, accumulable, count_of, kept
from fastad.ops.statistics import nanquantile, quantile

Reduce = Callable[..., Tensor]


def _axes(a: Tensor, axis: Any) -> Axes:
    if isinstance(axis, bool):  # as in torch's `x.std(False)`
        raise TypeError("an axis must be an integer, not a bool")
    is_all = axis is None or (not a.ndim and axis in (0, -1))
    return tuple(range(a.ndim)) if is_all else normalize_axis_tuple(axis, a.ndim)


def _reduced(reduce: Reduce, a: Tensor, axis: Any, keepdims: bool) -> Tensor:
    """To NumPy no axes mean none, and to torch all."""
    axes = _axes(a, axis)
    result = reduce(a, axes) if axes else reduce(a.unsqueeze(0), (0,))
    return kept(result, a, axes, keepdims)


def _masked(a: Tensor, where: Any, filler: Any) -> Tensor:
    return a if where is True else p.where(array(where).expand(a.shape), a, array(filler, a.dtype))


def total(
    reduce: Reduce,
    combine: Reduce,
    identity: int,
    a: Tensor,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    a = accumulable(array(a, dtype), dtype)
    result = _reduced(partial(reduce, dtype=a.dtype), _masked(a, where, identity), axis, keepdims)
    return result if initial is None else combine(result, array(initial, a.dtype))


_sum = implements(np.sum)(partial(total, reductions.sum, operator.add, 0))
_prod = implements(np.prod)(partial(total, reductions.prod, operator.mul, 1))


def extreme(
    reduce: Reduce,
    combine: Any,
    a: Tensor,
    axis: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    if initial is None:
        if where is not True:
            raise ValueError("a maximum or minimum with a where mask needs an initial value")
        return _reduced(reduce, a, axis, keepdims)
    initial = array(initial, a.dtype)
    if not count_of(a, _axes(a, axis)):
        return initial.expand(_sum(a, axis, keepdims=keepdims).shape)
    return combine(_reduced(reduce, _masked(a, where, initial), axis, keepdims), initial)


_max = implements(np.max, np.amax)(partial(extreme, ordering.amax, p.maximum))
_min = implements(np.min, np.amin)(partial(extreme, ordering.amin, p.minimum))


def truth(
    reduce: Reduce, a: Tensor, axis: Any = None, *, keepdims: bool = False, where: Any = True
) -> Tensor:
    return _reduced(reduce, _masked(cast(a, BOOL), where, reduce is reductions.all), axis, keepdims)


def _count(a: Tensor, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        return count_of(a, _axes(a, axis))
    return _sum(array(where).expand(a.shape), axis, keepdims=keepdims)


@implements(np.mean)
def _mean(
    a: Tensor, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Tensor:
    a = inexact(a) if dtype is None else array(a, dtype)
    summed = _sum(
        a, axis, "float32" if a.dtype == "float16" else None, keepdims=keepdims, where=where
    )
    return cast(inexact(summed) / _count(a, axis, keepdims, where), dtype_of(a))


@implements(np.var)
def _var(
    a: Tensor,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    correction: Any = None,
) -> Tensor:
    if correction is not None and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously")
    a = inexact(a) if dtype is None else array(a, dtype)
    spread = _masked(a - _mean(a, axis, keepdims=True, where=where), where, 0)
    freedom = _count(a, axis, keepdims, where) - (ddof if correction is None else correction)
    squares = spread.real**2 + spread.imag**2 if a.is_complex() else spread**2
    squares = _sum(squares, axis, keepdims=keepdims)
    variance = inexact(squares) / abs(freedom * (freedom > 0))
    return cast(variance, dtype_of(a.real if dtype is None else a))


@implements(np.average)
def _average(
    a: Tensor,
    axis: Any = None,
    weights: Any = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    axes = _axes(a, axis)
    if weights is None:
        mean = _mean(a, axis, keepdims=keepdims)
        return (mean, mean.new_full(mean.shape, count_of(a, axes))) if returned else mean
    a, weights = promoted(inexact(a), array(weights))
    if weights.shape != a.shape:
        if axis is None or weights.shape != tuple(a.shape[each] for each in axes):
            raise ValueError(f"weights of shape {weights.shape} do not fit {a.shape} along {axis}")
        weights = weights[(..., *[None] * (a.ndim - len(axes)))].movedim(range(len(axes)), axes)
    scale = _sum(weights, axis, keepdims=keepdims)
    require(scale != 0, lambda: ZeroDivisionError("Weights sum to zero, can't be normalized"))
    mean = _sum(a * weights, axis, keepdims=keepdims) / scale
    return (mean, scale.expand(mean.shape)) if returned else mean


def _rows(a: Tensor, axes: Axes) -> Tensor:
    """With `axes` merged into a last one."""
    others = [axis for axis in range(a.ndim) if axis not in axes]
    shape = (*(a.shape[axis] for axis in others), count_of(a, axes))
    return a.permute((*others, *axes)).reshape(shape)


@implements(np.median)
def _median(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    rows = _rows(inexact(a), axes := _axes(a, axis))
    size = rows.shape[-1]
    ranks = [
        rows.new_full((1,) * rows.ndim, rank, dtype=INT64)
        for rank in sorted({(size - 1) // 2, size // 2})
    ]
    middle = (ordering.at_ranks("median", rows, cat(ranks, -1)) if size else rows).mean(-1)
    return kept(p.where(rows.isnan().any(-1), math.nan, middle), a, axes, keepdims)


def _quantile(
    find: Reduce,
    whole: int,
    a: Tensor,
    q: Any,
    axis: Any = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Tensor:
    only("method", method, "linear", "lower", "higher", "nearest", "midpoint")
    axes, shares = _axes(a, axis), array(q, FLOAT64) / whole
    rows = _rows(cast(a, FLOAT64), axes)
    found = find(rows, shares.flatten(), -1, interpolation=method)
    shape = kept(found[0], a, axes, keepdims).shape
    dtype = dtype_of(promoted(inexact(a), q)[0] if method in ("linear", "midpoint") else a)
    return cast(found.reshape((*shares.shape, *shape)), dtype)


def _skipping_nan(reduce: Reduce) -> Reduce:
    def skipping(a: Tensor, *args: Any, where: Any = True, **options: Any) -> Tensor:
        return Entry(reduce)(a, *args, where=p.eq(a, a) & array(where), **options)

    return skipping


def _nan_extreme(
    reduce: Reduce, worst: float, a: Tensor, axis: Any = None, *, keepdims: bool = False
) -> Tensor:
    if not a.dtype.is_floating_point:
        return reduce(a, axis, keepdims=keepdims)
    best = reduce(p.where(a == a, a, worst), axis, keepdims=keepdims)
    return p.where(truth(reductions.any, p.eq(a, a), axis, keepdims=keepdims), best, math.nan)


def flat_if_none(a: Tensor, axis: int | None) -> tuple[Tensor, int]:
    a = a.flatten() if axis is None or not a.ndim else a
    return a, normalize_axis_index(axis or 0, a.ndim)


def cumulative(scan: Reduce, a: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    a, axis = flat_if_none(array(a, dtype), axis)
    return scan(a, axis, dtype=dtype)


def _running(
    scan: Reduce,
    identity: int,
    x: Tensor,
    *,
    axis: int | None = None,
    dtype: Any = None,
    include_initial: bool = False,
) -> Tensor:
    found = cumulative(scan, x, axis, dtype).movedim(axis or 0, 0)
    start = found.new_full((int(include_initial), *found.shape[1:]), identity)
    return cat([start, found]).movedim(0, axis or 0)


def _nanmedian(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    rows = _rows(inexact(a), axes := _axes(a, axis))
    count = p.eq(rows, rows).sum(-1, True)
    ranks = cat([(count - 1).clamp_min(0) // 2, count // 2], -1)
    middle = ordering.at_ranks("nanmedian", rows, ranks) if rows.shape[-1] else rows
    return kept(middle.mean(-1), a, axes, keepdims)


def _ordering(order: Reduce) -> Reduce:
    """Always stable, which every `kind` allows."""

    def ordered(a: Tensor, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
        if not isinstance(kind, str | None):  # as in torch's `x.argsort(0, True)`
            raise TypeError(f"the kind of a sort must be a string, not {kind!r}")
        return order(*flat_if_none(a, axis))

    return ordered


@implements(np.searchsorted)
def _searchsorted(a: Tensor, v: Any, side: str = "left", sorter: Any = None) -> Tensor:
    a, v = promoted(a if sorter is None else a[positions(sorter)], array(v))
    if not a.dtype.is_floating_point:
        return ordering.searchsorted(cast(a, INT64), cast(v, INT64), side=side)
    # NaN sorts after everything, where torch's search would find it before.
    numbers = p.eq(a, a).sum()
    found = ordering.searchsorted(p.where(a == a, a, math.inf), v, side=side)
    return p.where((v != v) & (side == "right"), len(a), p.minimum(found, numbers))


def _std(a: Tensor, *args: Any, **options: Any) -> Tensor:
    """Equal values get a zero gradient, as in torch."""
    variance = Entry(_var)(a, *args, **options)
    return p.where(variance == 0, 0, variance.sqrt())


implement({
    np.std: _std,
    np.all: partial(truth, reductions.all),
    np.any: partial(truth, reductions.any),
    np.count_nonzero: lambda a, axis=None, *, keepdims=False: _sum(
        cast(a, BOOL), axis, keepdims=keepdims
    ),
    np.ptp: lambda a, axis=None, *, keepdims=False: (
        _max(a, axis, keepdims=keepdims) - _min(a, axis, keepdims=keepdims)
    ),
    np.argmax: lambda a, axis=None, *, keepdims=False: a.argmax(axis, keepdims),
    np.argmin: lambda a, axis=None, *, keepdims=False: a.argmin(axis, keepdims),
    np.quantile: partial(_quantile, quantile, 1),
    np.nanquantile: partial(_quantile, nanquantile, 1),
    np.percentile: partial(_quantile, quantile, 100),
    np.nanpercentile: partial(_quantile, nanquantile, 100),
    np.nansum: _skipping_nan(_sum),
    np.nanprod: _skipping_nan(_prod),
    np.nanmean: _skipping_nan(_mean),
    np.nanvar: _skipping_nan(_var),
    np.nanstd: _skipping_nan(_std),
    np.nanmax: partial(_nan_extreme, _max, -math.inf),
    np.nanmin: partial(_nan_extreme, _min, math.inf),
    np.cumsum: partial(cumulative, scans.cumsum),
    np.cumprod: partial(cumulative, scans.cumprod),
    np.cumulative_sum: partial(_running, scans.cumsum, 0),
    np.cumulative_prod: partial(_running, scans.cumprod, 1),
    np.nancumsum: lambda a, axis=None: cumulative(scans.cumsum, _masked(a, a == a, 0), axis),
    np.nancumprod: lambda a, axis=None: cumulative(scans.cumprod, _masked(a, a == a, 1), axis),
    np.nanmedian: _nanmedian,
    np.sort: _ordering(lambda a, axis: a.sort(axis).values),
    np.argsort: _ordering(ordering.argsort),
    np.nonzero: lambda a: a.nonzero(as_tuple=True),
    np.flatnonzero: lambda a: a.flatten().nonzero(as_tuple=True)[0],
    np.argwhere: lambda a: a.argwhere(),
    np.bincount: lambda x, weights=None, minlength=0: x.bincount(
        None if weights is None else array(weights, FLOAT64), minlength
    ),
})  # fmt: skip
