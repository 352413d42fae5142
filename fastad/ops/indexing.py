"""`tensor[index]`, read and written.

As in torch, integers, slices and None are applied first, as a view. Tensors of positions and
masks then pick rows from that view, with their axes flattened into one.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastad.common.dtypes import BOOL, INEXACT, INT64
from fastad.core.access import are_same_slice, dtype_of, shape_of, stands_for_number, strided_view
from fastad.core.apply import broadcast_shapes, cast
from fastad.core.batched import levels_of
from fastad.core.devices import moved
from fastad.core.promotion import Operand
from fastad.core.read import peek
from fastad.core.rows_in_place import to_overwrite
from fastad.core.tensor import StandIn, Tensor, constant, method
from fastad.core.write import Origin, write
from fastad.graph.primitives import basic as p
from fastad.graph.tasks import Shape
from fastad.ops.conversion import as_tensor
from fastad.ops.lookup import checked_index, replace_rows, take_on, true_positions
from fastad.ops.views import out_of_bounds
from fastad.ops.writing import assign, fitted


class _Pick(NamedTuple):
    """Positions on one axis of a view, or a mask over the axes from that one on."""

    axis: int
    tensor: Tensor

    @property
    def is_mask(self) -> bool:
        return self.tensor.dtype == BOOL

    @property
    def axes(self) -> range:
        return range(self.axis, self.axis + (self.tensor.ndim if self.is_mask else 1))


def _normalised(item: Any) -> Any:
    if item is None or item is ... or type(item) in (int, slice):
        return item
    if type(item) is Tensor and dtype_of(item) is INT64 and not stands_for_number(item):
        return item
    if isinstance(item, bool | np.bool):
        return constant(np.array(item))
    if isinstance(item, Tensor | np.ndarray | Sequence) and not isinstance(item, str):
        dtype = INT64 if getattr(item, "dtype", None) in _WIDE_UNSIGNED else None
        index = as_tensor(item, dtype, getattr(item, "device", "cpu"))
        if index.dtype == "uint8" and isinstance(item, Tensor) and not isinstance(item, StandIn):
            return cast(index, BOOL)  # as in torch
        if index.dtype.kind in INEXACT and (index.numel() or not isinstance(item, Sequence)):
            raise IndexError(
                f"index: tensors used as indices must be integer or bool, not {index.dtype}"
            )
        return index if index.dtype == BOOL else cast(index, INT64)
    try:
        return operator.index(item)
    except TypeError:
        raise IndexError(
            "index: only integers, slices, `...`, None and integer or bool tensors are valid "
            f"indices, not {type(item).__name__}"
        ) from None


_WIDE_UNSIGNED = tuple(map(np.dtype, ("uint16", "uint32", "uint64")))


def _axes_used(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype == BOOL:
        return item.ndim
    return 0 if item is None or item is ... else 1


def _spelled_out(index: Any, ndim: int) -> list[Any]:
    items = [_normalised(item) for item in (index if isinstance(index, tuple) else (index,))]
    if (spare := ndim - sum(map(_axes_used, items))) < 0:
        raise IndexError(f"index: too many indices for a tensor of dimension {ndim}")
    ellipses = [position for position, item in enumerate(items) if item is ...]
    if len(ellipses) > 1:
        raise IndexError("index: an index can only have a single ellipsis (`...`)")
    at = ellipses[0] if ellipses else len(items)
    return [*items[:at], *[slice(None)] * spare, *items[at + 1 :]]


def _apply_basic(source: Tensor, index: Any, reverses: bool = False) -> tuple[Tensor, list[_Pick]]:
    sizes = source.shape
    window: list[int | range] = []
    shape: list[int] = []
    picks = []
    for item in _spelled_out(index, len(sizes)):
        axis = len(window)
        if isinstance(item, int):
            if not -sizes[axis] <= item < sizes[axis]:
                raise IndexError(out_of_bounds("index", item, axis, sizes[axis]))
            window.append(item % sizes[axis])
        elif isinstance(item, slice):
            if (part := range(sizes[axis])[item]).step < 0:
                if not reverses:
                    raise ValueError("index: a slice's step must be greater than zero; use flip")
                part = part or range(0)
            window.append(part)
            shape.append(len(part))
        elif item is None:
            shape.append(1)
        else:
            covered = sizes[axis : axis + _axes_used(item)]
            item = moved(item, source.device)  # as in torch, an index may come from the CPU
            if item.dtype != BOOL:
                item = checked_index("index", item, axis, sizes[axis])
            elif item.shape != covered:
                raise IndexError(
                    f"index: the shape of the mask {item.shape} at dimension {axis} does not "
                    f"match the shape of the indexed tensor {sizes}"
                )
            picks.append(_Pick(len(shape), item if covered else item.reshape(1)))
            window.extend(map(range, covered))
            shape.extend(covered or (1,))
    view = p.window(source, param=tuple(window))
    if len(shape) != view.ndim:
        view = p.reshape(view, param=tuple(shape))
    return view, picks


def _on_first_axis(source: Tensor, index: Any) -> Tensor | None:
    """The view for the commonest indices: an int in range, or a slice without a step."""
    if type(index) is int and (sizes := shape_of(source)) and -sizes[0] <= index < sizes[0]:
        return p.window(source, param=(index % sizes[0], *map(range, sizes[1:])))
    if type(index) is slice and index.step is None and (sizes := shape_of(source)):
        return p.window(source, param=(range(sizes[0])[index], *map(range, sizes[1:])))
    return None


def _apply_scalar_picks(view: Tensor, picks: list[_Pick]) -> tuple[Tensor, list[_Pick]]:
    """An integer tensor without axes gives a view, as an int does, but stays live on a tape."""
    remaining, dropped = [], 0
    for axis, index in picks:
        if index.ndim or levels_of([index]):  # no view has another position for each example
            remaining.append(_Pick(axis - dropped, index))
            continue
        axis, at = axis - dropped, peek(index).item()
        row = operator.itemgetter((..., slice(at, at + 1), *[slice(None)] * (view.ndim - axis - 1)))
        view = strided_view(view, [(p.take, axis)], row, index.reshape(1)).squeeze(axis)
        dropped += 1
    return view, remaining


class _Rows(NamedTuple):
    """A view as a table, and the positions that its picks select on one axis."""

    view: Tensor  # with the picked axes side by side
    table: Tensor  # the same, with those flattened into `axis`
    axis: int
    positions: Tensor

    def shape(self, picked: Shape) -> Shape:
        return (*self.table.shape[: self.axis], *picked, *self.table.shape[self.axis + 1 :])


def _rows(view: Tensor, picks: list[_Pick]) -> _Rows:
    indices = [true_positions(pick.tensor) if pick.is_mask else pick.tensor for pick in picks]
    try:
        broadcast_shapes("index", *(index.shape for index in indices))
    except RuntimeError as error:
        raise IndexError(f"shape mismatch in {error}") from None
    positions = indices[0]
    for pick, index in zip(picks[1:], indices[1:], strict=True):
        positions = positions * math.prod(view.shape[axis] for axis in pick.axes) + index
    axes = [axis for pick in picks for axis in pick.axes]
    if axes[-1] - axes[0] >= len(axes):  # picks that are apart leave their result first
        view = p.permute(view, param=(*axes, *(i for i in range(view.ndim) if i not in axes)))
        axes = list(range(len(axes)))
    first, stop, shape = axes[0], axes[-1] + 1, view.shape
    table = p.reshape(view, param=(*shape[:first], math.prod(shape[first:stop]), *shape[stop:]))
    return _Rows(view, table, first, positions)


@method
def __getitem__(self: Tensor, index: Any) -> Tensor:
    return get_items(self, index)


@method
def __setitem__(self: Tensor, index: Any, value: Operand | Sequence[Any]) -> None:
    set_items(self, index, as_tensor(value, self.dtype) if isinstance(value, Sequence) else value)


def get_items(source: Tensor, index: Any, as_numpy: bool = False) -> Tensor:
    """`source[index]`. With `as_numpy`, a slice may have a negative step."""
    if (view := _on_first_axis(source, index)) is not None:
        return view
    if type(index) is Tensor and index.ndim and source.ndim and dtype_of(index) is INT64:
        index = moved(index, source.device)
        return take_on(source, 0, checked_index("index", index, 0, shape_of(source)[0]))
    view, picks = _apply_scalar_picks(*_apply_basic(source, index, as_numpy))
    if not picks:
        return view
    rows = _rows(view, picks)
    found = take_on(rows.table, rows.axis, rows.positions)
    if not rows.positions.ndim:  # without `vmap`, this would be a view
        shape = found.shape
        Origin(found, view, lambda new: _put(view, picks, new.reshape(shape), replace_rows))
    return found


def set_items(target: Tensor, index: Any, value: Operand, as_numpy: bool = False) -> None:
    """`target[index] = value`. With `as_numpy`, of several writes to one place the last counts."""
    picks: list[_Pick] = []
    if (view := _on_first_axis(target, index)) is None:
        view, picks = _apply_scalar_picks(*_apply_basic(target, index, as_numpy))
    if picks:
        may_repeat = as_numpy and not all(pick.is_mask for pick in picks)
        _put(view, picks, value, _put_last if may_repeat else replace_rows)
    elif not _is_same_view(view, value):
        assign("setitem", view, value)


def _put(view: Tensor, picks: list[_Pick], value: Operand, put: Callable[..., Tensor]) -> None:
    write("setitem", *_replaced("setitem", to_overwrite(view), picks, value, put), True)


def _put_last(table: Tensor, positions: Tensor, value: Tensor, param: int) -> Tensor:
    """`put`, in which a value that a later one overwrites has no gradient."""
    if value.requires_grad and len(positions) > 1:
        turns = moved(constant(np.arange(len(positions))), positions.device)
        if len(positions) ** 2 < table.shape[param]:  # a small write must not cost the whole table
            is_last = ~((positions[:, None] == positions) & (turns[:, None] < turns)).any(1)
        else:
            latest = p.put(positions.new_zeros(table.shape[param]), positions, turns, param=0)
            is_last = p.take(latest, positions, param=0) == turns
        value = p.where(is_last.reshape(-1, *[1] * (value.ndim - 1 - param)), value, value.detach())
    return replace_rows(table, positions, value, param=param)


def _replaced(
    operation: str, view: Tensor, picks: list[_Pick], value: Any, put: Callable[..., Tensor]
) -> tuple[Tensor, Tensor]:
    """The view, perhaps with its axes in another order, and its new value in that order."""
    if put is replace_rows and len(picks) == 1 and picks[0].is_mask and not np.ndim(value):
        # This needs no count of the mask, so one tape serves every mask.
        ((_, mask),), trailing = picks, view.ndim - picks[0].axes.stop
        mask = mask.reshape(mask.shape + (1,) * trailing)
        return view, p.where(mask, fitted(operation, value, view, ()), view)
    rows = _rows(view, picks)
    positions = p.reshape(rows.positions, param=(rows.positions.numel(),))
    value = fitted(operation, value, view, rows.shape(rows.positions.shape))
    value = p.reshape(value, param=rows.shape(positions.shape))
    table = put(rows.table, positions, value, param=rows.axis)
    return rows.view, p.reshape(table, param=rows.view.shape)


def with_picked(
    operation: str, x: Tensor, indices: Any, value: Tensor, put: Callable[..., Tensor]
) -> Tensor:
    """A copy of `x`, with `value` put where tensors that index its leading axes say."""
    return _replaced(operation, *_apply_basic(x, indices), value, put)[1].reshape(x.shape)


def _is_same_view(view: Tensor, value: Any) -> bool:
    """`x[i] += y` writes to the view `x[i]`, and then assigns that view to itself."""
    return isinstance(value, Tensor) and are_same_slice(view, value)
