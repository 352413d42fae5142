"""Take a loop's steps: rolled if a recording can do that, and else one by one in Python."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastad.core.tensor import Tensor, undressed
from fastad.core.trees import leaves, refilled
from fastad.jit.loops.carries import as_tensor, copied, dressed_stack, matching_leaves, stacked
from fastad.jit.loops.cutting import Course
from fastad.jit.loops.rolling import roll_loop
from fastad.jit.loops.trial import Step, Stuck, Trial, active_recorder
from fastad.jit.recording.recorder import Recorder
from fastad.ops.joining import cat

_GRADIENT = "the gradient of a loop"
_UNEVEN = "every step must give the same structure and shapes to stack"


def rolling_recorder(name: str) -> Recorder | None:
    if (recorder := active_recorder()) and (recorder.rows.uses_gpu or not recorder.rolls):
        note_unrolled(recorder, name, Stuck("it runs on the GPU"))
        return None
    return recorder


def note_unrolled(recorder: Recorder, name: str, stuck: Stuck) -> None:
    recorder.unrolled[f"{name} at {recorder.here()} is unrolled, since {stuck.cause}"] = None


def try_rolling(
    recorder: Recorder,
    step: Step,
    users: Sequence[Any],
    carry: list[Any],
    xs: list[Tensor],
    course: Course,
    first: int | None,
) -> tuple[list[Any], Any]:
    """`first` is the place of the first step's slices, or None if the loop takes no step now."""

    def try_step(start: list[Any], kinds: Any, hidden: list[Tensor]) -> list[Trial]:
        slices = [each[first or 0] for each in xs]
        return [Trial(recorder, step, users, start, kinds, slices, hidden, first is None)]

    return roll_loop(recorder, try_step, carry, xs, course, run_backward)


def take_steps(
    name: str,
    step: Step,
    users: Sequence[Any],
    carry: list[Any],
    xs: list[Any],
    length: int,
    reverse: bool,
    taken: tuple[list[Any], Any] | None = None,
) -> tuple[list[Any], Any]:
    """The last carry and the stacks, after a step for each of `length` slices, which is not 0.

    The first step may have been `taken` already.
    """
    places, given = range(length)[:: -1 if reverse else 1], list[Any]()
    recorder = None if taken else rolling_recorder(name)
    tensors = list(map(as_tensor, xs)) if recorder else []
    if recorder and not all(isinstance(each, Tensor) for each in tensors):
        note_unrolled(recorder, name, Stuck("no tensor can hold its xs"))
        recorder = None
    for place in places:
        if recorder:
            rest = slice(place + 1) if reverse else slice(place, None)
            left = [each[rest] for each in tensors] if given else tensors
            count = length - len(given)
            course = Course(count, count, reverse, name == _GRADIENT, has_begun=bool(given))
            first = count - 1 if reverse else 0
            try:
                carry, ys = try_rolling(recorder, step, users, carry, left, course, first)
                return carry, joined(_stack(name, given, reverse), ys, reverse) if given else ys
            except Stuck as stuck:
                taken = stuck.taken
                if not stuck.may_settle or len(given) > len(carry):
                    note_unrolled(recorder, name, stuck)
                    recorder = None
        carry, y = taken or step(carry, [each[place] for each in xs])
        given.append(y)
        taken = None
    return list(map(copied, carry)), _stack(name, given, reverse)


def _stack(name: str, given: list[Any], reverse: bool) -> Any:
    problem = f"{name}: {_UNEVEN}"
    rows = [
        matching_leaves(problem, given[0], each, "y") for each in given[:: -1 if reverse else 1]
    ]
    return refilled(given[0], (stacked(list(column)) for column in zip(*rows, strict=True)))


def joined(early: Any, late: Any, reverse: bool) -> Any:
    """The stacks of two stretches of steps."""

    def join(one: Any, other: Any) -> Any:
        parts = [one, other][:: -1 if reverse else 1]
        if not any(isinstance(each, Tensor) for each in parts):
            return None if one is None else np.concatenate(parts)
        return dressed_stack(as_tensor(other), cat([undressed(as_tensor(x)) for x in parts]))

    ordered = matching_leaves(f"scan: {_UNEVEN}", early, late, "y", first_axis=1)
    return refilled(early, map(join, leaves(early), ordered))


def run_backward(
    length: int,
    reverse: bool,
    step: Step,
    users: Sequence[Any],
    carry: list[Any],
    xs: list[Any],
    count: Tensor | None,
) -> tuple[list[Any], list[Any]]:
    """A loop's backward pass. If only `count` of its steps were taken, it takes as many."""
    name, taken = _GRADIENT, None
    if count is None:
        return take_steps(name, step, users, carry, xs, length, reverse)
    if recorder := rolling_recorder(name):
        now = int(count._storage.array)
        first = None if now == 0 else now - 1 if reverse else 0
        course = Course(count, length, reverse, is_gradient=True)
        try:
            return try_rolling(recorder, step, users, carry, xs, course, first)
        except Stuck as stuck:
            note_unrolled(recorder, name, stuck)
            taken = stuck.taken
    if not (now := int(count)):
        return carry, []
    carry, ys = take_steps(
        name, step, users, carry, [each[:now] for each in xs], now, reverse, taken
    )
    return carry, [cat([each, each.new_zeros((length - now, *each.shape[1:]))]) for each in ys]
