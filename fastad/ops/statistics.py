"""Spreads, quantiles, frequencies, and normalisation by exponentials."""

import math
from collections.abc import Callable
from typing import Any, Literal, overload

import numpy as np

from fastad.common.defaults import defaults
from fastad.common.dtypes import FLOAT32, FLOAT64, INT64, INTEGERS, real_dtype
from fastad.core.access import dtype_of
from fastad.core.apply import cast, in_order
from fastad.core.complexes import is_complex, require_real
from fastad.core.promotion import Operand
from fastad.core.read import require
from fastad.core.recipes import with_recipes
from fastad.core.tensor import Tensor, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.ops.arguments import Dims, to_axis, to_shape
from fastad.ops.conversion import number_as
from fastad.ops.joining import cat
from fastad.ops.lookup import positions_along, take_along, take_on, true_positions
from fastad.ops.naming import axis_method, named, numpy_keywords
from fastad.ops.ordering import Selection, at_ranks, order_of, positions_of_ranks, selected, sort
from fastad.ops.reductions import (
    Axes,
    count_of,
    in_working_dtype,
    kept,
    mean,
    numeric,
    sum,
    with_axes,
)
from fastad.ops.views import with_an_axis

__all__ = ["std_mean", "var_mean"]


def _variance(x: Tensor, axes: Axes, keepdim: bool, correction: Any) -> Tensor:
    """In float64, and measured from the first value, so that equal values give exactly zero."""
    if is_complex(x):
        return _variance(x.real, axes, keepdim, correction) + _variance(
            x.imag, axes, keepdim, correction
        )
    x = cast(x, FLOAT64)
    first = tuple(range(size)[: 1 if i in axes else None] for i, size in enumerate(x.shape))
    x = x - p.window(x.detach(), param=first)
    freedom = count_of(x, axes) - correction
    return sum((x - mean(x, axes, True)) ** 2, axes, keepdim) / abs(freedom * (freedom > 0))


def _spread(name: str, takes_root: bool, with_mean: bool) -> Callable[..., Any]:
    def spread(
        input: Tensor,
        dim: Dims = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> Any:
        if isinstance(dim, bool):  # var(x, False)
            dim, unbiased = None, dim
        if correction is None:
            correction = int(unbiased is None or unbiased)
        elif unbiased is not None:
            raise TypeError(f"{name}: got both unbiased and correction")
        x, axes = with_axes(name, input, dim)
        working, dtype = in_working_dtype(name, x, or_complex=True)
        result, dtype = _variance(working, axes, keepdim, correction), real_dtype(dtype)
        result = cast(p.where(p.eq(result, 0), 0, p.sqrt(result)) if takes_root else result, dtype)
        return (result, mean(x, axes, keepdim)) if with_mean else result

    measure = ("standard deviation" if takes_root else "variance") + " and the mean" * with_mean
    doc = f"The {measure} over `dim`, dividing squares by n - `correction`, which is 1 by default."
    spread.__annotations__["return"] = "tuple[Tensor, Tensor]" if with_mean else "Tensor"
    return numpy_keywords(named(name, spread, doc))


var = method(_spread("var", takes_root=False, with_mean=False))
std = method(_spread("std", takes_root=True, with_mean=False))
var_mean = _spread("var_mean", takes_root=False, with_mean=True)
std_mean = _spread("std_mean", takes_root=True, with_mean=True)


@overload
def median(input: Tensor) -> Tensor: ...
@overload
def median(input: Tensor, dim: int, keepdim: bool = False) -> Selection: ...
@axis_method
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of two middle values, or the first NaN. With `dim`, it has indices too."""
    return _median("median", input, dim, keepdim, skips_nan=False)


@overload
def nanmedian(input: Tensor) -> Tensor: ...
@overload
def nanmedian(input: Tensor, dim: int, keepdim: bool = False) -> Selection: ...
@axis_method
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The `median` of the elements that are not NaN."""
    return _median("nanmedian", input, dim, keepdim, skips_nan=True)


def _with_elements(operation: str, source: Tensor, dim: int) -> tuple[Tensor, int]:
    """The tensor with an axis that is not empty, and that axis."""
    x, axis = with_an_axis(operation, source, dim)
    if not x.shape[axis]:
        raise IndexError(
            f"{operation}: expected dimension {axis} of {x.shape} to have non-zero size"
        )
    return x, axis


def _median(operation: str, input: Tensor, dim: int | None, keepdim: bool, skips_nan: bool) -> Any:
    source = numeric(operation, input)
    if dim is None:
        return _median_of_all(operation, source, keepdim, skips_nan)
    x, axis = _with_elements(operation, source, dim)
    numbers, size = sum(p.eq(x, x), axis, True), x.shape[axis]
    if skips_nan:
        rank = p.quotient(numbers - 1, 2)
    else:
        rank = p.where(numbers < size, numbers, (size - 1) // 2)
    return selected(source, axis, positions_of_ranks(operation, x, axis, rank), keepdim)


def _median_of_all(operation: str, x: Tensor, keepdim: bool, skips_nan: bool) -> Tensor:
    if keepdim:
        raise TypeError(f"{operation}: keepdim needs a dim")
    if not x.numel():
        return cast(sum(x) * math.nan, dtype_of(x))
    middle = _median(operation, x.detach().flatten(), 0, False, skips_nan).values
    if not x.dtype.is_floating_point:
        return middle
    # Equal values share the gradient, as they do in `max`.
    return p.where(p.eq(x, middle) | (p.ne(x, x) & p.ne(middle, middle)), x, -math.inf).max()


@axis_method
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Selection:
    """The most frequent value along `dim`, or the smallest of several, and its last index."""
    source = to_tensor("mode", input)
    x, axis = _with_elements("mode", source, dim)
    order, _ = order_of("mode", x, axis, False)
    values, places = take_along(x.detach(), axis, order), positions_along(x, axis)
    starts = p.where(p.ne(values, values.roll(1, axis)), places, 0).cummax(axis).values
    longest = (places - starts).argmax(axis, True)
    return selected(source, axis, take_along(order, axis, longest), keepdim)


_ROUNDINGS = {"lower": p.floor, "higher": p.ceil, "nearest": p.rint}


def _quantile(name: str, skips_nan: bool) -> Callable[..., Tensor]:
    def quantile(
        input: Tensor,
        q: Operand,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        interpolation: str = "linear",
    ) -> Tensor:
        x, axes = with_axes(name, input, dim if dim is None else [dim])
        if interpolation not in (*_ROUNDINGS, "linear", "midpoint"):
            raise RuntimeError(f"{name}: there is no interpolation called {interpolation!r}")
        require_real(name, x)
        if x.dtype not in ("float32", "float64") or not x.numel():
            raise RuntimeError(f"{name}: the input must be float32 or float64, and not empty")
        shares = number_as(name, q, dtype_of(x))
        if shares.ndim > 1:
            raise RuntimeError(f"{name}: q must be a scalar or a vector, not shape {shares.shape}")
        require((shares >= 0) & (shares <= 1), lambda: RuntimeError(f"{name}: q must be in [0, 1]"))
        rows = x.flatten() if dim is None or not x.ndim else x.movedim(dim, -1)
        shares = shares if shares.ndim else shares.to(x.device)
        found = _interpolated(name, rows, shares.flatten(), interpolation, skips_nan).movedim(-1, 0)
        shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdim or i not in axes]
        return p.clone(found, param="C").reshape((*shares.shape, *shape))

    doc = f"The value that a share `q` of the {'numbers' if skips_nan else 'elements'} along `dim`"
    return axis_method(named(name, quantile, f"{doc} lies below{', ignoring NaN' * skips_nan}."))


quantile = _quantile("quantile", skips_nan=False)
nanquantile = _quantile("nanquantile", skips_nan=True)


def _interpolated(
    name: str, rows: Tensor, shares: Tensor, interpolation: str, skips_nan: bool
) -> Tensor:
    last: Any = rows.shape[-1] - 1
    if skips_nan:
        last = p.maximum(sum(p.eq(rows, rows), -1, True) - 1, 0)
        ranks = shares * last
    else:
        ranks = p.where(rows.isnan().any(-1, True), last, shares * last)

    def at(whole_ranks: Tensor) -> Tensor:
        # In float32, the last rank of a very long row may have been rounded up.
        return at_ranks(name, rows, p.minimum(cast(whole_ranks, INT64), last))

    if interpolation in _ROUNDINGS:
        return at(_ROUNDINGS[interpolation](ranks))
    below = p.floor(ranks.detach())
    ends, count = at(cat([below, p.ceil(ranks.detach())], -1)), ranks.shape[-1]
    weight = ranks - below if interpolation == "linear" else 0.5
    return ends[..., :count].lerp(ends[..., count:], weight)


@overload
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: Literal[False] = False,
    return_counts: Literal[False] = False,
    dim: int | None = None,
) -> Tensor: ...
@overload
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> tuple[Tensor, ...]: ...
@axis_method
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct values, and if asked, each element's place among them and their counts.

    They are always sorted, and unlike in torch, `dim` needs a vector. Their number is a shape, so
    each has its own tape.
    """
    x = to_tensor("unique", input)
    if dim is not None and (to_axis("unique", dim, x.ndim) or x.ndim != 1):
        raise NotImplementedError("unique: dim is only supported for a vector")
    values, order = sort(x.detach().flatten())
    is_new = cat([values.new_ones(values[:1].shape, dtype="bool"), p.ne(values[1:], values[:-1])])
    starts = true_positions(is_new)
    results = [take_on(values, 0, starts)]
    if return_inverse:
        results.append(p.put(order, order, is_new.cumsum(0) - 1, param=0).reshape(x.shape))
    if return_counts:
        results.append(starts.diff(append=starts.new_full((1,), len(values))))
    return tuple(results) if results[1:] else results[0]


@method
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each integer from 0 up occurs, or the sum of its `weights`.

    One tape serves all inputs that stay below `minlength`.
    """
    x, (size,) = to_tensor("bincount", input), to_shape("bincount", (minlength,))
    if x.ndim != 1 or dtype_of(x) not in INTEGERS:
        raise RuntimeError(f"bincount: expected a vector of integers, not {x.dtype} of {x.shape}")
    bins = cast(x, INT64)
    require(bins >= 0, lambda: RuntimeError("bincount: the input must be non-negative"))
    size = int(p.maximum(bins.max() + 1, size)) if len(bins) else size
    if weights is None:
        terms = bins.new_ones(bins.shape)
    elif (terms := to_tensor("bincount", weights)).shape != bins.shape:
        raise RuntimeError(f"bincount: weights must be of shape {bins.shape}, not {terms.shape}")
    else:
        terms = cast(terms, FLOAT32 if terms.dtype == FLOAT32 else FLOAT64)
    return p.put_add(terms.new_zeros(size), bins, terms, param=0)


def _peak(x: Tensor, axes: Axes) -> Tensor:
    """What to subtract so that `exp` cannot overflow. The result does not depend on it."""
    x = x.detach()
    return kept(
        p.amax(x, param=axes) if count_of(x, axes) else p.total(x, param=axes) - math.inf, x, axes
    )


@axis_method
@with_recipes
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """The logarithm of the sum of exponentials over `dim`, without overflow.

    Unlike torch's, the gradient of a row of `-inf` or of huge values is right.
    """
    x, axes = with_axes("logsumexp", input, dim)
    x = x if x.dtype.is_floating_point else cast(x, defaults.float)
    x, dtype = in_working_dtype("logsumexp", x)
    peak = _peak(x, axes)
    total = sum(p.exp(x - p.where(p.eq(p.absolute(peak), math.inf), 0, peak)), axes, True)
    # Only a row of -inf sums to zero. Its result is its peak, and its gradient zero, not 0 / 0.
    result = cast(p.log(total + p.eq(total, 0)) + peak, dtype)
    return result if keepdim or not axes else result.squeeze(axes)


def _shifted(operation: str, input: Tensor, dim: int, dtype: Any) -> tuple[Tensor, Axes, np.dtype]:
    to_axis(operation, dim, to_tensor(operation, input).ndim)
    x, axes = with_axes(operation, input, dim, dtype)
    x, dtype = in_working_dtype(operation, x)
    return in_order(x - _peak(x, axes)), axes, dtype


@axis_method
@with_recipes
def softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """The exponentials of the elements, scaled to add up to 1 along `dim`."""
    x, axes, dtype = _shifted("softmax", input, dim, dtype)
    weights = p.exp(x)
    return cast(weights / sum(weights, axes, True), dtype)


@axis_method
@with_recipes
def log_softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """The logarithm of `softmax`, accurate also where that rounds to zero."""
    x, axes, dtype = _shifted("log_softmax", input, dim, dtype)
    return cast(x - p.log(sum(p.exp(x), axes, True)), dtype)
