"""The NumPy functions of those primitives that NumPy has no single call for."""

import math
import sys
from typing import Any

import numpy as np

from fastad.common.dtypes import COMPLEX64, FLOAT32, FLOAT64, INT64
from fastad.graph.primitives.primitive import Window

Array = np.ndarray

# A float32 sum of more terms than this is accumulated in float64.
LONG_SUM = 256
_MANY_CHOICES = 4096  # from which masking bits is faster than NumPy's branch for each
_FEW_DRAWS, _FULL = 128, 2**64 - 1
_MANY, _TOO_MANY = 1 << 30, 1 << 36  # elements: a second's work, and a minute's
with np.errstate(invalid="ignore"):  # x86 gives the lowest int64, but Arm saturates
    _NUMPY_SATURATES = np.array(np.inf).astype(INT64) > 0


def cast(a: Array, dtype: np.dtype) -> Array:
    """`a` in `dtype`. A float becomes an int64, the lowest if it is out of range, which wraps."""
    if a.dtype.char == "e" or dtype.char == "e":  # float16
        a = a.astype(FLOAT32, copy=False)
    if a.dtype.kind == "f" and dtype.kind in "iu":
        a = (np.where(abs(a) < 2.0**63, a, -(2.0**63)) if _NUMPY_SATURATES else a).astype(INT64)
    return a.astype(dtype)


def sign(a: Array) -> Array:
    return np.subtract(a > 0, a < 0, dtype=a.dtype)


def relu(a: Array) -> Array:
    return np.maximum(a, 0) + 0


def sigmoid(a: Array) -> Array:
    small = np.exp(-np.abs(a))
    return np.maximum(small, a >= 0) / (1 + small)


def softplus(a: Array) -> Array:
    return np.maximum(a, 0) + np.log1p(np.exp(-np.abs(a)))


def power(a: Array, b: Any) -> Array:
    if a.dtype.kind != "f":
        inverse = np.where(np.abs(a) == 1, np.power(a, b & 1), 0)
        return np.where(b < 0, inverse, np.power(a, np.maximum(b, 0)))
    if not getattr(b, "ndim", 0) and (shortcut := POWER_SHORTCUTS.get(float(b))):
        return shortcut(a, np.multiply, np.divide, np.sqrt, a.dtype.type(1))
    return np.power(a, b)


# Shared with `simplify`, so that eager and replay agree. A square root is what torch takes too.
POWER_SHORTCUTS: dict[float, Any] = {
    2.0: lambda a, mul, div, sqrt, one: mul(a, a),
    3.0: lambda a, mul, div, sqrt, one: mul(mul(a, a), a),
    4.0: lambda a, mul, div, sqrt, one: mul(square := mul(a, a), square),
    1.0: lambda a, mul, div, sqrt, one: mul(a, one),
    0.5: lambda a, mul, div, sqrt, one: sqrt(a),
    -0.5: lambda a, mul, div, sqrt, one: div(one, sqrt(a)),
    -1.0: lambda a, mul, div, sqrt, one: div(one, a),
    -2.0: lambda a, mul, div, sqrt, one: div(one, mul(a, a)),
}


def quotient(a: Array, b: Array) -> Array:
    return np.floor_divide(a - np.fmod(a, b), b)


def where(condition: Array | bool, a: Any, b: Any) -> Array:
    condition = np.asarray(condition)
    if (
        condition.size < _MANY_CHOICES
        or condition.dtype.kind != "b"
        or not condition.flags.c_contiguous
        or (dtype := np.result_type(a, b)).itemsize > INT64.itemsize
    ):
        return np.where(condition, a, b)
    a, b = (np.asarray(each, dtype).view(f"i{dtype.itemsize}") for each in (a, b))
    chosen = np.negative(condition, dtype=a.dtype) & (a ^ b)
    return np.bitwise_xor(chosen, b, out=chosen).view(dtype)


def zero_wins(a: Array, b: Array) -> Array:
    product = np.multiply(a, b)
    is_zero = np.equal(a, 0)
    return where(is_zero, a, product) if np.count_nonzero(is_zero) else product


def philox(key: Array, counter: Array) -> Array:
    """Half a block of Philox4x32-10 (Salmon and others, 2011)."""
    key, counter = np.asarray(key), np.asarray(counter, INT64)
    if key.ndim or counter.size > _FEW_DRAWS:
        return _philox(key.astype(np.uint64), counter.astype(np.uint64), np.uint64(1)).astype(INT64)
    # One long int, with a lane of 64 bits for each, takes far less time than a short array.
    lanes, ones = (
        int.from_bytes(counter.tobytes(), sys.byteorder),
        (1 << 64 * counter.size) // _FULL,
    )
    bits = _philox(int(key) % 2**64 * ones, lanes, ones).to_bytes(counter.nbytes, sys.byteorder)
    return np.ndarray(counter.shape, INT64, bits).copy()


def _philox(key: Any, counter: Any, ones: Any) -> Any:
    """The high half of a lane may hold leftovers, which never reach a low half."""
    low, step0, step1 = 0xFFFFFFFF * ones, 0x9E3779B9 * ones, 0xBB67AE85 * ones
    k0, k1 = key & low, key >> 32 & low
    c0, c1, c2, c3 = counter, counter >> 32, 0 * ones, 0 * ones
    for _ in range(10):
        first, second = (c0 & low) * 0xD2511F53, (c2 & low) * 0xCD9E8D57
        c0, c1, c2, c3 = second >> 32 ^ c1 ^ k0, second, first >> 32 ^ c3 ^ k1, first
        k0, k1 = k0 + step0, k1 + step1
    return c0 & low | (c1 & low) << 32


def _check_expanded(a: Array) -> None:
    """Refuse an expanded view that could not be copied, which NumPy would reduce for hours."""
    if 0 in a.strides:
        if a.size >= _TOO_MANY:  # some systems grant any amount until it is written to
            raise MemoryError(f"no memory can hold a tensor of shape {a.shape}")
        np.empty(a.shape, a.dtype)


def extreme(choose: np.ufunc, a: Array, axes: tuple[int, ...]) -> Array:
    if a.size >= _MANY:
        _check_expanded(a)
    return choose.reduce(a, axes)


def total(a: Array, axes: tuple[int, ...]) -> Array:
    if a.size >= _MANY:
        _check_expanded(a)
    if a.size > LONG_SUM and a.dtype in (FLOAT32, COMPLEX64):
        # NumPy sums pairwise only along a contiguous axis.
        pairwise = a.flags.c_contiguous and axes == tuple(range(a.ndim - len(axes), a.ndim))
        if not pairwise and math.prod([a.shape[i] for i in axes]) > LONG_SUM:
            return np.add.reduce(a, axes, np.promote_types(a.dtype, FLOAT64)).astype(a.dtype)
    return np.add.reduce(a, axes, a.dtype)


def expand(a: Array, shape: tuple[int, ...]) -> Array:
    # Several times faster than `broadcast_to`, and the derivative of every sum comes here.
    if not a.ndim:
        return np.ndarray(shape, a.dtype, a, 0, (0,) * len(shape))
    if not a.flags.c_contiguous or not a.size:
        return np.broadcast_to(a, shape)
    strides = [stride if size > 1 else 0 for size, stride in zip(a.shape, a.strides, strict=True)]
    return np.ndarray(shape, a.dtype, a, 0, [0] * (len(shape) - a.ndim) + strides)


def numpy_index(window: Window) -> tuple[Any, ...]:
    index = [
        slice(part.start, part.stop if part.stop >= 0 else None, part.step)
        if isinstance(part, range)
        else part
        for part in window
    ]
    return (*index, ...)  # the ellipsis makes even a single element a view


def assemble(*arguments: Any) -> Array:
    *pieces, (shape, windows, disjoint) = arguments
    whole = np.zeros(shape, pieces[0].dtype)
    for piece, window in zip(pieces, windows, strict=True):
        if disjoint:
            whole[numpy_index(window)] = piece
        else:
            whole[numpy_index(window)] += piece
    return whole


def update(base: Array, value: Array, window: Window) -> Array:
    result = base.copy()
    result[numpy_index(window)] = value
    return result


def on_axis(index: Array, axis: int) -> Any:
    return (slice(None),) * axis + (index,)


def take(table: Array, index: Array, axis: int) -> Array:
    if table.flags.c_contiguous:
        return table.take(index, axis)
    return np.ascontiguousarray(table[on_axis(index, axis)])  # `take` would copy the whole table


def put(table: Array, index: Array, values: Array, axis: int) -> Array:
    result = table.copy()
    result[on_axis(index, axis)] = values
    return result


def put_add(table: Array, index: Array, values: Array, axis: int) -> Array:
    result = table.copy()
    np.add.at(result, on_axis(index, axis), values)
    return result
