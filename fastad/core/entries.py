"""Being told of each Python function that this thread enters, unless its code is fastad's.

From Python 3.12 that is `sys.monitoring`, which can leave fastad's code out for good. Before, it
takes the hook for tracing, or if a debugger or coverage has that, the one for profiling. Either
way the engine turns it off while it works, since a hook slows every line and a compiler makes
millions of calls.
"""

import functools
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, TypeVar

from fastad.common.forks import Lock, in_child
from fastad.core.lines import PACKAGE

_Result = TypeVar("_Result")
_monitoring: Any = getattr(sys, "monitoring", None)
_SPARE_TOOLS = 4, 3  # the numbers that Python reserves for no kind of tool
_NO_HOOK = lambda: None, bool, None, None  # under `sys.monitoring`, the flag `is_on` is enough
_probe = eval("lambda: None")  # code from outside the package


class Entries:
    """Tells `entered` of each frame that starts during a call."""

    def __init__(self, entered: Callable[[FrameType], None]) -> None:
        self._entered, self.is_on = entered, True
        self._switch: tuple[Any, Any, Any, Any] | None = _NO_HOOK  # get, put, the hook off and on
        self.saw_all = False  # not at a debugger's prompt, or if one took over the hook

    def during(self, function: Callable[..., _Result], *args: Any) -> _Result:
        with _switching.inner:
            thread, tool = threading.get_ident(), _tool()
        outer = hooked.get(thread)
        try:
            hooked[thread] = self
            if tool is None:
                return self._with_hook(function, args)
            _monitor_if_needed(tool)
            _probe()
            return function(*args)
        finally:
            if outer:
                hooked[thread] = outer
            else:
                hooked.pop(thread, None)
            if tool is not None:
                _monitor_if_needed(tool)

    def _start(self, frame: FrameType) -> None:
        if frame.f_code is _probe.__code__:
            self.saw_all = True
        else:
            self._entered(frame)

    def _with_hook(self, function: Callable[..., _Result], args: Any) -> _Result:
        is_traced = sys.gettrace() is not None
        get, put = (sys.getprofile, sys.setprofile) if is_traced else (sys.gettrace, sys.settrace)
        other: Any = get()
        chained = other if callable(other) else None  # cProfile is no function

        def hook(frame: FrameType, event: str, argument: Any) -> None:
            if chained:
                chained(frame, event, argument)
            if event == "call" and not frame.f_code.co_filename.startswith(PACKAGE):
                self._start(frame)

        try:
            self._switch = get, put, chained, hook
            put(hook)
            _probe()
            return function(*args)
        finally:
            self._switch = None
            if get() is hook:
                put(chained)
                getattr(other, "enable", bool)()
            else:  # a `breakpoint()` has taken it, and must keep it
                self.saw_all = False


hooked: dict[int, Entries] = {}  # by thread
_switching = Lock()


def with_hook(is_on: bool, function: Callable[..., _Result], *args: Any) -> _Result:
    """Call `function` with this thread's hook, if it has one, on or off."""
    entries = hooked.get(threading.get_ident())
    if entries is None or entries._switch is None or entries.is_on is is_on:
        return function(*args)
    get, put, off, on = entries._switch
    before, within = (off, on) if is_on else (on, off)
    if get() is not before:  # a debugger has taken it
        entries.saw_all, entries.is_on, entries._switch = False, False, None
        return function(*args)
    try:
        entries.is_on = is_on
        put(within)
        return function(*args)
    finally:
        entries.is_on = not is_on and entries._switch is not None
        if get() is within:
            put(before)


def _monitor_if_needed(tool: int) -> None:
    with _switching.inner:
        _monitoring.set_events(tool, _monitoring.events.PY_START if hooked else 0)


def _started(code: CodeType, offset: int) -> Any:
    if code.co_filename.startswith(PACKAGE):
        return _monitoring.DISABLE
    if (entries := hooked.get(threading.get_ident())) and entries.is_on:
        entries._start(sys._getframe(1))
    return None


@functools.cache
def _tool() -> int | None:
    for tool in _SPARE_TOOLS if _monitoring else ():
        if _monitoring.get_tool(tool) is None:
            _monitoring.use_tool_id(tool, "fastad")
            _monitoring.register_callback(tool, _monitoring.events.PY_START, _started)
            return tool
    return None


def _forget_other_threads() -> None:
    for thread in hooked.keys() - {threading.get_ident()}:
        del hooked[thread]


in_child(_forget_other_threads)
