"""The defences against Ctrl-C, which can strike anywhere, even as a `with` block begins or ends."""

import contextlib
import functools
import gc
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

from fastad.common.forks import in_child

_P = ParamSpec("_P")
_R = TypeVar("_R")
_pausing: set[int] = set()  # the threads that have turned the collector off


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C back. LLVM's wrappers, stopped halfway, can free an object twice."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    waiting: list[Any] = []
    signal.signal(signal.SIGINT, lambda *arguments: waiting.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if waiting:
            handler(*waiting[0])


def restoring(state: object, function: Callable[_P, _R]) -> Callable[_P, _R]:
    """`function`, made to put the attributes of `state` back if Ctrl-C stops it."""

    @functools.wraps(function)
    def restores(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        before = vars(state).copy()
        try:
            return function(*args, **kwargs)
        except KeyboardInterrupt:
            vars(state).update(before)
            raise

    return restores


def without_collector(function: Callable[..., _R], *args: Any) -> _R:
    """Call `function` with the garbage collector off, which would scan a long tape many times."""
    if not gc.isenabled():
        return function(*args)
    thread = threading.get_ident()
    try:
        _pausing.add(thread)
        gc.disable()
        return function(*args)
    finally:
        gc.enable()
        _pausing.discard(thread)


def _resume_collector() -> None:
    if _pausing - {threading.get_ident()}:
        _pausing.clear()
        gc.enable()


in_child(_resume_collector)


class Alarm:
    """An event made of a bare lock, since Ctrl-C can leave an Event's own lock held for ever."""

    def __init__(self) -> None:
        self._silence = threading.Lock()

    def set(self) -> None:
        with contextlib.suppress(RuntimeError):  # it is set already
            self._silence.release()

    def wait(self) -> bool:
        return self._silence.acquire()
