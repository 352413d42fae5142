"""Being told of each Python function that this thread enters."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from fastad.core.lines import PACKAGE

_Result = TypeVar("_Result")


class Entries:
    """Tells `entered` of each frame that starts or resumes, unless its code is fastad's.

    It takes the hook for tracing, or if a debugger or coverage has that, the one for profiling.
    """

    def __init__(self, entered: Callable[[FrameType], None]) -> None:
        self._entered = entered
        self.saw_all = False

    def during(self, function: Callable[..., _Result], *args: Any) -> _Result:
        get, put = (
            (sys.getprofile, sys.setprofile) if sys.gettrace() else (sys.gettrace, sys.settrace)
        )
        other: Any = get()
        entered, is_heard = self._entered, False

        def hook(frame: FrameType, event: str, argument: Any) -> None:
            nonlocal is_heard
            is_heard = True  # no hook is, at a debugger's prompt
            if event == "call" and not frame.f_code.co_filename.startswith(PACKAGE):
                entered(frame)

        def both(frame: FrameType, event: str, argument: Any) -> None:
            other(frame, event, argument)
            hook(frame, event, argument)

        ours = both if callable(other) else hook
        try:
            put(ours)
            return function(*args)
        finally:
            # A `breakpoint()` in the function takes the hook over, and must keep it.
            if is_ours := get() is ours:
                put(other if callable(other) else None)
                getattr(other, "enable", bool)()  # Python 3.11's cProfile is no function
            self.saw_all = is_ours and is_heard
