"""What each thread has for itself: its grad mode, its recorder and its transforms."""

from __future__ import annotations

import contextvars
import functools
import itertools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

import numpy as np

if TYPE_CHECKING:
    from fastad.core.node import Node
    from fastad.core.storage import Storage
    from fastad.core.tensor import Tensor
    from fastad.graph.primitive import Primitive
    from fastad.graph.tape import Line

# Numbers storages and nodes in order of creation, which tells what is older than a recording.
next_serial = itertools.count().__next__


class Listener(Protocol):
    """Everything that a recording has to be told. `jit.recorder` documents each event."""

    start: int  # the serial before which a storage or node is older than the recording
    line: Line | None  # for new rows, in place of the line that is running

    def applied(self, primitive: Primitive, operands: Any, param: Any, result: Storage) -> Line: ...
    def refuse(self, cause: str, cure: str = "") -> None: ...
    def here(self) -> Line: ...
    def created(self, constant: Storage) -> None: ...
    def share(self, array: np.ndarray) -> Storage: ...
    def meet(self, tensor: Tensor) -> None: ...
    def will_write(self, target: Tensor, value: Tensor) -> None: ...
    def reads(self, tensor: Tensor, exported: bool) -> None: ...
    def checks(self, holds: Tensor) -> None: ...
    def reads_grad(self, tensor: Tensor) -> None: ...
    def sets_grad(self, tensor: Tensor) -> None: ...
    def rebinds(self, tensor: Tensor) -> None: ...
    def hooks(self, tensor: Tensor) -> None: ...
    def reads_layout(self, *storages: Storage, only_if_written: bool) -> None: ...
    def differentiates(
        self, reached: list[Node], visited: list[Node], goals: set[Node]
    ) -> None: ...
    def calls(self, function: Any, args: Any) -> Any: ...
    def needs(self, lock: Any) -> None: ...


class _Mode(threading.local):
    def __init__(self) -> None:
        self.grad_enabled = True
        self.recorder: Listener | None = None
        self.levels: tuple[Any, ...] = ()  # of each `vmap` that is running
        self.saves_copies = False  # so that no write can spoil a saved value
        self.transposing = False  # a backward pass is run only to be differentiated; see `Tangents`
        # Runs a function with NumPy's warnings off, twenty times faster than `np.errstate` can.
        self.quietly = contextvars.Context().run
        self.quietly(np.seterr, all="ignore")


mode = _Mode()
_Function = TypeVar("_Function", bound=Callable[..., Any])


def interruptible(function: _Function) -> _Function:
    """Puts the mode back after Ctrl-C, which can strike just as a `with` block begins or ends."""

    @functools.wraps(function)
    def restoring(*args: Any, **kwargs: Any) -> Any:
        before = vars(mode).copy()
        try:
            return function(*args, **kwargs)
        except KeyboardInterrupt:
            vars(mode).update(before)
            raise

    return cast(_Function, restoring)
