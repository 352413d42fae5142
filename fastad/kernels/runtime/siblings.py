"""What the programs of one function share, so that one more size of its arguments costs little."""

from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from fastad.graph.passes.memory import CACHE_LINE
from fastad.kernels.cpu.sizes import Sizes


def aligned_bytes(count: int) -> np.ndarray:
    spacious = np.empty(count + CACHE_LINE, np.uint8)
    start = -spacious.ctypes.data % CACHE_LINE
    return spacious[start : start + count]


class Arena:
    """Memory for temporaries, and a word that a call sets for as long as it uses that."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes, self._memory = nbytes, aligned_bytes(CACHE_LINE + nbytes)
        self._memory[:CACHE_LINE] = 0
        self.lock: int = self._memory.ctypes.data
        self.address = self.lock + CACHE_LINE


class Siblings:
    """Programs that seldom run at the same time, and as a rule differ only in their sizes."""

    def __init__(self) -> None:
        self.sizes = Sizes()
        self.kernels: WeakValueDictionary[Any, Any] = WeakValueDictionary()  # by task or form
        self.specialised = 0  # how many have turned hot, and got kernels for their own sizes
        self.spare_arenas: list[Arena] = []  # for calls that find their own in use
        self._arena: Arena | None = None

    @cached_property
    def backward(self) -> "Siblings":
        """Those of their backward passes."""
        return Siblings()

    def arena(self, nbytes: int) -> Arena:
        """Programs keep the arena that they get, so each new one has room for some growth."""
        if (arena := self._arena) is None or arena.nbytes < nbytes:
            arena = self._arena = Arena(nbytes if arena is None else nbytes + nbytes // 2)
        return arena

    def spare_arena(self, nbytes: int) -> Arena:
        """One that no other call has, until it is put back in `spare_arenas`."""
        try:
            arena = self.spare_arenas.pop()
        except IndexError:
            return Arena(nbytes)
        return arena if arena.nbytes >= nbytes else Arena(nbytes)
