"""Sums, products and counts, and what every reduction shares."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastad.common.dtypes import BOOL, FLOAT16, FLOAT32, INEXACT, INT64, checked_dtype
from fastad.core.access import dtype_of, raw_array, shape_of
from fastad.core.apply import apply_to_floats, cast, scaled
from fastad.core.complexes import RealOnly
from fastad.core.tensor import Tensor, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Primitive
from fastad.graph.primitives.scans import Walk, cumprod
from fastad.ops.arguments import Dims, is_empty_list, to_axes, to_sizes
from fastad.ops.naming import axis_method

Axes = tuple[int, ...]

# A product of at most this many factors is spelled out, so that it fuses.
_FUSED_FACTORS = 8


def with_axes(operation: str, input: Tensor, dim: Dims, dtype: Any = None) -> tuple[Tensor, Axes]:
    x = to_tensor(operation, input)
    x = x if dtype is None else cast(x, checked_dtype(operation, dtype))
    return x, to_axes(operation, dim, x.ndim)


def kept(result: Tensor, x: Tensor, axes: Axes, keepdim: bool = True) -> Tensor:
    if not keepdim:
        return result
    return p.reshape(result, param=tuple([1 if i in axes else n for i, n in enumerate(x.shape)]))


def count_of(x: Tensor, axes: Axes) -> int:
    return math.prod(map(shape_of(x).__getitem__, axes))


def accumulable(x: Tensor, dtype: Any) -> Tensor:
    return x if dtype is not None or dtype_of(x).kind in INEXACT else cast(x, INT64)


def numeric(operation: str, input: Any) -> Tensor:
    if (x := to_tensor(operation, input)).dtype == BOOL:
        raise NotImplementedError(f"{operation}: not defined for tensors of dtype bool")
    return x


def in_working_dtype(
    operation: str, input: Tensor, or_complex: bool = False
) -> tuple[Tensor, np.dtype]:
    """A floating tensor in the dtype to compute in, and the dtype to round the result to."""
    x = to_tensor(operation, input)
    dtype = dtype_of(x)
    if dtype.kind == "c" and not or_complex:
        raise RealOnly(operation)
    if dtype.kind not in INEXACT:
        raise NotImplementedError(f"{operation}: expected a floating point dtype, but got {dtype}")
    return cast(x, FLOAT32) if dtype == FLOAT16 else x, dtype


@axis_method
def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The sum over `dim`, by default of all the elements. Integers and bools add up in int64."""
    is_whole = dim is None and dtype is None and type(input) is Tensor and not keepdim
    if is_whole and (array := raw_array(input)).ndim and array.dtype in p.REAL:
        return apply_to_floats(p.total, input, param=(*range(array.ndim),))
    x, axes = with_axes("sum", input, dim, dtype)
    if dtype_of(x := accumulable(x, dtype)).kind == "b":
        return any(x, dim, keepdim)
    return kept(p.total(x, param=axes), x, axes, keepdim)


@method
def sum_to_size(self: Tensor, *sizes: Any, size: Sequence[int] | None = None) -> Tensor:
    """The sum over the axes along which a tensor of the given shape would broadcast to this one."""
    shape = to_sizes("sum_to_size", sizes, size)
    pairs = zip(reversed(shape), reversed(self.shape), strict=False)
    if len(shape) > self.ndim or [wanted for wanted, own in pairs if wanted not in (1, own)]:
        raise RuntimeError(f"sum_to_size: size {shape} is not expandable to size {self.shape}")
    return self if shape == self.shape else p.sum_to(accumulable(self, None), shape)


@axis_method
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The mean over `dim`, by default of all the elements."""
    x, axes = with_axes("mean", input, dim, dtype)
    x, dtype = in_working_dtype("mean", x, or_complex=True)
    average = scaled(p.div, p.total(x, param=axes), count_of(x, axes))
    return kept(cast(average, dtype), x, axes, keepdim)


@axis_method
def prod(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The product over `dim`, by default of all the elements.

    It multiplies in order and divides nowhere, so every derivative is right at zeros.
    """
    x, axes = with_axes("prod", input, dim, dtype)
    x = accumulable(x, dtype)
    dtype, others = dtype_of(x), [axis for axis in range(x.ndim) if axis not in axes]
    count = count_of(x, axes)
    factors = x.permute(*others, *axes).reshape(*(x.shape[i] for i in others), count)
    factors = cast(factors, FLOAT32) if dtype == FLOAT16 else factors
    factors = cast(factors, INT64) if dtype == BOOL else factors
    if count > _FUSED_FACTORS:
        product = cumprod(factors, param=Walk(-1))[..., -1].clone()
    elif count:
        first, *rest = factors.unbind(-1)
        product = math.prod(rest, start=first.clone())
    else:
        product = p.total(factors, param=(len(others),)) + 1
    return kept(cast(product, dtype), x, axes, keepdim)


def _truth(operation: str, primitive: Primitive, input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    x, axes = with_axes(operation, input, dim)
    axes = () if is_empty_list(dim) else axes
    if count_of(x, axes):
        result = primitive(cast(x, BOOL), param=axes)
    else:
        result = p.eq(p.total(cast(cast(x, BOOL), INT64), param=axes), int(primitive is p.amax))
    return kept(result.byte() if x.dtype == "uint8" else result, x, axes, keepdim)


@axis_method
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether some element over `dim` is nonzero."""
    return _truth("any", p.amax, input, dim, keepdim)


@axis_method
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether every element over `dim` is nonzero."""
    return _truth("all", p.amin, input, dim, keepdim)


@axis_method
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """The number of nonzero elements over `dim`."""
    x, axes = with_axes("count_nonzero", input, dim)
    return sum(cast(x, BOOL), axes)


@axis_method
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The sum over `dim`, with NaN taken as zero."""
    x, axes = with_axes("nansum", input, dim)
    return sum(p.where(p.eq(x, x), x, False), axes, keepdim, dtype=dtype)


@axis_method
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The mean over `dim` of the elements that are not NaN."""
    x, axes = with_axes("nanmean", input, dim, dtype)
    x, dtype = in_working_dtype("nanmean", x, or_complex=True)
    return cast(nansum(x, axes, keepdim) / sum(p.eq(x, x), axes, keepdim), dtype)
