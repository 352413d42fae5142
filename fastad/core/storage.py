"""Where a tensor's elements are: in an array of its own, or in a view of another storage."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastad.core.mode import next_serial
from fastad.dtypes import CPU
from fastad.graph import primitives as p
from fastad.graph.primitive import Primitive


class Storage:
    """A view remembers the step that made it, so it can be derived again after a write.

    The step is `primitive` on `parent`, with `param`. A `take` also has its position, in `index`.
    All views of one array share a `clock`. It counts the writes to any of them, and then those
    that went through `.data`, which autograd overlooks.
    """

    __slots__ = ("array", "clock", "index", "param", "parent", "primitive", "serial")
    device = CPU
    levels: tuple[Any, ...] = ()  # of `vmap`; see `Batched`

    def __init__(
        self,
        array: np.ndarray,
        parent: Storage | None = None,
        primitive: Primitive = p.argument,
        param: Any = None,
        index: Storage | None = None,
    ) -> None:
        self.array, self.parent, self.serial = array, parent, next_serial()
        self.primitive, self.param, self.index = primitive, param, index
        self.clock: list[int] = [0, 0] if parent is None else parent.clock

    @property
    def version(self) -> int:
        return self.clock[0] - self.clock[1]

    @property
    def whole(self) -> Storage:
        """The storage with the elements of every example under `vmap`."""
        return self

    def view(
        self, primitive: Primitive, param: Any, array: Any = None, index: Any = None
    ) -> Storage:
        """The result of one step. A step that NumPy cannot take comes with its `whole` array."""
        array = primitive.compute(self.array, param) if array is None else array
        return Storage(array, self, primitive, param, index)

    def alias(self, versioned: bool = True) -> Storage:
        kind = Storage if versioned else Unversioned
        return kind(self.array, self, p.reshape, self.array.shape)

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

        `update` and `put` also take the parent's old value, and `put` the index.
        """
        assert self.parent is not None
        if self.primitive is p.reshape:
            return p.reshape, self.parent.array.shape
        if self.primitive is p.permute:
            return p.permute, p.inverse_order(self.param)
        return p.update if self.primitive is p.window else p.put, self.param


class Unversioned(Storage):
    """Writes to this or its views do not spoil the values that autograd has saved."""

    __slots__ = ()
