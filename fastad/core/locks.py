"""A lock that a forked child finds open, whichever of the parent's threads held it."""

import os
import threading
import weakref


class Lock:
    def __init__(self) -> None:
        self.inner = threading.RLock()
        _locks.add(self)


def _reopen_all() -> None:
    for lock in _locks:
        lock.inner = threading.RLock()


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reopen_all)
