"""Under `vmap`, a tensor has the shape of one example and the elements of all of them.

Operations and autograd see only that shape, so neither knows of batches. One graph serves both
a gradient inside `vmap`, which is each example's own, and one outside, which is their sum.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from fastad.core.mode import mode, next_serial
from fastad.core.node import Node
from fastad.core.storage import Storage, viewed
from fastad.core.tensor import Tensor, constant, wrap
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.complexes import WAYS_BACK
from fastad.graph.primitives.primitive import Family, Primitive


@dataclass(eq=False)
class Level:
    """One call of `vmap`. It is running within a `with` block."""

    size: int
    randomness: str = "error"
    serial: int = field(default_factory=next_serial)

    def __enter__(self) -> Level:
        mode.levels += (self,)
        return self

    def __exit__(self, *exception: object) -> None:
        mode.levels = mode.levels[:-1]


Levels = tuple[Level, ...]  # oldest first


class ExampleRead(RuntimeError):
    """Python asked for a value, of which each example has its own."""


class Batched(Storage):
    """`whole` has an axis for each of `levels`, then an example's. `array` only shows a layout."""

    __slots__ = ("levels", "origin", "whole")

    def __init__(self, whole: Storage, levels: Levels, *step: Any) -> None:
        array, count = whole.array, len(levels)
        shape, is_empty = array.shape[count:], 0 in array.shape[:count]
        first = np.zeros(shape, array.dtype) if is_empty else viewed(array, _first(count))
        super().__init__(first, *step)
        self.whole, self.levels, self.clock = whole, levels, whole.clock  # type: ignore[misc]
        self.is_plain, self.is_portable, self.is_on_gpu = False, False, whole.is_on_gpu
        self.origin = None

    def view(
        self, primitive: Primitive, param: Any, array: Any = None, index: Any = None
    ) -> Storage:
        whole, count = self.whole, len(self.levels)
        sizes = whole.array.shape[:count]
        if primitive is p.expand:
            padding = (1,) * (len(param) - self.array.ndim)
            whole = whole.view(p.reshape, (*sizes, *padding, *self.array.shape))
        if primitive is p.permute:
            lifted: Any = (*range(count), *(axis + count for axis in param))
        elif primitive is p.take:
            lifted = param + count
        elif primitive in WAYS_BACK:
            lifted = param
        else:
            lifted = (*(map(range, sizes) if primitive is p.window else sizes), *param)
        whole = whole.view(primitive, lifted, array, index)
        return Batched(whole, self.levels, self, primitive, param, index)

    def alias(self, versioned: bool = True) -> Storage:
        return self.view(p.reshape, self.array.shape)

    def way_back(self) -> tuple[Primitive, Any]:
        return (_REVEAL, self.param) if self.primitive is _HIDE else super().way_back()


def _first(count: int) -> Any:
    return itemgetter((0,) * count + (...,))


def batched(whole: Storage, levels: Levels) -> Storage:
    return Batched(whole, levels) if levels else whole


def levels_of(tensors: Iterable[Any]) -> Levels:
    found = {
        level for each in tensors if isinstance(each, Tensor) for level in each._storage.levels
    }
    return tuple(sorted(found, key=attrgetter("serial")))


def aligned(tensor: Tensor, levels: Levels, ndim: int = 0) -> Tensor:
    """All examples, with an axis for each of `levels` and at least `ndim` more. No history."""
    storage = tensor._storage
    sizes = [level.size if level in storage.levels else 1 for level in levels]
    shape = (*sizes, *(1,) * (ndim - tensor.ndim), *tensor.shape)
    whole = storage.whole
    return wrap(whole if shape == whole.array.shape else whole.view(p.reshape, shape))


def spread(tensor: Tensor, levels: Levels) -> Tensor:
    """Like `aligned`, but repeated along the levels that the tensor lacks."""
    whole, shape = aligned(tensor, levels), (*(level.size for level in levels), *tensor.shape)
    return whole if whole.shape == shape else p.expand(whole, param=shape)


def shared_edge(tensor: Tensor, levels: Levels) -> Node | None:
    """The node of a tensor, as an operand of something that differs along `levels`."""
    edge = tensor._edge()
    shared = tuple(level for level in levels if level not in tensor._storage.levels)
    return Node(_SHARE, (edge,), shared, edge.shape, edge.dtype, {}) if edge and shared else edge


def own_edge(edge: Node | None) -> Node | None:
    """Undo `shared_edge`, for a saved operand that is used again."""
    return edge.edges[0] if edge and edge.primitive is _SHARE else edge


def hide(tensor: Tensor, level: Level) -> Tensor:
    """A view of `tensor` in which its first axis has become the examples of `level`."""
    storage = tensor._storage
    levels = tuple(sorted((*storage.levels, level), key=attrgetter("serial")))
    order = [(*storage.levels, level).index(each) for each in levels]
    whole = storage.whole.view(p.permute, (*order, *range(len(order), storage.whole.array.ndim)))
    return tensor._viewed_as(Batched(whole, levels, storage, _HIDE, level))


def reveal(tensor: Tensor, level: Level) -> Tensor:
    """The examples of `level`, along a new first axis."""
    others = tuple(each for each in tensor._storage.levels if each is not level)
    levels = tuple(sorted((*others, level), key=attrgetter("serial")))
    whole = spread(tensor, levels)._storage
    order = [levels.index(each) for each in (*others, level)]
    whole = whole.view(p.permute, (*order, *range(len(order), whole.array.ndim)))
    storage, edge = batched(whole, others), mode.grad_enabled and shared_edge(tensor, (level,))
    shape, dtype = storage.array.shape, storage.array.dtype
    return wrap(storage, Node(_REVEAL, (edge,), level, shape, dtype, {}) if edge else None)


def for_each_example(tensor: Tensor, model: Tensor) -> Tensor:
    """A new tensor, copied so that whatever is batched like `model` can be written to it."""
    if model._storage.levels:
        levels = levels_of((tensor, model))
        tensor._storage = Batched(p.clone(spread(tensor, levels), param="C")._storage, levels)
    return tensor


def for_each_running_example(tensor: Tensor) -> Tensor:
    """`tensor`, or under `vmap` a copy of it to which any example's values can be written."""
    if not mode.levels or set(mode.levels) <= set(tensor._storage.levels):
        return tensor
    always = constant(np.ones([level.size for level in mode.levels], bool))
    return p.where(wrap(Batched(always._storage, mode.levels)), tensor, tensor.detach())


def _summed_over_finished(g: Tensor, param: Levels) -> Tensor:
    """A backward pass within a level keeps the examples apart. One from outside adds them up."""
    for level in param:
        if level in g._storage.levels and level not in mode.levels:
            g = p.total(reveal(g, level), param=(0,))
    return g


# These only label autograd nodes. No tape has them.
_HIDE = Primitive("vmap", Family.LEAF, np.asarray, lambda g, param: reveal(g, param))
_REVEAL = Primitive("unbatch", Family.LEAF, np.asarray, lambda g, param: hide(g, param))
_SHARE = Primitive("share", Family.LEAF, np.asarray, _summed_over_finished)
