"""Where a tensor's elements are: in an array of its own, or in a view of another storage."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fastad.common.devices import CPU, CUDA, device
from fastad.core.mode import next_serial
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.complexes import WAYS_BACK, part
from fastad.graph.primitives.primitive import Primitive


class Clock:
    """Counts the writes to an array and its views. `version` leaves out those through `.data`."""

    writes = version = 0


class Storage:
    """A view remembers the step that made it, so it can be derived again after a write.

    The step is `primitive` on `parent`, with `param`. A `take` also has its position, in `index`.
    All views of one array share a `clock`. One that `is_portable` is a constant on the CPU that
    an operation made for itself, and may meet operands on any device. `is_plain` is the fast
    path's one test: on the CPU, and neither portable nor batched.
    """

    __slots__ = (
        "array", "clock", "index", "is_on_gpu", "is_plain", "is_portable", "param", "parent",
        "primitive", "serial",
    )  # fmt: skip
    clock: Clock
    is_on_gpu: bool
    is_plain: bool
    is_portable: bool
    levels: tuple[Any, ...] = ()  # of `vmap`; see `Batched`
    view_type: type[Storage]
    origin: Any = None  # of a `Batched` copy that stands for a view; see `write.Origin`

    def __init__(
        self,
        array: Any,  # a NumPy array, or a `DeviceArray`
        parent: Storage | None = None,
        primitive: Primitive = p.argument,
        param: Any = None,
        index: Storage | None = None,
    ) -> None:
        self.array, self.parent, self.serial = array, parent, next_serial()
        self.primitive, self.param, self.index = primitive, param, index
        if parent is None:
            self.clock, self.is_portable, self.is_plain = Clock(), False, type(array) is np.ndarray
            self.is_on_gpu = not self.is_plain
        else:
            self.clock, self.is_portable = parent.clock, parent.is_portable
            self.is_plain, self.is_on_gpu = parent.is_plain, parent.is_on_gpu

    def set_portable(self, is_portable: bool) -> Storage:
        self.is_portable, self.is_plain = is_portable, not (is_portable or self.is_on_gpu)
        return self

    def backdated(self) -> Storage:
        """This storage, made to count as older than any recording that is running."""
        self.serial = -self.serial
        return self

    @property
    def device(self) -> device:
        return CUDA if self.is_on_gpu else CPU

    @property
    def layout(self) -> np.ndarray:
        """An array at the same address and strides, which may not be read."""
        return getattr(self.array, "layout", self.array)

    @property
    def version(self) -> int:
        return self.clock.version

    @property
    def whole(self) -> Storage:
        """The storage with the elements of every example under `vmap`."""
        return self

    def view(
        self, primitive: Primitive, param: Any, array: Any = None, index: Any = None
    ) -> Storage:
        """The result of one step. A step that NumPy cannot take comes with its `whole` array."""
        if array is None and self.is_on_gpu:
            viewer = self.array.retyped if primitive in WAYS_BACK else self.array.viewed
            array = viewer(lambda layout: primitive.compute(layout, param))
        elif array is None:
            array = primitive.compute(self.array, param)
        return self.view_type(array, self, primitive, param, index)

    def alias(self, versioned: bool = True) -> Storage:
        kind = Storage if versioned else Unversioned
        return kind(self.array, self, p.reshape, self.array.shape)

    def is_like(self, other: Storage, in_strides: bool = False) -> bool:
        """Whether a tape that reads one could read the other."""
        ours, theirs = self.array, other.array
        is_same_kind = (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        is_same_place = (self.is_on_gpu, not self.levels) == (other.is_on_gpu, not other.levels)
        return is_same_kind and is_same_place and (not in_strides or ours.strides == theirs.strides)

    def is_alias_of(self, other: Storage) -> bool:
        steps = self.lineage(other)
        is_below = not steps or steps[-1].parent is other
        return is_below and all(
            step.primitive is p.reshape and step.param == other.array.shape for step in steps
        )

    def lineage(self, ancestor: Storage | None = None) -> list[Storage]:
        """This storage and its parents, up to but without `ancestor`."""
        chain: list[Storage] = []
        storage: Storage | None = self
        while storage is not ancestor and storage is not None:
            chain.append(storage)
            storage = storage.parent
        return chain

    def way_back(self) -> tuple[Primitive, Any]:
        """The primitive and parameter that turn a new value of this view into its parent's.

        Those that keep some of it also take the parent's old value, and `put` the index.
        """
        assert self.parent is not None
        if self.primitive is p.reshape:
            return p.reshape, self.parent.array.shape
        if self.primitive is p.permute:
            return p.permute, p.inverse_order(self.param)
        if self.primitive in WAYS_BACK:
            param = self.param if self.primitive is part else self.parent.array.dtype
            return WAYS_BACK[self.primitive], param
        return p.update if self.primitive is p.window else p.put, self.param


Storage.view_type = Storage


class Unversioned(Storage):
    """Writes to this or its views do not spoil the values that autograd has saved."""

    __slots__ = ()


def viewed(array: Any, view: Callable[[np.ndarray], np.ndarray]) -> Any:
    """A NumPy view of an array on either device."""
    return view(array) if isinstance(array, np.ndarray) else array.viewed(view)
