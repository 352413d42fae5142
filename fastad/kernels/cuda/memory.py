"""The GPU's memory: a pool of blocks, and the way to and from the host.

All work goes to one stream, in order. So a block can be handed out again as soon as Python drops
it, even though kernels that use it have yet to run.
"""

import ctypes
import gc
import threading
from collections import deque

import numpy as np

from fastad.kernels.cuda.gpu import gpu

_SMALLEST_BLOCK = 512
STAGE_BYTES = 1 << 22


class OutOfMemoryError(RuntimeError, MemoryError):
    """The GPU has no room for an array."""


class Block:
    """Memory that returns to the pool when nothing refers to it."""

    __slots__ = ("_returned", "address", "nbytes")

    def __init__(self, address: int, nbytes: int, returned: deque[tuple[int, int]]) -> None:
        self.address, self.nbytes, self._returned = address, nbytes, returned

    def __del__(self) -> None:
        # The collector may run anywhere, so this takes no lock and calls no driver.
        self._returned.append((self.address, self.nbytes))


class Pool:
    """The driver is slow to allocate, and waits for the GPU to free, so idle blocks are kept.

    After any allocation they hold at most half of the GPU's memory.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._returned: deque[tuple[int, int]] = deque()
        self._idle: dict[int, list[int]] = {}  # addresses by size, the size used last at the end
        self.idle_bytes = self.used_bytes = 0

    def allocate(self, nbytes: int) -> Block:
        # There are eight sizes between powers of two, so that similar arrays share blocks.
        unit = max(_SMALLEST_BLOCK, (1 << nbytes.bit_length()) // 16)
        size, driver = max(nbytes + -nbytes % unit, unit), gpu()
        with self._lock:
            self._take_back()
            if self._idle.get(size):
                address = self._idle[size].pop()
                self.idle_bytes -= size
            else:
                address = self._fresh(size)
            self.used_bytes += size
            block = Block(address, size, self._returned)
            if self.idle_bytes > driver.total_bytes // 2:
                self.trim(driver.total_bytes // 2)
            return block

    def _fresh(self, size: int) -> int:
        driver = gpu()
        if size <= driver.total_bytes:
            if address := driver.allocate(size):
                return address
            gc.collect()
            self.trim(0)
            if address := driver.allocate(size):
                return address
        raise OutOfMemoryError(
            f"CUDA out of memory: tried to allocate {_mebibytes(size)}, while fastad holds "
            f"{_mebibytes(self.used_bytes)} of the GPU's {_mebibytes(driver.total_bytes)}; use a "
            "smaller batch, or drop tensors that are no longer needed"
        )

    def _take_back(self) -> None:
        while self._returned:
            address, size = self._returned.popleft()
            self._idle[size] = addresses = self._idle.pop(size, [])
            addresses.append(address)
            self.idle_bytes += size
            self.used_bytes -= size

    def trim(self, most: int) -> None:
        """Give idle blocks back to the driver until they hold no more than `most` bytes."""
        with self._lock:
            self._take_back()
            while self.idle_bytes > most:
                size, addresses = next(iter(self._idle.items()))
                if addresses:
                    self.idle_bytes -= size
                    gpu().free(addresses.pop())
                else:
                    del self._idle[size]


class Staging:
    """Two stages of pinned memory, from which the GPU fetches bytes while Python goes on.

    One is filled while the other drains. An event tells when a stage may be filled again.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._stages: list[tuple[int, object]] = []  # an address and an event; the first is in use
        self._filled = 0

    def upload(self, target: int, source: np.ndarray) -> None:
        """Copy a contiguous array, which the caller may change straight afterwards."""
        driver, start, nbytes = gpu(), source.ctypes.data, source.nbytes
        with self._lock:
            while len(self._stages) < 2:
                self._stages.append((driver.allocate_pinned(STAGE_BYTES), driver.new_event()))
            for done in range(0, nbytes, STAGE_BYTES):
                count = min(nbytes - done, STAGE_BYTES)
                if self._filled + count > STAGE_BYTES:
                    driver.record(self._stages[0][1])
                    driver.wait(self._stages[1][1])
                    self._stages.reverse()
                    self._filled = 0
                staged = self._stages[0][0] + self._filled
                self._filled += count + -count % _SMALLEST_BLOCK
                ctypes.memmove(staged, start + done, count)
                driver.copy(target + done, staged, count)


def uploaded(array: np.ndarray) -> Block:
    """A new block with the bytes of a contiguous array."""
    block = pool.allocate(array.nbytes)
    staging.upload(block.address, array)
    return block


def download(target: np.ndarray, source: int) -> np.ndarray:
    """Fill a contiguous array, once all earlier work is done."""
    driver = gpu()
    if target.nbytes:
        driver.fetch(target.ctypes.data, source, target.nbytes)
    return target


def _mebibytes(nbytes: int) -> str:
    return f"{nbytes / 2**20:,.2f} MiB"


pool, staging = Pool(), Staging()
