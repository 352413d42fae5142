"""The one door for mutation. To autograd, a write to a view is a new value of its base."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastad.core.batched import shared_edge, spread
from fastad.core.conjugates import Conjugate
from fastad.core.devices import moved
from fastad.core.mode import mode, recorders, switched, tell_other_threads
from fastad.core.node import Leaf, Node, view_node
from fastad.core.repeats import as_write_to_parent, is_repeating_view, repeats_error
from fastad.core.rows_in_place import PendingRows
from fastad.core.storage import Storage, Unversioned
from fastad.core.tensor import Tensor, wrap
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.complexes import with_part


class Origin:
    """Where a copy was taken from, if it stands for a view. A write to it is passed on by `put`.

    No view has another position for each example, so under `vmap` `x[i]` is such a copy.
    """

    def __init__(self, copy: Tensor, source: Tensor, put: Callable[[Tensor], None]) -> None:
        self._source, self._put, self._writes = source._storage, put, source._storage.clock.writes
        copy._storage.lineage()[-1].origin = self

    def check(self, operation: str, copy: Storage) -> None:
        what = f"{operation}: under vmap, `x[i]` with each example's own `i` cannot be written to"
        if not set(self._source.levels).issuperset(copy.levels):
            raise RuntimeError(
                f"{what} if the examples share `x`; make `x` with new_zeros or zeros_like of a "
                "batched tensor, or write to `x[i].clone()`"
            )
        if self._source.clock.writes != self._writes:
            raise RuntimeError(f"{what} once `x` has changed; write `x[i, j] = v`")

    def pass_on(self, target: Tensor, copy: Storage) -> None:
        base = target._root()
        has_history = base._storage is copy  # rather than being a detached alias
        with switched(grad_enabled=mode.grad_enabled and has_history):
            self._put(base if has_history else wrap(copy))
        self._writes = self._source.clock.writes


def write(operation: str, target: Tensor, value: Tensor, from_target: bool = False) -> Tensor:
    """Store `value`, which has the target's shape and dtype.

    `from_target` says that it was computed from the target, so gradients reach the old value
    through it. Otherwise the old value's gradient is zero.
    """
    storage = target._storage
    if is_repeating_view(storage):
        write(operation, *as_write_to_parent(operation, target, value), from_target=True)
        return target
    levels = storage.levels
    if origin := levels and (root := storage.lineage()[-1]).origin:
        origin.check(operation, root)
    if not (storage.is_plain and value._storage.is_plain):
        value = moved(value, target.device)
    if mode.active and storage.lineage()[-1].serial < mode.active[1]:
        value = p.where(mode.active[0], value, p.clone(target, param="K"))
    old, new = target._edge(), shared_edge(value, levels) if levels else value._edge()
    links = mode.grad_enabled and (old is not None or new is not None)
    if links:
        _check_not_leaf(operation, target)
    if not levels and not value._storage.levels:
        _store(operation, target, value)
    elif set(levels).issuperset(value._storage.levels):
        _store(operation, spread(target, levels), spread(value, levels))
    else:
        raise RuntimeError(
            f"{operation}: under vmap, a batched value cannot be written in place to a tensor that "
            "the examples share; make that with new_zeros or zeros_like, or compute out of place"
        )
    if links:
        shape, dtype = storage.array.shape, storage.array.dtype
        if from_target:
            node = Node(p.clone, (new,), None, shape, dtype, {})
        else:
            node = Node(p.update, (old, new), tuple(map(range, shape)), shape, dtype, {})
        rebase(operation, target, node)
    if origin:
        origin.pass_on(target, root)
    return target


def rebase(operation: str, target: Tensor, node: Node) -> None:
    """Make `node` the history of a tensor that has been written to."""
    base = _check_not_leaf(operation, target)
    if mode.recorder:
        mode.recorder.relinks(base)
    base._follow(_carry_to_base(node, target._storage.lineage(base._storage), base._node))


def _check_not_leaf(operation: str, target: Tensor) -> Tensor:
    base = target if target._base is None else target._root()
    if isinstance(base._edge(), Leaf):
        what = "a leaf tensor" if base is target else "a view of a leaf tensor"
        raise RuntimeError(
            f"{operation}: {what} that requires grad is being used in an in-place operation; "
            "write under no_grad(), or to a clone"
        )
    return base


def _store(operation: str, target: Tensor, value: Tensor) -> None:
    storage = target._storage
    _check_writable(operation, storage)
    if type(storage) is Conjugate:
        storage.will_be_written()
    if mode.observer:
        mode.observer.will_write(target, value)
    if mode.written is not None:
        mode.written.add(storage.lineage()[-1].serial)
    if recorders:
        tell_other_threads(storage, is_write=True)
    if storage.is_on_gpu:
        from fastad.kernels.cuda.eager import store

        store(storage.array, value._storage.array)
    elif isinstance(pending := value._storage.lineage()[-1], PendingRows):
        pending.store()
    else:
        # Between vectors that overlap, as a row and a column do, NumPy may read what it wrote.
        source = value._storage.array
        overlaps = source.ndim == 1 and np.may_share_memory(storage.array, source)
        np.copyto(storage.array, source.copy() if overlaps else source)
    storage.clock.writes += 1
    storage.clock.version += Unversioned not in map(type, storage.lineage())


def _check_writable(operation: str, storage: Storage) -> None:
    array = storage.array
    repeats = 0 in array.strides and any(
        size > 1 and not step for size, step in zip(array.shape, array.strides, strict=True)
    )
    if repeats and array.size:
        raise repeats_error(operation)
    if not array.flags.writeable:
        raise RuntimeError(f"{operation}: the tensor's NumPy array is read-only; write to a clone")


def _carry_to_base(node: Node, views: list[Storage], base: Node | None) -> Node:
    parents = [base]
    for view in views[:0:-1]:
        parents.append(view_node(view, parents[-1]))
    for view, parent in zip(views, reversed(parents), strict=False):
        assert view.parent is not None
        primitive, param = view.way_back()
        edges: Any = (parent, node) if primitive in (p.update, with_part) else (node,)
        edges = (parent, None, node) if primitive is p.put else edges
        saved = {1: (view.index, 0)} if view.index else {}
        node = Node(
            primitive, edges, param, view.parent.array.shape, view.parent.array.dtype, saved
        )
    return node
