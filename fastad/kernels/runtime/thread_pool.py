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
from fastad.kernels.runtime.frame import aligned_bytes
from fastad.kernels.runtime.thread_pool_ir import SOURCE, Word

_MOST_THREADS = 256
# A few threads get several parts each, so that one on a slower or busier core takes fewer.
_PARTS = 8


class Team:
    def __init__(self) -> None:
        self._code = load_source(SOURCE)
        self._words = aligned_bytes(8 * Word.COUNT).view(np.int64)
        self._words[:] = 0
        self._words[Word.SHARE] = self._code.address
        self._address = self._words.ctypes.data
        self._workers: list[tuple[threading.Thread, Alarm]] = []
        self._in_use = threading.Lock()
        self._dismissed = False
        atexit.register(self._dismiss)

    def help_with(self, threads: int, run: Callable[[int], int]) -> int:
        """Call `run` with the team's address, or with zero if another replay has the team."""
        if self._dismissed or not self._in_use.acquire(blocking=False):
            return run(0)
        try:
            threads = min(threads, _MOST_THREADS)
            self._words[Word.PARTS] = threads * max(1, _PARTS // threads)
            self._words[Word.IS_REPLAYING] = 1
            while len(self._workers) < threads - 1:
                self._hire()
            for _, alarm in self._workers[: threads - 1]:
                alarm.set()
            return run(self._address)
        finally:
            self._words[Word.IS_REPLAYING] = 0
            self._in_use.release()

    def _hire(self) -> None:
        alarm = Alarm()
        thread = threading.Thread(target=self._work, args=(alarm,), name="fastad", daemon=True)
        thread.start()
        self._workers.append((thread, alarm))

    def _work(self, alarm: Alarm) -> None:
        serve = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(self._code.address)
        while alarm.wait():
            if self._dismissed:
                return
            serve(self._address, 0, 0)

    def _dismiss(self) -> None:
        """No worker may still be in native code when Python unloads it."""
        self._dismissed = True
        for thread, alarm in self._workers:
            if thread.is_alive():  # none is, in a forked child
                alarm.set()
                thread.join(timeout=1)


team = cache(Team)
in_child(team.cache_clear)
