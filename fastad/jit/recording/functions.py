"""A user's `Function` on a tape: as its own rows if it stays in tensors, or else as a callback.

Which it is shows only while it runs. Once Python reads a value in it, its rows are left to die,
and the tape gets one row that calls it again and one that fetches each tensor that it made.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastad.autograd.foreign import Outcome
from fastad.core.batched import ExampleRead, levels_of
from fastad.core.mode import Recorder, next_serial
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor, wrap
from fastad.core.trees import join_tensors, split_tensors
from fastad.graph.primitives.primitive import CALLBACK
from fastad.jit.equality import IMMUTABLE
from fastad.jit.recording.callbacks import Callback, described, fetch
from fastad.jit.recording.rows import Rows
from fastad.jit.state.watch import Watch, static_watch


class Scope:
    """What a recorder has seen of the call that is running."""

    def __init__(self, given: list[Tensor]) -> None:
        self.start, self.given = next_serial(), [tensor._storage for tensor in given]
        self.borrowed: set[Storage] = set()  # older than the call, but not given to it
        self.has_written = False  # to anything older
        self.contents: list[bytes] | None = None  # of what it was given, once it has read a value

    def uses(self, storage: Storage) -> None:
        older = [each for each in storage.lineage() if each.serial < self.start]
        if older and older[0] not in self.given:
            self.borrowed.add(older[0])

    def snapshot(self) -> list[bytes]:
        return [storage.array.tobytes() for storage in self.given]


class FunctionCalls:
    """The Functions of one recording. A replay finds what they reach as the recording left it."""

    def __init__(self, rows: Rows, captured: Watch) -> None:
        self.scope: Scope | None = None
        self.borrowed: set[Storage] = set()  # by callbacks, which reach them for themselves
        self.has_callbacks = self.has_inlined = False
        self.has_read_outside = False  # a value, where no Function was running
        self._rows, self._captured = rows, captured
        self._watches: dict[tuple[int, ...], tuple[list[Any], Watch]] = {}

    @property
    def is_in_callback(self) -> bool:
        return self.scope is not None and self.scope.contents is not None

    def reads(self) -> None:
        if self.scope is None:
            self.has_read_outside = True
        elif self.scope.contents is None:
            self.scope.contents = self.scope.snapshot()

    def will_write(self, base: Storage) -> None:
        if self.scope and (base.serial < self.scope.start or base.serial in self._rows.positions):
            self.scope.has_written = True

    def record(self, recorder: Recorder, function: Callable[..., Outcome], args: Any) -> Outcome:
        if self.is_in_callback:
            return function(*args)
        template, given = split_tensors(args)
        for tensor in given:
            recorder.meet(tensor)
            recorder.row(tensor._storage.whole)
        self.check_state()
        objects = _objects(function, template)
        own = [each for each in objects if id(each) not in self._captured.reach.objects]
        local = (
            static_watch(own, self._captured.reach) if own else None
        )  # made by the recorded function
        outer, scope = self.scope, Scope(given)
        try:
            self.scope, self._captured.is_in_function = scope, True
            outcome = function(*args)
        except Exception:
            if scope.contents is not None and not levels_of(given):  # the user's code may catch it
                recorder.refuse(f"the Function at {recorder.here()} raised, after it read values")
            raise
        finally:
            self.scope, self._captured.is_in_function = outer, outer is not None
        if scope.contents is None:
            self.has_inlined = True
            if outer:
                outer.has_written |= scope.has_written
                for storage in scope.borrowed:
                    outer.uses(storage)
            return outcome
        if levels_of(given):
            raise ExampleRead("vmap: a Function that reads values is given batched tensors")
        layout, made = described(outcome, given)
        if cause := _unrepeatable(scope, made, local):
            recorder.refuse(f"the Function at {recorder.here()} reads values and also {cause}")
            return outcome
        self.borrowed |= scope.borrowed
        self._watch_again(objects)
        self.has_callbacks = True

        def row(kernel: Callable[..., None], operands: list[Tensor], array: np.ndarray) -> Tensor:
            recorder.applied(CALLBACK, operands, kernel, storage := Storage(array))
            return wrap(storage)

        call = Callback(function, template, given, layout)
        outcome.handle = handle = row(call, given, np.array(outcome.number))
        recorder.checks(handle > 0)
        fetched = [
            row(partial(fetch, position), [handle], tensor._storage.array.copy())
            for position, tensor in enumerate(made)
        ]
        outcome.results = join_tensors(layout[0], map([*given, *fetched].__getitem__, layout[1]))
        return outcome

    def _watch_again(self, objects: list[Any]) -> None:
        """A callback has returned. It may have changed what it, or an earlier one, reaches."""
        key = tuple(map(id, objects))
        stale = {key: each for key, (each, watch) in self._watches.items() if watch.changed()}
        if key not in self._watches:
            stale[key] = objects
        for identities, each in stale.items():
            self._watches[identities] = each, static_watch(each)
            self.borrowed.update(self._watches[identities][1].reach.tensors.values())

    def check_state(self) -> None:
        for _, watch in self._watches.values():
            if path := watch.changed() or (watch.switched_modes() and "training"):
                self._rows.refuse(
                    f"it changes `{path}` after a Function that reads values has used it",
                    "pass that to `apply` as a tensor or a number",
                )


def _objects(function: Any, template: Any) -> list[Any]:
    """What is given to a call that could change: its Function, and any Python objects."""
    pending, found = [*function.args, template], []
    while pending:
        if isinstance(value := pending.pop(), tuple):
            pending += value
        elif value is not Tensor and not isinstance(value, IMMUTABLE):
            found.append(value)
    return found


def _unrepeatable(scope: Scope, made: list[Tensor], local: Watch | None) -> str | None:
    if local and (path := local.changed()):
        return f"changes `{path}`"
    if scope.has_written or scope.snapshot() != scope.contents:
        return "writes to a tensor from outside, or draws random numbers"
    if any(tensor.requires_grad for tensor in made):
        return "builds a graph"
    return None
