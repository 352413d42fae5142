"""What stands in for the driver in Numba's simulator, where all work is done at once."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastad.kernels.cuda.driver import Bound
from fastad.kernels.cuda.language.compiler import simulate
from fastad.kernels.cuda.language.source import Launch

_POISON = 0xFF  # every float that nothing has written is NaN


class SimulatedDriver:
    """A driver whose device memory is the host's."""

    stream = 1
    total_bytes = 1 << 32

    def __init__(self) -> None:
        self._blocks: dict[int, np.ndarray] = {}
        self._allocated = 0

    def allocate(self, nbytes: int) -> int:
        if self._allocated + nbytes > self.total_bytes:
            return 0
        self._allocated += nbytes
        return self.allocate_pinned(nbytes)

    def allocate_pinned(self, nbytes: int) -> int:
        block = np.full(nbytes, _POISON, np.uint8)
        self._blocks[block.ctypes.data] = block
        return block.ctypes.data

    def free(self, address: int) -> None:
        self._allocated -= self._blocks.pop(address).nbytes

    def can_reach(self, address: int) -> bool:
        return any(0 <= address - at < block.nbytes for at, block in self._blocks.copy().items())

    def copy(self, target: int, source: int, nbytes: int) -> None:
        ctypes.memmove(target, source, nbytes)

    fetch = copy

    def _nothing_is_pending(self, *arguments: Any) -> None:
        return None

    synchronize = new_event = record = wait = follow = build_graph = _nothing_is_pending

    def load(self, launch: Launch) -> Any:
        return simulate(launch)

    def launch(self, launches: Sequence[Bound]) -> None:
        for launch in launches:
            launch.function(*launch.arguments)
