"""A user's `Function` on a tape: as its own rows if it stays in tensors, or else as a host call.

Which it is shows only while it runs. Once Python reads a value in it, its rows are left to die,
and the tape gets one row that calls it again and one that fetches each tensor that it made.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastad.autograd.foreign import Outcome, recall
from fastad.autograd.modes import grad_mode
from fastad.core.batched import ExampleRead, levels_of
from fastad.core.devices import moved
from fastad.core.mode import mode, next_serial
from fastad.core.read import peek
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor, wrap
from fastad.core.trees import join_tensors, split_tensors
from fastad.graph.primitives.primitive import CALLBACK
from fastad.jit.source import IMMUTABLE, same_tree
from fastad.jit.state.reach import Reach
from fastad.jit.state.watch import Watch

if TYPE_CHECKING:
    from fastad.jit.recording.recorder import Recorder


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

    def reads(self) -> None:
        if self.contents is None:
            self.contents = self.snapshot()

    def snapshot(self) -> list[bytes]:
        return [storage.array.tobytes() for storage in self.given]


class Surroundings:
    """What host calls reach for themselves. A replay finds that as the recording has left it."""

    def __init__(self, captured: Watch) -> None:
        self.borrowed: set[Storage] = set()
        self._captured = captured.reach
        self._watches: dict[tuple[int, ...], tuple[list[Any], Watch]] = {}

    def of_local(self, objects: list[Any]) -> Watch | None:
        """A snapshot of the objects that the recorded function has made itself."""
        local = [each for each in objects if id(each) not in self._captured.objects]
        return _watch(local, self._captured) if local else None

    def note(self, objects: list[Any]) -> None:
        """A host call has returned. It may have changed what it, or an earlier one, reaches."""
        key = tuple(map(id, objects))
        stale = {key: each for key, (each, watch) in self._watches.items() if watch.changed()}
        for identities, each in (
            stale if key in self._watches else {**stale, key: objects}
        ).items():
            self._watches[identities] = each, _watch(each)
            self.borrowed.update(self._watches[identities][1].reach.tensors.values())

    def check(self, recorder: Recorder) -> None:
        for _, watch in self._watches.values():
            if path := watch.changed() or (watch.switched_modes() and "training"):
                recorder.refuse(
                    f"it changes `{path}` after a Function that reads values has used it",
                    "pass that to `apply` as a tensor or a number",
                )


def _watch(objects: list[Any], beyond: Reach | None = None) -> Watch:
    return Watch(Reach(_watch, [("an argument", each) for each in objects], beyond=beyond))


def _objects(function: Any, template: Any) -> list[Any]:
    """What is given to a call that could change: its Function, and any Python objects."""
    pending, found = [*function.args, template], []
    while pending:
        if isinstance(value := pending.pop(), tuple):
            pending += value
        elif value is not Tensor and not isinstance(value, IMMUTABLE):
            found.append(value)
    return found


def record_call(recorder: Recorder, function: Callable[..., Outcome], args: Any) -> Outcome:
    if (outer := recorder.scope) and outer.contents is not None:
        return function(*args)
    template, given = split_tensors(args)
    for tensor in given:
        recorder.meet(tensor)
        recorder.row(tensor._storage.whole)
    surroundings, objects = recorder.surroundings, _objects(function, template)
    surroundings.check(recorder)
    local = surroundings.of_local(objects)
    scope = recorder.scope = Scope(given)
    try:
        outcome = function(*args)
    except Exception:
        if scope.contents is not None and not levels_of(given):  # the user's code may catch it
            recorder.refuse(f"the Function at {recorder.here()} raised, after it read values")
        raise
    finally:
        recorder.scope = outer
    if scope.contents is None:
        recorder.has_inlined = True
        if outer:
            outer.has_written |= scope.has_written
            for storage in scope.borrowed:
                outer.uses(storage)
        return outcome
    if levels_of(given):
        raise ExampleRead("vmap: a Function that reads values is given batched tensors")
    layout, made = _described(outcome, given)
    if cause := _unrepeatable(scope, made, local):
        recorder.refuse(f"the Function at {recorder.here()} reads values and also {cause}")
        return outcome
    surroundings.borrowed |= scope.borrowed
    surroundings.note(objects)
    recorder.has_hosted = True

    def host_row(kernel: Callable[..., None], operands: list[Tensor], array: np.ndarray) -> Tensor:
        recorder.applied(CALLBACK, operands, kernel, storage := Storage(array))
        return wrap(storage)

    call = _HostCall(function, template, given, layout)
    outcome.handle = handle = host_row(call, given, np.array(outcome.number))
    recorder.checks(handle > 0)
    fetched = [
        host_row(partial(_fetch, position), [handle], tensor._storage.array.copy())
        for position, tensor in enumerate(made)
    ]
    outcome.results = join_tensors(layout[0], map([*given, *fetched].__getitem__, layout[1]))
    return outcome


def _described(outcome: Outcome, given: list[Tensor]) -> tuple[Any, list[Tensor]]:
    """What must be the same in every outcome, and the tensors that this one has made."""
    template, tensors = split_tensors(outcome.results)
    known = set(given)
    made = [tensor for tensor in dict.fromkeys(tensors) if tensor not in known]
    places = {tensor: place for place, tensor in enumerate((*given, *made))}
    kinds = [(tensor.shape, tensor.dtype, tensor.device) for tensor in made]
    return (template, [places[tensor] for tensor in tensors], kinds), made


def _unrepeatable(scope: Scope, made: list[Tensor], local: Watch | None) -> str | None:
    if local and (path := local.changed()):
        return f"changes `{path}`"
    if scope.has_written or scope.snapshot() != scope.contents:
        return "writes to a tensor from outside, or draws random numbers"
    if any(tensor.requires_grad for tensor in made):
        return "builds a graph"
    return None


class Hosting:
    """The host calls of one replay. Whatever refers to this keeps their notes alive.

    `first_change` tells if one has changed Python state that the rest of the tape depends on.
    """

    def __init__(self, first_change: Callable[[], Any] = lambda: None) -> None:
        self.first_change = first_change
        self.outcomes: list[Outcome] = []
        self.error: BaseException | None = None

    def __enter__(self) -> Hosting:
        self._outer, _running.hosting = getattr(_running, "hosting", None), self
        return self

    def __exit__(self, *exception: object) -> None:
        _running.hosting, self._outer = self._outer, None
        for outcome in self.outcomes:
            outcome.results = None
        # Other errors have failed a guard, so Python runs and meets them again in their place.
        if self.error is not None and not isinstance(self.error, Exception):
            raise self.error


_running = threading.local()


class _HostCall:
    """Gives the number of its outcome, or zero if the rest of the tape does not fit that."""

    def __init__(self, function: Any, template: Any, given: list[Tensor], layout: Any) -> None:
        self._function, self._template, self._layout = function, template, layout
        self._grad_enabled = mode.grad_enabled
        self._traits = [(each._weak, each.requires_grad, each.device) for each in given]
        self._firsts = [[id(each) for each in given].index(id(tensor)) for tensor in given]

    def __repr__(self) -> str:
        return "call"

    def __call__(self, number: np.ndarray, *arrays: np.ndarray) -> None:
        hosting, number[...] = _running.hosting, 0
        if hosting.error is None:
            try:
                hosting.outcomes.append(self._run(arrays))
                number[...] = hosting.outcomes[-1].number
            except BaseException as error:  # it cannot pass through native code
                hosting.error = error

    def _run(self, arrays: tuple[np.ndarray, ...]) -> Outcome:
        tensors = [
            moved(wrap(Storage(array.copy()), weak=is_weak), device).requires_grad_(requires_grad)
            for array, (is_weak, requires_grad, device) in zip(arrays, self._traits, strict=True)
        ]
        given = [tensors[first] for first in self._firsts]
        with grad_mode(self._grad_enabled):
            outcome = self._function(*join_tensors(self._template, given))
        layout, outcome.results = _described(outcome, given)
        pairs = zip(tensors, arrays, strict=True)
        is_intact = all(each._storage.array.tobytes() == array.tobytes() for each, array in pairs)
        if not is_intact or _running.hosting.first_change() or not same_tree(layout, self._layout):
            raise ValueError("the call did something else than when it was recorded")
        return outcome


def _fetch(position: int, result: np.ndarray, number: np.ndarray) -> None:
    result[...] = peek(recall(int(number)).results[position]) if number else 0
