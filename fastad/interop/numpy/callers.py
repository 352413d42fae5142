"""Who is calling. Where NumPy and torch spell two things alike, only the call stack can tell."""

from collections.abc import Callable
from types import FrameType
from typing import Any

from fastad.core.lines import PACKAGE
from fastad.jit.boundary import Call
from fastad.jit.bytecode import library_of, names_numpy, running_call


def running(method: Callable[..., Any], frame: FrameType | None) -> list[Any]:
    """The objects on which `method` is running, from `frame` outwards."""
    found = []
    while frame:
        if frame.f_code is method.__code__:
            found.append(frame.f_locals["self"])
        frame = frame.f_back
    return found


def callee(frame: FrameType) -> tuple[str, str]:
    """The library and the last name of what a frame is calling: `("numpy", "float64")`."""
    names = running_call(frame.f_code, frame.f_lasti) or [""]
    scopes = frame.f_locals, frame.f_globals, frame.f_builtins
    first = next((scope[names[0]] for scope in scopes if names[0] in scope), None)
    return library_of(first), names[-1]


def expects_arrays(frame: FrameType) -> bool:
    """Whether this is a user's code, under a transform that was given arrays and no tensor."""
    calls = [] if frame.f_code.co_filename.startswith(PACKAGE) else running(Call.run, frame)
    return bool(calls) and calls[-1]._arrays_given and not calls[-1]._tensors_given


def is_numpy_code(frame: FrameType) -> bool:
    return names_numpy(frame.f_code, frame.f_globals) and expects_arrays(frame)
