"""What NumPy works out on the CPU: the shape and dtype of a result, and strides in elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastad.common.dtypes import BOOL, INT64, complex_dtype, real_dtype
from fastad.graph.primitives import basic as p
from fastad.graph.primitives import convolution, scans
from fastad.graph.primitives.complexes import join, magnitude
from fastad.graph.primitives.primitive import Family, Primitive
from fastad.graph.tasks import Shape

_SCANS = (scans.cumsum, scans.cumprod, scans.cummax, scans.cummin, scans.recurrence)


def element_strides(shape: Shape, dtype: np.dtype, strides: Shape) -> Shape:
    """Strides in elements for `strides` in bytes, and zero along axes of only one element."""
    pairs = zip(shape, strides, strict=True)
    return tuple([stride // dtype.itemsize if size > 1 else 0 for size, stride in pairs])


def real_strides(shape: Shape, dtype: np.dtype, strides: Shape) -> Shape:
    """`element_strides` as a program sees them, to which a complex number is an axis of two."""
    own = element_strides(shape, real_dtype(dtype), strides)
    return (*own, 1) if dtype.kind == "c" else own


def result_dtype(primitive: Primitive, dtypes: Sequence[np.dtype], param: Any) -> np.dtype:
    if primitive in p.COMPARISONS:
        return BOOL
    if primitive in (join, magnitude):
        return (complex_dtype if primitive is join else real_dtype)(dtypes[0])
    if primitive is p.cast:
        return np.dtype(param)
    return INT64 if primitive is p.nonzero else dtypes[1 if primitive is p.where else 0]


def result_shape(primitive: Primitive, shapes: Sequence[Shape], param: Any) -> Shape | None:
    """The result's shape, or None for a routine that only its NumPy function knows about."""
    first, last = shapes[0], shapes[-1]
    if primitive.family is Family.ELEMENTWISE:
        return np.broadcast_shapes(*shapes)
    if primitive.family is Family.REDUCTION:
        if primitive is not p.total and not all(first[axis] for axis in param):
            raise ValueError(f"{primitive.name}: an axis of size zero has no largest or smallest")
        return tuple(size for axis, size in enumerate(first) if axis not in param)
    if primitive is p.matmul:
        if (*first[:-2], first[-1]) != last[:-1]:
            raise ValueError(f"matmul: shapes {first} and {last} cannot be multiplied")
        return (*first[:-1], last[-1])
    if primitive is p.take:
        return (*first[:param], *last, *first[param + 1 :])
    if primitive is p.nonzero:
        return (param,)
    if primitive is p.assemble:
        return param[0]
    if primitive in (p.update, p.put, p.put_add):
        return first
    if primitive.name in convolution.ROLES:
        return _of_convolution(primitive, first, last, param)
    return last if primitive in _SCANS else None


def _of_convolution(primitive: Primitive, a: Shape, b: Shape, axes: convolution.Slidings) -> Shape:
    samples, taps = a[: -len(axes) - 1], math.prod(axis.taps for axis in axes)
    if primitive is convolution.convolve:
        return (*samples, *(axis.positions for axis in axes), b[-1])
    if primitive is convolution.spread:
        return (*samples, *(axis.size for axis in axes), b[-1] // taps)
    return (*samples[:-1], taps * a[-1], b[-1])
