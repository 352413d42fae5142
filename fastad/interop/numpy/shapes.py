"""NumPy's functions that reshape, join, split and pick."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from fastad.common.dtypes import BOOL
from fastad.core.access import strided_view
from fastad.core.apply import cast
from fastad.core.arguments import ArrayTensor
from fastad.core.read import require
from fastad.core.tensor import Tensor, constant
from fastad.graph.primitives import basic as p
from fastad.interop.numpy.reductions import flat_if_none
from fastad.interop.numpy.table import (
    Unsupported,
    array,
    implement,
    implements,
    ints,
    only,
    positions,
    promoted,
    with_arrays,
)
from fastad.ops import joining
from fastad.ops.indexing import get_items
from fastad.ops.views import broadcast_tensors


@implements(np.reshape, is_view=True)
def _reshape(a: Tensor, shape: Any = None, order: str = "C", *, newshape: Any = None) -> Tensor:
    only("order", order, "C", "F")
    sizes = tuple(max(size, -1) for size in ints(newshape if shape is None else shape))
    return a.reshape(sizes) if order == "C" else a.T.reshape(sizes[::-1]).T


def _reshaping(function: Any) -> Callable[..., Tensor]:
    """For a function that only adds or drops axes of size one. NumPy finds the new shape."""
    return lambda a, *args, **kwargs: a.reshape(
        function(np.broadcast_to(0, a.shape), *args, **kwargs).shape
    )


def _at_least(function: Any) -> Callable[..., Any]:
    def each(*arys: Any) -> Any:
        results = tuple(_reshaping(function)(array(value)) for value in arys)
        return results if len(results) != 1 else results[0]

    return each


def _gathering(function: Any) -> Callable[..., Tensor]:
    """For a function that only moves elements. NumPy finds where, by moving their positions."""

    def gather(a: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        start = np.arange(a.numel()).reshape(a.shape)
        places = with_arrays(function, (start, *args), kwargs)
        return a.flatten()[constant(np.array(places))]

    return gather


def _parts(arrays: Any, dtype: Any = None) -> list[Tensor]:
    return promoted(*(array(part, dtype) for part in arrays))


@implements(np.concatenate, arrays=0)
def _concatenate(arrays: Any, axis: int | None = 0, *, dtype: Any = None) -> Tensor:
    parts = _parts(arrays, dtype)
    return joining.cat([part.flatten() for part in parts] if axis is None else parts, axis or 0)


def _stacking(join: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda tup, *, dtype=None: join(_parts(tup, dtype))


@implements(np.block, arrays=0)
def _block(arrays: Any) -> Tensor:
    def depth(nest: Any) -> int:
        return 1 + depth(nest[0]) if isinstance(nest, list) else 0

    def joined(nest: Any, level: int) -> Tensor:
        if depth(nest) != level:
            raise ValueError("block: the depths of the lists are mismatched")
        if not level:
            return array(nest)
        parts = [joined(part, level - 1) for part in nest]
        ndim = max(level, *(part.ndim for part in parts))
        return _concatenate([part[(None,) * (ndim - part.ndim)] for part in parts], -level)

    return joined(arrays, depth(arrays))


def _split(is_even: bool, ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    cuts = ints(indices_or_sections)
    if np.ndim(indices_or_sections):
        return list(ary.tensor_split(cuts, axis))
    if is_even and ary.shape[axis] % cuts[0]:
        raise ValueError("array split does not result in an equal division")
    return list(ary.tensor_split(cuts[0], axis))


def _splitting(axis: int) -> Callable[..., list[Tensor]]:
    """`hsplit` alone accepts a vector."""
    return lambda ary, indices_or_sections: _split(
        True, ary, indices_or_sections, 0 if axis == 1 == ary.ndim else axis
    )


@implements(np.take)
def _take(a: Tensor, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Tensor:
    only("mode", mode, "raise", "wrap", "clip")
    (a, axis), index = flat_if_none(a, axis), positions(indices)
    if mode != "raise":
        size = a.shape[axis]
        index = index.remainder(size) if mode == "wrap" else index.clamp(0, size - 1)
    return a[(*[slice(None)] * axis, index)]


@implements(np.take_along_axis)
def _take_along_axis(arr: Tensor, indices: Any, axis: int | None = -1) -> Tensor:
    (arr, axis), index = flat_if_none(arr, axis), positions(indices)
    return arr.take_along_dim(p.where(index < 0, index + arr.shape[axis], index), axis)


@implements(np.repeat)
def _repeat(a: Tensor, repeats: Any, axis: int | None = None) -> Tensor:
    a, axis = flat_if_none(a, axis)
    return a.repeat_interleave(repeats if type(repeats) is int else positions(repeats), axis)


@implements(np.roll, is_maker=True)
def _roll(a: Tensor, shift: Any, axis: Any = None) -> Tensor:
    if axis is None:
        return _roll(a.flatten(), shift, 0).reshape(a.shape)
    for steps, each in np.broadcast(ints(shift), ints(axis)):
        a = a.roll(int(steps), int(each))
    return a


@implements(np.pad)
def _pad(
    array: Tensor, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0
) -> Tensor:
    only("mode", mode, "constant", "edge", "reflect", "symmetric", "wrap")
    if mode != "constant":
        return _gathering(np.pad)(array, pad_width, mode)
    if isinstance(pad_width, dict):
        raise Unsupported("is not supported with a dict of widths")
    return _padded(array, pad_width, constant_values)


def _padded(a: Tensor, pad_width: Any, constant_values: Any) -> Tensor:
    widths = np.broadcast_to(pad_width, (a.ndim, 2))
    for axis, values in enumerate(array(constant_values, a.dtype).expand(a.ndim, 2)):
        if min(counts := ints(widths[axis])) < 0:
            raise ValueError("pad: widths can't be negative")
        before, after = (
            value.expand(*a.shape[:axis], count, *a.shape[axis + 1 :])
            for value, count in zip(values, counts, strict=True)
        )
        a = joining.cat([before, a, after], axis)
    return a


@implements(np.insert)
def _insert(arr: Tensor, obj: Any, values: Any, axis: int | None = None) -> Tensor:
    new = array(values, arr.dtype)
    old_places = np.arange(arr.numel()).reshape(arr.shape)
    new_places = arr.numel() + np.arange(new.numel()).reshape(new.shape)
    places = with_arrays(np.insert, (old_places, obj, new_places, axis), {})
    return joining.cat([arr.flatten(), new.flatten()])[constant(places)]


@implements(np.where, arrays=0, is_maker=True)
def _where(condition: Any, *choices: Any) -> Any:
    holds = cast(array(condition), BOOL)
    if len(choices) not in (0, 2):
        raise ValueError("either both or neither of x and y should be given")
    return p.where(holds, *promoted(*choices)) if choices else holds.nonzero(as_tuple=True)


@implements(np.select, arrays=0)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    result, *choices = promoted(default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = _where(condition, choice, result)
    return result


@implements(np.piecewise, is_maker=True)
def _piecewise(x: Tensor, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Tensor:
    """Each function sees only its own elements, as in NumPy, so their number is guarded."""
    is_single = not isinstance(condlist, list | tuple) and array(condlist).ndim <= x.ndim
    masks = [array(each, BOOL) for each in ([condlist] if is_single else condlist)]
    if len(funclist) == len(masks) + 1:
        masks.append(~joining.stack(masks).any(0))
    result = x.new_zeros(x.shape)
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece):
            result = p.where(mask, array(piece, x.dtype), result)
        elif len(chosen := x[mask]):
            value = array(piece(ArrayTensor(chosen), *args, **kw), x.dtype)
            result = result.masked_scatter(mask, value.expand(chosen.shape))
    return result


@implements(np.choose)
def _choose(a: Tensor, choices: Any) -> Tensor:
    index, *options = broadcast_tensors(positions(a), *_parts(choices))
    require(
        (index >= 0) & (index < len(options)), lambda: ValueError("invalid entry in choice array")
    )
    return joining.stack(options).take_along_dim(index[None], 0)[0]


@implements(np.compress, arrays=2)
def _compress(condition: Tensor, a: Tensor, axis: int | None = None) -> Tensor:
    if condition.ndim != 1:
        raise ValueError("compress: the condition must be a vector")
    return _take(a, condition.nonzero(as_tuple=True)[0], axis)


@implements(np.meshgrid, arrays=0)
def _meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy") -> tuple[Tensor, ...]:
    vectors = [array(each) for each in xi]
    dummies = np.meshgrid(
        *(np.empty(each.numel()) for each in vectors), sparse=True, indexing=indexing
    )  # type: ignore[call-overload]
    grids = [each.reshape(dummy.shape) for each, dummy in zip(vectors, dummies, strict=True)]
    return tuple(grids) if sparse else broadcast_tensors(*grids)


@implements(np.apply_along_axis, arrays=0)
def _apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Tensor:
    rows = (arr := array(arr)).movedim(axis := normalize_axis_index(axis, arr.ndim), -1)
    found = array(
        [func1d(ArrayTensor(row), *args, **kwargs) for row in rows.reshape(-1, rows.shape[-1])]
    )
    outer, inner = rows.ndim - 1, found.ndim - 1
    found = found.reshape((*rows.shape[:-1], *found.shape[1:]))
    return found.movedim(range(outer, outer + inner), range(axis, axis + inner))


def _flip(m: Tensor, axis: Any = None) -> Tensor:
    axes = normalize_axis_tuple(range(m.ndim) if axis is None else axis, m.ndim)
    steps = tuple(slice(None, None, -1 if each in axes else 1) for each in range(m.ndim))
    return get_items(m, steps, as_numpy=True)


def _rot90(m: Tensor, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    first, second = normalize_axis_tuple(axes, m.ndim)
    turned = _flip(m, [(), (second,), (first, second), (first,)][k % 4])
    return turned.transpose(first, second) if k % 2 else turned


def _rollaxis(a: Tensor, axis: int, start: int = 0) -> Tensor:
    """NumPy finds the order, by moving axes that each have their number as their size."""
    return a.permute(np.rollaxis(np.empty(range(a.ndim)), axis, start).shape)


def _sliding_window_view(x: Tensor, window_shape: Any, axis: Any = None) -> Tensor:
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    for each, size in zip(axes, ints(window_shape), strict=True):
        if not 0 < size <= x.shape[each]:
            raise ValueError("sliding_window_view: a window must fit, and not be empty")
        x = _windows(x.movedim(each, -1), size).movedim(-1, each)
    return x


def _windows(x: Tensor, size: int) -> Tensor:
    """A view with `x[..., i + j]` at `[..., i, j]`: repeats of `x`, cut into rows one longer."""
    *batch, length = x.shape
    every, count = tuple(map(range, batch)), length - size + 1
    steps = [
        (p.reshape, (*batch, (size + 1) * length)),
        (p.window, (*every, range(size * (length + 1)))),
        (p.reshape, (*batch, size, length + 1)),
        (p.window, (*every, range(size), range(count))),
    ]
    repeated = x.unsqueeze(-2).expand(*batch, size + 1, length)
    return strided_view(
        repeated, steps, lambda rows: sliding_window_view(rows[..., 0, :], count, -1)
    )


def _ravel(a: Tensor, order: str = "C") -> Tensor:
    only("order", order, "C", "F")
    return (a if order == "C" else a.T).ravel()


def _square(v: Tensor) -> Tensor:
    return v.expand(len(v), -1) if v.ndim == 1 else v


implement({
    np.transpose: lambda a, axes=None: a.T if axes is None else a.permute(ints(axes)),
    np.matrix_transpose: lambda x: x.mT,
    np.linalg.matrix_transpose: lambda x: x.mT,
    np.swapaxes: lambda a, axis1, axis2: a.transpose(axis1, axis2),
    np.moveaxis: lambda a, source, destination: a.movedim(source, destination),
    np.ravel: _ravel,
    np.squeeze: _reshaping(np.squeeze),
    np.expand_dims: _reshaping(np.expand_dims),
    np.broadcast_to: lambda array, shape: array.expand(ints(shape)),
    np.diagonal: lambda a, offset=0, axis1=0, axis2=1: a.diagonal(offset, axis1, axis2),
    np.linalg.diagonal: lambda x, *, offset=0: x.diagonal(offset, -2, -1),
    np.real_if_close: lambda a, tol=100: a,
    np.split: partial(_split, True),
    np.array_split: partial(_split, False),
    np.vsplit: _splitting(0),
    np.hsplit: _splitting(1),
    np.dsplit: _splitting(2),
    np.unstack: lambda x, *, axis=0: tuple(
        each if each.ndim else each.clone() for each in x.unbind(axis)
    ),
    np.flip: _flip,
    np.flipud: lambda m: _flip(m, 0),
    np.fliplr: lambda m: _flip(m, 1),
    np.rot90: _rot90,
    np.rollaxis: _rollaxis,
    np.diag: lambda v, k=0: v.diagonal(k) if v.ndim == 2 else v.diag(k),
    sliding_window_view: _sliding_window_view,
}, is_view=True)  # fmt: skip
implement({
    **{each: _at_least(each) for each in (np.atleast_1d, np.atleast_2d, np.atleast_3d)},
    np.broadcast_arrays: lambda *args: broadcast_tensors(*map(array, args)),
}, arrays=0, is_view=True)  # fmt: skip
implement({
    np.stack: lambda arrays, axis=0, *, dtype=None: joining.stack(_parts(arrays, dtype), axis),
    np.hstack: _stacking(joining.hstack),
    np.vstack: _stacking(joining.vstack),
    np.dstack: _stacking(joining.dstack),
    np.column_stack: _stacking(joining.column_stack),
    np.append: lambda arr, values, axis=None: _concatenate((arr, values), axis),
    np.extract: lambda condition, arr: _compress(array(condition).flatten(), array(arr)),
}, arrays=0)  # fmt: skip
implement({
    np.tile: lambda A, reps: A.tile(ints(reps)),
    np.diagflat: lambda v, k=0: v.flatten().diag(k),
    np.tril: lambda m, k=0: _square(m).tril(k),
    np.triu: lambda m, k=0: _square(m).triu(k),
    np.delete: _gathering(np.delete),
    np.resize: _gathering(np.resize),
}, is_maker=True)  # fmt: skip
