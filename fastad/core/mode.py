"""What each thread has for itself: its grad mode, its observer and its transforms."""

from __future__ import annotations

import contextvars
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

import numpy as np

from fastad.common.interrupts import restoring

if TYPE_CHECKING:
    from fastad.core.node import Node
    from fastad.core.storage import Storage
    from fastad.core.tensor import Tensor
    from fastad.graph.primitives.primitive import Primitive
    from fastad.graph.tape import Line

# Numbers storages and nodes in order of creation, which tells what is older than a recording.
next_serial = itertools.count().__next__


class Observer(Protocol):
    """Is told what tensors compute. It is a recorder, a recipe's notes or the anomaly detector."""

    line: Line | None  # for new values, in place of the line that is running

    def here(self) -> Line: ...
    def applied(self, primitive: Primitive, operands: Any, param: Any, result: Storage) -> Line: ...
    def will_write(self, target: Tensor, value: Tensor) -> None: ...
    def reads(self, tensor: Tensor, exported: bool) -> None: ...
    def calls(self, function: Any, args: Any) -> Any: ...
    def differentiates(
        self, reached: list[Node], visited: list[Node], goals: set[Node]
    ) -> None: ...


class Recorder(Observer, Protocol):
    """Is also told what only a tape must know. `jit.recording.recorder` describes each event."""

    start: int  # the serial before which a storage or node is older than the recording
    elsewhere: set[tuple[int, bool]]

    def refuse(self, cause: str, cure: str = "") -> None: ...
    def row(self, storage: Storage) -> int: ...
    def created(self, constant: Storage) -> None: ...
    def share(self, array: np.ndarray) -> Storage: ...
    def meet(self, tensor: Tensor) -> None: ...
    @property
    def is_speculative(self) -> bool: ...
    def checks(self, holds: Tensor, is_assumed: bool = False) -> None: ...
    def only_outputs(self, frame: Any) -> bool: ...
    def gives(self, value: Any, maker: str, tensor: Tensor, frame: Any) -> Any: ...
    def stands_alone(self) -> bool: ...
    def must_be_ready(self) -> bool: ...
    def reads_grad(self, tensor: Tensor) -> None: ...
    def sets_grad(self, tensor: Tensor) -> None: ...
    def relinks(self, tensor: Tensor) -> None: ...
    def rebinds(self, tensor: Tensor) -> None: ...
    def hooks(self, tensor: Tensor) -> None: ...
    def reads_layout(self, *storages: Storage, only_if_written: bool) -> None: ...
    def reads_attributes(self, names: Iterable[str]) -> None: ...
    def needs(self, lock: Any) -> None: ...


class _Mode(threading.local):
    def __init__(self) -> None:
        self.grad_enabled = True
        self.observer: Observer | None = None
        self.recorder: Recorder | None = None  # the observer, if that is making a tape
        self.notes: Any = None  # the observer, if that is taking down a recipe
        self.levels: tuple[Any, ...] = ()  # of each `vmap` that is running
        # In a branch that only some of their examples take: which, and the serial at its start.
        self.active: tuple[Tensor, int] | None = None
        self.call: Any = None  # the outermost `Call` whose function is running
        self.in_function = False  # since the innermost `Call` began, a user's `Function` has too
        # While a function runs for a transform to differentiate it: each `LostGradient` raised.
        self.refusals: list[Exception] | None = None
        self.floats_read = 0  # a count of the floating tensors whose values Python has read
        self.saves_copies = False  # so that no write can spoil a saved value
        self.written: set[int] | None = None  # if wanted, the serials of the bases written to
        self.transposing = False  # a backward pass is run only to be differentiated; see `Tangents`
        # Runs a function with NumPy's warnings off, twenty times faster than `np.errstate` can.
        self.quietly = contextvars.Context().run
        self.quietly(np.seterr, all="ignore")


mode = _Mode()
recorders: list[Recorder] = []  # of all threads
_Function = TypeVar("_Function", bound=Callable[..., Any])


def interruptible(function: _Function) -> _Function:
    """`function`, made to put the mode back after Ctrl-C."""
    return cast(_Function, restoring(mode, function))


@contextmanager
def switched(**settings: Any) -> Iterator[None]:
    """Within this, the mode has these settings."""
    before = {name: getattr(mode, name) for name in settings}
    try:
        vars(mode).update(settings)
        yield
    finally:
        vars(mode).update(before)


def tell_other_threads(storage: Storage, is_write: bool) -> None:
    """Their recorders learn that this thread has read or written a storage, by its base."""
    for recorder in recorders.copy():
        if recorder is not mode.recorder:
            recorder.elsewhere.add((storage.whole.lineage()[-1].serial, is_write))
