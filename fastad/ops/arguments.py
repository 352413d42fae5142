"""Reading the arguments that many operations share: axes and sizes."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from fastad.common.symbols import Symbol
from fastad.graph.tasks import Shape

Dims = int | Sequence[int] | None
_SEQUENCES = tuple, Sequence  # the first is far quicker to test for


def is_empty_list(value: Any) -> bool:
    """Comparing with `()` would not do, since NumPy's integers compare element by element."""
    return isinstance(value, Sequence) and not value


def to_int(operation: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{operation}: expected an integer, not {value!r}") from None


def to_axis(operation: str, dim: Any, ndim: int) -> int:
    """As in torch, a tensor without axes accepts 0 and -1."""
    if isinstance(dim, bool):
        raise TypeError(f"{operation}: expected an integer dimension, not {dim}")
    dim, count = to_int(operation, dim), max(ndim, 1)
    if not -count <= dim < count:
        raise IndexError(
            f"{operation}: dimension out of range (expected to be in range of "
            f"[{-count}, {count - 1}], but got {dim})"
        )
    return dim % count


def to_axes(operation: str, dims: Dims, ndim: int) -> tuple[int, ...]:
    """Sorted axes. None or an empty sequence means all of them."""
    if dims is None:
        return tuple(range(ndim))
    if type(dims) is int and -ndim <= dims < ndim:
        return (dims % ndim,)
    listed = dims if isinstance(dims, Sequence) else (dims,)
    axes = sorted(to_axis(operation, dim, ndim) for dim in listed)
    if len(set(axes)) < len(axes):
        raise RuntimeError(f"{operation}: a dimension appears multiple times in {dims}")
    return tuple(axes) if axes and ndim else tuple(range(ndim))


def to_ints(operation: str, values: tuple[Any, ...], keyword: Any = None) -> Shape:
    """The integers of `f(2, 3)`, `f((2, 3))` or `f(keyword=(2, 3))`."""
    values = values if keyword is None else (*values, keyword)
    if len(values) == 1 and type(values[0]) is not int and isinstance(values[0], _SEQUENCES):
        values = tuple(values[0])
    return tuple([to_int(operation, value) for value in values])


def to_sizes(operation: str, values: tuple[Any, ...], keyword: Any = None) -> Shape:
    if min(sizes := to_ints(operation, values, keyword), default=0) < 0:
        raise RuntimeError(f"{operation}: sizes must be non-negative, but got {sizes}")
    return sizes


def to_shape(operation: str, sizes: tuple[Any, ...], keyword: Any = None) -> Shape:
    shape = to_sizes(operation, sizes, keyword)
    if math.prod(shape) >= 1 << 60:  # NumPy could not even count the bytes
        raise MemoryError(f"{operation}: no memory can hold a tensor of shape {shape}")
    return shape


def memory_order(operation: str, memory_format: Any) -> str:
    """NumPy's name for a memory format."""
    if memory_format not in (None, Symbol.preserve_format, Symbol.contiguous_format):
        raise NotImplementedError(
            f"{operation}: memory format {memory_format} is not supported; use contiguous_format "
            "or preserve_format"
        )
    return "C" if memory_format is Symbol.contiguous_format else "K"
