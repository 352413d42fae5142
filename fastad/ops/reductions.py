"""Reductions, and the normalisations built on them."""

import builtins
import math
from typing import Any, NamedTuple

import numpy as np

from fastad.core.apply import cast, scaled
from fastad.core.tensor import Tensor, constant, method, to_tensor
from fastad.dtypes import BOOL, FLOAT16, FLOAT32, INT64, checked_dtype
from fastad.graph import primitives as p
from fastad.graph.primitive import Primitive
from fastad.ops.arguments import Dims, numpy_keywords, to_axes, to_axis
from fastad.ops.lookup import take_along
from fastad.ops.views import along

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "log_softmax", "logsumexp", "max", "mean",
    "min", "prod", "softmax", "std", "sum", "var",
]  # fmt: skip

Axes = tuple[int, ...]


class Extremum(NamedTuple):
    values: Tensor
    indices: Tensor


def _prepared(operation: str, input: Tensor, dim: Dims, dtype: Any = None) -> tuple[Tensor, Axes]:
    x = to_tensor(operation, input)
    x = x if dtype is None else cast(x, checked_dtype(operation, dtype))
    return x, to_axes(operation, dim, x.ndim)


def _kept(result: Tensor, x: Tensor, axes: Axes, keepdim: bool = True) -> Tensor:
    if not keepdim:
        return result
    return p.reshape(result, param=tuple(1 if i in axes else n for i, n in enumerate(x.shape)))


def _count(x: Tensor, axes: Axes) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _accumulable(x: Tensor, dtype: Any) -> Tensor:
    return x if dtype is not None or x.dtype.is_floating_point else cast(x, INT64)


def in_working_dtype(operation: str, input: Tensor) -> tuple[Tensor, np.dtype]:
    """A floating tensor in the dtype to compute in, and the dtype to round the result to."""
    x = to_tensor(operation, input)
    dtype = x._storage.array.dtype
    if dtype.kind != "f":
        raise NotImplementedError(f"{operation}: expected a floating point dtype, but got {dtype}")
    return cast(x, FLOAT32) if dtype == FLOAT16 else x, dtype


@method
@numpy_keywords
def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    x, axes = _prepared("sum", input, dim, dtype)
    x = _accumulable(x, dtype)
    return (
        any(x, dim, keepdim) if x.dtype == BOOL else _kept(p.total(x, param=axes), x, axes, keepdim)
    )


@method
@numpy_keywords
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    x, axes = _prepared("mean", input, dim, dtype)
    x, dtype = in_working_dtype("mean", x)
    average = scaled(p.div, p.total(x, param=axes), _count(x, axes))
    return _kept(cast(average, dtype), x, axes, keepdim)


@method
@numpy_keywords
def prod(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """Multiplies halves together. Dividing nowhere, it has every derivative right at zeros."""
    x, axes = _prepared("prod", input, dim, dtype)
    x = _accumulable(x, dtype)
    dtype, others = x._storage.array.dtype, [axis for axis in range(x.ndim) if axis not in axes]
    factors = x.permute(*axes, *others).reshape(_count(x, axes), *(x.shape[i] for i in others))
    factors = cast(factors, FLOAT32) if dtype == FLOAT16 else factors
    if not factors.shape[0]:
        return _kept(cast(p.total(factors, param=(0,)) + 1, dtype), x, axes, keepdim)
    leftovers = []
    while (count := factors.shape[0]) > 1:
        leftovers += [along(factors, 0, count - 1)] if count % 2 else []
        half = count // 2
        factors = along(factors, 0, range(half)) * along(factors, 0, range(half, 2 * half))
    product = math.prod(leftovers, start=along(factors, 0, 0).clone())
    return _kept(cast(product, dtype), x, axes, keepdim)


def _extreme(operation: str, primitive: Primitive, x: Tensor, axes: Axes) -> Tensor:
    if not _count(x, axes):
        raise IndexError(
            f"{operation}: expected the reduced dimensions of {x.shape} to have non-zero size"
        )
    return primitive(x, param=axes)


def _extreme_values(
    operation: str, primitive: Primitive, input: Tensor, dim: Dims, keepdim: bool
) -> Tensor:
    x, axes = _prepared(operation, input, dim)
    if dim in (None, (), []) and not x.numel():
        raise RuntimeError(
            f"{operation}: the tensor is empty, so a reduction dim must be specified"
        )
    return _kept(_extreme(operation, primitive, x, axes), x, axes, keepdim)


@method
@numpy_keywords
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _extreme_values("amax", p.amax, input, dim, keepdim)


@method
@numpy_keywords
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _extreme_values("amin", p.amin, input, dim, keepdim)


def _first_extreme(
    operation: str, primitive: Primitive, input: Tensor, dim: int | None, keepdim: bool
) -> Tensor:
    """The position of the first NaN, or else of the first extreme value."""
    source = to_tensor(operation, input).detach()
    x = source.reshape(-1) if dim is None or not source.ndim else source
    axis = 0 if dim is None else to_axis(operation, dim, x.ndim)
    wins = p.eq(x, _kept(_extreme(operation, primitive, x, (axis,)), x, (axis,))) | p.ne(x, x)
    positions = constant(np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis)))
    first = p.amin(p.where(wins, positions, x.shape[axis]), param=(axis,))
    return _kept(first, source, to_axes(operation, dim, source.ndim), keepdim)


@method
@numpy_keywords
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _first_extreme("argmax", p.amax, input, dim, keepdim)


@method
@numpy_keywords
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _first_extreme("argmin", p.amin, input, dim, keepdim)


def _max_or_min(
    operation: str, reduce: Primitive, input: Tensor, other: Any, keepdim: bool, dim: Any
) -> Any:
    if other is not None and dim is not None:
        raise TypeError(f"{operation}: got both a second argument and dim=")
    if isinstance(other, Tensor | np.ndarray):
        if keepdim:
            raise TypeError(f"{operation}: keepdim has no meaning when comparing two tensors")
        return (p.maximum if reduce is p.amax else p.minimum)(input, other)
    if (dim := other if dim is None else dim) is None:
        # Unlike `amax`, this leaves its result free to be written to.
        return _extreme_values(operation, reduce, input, None, keepdim).clone()
    x = to_tensor(operation, input)
    axis = to_axis(operation, dim, x.ndim)
    indices = _first_extreme(operation, reduce, x, axis, True)
    values = take_along(x, axis, indices) if x.ndim else x.clone()
    return Extremum(*(each if keepdim else each.squeeze(axis) for each in (values, indices)))


@method
@numpy_keywords
def max(input: Tensor, other: Any = None, keepdim: bool = False, *, dim: Any = None) -> Any:
    """`max(x)` is the largest value, `max(x, dim)` has indices too, and `max(x, y)` compares."""
    return _max_or_min("max", p.amax, input, other, keepdim, dim)


@method
@numpy_keywords
def min(input: Tensor, other: Any = None, keepdim: bool = False, *, dim: Any = None) -> Any:
    """`min(x)` is the smallest value, `min(x, dim)` has indices too, and `min(x, y)` compares."""
    return _max_or_min("min", p.amin, input, other, keepdim, dim)


def _truth(operation: str, primitive: Primitive, input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    x, axes = _prepared(operation, input, dim)
    axes = () if dim in ((), []) else axes
    if _count(x, axes):
        result = primitive(cast(x, BOOL), param=axes)
    else:
        result = p.eq(p.total(cast(x, INT64), param=axes), int(primitive is p.amax))
    return _kept(result.byte() if x.dtype == "uint8" else result, x, axes, keepdim)


@method
@numpy_keywords
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _truth("any", p.amax, input, dim, keepdim)


@method
@numpy_keywords
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _truth("all", p.amin, input, dim, keepdim)


def _variance(
    operation: str,
    input: Tensor,
    dim: Dims,
    unbiased: bool | None,
    keepdim: bool,
    correction: float | None,
) -> tuple[Tensor, np.dtype]:
    if isinstance(dim, bool):  # var(x, False)
        dim, unbiased = None, dim
    if unbiased is not None and correction is not None:
        raise TypeError(f"{operation}: got both unbiased and correction")
    x, axes = _prepared(operation, input, dim)
    x, dtype = in_working_dtype(operation, x)
    lost = int(unbiased is None or unbiased) if correction is None else correction
    squares = sum((x - mean(x, axes, True)) ** 2, axes, keepdim)
    return squares / builtins.max(_count(x, axes) - lost, 0), dtype


@method
@numpy_keywords
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    return cast(*_variance("var", input, dim, unbiased, keepdim, correction))


@method
@numpy_keywords
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    variance, dtype = _variance("std", input, dim, unbiased, keepdim, correction)
    return cast(p.where(p.eq(variance, 0), 0, p.sqrt(variance)), dtype)


def _peak(x: Tensor, axes: Axes) -> Tensor:
    """What to subtract so that `exp` cannot overflow. The result does not depend on it."""
    x = x.detach()
    return _kept(
        p.amax(x, param=axes) if _count(x, axes) else p.total(x, param=axes) - math.inf, x, axes
    )


@method
@numpy_keywords
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    x, axes = _prepared("logsumexp", input, dim)
    x, dtype = in_working_dtype("logsumexp", x if x.dtype.is_floating_point else cast(x, FLOAT32))
    peak = _peak(x, axes)
    total = sum(p.exp(x - p.where(p.eq(p.absolute(peak), math.inf), 0, peak)), axes, True)
    # Only a row of -inf sums to zero. Its result is its peak, and its gradient zero, not 0 / 0.
    result = cast(p.log(total + p.eq(total, 0)) + peak, dtype)
    return result if keepdim or not axes else result.squeeze(axes)


def _shifted(operation: str, input: Tensor, dim: int, dtype: Any) -> tuple[Tensor, Axes, np.dtype]:
    to_axis(operation, dim, to_tensor(operation, input).ndim)
    x, axes = _prepared(operation, input, dim, dtype)
    x, dtype = in_working_dtype(operation, x)
    return x - _peak(x, axes), axes, dtype


@method
@numpy_keywords
def softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    x, axes, dtype = _shifted("softmax", input, dim, dtype)
    weights = p.exp(x)
    return cast(weights / sum(weights, axes, True), dtype)


@method
@numpy_keywords
def log_softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    x, axes, dtype = _shifted("log_softmax", input, dim, dtype)
    return cast(x - p.log(sum(p.exp(x), axes, True)), dtype)
