"""NumPy's functions that make arrays and write to them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastad.core.access import dtype_of
from fastad.core.apply import cast
from fastad.core.tensor import Tensor, constant, undressed
from fastad.graph.primitives import basic as p
from fastad.interop.numpy.table import (
    FUNCTIONS,
    Unsupported,
    array,
    implement,
    implements,
    ints,
    is_scalar,
    only,
    positions,
    promoted,
    supported,
    unsigned_dtype,
)
from fastad.ops.indexing import set_items


def _filled(a: Tensor, value: Any, dtype: Any, order: Any, shape: Any) -> Tensor:
    only("order", order, "K", "C", "A", "F")
    filler = array(value, a.dtype if dtype is None else dtype)
    made = a.new_zeros(a.shape if shape is None else ints(shape), dtype=filler.dtype)
    # Under vmap, `made` has room for each example.
    made = p.where(made == 0, filler.expand(made.shape), made)
    return _copy(made, "F") if order == "F" else made


def _like(value: int) -> Callable[..., Tensor]:
    return lambda a, dtype=None, order="K", *, shape=None: _filled(a, value, dtype, order, shape)


def _new(value: int) -> Callable[..., Tensor]:
    return lambda like, shape, dtype=None, order="C": _filled(
        like, value, np.dtype(dtype), order, shape
    )


def _eye(like: Tensor, rows: int, columns: int | None, k: int, dtype: Any) -> Tensor:
    ones = constant(np.eye(rows, columns, k))
    return _filled(like, ones, np.dtype(dtype), "C", ones.shape)


def _copy(a: Tensor, order: str = "K") -> Tensor:
    only("order", order, "K", "C", "A", "F")
    return p.clone(a.T, param="C").T if order == "F" else p.clone(a, param=order)


def _array(
    like: Tensor,
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
) -> Tensor:
    made = array(object, dtype)
    if copy:
        made = _copy(made, order or "K")
    elif order in ("C", "F"):
        made = made.contiguous() if order == "C" else made.T.contiguous().T
    return made[(None,) * (ndmin - made.ndim)]


def _asarray(
    like: Tensor, a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None
) -> Any:
    return _array(like, a, dtype, copy=copy, order=order)


def writable(target: Any) -> Tensor:
    if not isinstance(target, Tensor):
        raise Unsupported(
            "cannot write to a NumPy array",
            "Make the array with fastad.numpy's zeros or array, or np.zeros(shape, like=x); or "
            "write `a = a + b` for `a += b`, and return the result",
        )
    if is_scalar(target):
        raise TypeError("an element or a sum of an array is a scalar, which cannot be written to")
    if (dtype := unsigned_dtype(target)) is not None:
        raise TypeError(f"an argument of dtype {dtype} cannot be written to; pass x.astype(int)")
    return undressed(target)


@implements(np.copyto, arrays=0)
def copy_to(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target = writable(dst)
    value = promoted(src, dst)[0]
    if not np.can_cast(dtype_of(value), dtype_of(target), casting):
        raise TypeError(f"cannot cast from {value.dtype} to {target.dtype} by the rule {casting!r}")
    value = cast(value, dtype_of(target))
    target.copy_(value if where is True else p.where(array(where), value, target))


@implements(np.fill_diagonal, arrays=0)
def _fill_diagonal(a: Any, val: Any) -> None:
    steps = np.arange(min(writable(a).shape))
    values = array(val, a.dtype).flatten()
    array(a)[(constant(steps),) * a.ndim] = values[constant(steps % len(values))]


@implements(np.put, arrays=0)
def _put(a: Any, ind: Any, v: Any) -> None:
    """Values that are too few are repeated."""
    target, places = writable(a), positions(ind).flatten()
    flat, values = target.flatten().clone(), array(v, target.dtype).flatten()
    if len(values):
        set_items(flat, places, values[constant(np.arange(len(places)) % len(values))], True)
        target.copy_(flat.reshape(target.shape))


@implements(np.putmask, arrays=0)
def _putmask(a: Any, mask: Any, values: Any) -> None:
    target = writable(a)
    repeated = FUNCTIONS[np.resize](array(values, target.dtype), target.shape)
    target.copy_(p.where(array(mask, bool).reshape(target.shape), repeated, target))


@implements(np.put_along_axis, arrays=0)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    places = constant(np.arange(writable(arr).numel()).reshape(arr.shape))
    picked = FUNCTIONS[np.take_along_axis](places, indices, axis)
    _put(arr, picked, array(values, arr.dtype).expand(picked.shape))


implement({
    np.copy: _copy,
    np.zeros_like: _like(0), np.ones_like: _like(1), np.empty_like: _like(0),
    np.full_like: lambda a, fill_value, dtype=None, order="K", *, shape=None: _filled(
        a, fill_value, dtype, order, shape
    ),
    np.zeros: _new(0), np.ones: _new(1), np.empty: _new(0),
    np.full: lambda like, shape, fill_value, dtype=None, order="C": _filled(
        like, fill_value, array(fill_value, dtype).dtype, order, shape
    ),
    np.eye: lambda like, N, M=None, k=0, dtype=None: _eye(like, N, M, k, dtype),
    np.identity: lambda like, n, dtype=None: _eye(like, n, n, 0, dtype),
}, is_maker=True)  # fmt: skip


implement({
    np.array: _array, np.asarray: _asarray, np.asanyarray: _asarray,
    np.ascontiguousarray: lambda like, a, dtype=None: _array(
        like, a, dtype, copy=None, order="C", ndmin=1
    ),
}, is_view=True, is_maker=True)  # fmt: skip


@implements(np.astype, is_view=True, is_typed=True)
def _astype(x: Tensor, dtype: Any, *, copy: bool = True) -> Tensor:
    return x.to(dtype=supported(dtype), copy=copy)
