"""The recordings that a function keeps, filed by the sizes of their arguments."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import count
from operator import attrgetter
from typing import Any

import numpy as np

from fastad.common.interrupts import uninterrupted
from fastad.core.fields import attributes_of
from fastad.core.tensor import Tensor
from fastad.core.trees import children, is_container
from fastad.jit.replay.recording import Recording

MAX_BYTES = 1 << 29
FEWEST = 8  # that are kept, however large they are
# Tapes for the same sizes are tried one by one. Those with the same length and shapes come
# from something that is no size, such as a counter. This many of either kind are kept.
MAX_ALIKE = 64
_DEEPEST = 8  # nesting that is searched for sizes, since a dataclass may hold itself
_MODES = 4  # tapes that one size may well have, as for training and testing
_ROUNDS = 8  # once calls have come back to one tape this often, they are past a first pass
_ARRAYS = np.ndarray, Tensor
_last_use = attrgetter("last_use")


def sizes_of(values: Sequence[Any], depth: int = 0) -> tuple[Any, ...]:
    """The shapes and the integers among these arguments."""
    sizes: list[Any] = []
    for value in values:
        kind = type(value)
        if isinstance(value, _ARRAYS):
            sizes.append(value.shape)
        elif kind is int or isinstance(value, np.integer):
            sizes.append(value)
        elif kind is float or depth == _DEEPEST:
            continue
        elif is_container(value):
            sizes.append(sizes_of(children(value), depth + 1))
        elif hasattr(kind, "__dataclass_fields__") and not callable(value):
            sizes.append(sizes_of(children(attributes_of(value)), depth + 1))
    return tuple(sizes)


class Tapes:
    """Only one thread at a time may `add`, but any may look up and `use`."""

    def __init__(self) -> None:
        self.added = 0
        self._clock = count(1)
        self._entries: dict[Recording, tuple[Hashable, int]] = {}  # the sizes, and the bytes
        self._by_sizes: dict[Hashable, tuple[Recording, ...]] = {}
        self._by_shapes: dict[Hashable, tuple[Recording, ...]] = {}
        self._newest: tuple[Recording, ...] = ()
        self._nbytes, self._is_first_pass = 0, True

    def __len__(self) -> int:
        return len(self._entries)

    def in_order(self) -> tuple[Recording, ...]:
        """All of them, and the one used last first."""
        return tuple(sorted(self._entries.copy(), key=_last_use, reverse=True))

    def candidates(self, sizes: Hashable) -> Iterator[Recording]:
        """Those for these sizes, and then the newest few, since a tape may ignore some size."""
        filed = self._by_sizes.get(sizes, ())
        yield from sorted(filed, key=_last_use, reverse=True) if len(filed) > 1 else filed
        yield from (each for each in self._newest if each not in filed)

    def use(self, recording: Recording) -> None:
        recording.last_use = next(self._clock)

    def come_back_to(self, recording: Recording) -> None:
        recording.returns += 1
        self._is_first_pass &= recording.returns < _ROUNDS

    @uninterrupted()
    def add(self, recording: Recording, sizes: Hashable) -> bool:
        """Keep the tape. Returns whether it is for one more size of a first pass, and had room."""
        self.use(recording)
        if recording in self._entries:
            return False
        is_new = (
            len(self._by_sizes.get(sizes, ())) < _MODES and recording.shapes not in self._by_shapes
        )
        self._entries[recording] = sizes, (nbytes := self._cost(recording))
        self._nbytes += nbytes
        self._newest = recording, *self._newest[: FEWEST - 1]
        for index, key in (self._by_sizes, sizes), (self._by_shapes, recording.shapes):
            index[key] = alike = (recording, *index.get(key, ()))
            if len(alike) > MAX_ALIKE:
                self._drop(min(alike, key=_last_use))
        has_room = self._nbytes <= MAX_BYTES
        while self._nbytes > MAX_BYTES:
            self._drop(min(self._entries, key=_last_use))
        self.added += 1
        return is_new and has_room and self._is_first_pass and len(self) > 1

    @uninterrupted()
    def drop_idle(self) -> None:
        """Those that no call has replayed."""
        for recording in [each for each in self._entries if not each.has_replayed]:
            self._drop(recording)

    def _drop(self, recording: Recording) -> None:
        sizes, nbytes = self._entries.pop(recording)
        self._nbytes -= nbytes
        self._newest = tuple(each for each in self._newest if each is not recording)
        for index, key in (self._by_sizes, sizes), (self._by_shapes, recording.shapes):
            index[key] = tuple(each for each in index[key] if each is not recording)
            if not index[key]:
                del index[key]

    def _cost(self, recording: Recording) -> int:
        """The memory that keeping one more tape takes."""
        shared = {owner for each in self._newest for owner in each.captured}
        own = sum(nbytes for owner, nbytes in recording.captured.items() if owner not in shared)
        # A tape on the GPU has an arena and kernels of its own, and memory is scarcer there.
        least = MAX_BYTES // MAX_ALIKE if recording.executable.is_on_gpu else 0
        return min(max(recording.nbytes + own, least), MAX_BYTES // FEWEST)
