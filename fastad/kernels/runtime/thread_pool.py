"""The worker threads, which sleep unless a large replay has woken them."""

import atexit
import ctypes
import threading
from collections.abc import Callable
from functools import cache

import numpy as np

from fastad.common.forks import in_child
from fastad.common.interrupts import Alarm
from fastad.kernels.cpu.loading import load_source
from fastad.kernels.runtime.siblings import aligned_bytes
from fastad.kernels.runtime.thread_pool_ir import SOURCE, PoolField

_MOST_THREADS = 256
# A few threads get several parts each, so that one on a slower or busier core takes fewer.
_PARTS = 8


class ThreadPool:
    """The workers that share the large kernels of one replay at a time."""

    def __init__(self) -> None:
        self._code = load_source(SOURCE)
        self._state = aligned_bytes(8 * PoolField.COUNT).view(np.int64)
        self._state[:] = 0
        self._state[PoolField.SHARE] = self._code.address
        self._address = self._state.ctypes.data
        self._workers: list[tuple[threading.Thread, Alarm]] = []
        self._in_use = threading.Lock()
        self._is_shut_down = False
        atexit.register(self._shut_down)

    def run_with(self, threads: int, setting: np.ndarray, run: Callable[[int], int]) -> int:
        """Call `run` with the pool's address, or with zero if another replay has the pool.

        The workers treat subnormal numbers by `setting`.
        """
        if self._is_shut_down or not self._in_use.acquire(blocking=False):
            return run(0)
        try:
            threads = min(threads, _MOST_THREADS)
            self._state[PoolField.PARTS] = threads * max(1, _PARTS // threads)
            self._state[PoolField.SWITCH : PoolField.FLUSH_BITS + 1] = setting
            self._state[PoolField.IS_REPLAYING] = 1
            while len(self._workers) < threads - 1:
                self._start_worker()
            for _, alarm in self._workers[: threads - 1]:
                alarm.set()
            return run(self._address)
        finally:
            self._state[PoolField.IS_REPLAYING] = 0
            self._in_use.release()

    def _start_worker(self) -> None:
        alarm = Alarm()
        thread = threading.Thread(target=self._work, args=(alarm,), name="fastad", daemon=True)
        thread.start()
        self._workers.append((thread, alarm))

    def _work(self, alarm: Alarm) -> None:
        serve = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(self._code.address)
        while alarm.wait():
            if self._is_shut_down:
                return
            serve(self._address, 0, 0)

    def _shut_down(self) -> None:
        """Stop the workers, since none may still be in native code when Python unloads it."""
        self._is_shut_down = True
        for thread, alarm in self._workers:
            if thread.is_alive():  # none is, in a forked child
                alarm.set()
                thread.join(timeout=1)


thread_pool = cache(ThreadPool)
in_child(thread_pool.cache_clear)
