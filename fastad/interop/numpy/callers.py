"""Who is calling. Where NumPy and torch spell two things alike, only the call stack can tell."""

import builtins
import functools
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from fastad.core.access import is_older
from fastad.core.calls import Call
from fastad.core.lines import PACKAGE
from fastad.core.tensor import Tensor
from fastad.jit.state.legacy import libraries_named, library_of, running_call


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


def array_call(frame: FrameType) -> Call | None:
    """The outermost call of a transform around a user's code, if it got arrays and no tensor."""
    calls = [] if frame.f_code.co_filename.startswith(PACKAGE) else running(Call.run, frame)
    return calls[-1] if calls and calls[-1]._arrays_given and not calls[-1]._tensors_given else None


def is_numpy_code(frame: FrameType) -> bool:
    """Whether it also names NumPy, and nothing of fastad's."""
    named = libraries_named(frame.f_code, frame.f_globals)
    return "numpy" in named and "fastad" not in named and bool(array_call(frame))


def expects_copies(frame: FrameType, tensor: Tensor) -> bool:
    """Whether the code counts on NumPy's copies, such as its scalars, where torch shares memory."""
    if not (call := array_call(frame)) or is_older(tensor, call._start, in_memory=True):
        return False
    if not tensor.ndim and isinstance(call._originals.get(id(tensor)), np.ndarray):
        return False
    named = libraries_named(frame.f_code, frame.f_globals)
    methods = _tensors_own(frame.f_code.co_names)
    if named & {"math", "numpy", "scipy"}:  # `exp` is then no sign of a tensor
        methods = [name for name in methods if name == "grad" or name.endswith("_")]
    return "fastad" not in named and all(name in frame.f_globals for name in methods)


@functools.lru_cache(maxsize=1024)
def _tensors_own(names: tuple[str, ...]) -> list[str]:
    """Those of the names that a tensor has as attributes, and that cannot be meant for an array."""
    others = np.ndarray, builtins, list
    return [
        name
        for name in names
        if hasattr(Tensor, name) and not any(hasattr(other, name) for other in others)
    ]
