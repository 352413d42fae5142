"""The one door for values that leave for Python. While recording, each read becomes a guard."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fastad.common.dtypes import INEXACT
from fastad.core.batched import ExampleRead
from fastad.core.devices import on_host
from fastad.core.mode import mode, recorders, tell_other_threads
from fastad.core.tensor import Tensor, wrap


def read(tensor: Tensor, exported: bool = False) -> np.ndarray:
    """The tensor's array. It is `exported` if the user gets to keep it."""
    if tensor._storage.levels:
        raise ExampleRead(
            "vmap: Python cannot read a value that differs between examples, as `if`, `.item()`, "
            "`.numpy()` and indexing with a mask do; stay in tensors, and use `where` for `if`"
        )
    mode.floats_read += tensor._storage.array.dtype.kind in INEXACT
    if mode.observer:
        mode.observer.reads(tensor, exported)
    if recorders:
        tell_other_threads(tensor._storage, is_write=False)
    return on_host(tensor._storage.array)


def given(maker: str, tensor: Tensor, value: Any) -> Any:
    """What a method has just read from it, which needs no guard if Python only hands it on."""
    return mode.recorder.gives(value, maker, tensor, sys._getframe(2)) if mode.recorder else value


def shown(tensor: Tensor) -> np.ndarray:
    """The values for a method that makes text. They are guarded unless that text is only output."""
    if mode.recorder and not mode.recorder.only_outputs(sys._getframe(2)):
        read(wrap(tensor._storage.whole))
    return peek(tensor)


def peek(tensor: Tensor) -> np.ndarray:
    """The values behind an error's message, of every example under `vmap`. Nothing guards them."""
    if mode.notes:
        mode.notes.spoil()
    return on_host(tensor._storage.whole.array)


def is_seen_within(tensor: Tensor, bound: float) -> bool:
    """Whether an eager call finds no NaN and no magnitude above the bound. A tape cannot know."""
    if mode.observer or not tensor._storage.is_plain:
        return False
    return bool(np.maximum.reduce(np.abs(tensor._storage.array), None, initial=0) <= bound)


def are_seen_in_range(positions: Tensor, size: int) -> bool:
    """Whether an eager call finds these int64 in `range(size)`. A tape cannot know."""
    if mode.observer or not positions._storage.is_plain:
        return False
    return int(np.maximum.reduce(positions._storage.array.view(np.uint64), None, initial=0)) < size


def everywhere(holds: Tensor, only_if_taken: bool = False) -> bool:
    """Whether a condition holds of each element, in each active example of `vmap`. Guarded.

    With `only_if_taken` it counts as true in a branch that runs only to be recorded.
    """
    if mode.active:
        holds = holds | ~mode.active[0]
    if mode.recorder:
        is_assumed = only_if_taken and mode.recorder.is_speculative
        mode.recorder.checks(wrap(holds._storage.whole).all(), is_assumed)
        if is_assumed:
            return True
    array = on_host(holds._storage.whole.array)
    is_true = bool(array.all() if array.ndim else array)
    if mode.notes:
        mode.notes.checks(holds, is_true)
    return is_true


def may_happen(event: Tensor) -> bool:
    """Whether to run code that does no harm unless the event happens, in any element or example.

    A tape leaves that code out, behind a guard, if it can be recorded again when it is needed.
    """
    if peek(event).any() or (mode.recorder and mode.recorder.must_be_ready()):
        return True
    return not everywhere(~event)


def require(holds: Tensor, error: Callable[[], Exception]) -> None:
    """Check values. A replay in which the check fails hands over to Python, which raises."""
    if not everywhere(holds):
        raise error()
