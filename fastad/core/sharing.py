"""Moving tensors into shared memory, and sending them to other processes without a copy."""

import gc
from collections.abc import Iterable
from multiprocessing import reduction
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fastad.common.segments import Segment, new_segment
from fastad.core.mode import mode
from fastad.core.storage import Storage
from fastad.core.tensor import StandIn, Tensor, undressed, wrap

_ALIGNMENT = 64


def _owner(array: np.ndarray) -> np.ndarray:
    """The array whose memory this one is a view of."""
    owner = base = array
    while (base := getattr(base, "base", None)) is not None:  # type: ignore[assignment]
        owner = base if isinstance(base, np.ndarray) else owner
    return owner


def is_shared(tensor: Tensor) -> bool:
    storage = tensor._storage.whole
    return not storage.is_on_gpu and isinstance(_owner(storage.array), Segment)


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


class _Move:
    """A copy of some arrays in one new segment, and the storages that have followed them there."""

    def __init__(self, owners: Iterable[np.ndarray]) -> None:
        self._shifts: dict[int, int] = {}  # by owner, from an old address to a new offset
        self._followed: dict[Storage, Storage] = {}
        self._owners, end = list({id(owner): owner for owner in owners}.values()), 0
        for owner in self._owners:
            low, high = byte_bounds(owner)
            self._shifts[id(owner)] = end - low
            end += -(-(high - low) // _ALIGNMENT) * _ALIGNMENT
        self._segment = new_segment(end)
        for owner in self._owners:
            self._moved(owner)[...] = owner

    def takes(self, storage: Storage) -> bool:
        is_on_host = not (storage.is_on_gpu or storage.levels)
        return is_on_host and id(_owner(storage.array)) in self._shifts

    def _moved(self, array: np.ndarray) -> np.ndarray:
        offset = _address(array) + self._shifts[id(_owner(array))] if array.size else 0
        return np.ndarray(array.shape, array.dtype, self._segment, offset, array.strides)

    def follow(self, storage: Storage) -> Storage:
        """A new storage, so that a tape which holds the old one sees the change."""
        parent = None
        for old in reversed(storage.lineage()):
            if old not in self._followed:
                array = self._moved(old.array) if self.takes(old) else old.array
                new = self._followed[old] = type(old)(array, parent, old.primitive, old.param)
                new.index, new.clock = old.index, old.clock
            parent = self._followed[old]
        return self._followed[storage]


def share(tensors: Iterable[Tensor]) -> None:
    """Move the tensors on the CPU, with every other tensor over the same memory."""
    if mode.recorder:
        mode.recorder.refuse("it moves a tensor to shared memory", "do that before the call")
    given = [undressed(each) for each in tensors if not (each.is_cuda or is_shared(each))]
    if any(each._storage.levels for each in given):
        raise RuntimeError("share_memory_: a batched tensor cannot be moved under vmap")
    if not given:
        return
    move = _Move(_owner(each._storage.array) for each in given)
    # A storage does not know its views, which spares every operation the bookkeeping.
    others = [each for each in gc.get_objects() if issubclass(type(each), Tensor)]
    for tensor in (*given, *others):
        storage = None if isinstance(tensor, StandIn) else getattr(tensor, "_storage", None)
        if storage is not None and move.takes(storage):
            tensor._storage = move.follow(storage)
            if type(tensor).__reduce__ is Tensor.__reduce__:  # a `Buffer`, but no `Parameter`
                reduction.register(type(tensor), _sent)


def _sent(tensor: Tensor) -> Any:
    if not is_shared(tensor):
        return tensor.__reduce__()
    array = tensor._storage.array
    offset = _address(array) - _address(segment := _owner(array)) if array.size else 0
    return _received, (
        (array.shape, array.dtype, segment, offset, array.strides),
        tensor.requires_grad,
    )


def _received(layout: tuple[Any, ...], requires_grad: bool) -> Tensor:
    return wrap(Storage(np.ndarray(*layout))).requires_grad_(requires_grad)


reduction.register(Tensor, _sent)
