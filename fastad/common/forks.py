"""What a fork waits for, and what its child puts right. The child has only the forking thread."""

import threading
import weakref
from collections.abc import Callable
from typing import TypeVar

from fastad.common.system import register_at_fork

_Result = TypeVar("_Result")

# Held around LLVM, whose own lock a child would otherwise inherit closed.
compiling = threading.RLock()
_awaited: dict[threading.Event, int] = {}  # each with its thread
_repairs: list[Callable[[], object]] = []


def in_child(repair: Callable[[], object]) -> None:
    """Call `repair` in every forked child."""
    _repairs.append(repair)


def before_any_fork(work: Callable[[], _Result]) -> _Result:
    """The result of `work`, for which a fork in another thread waits."""
    done = threading.Event()
    try:
        with compiling:  # which a fork holds
            _awaited[done] = threading.get_ident()
        return work()
    finally:
        _awaited.pop(done, None)
        done.set()


class Lock:
    """Holds a lock, `inner`, that a child finds open, whichever of the parent's threads held it."""

    def __init__(self) -> None:
        self.inner = threading.RLock()
        _locks.add(self)


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()


def _wait() -> None:
    compiling.acquire()
    while busy := [done for done, by in _awaited.copy().items() if by != threading.get_ident()]:
        compiling.release()  # one piece of work may begin another
        busy[0].wait()
        compiling.acquire()


def _repair() -> None:
    compiling.release()
    for lock in _locks:
        lock.inner = threading.RLock()
    for repair in _repairs:
        repair()


# This module is imported with the package, since a fork that has begun would miss a later hook.
register_at_fork(before=_wait, after_in_parent=compiling.release, after_in_child=_repair)
