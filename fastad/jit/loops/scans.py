"""`scan`: a loop over the first axis of some tensors."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from fastad.autograd.recomputing import recomputed
from fastad.core.arguments import dressed_like
from fastad.core.entries import Entries
from fastad.core.mode import switched
from fastad.core.tensor import StandIn, Tensor, undressed
from fastad.core.trees import closed, leaves, opened, refilled
from fastad.jit.loops.carries import Kind, as_tensor, copied, matching_leaves, objects_in
from fastad.jit.loops.driving import joined, take_steps
from fastad.jit.loops.trial import Step, Stuck, Trial, active_recorder
from fastad.jit.recording.recorder import Recorder
from fastad.jit.state.watch import Watch
from fastad.ops.arguments import to_int

_Carry = TypeVar("_Carry")


def scan(
    step: Callable[[Any, Any], tuple[_Carry, Any]],
    init: Any,
    xs: Any = None,
    *,
    length: int | None = None,
    reverse: bool = False,
    checkpoint: int | None = None,
) -> tuple[_Carry, Any]:
    """Run `carry, y = step(carry, x)` for each `x` along the first axis of `xs`, from `init`.

    Gives the last carry and the stacked `y`s. Each of these may be nested, or None. A recording
    runs the step once, whatever the length. With `checkpoint=k`, a gradient keeps only the carry of
    every k-th step, and computes the others again.
    """
    start, sequences = opened(init), opened(xs)
    carry, sliced = list(leaves(start)), [leaf for leaf in leaves(sequences) if leaf is not None]
    count, users = _length(sliced, length), (step, *objects_in(carry))
    if checkpoint is not None and (checkpoint := to_int("scan", checkpoint)) < 1:
        raise ValueError(f"scan: checkpoint must be at least 1, not {checkpoint}")

    def flat_step(carry: list[Any], slices: list[Any]) -> tuple[list[Any], Any]:
        rest = iter(slices)
        x = refilled(
            sequences, (leaf if leaf is None else next(rest) for leaf in leaves(sequences))
        )
        given = step(closed(refilled(start, carry)), closed(x))
        if not isinstance(given, tuple | list) or len(given) != 2:
            raise TypeError("scan: the step must return a pair (carry, y), in which y may be None")
        problem = "scan: a step must keep the structure and shapes of the carry"
        return matching_leaves(problem, start, opened(given[0]), "carry"), opened(given[1])

    if count == 0:
        carry, ys = list(map(copied, carry)), _empty_stacks(flat_step, users, carry, sliced)
    elif checkpoint is None or checkpoint >= count:
        carry, ys = take_steps("scan", flat_step, users, carry, sliced, count, reverse)
    else:
        carry, ys = _in_blocks(flat_step, users, carry, sliced, count, reverse, checkpoint)
    return closed(refilled(start, carry)), closed(ys)


def _length(xs: list[Any], length: int | None) -> int:
    for each in xs:
        if not isinstance(each, Tensor | np.ndarray) or not each.ndim:
            found = "one with no axes" if hasattr(each, "ndim") else type(each).__name__
            raise TypeError(f"scan: xs must hold tensors or arrays to slice, not {found}")
    lengths = [len(each) for each in xs] + ([] if length is None else [to_int("scan", length)])
    if not lengths:
        raise TypeError("scan: pass xs, or a length")
    if len(set(lengths)) > 1 or lengths[0] < 0:
        raise ValueError(f"scan: xs and length must agree on a number of steps, but give {lengths}")
    return lengths[0]


def _in_blocks(
    step: Step,
    users: Sequence[Any],
    carry: list[Any],
    xs: list[Any],
    length: int,
    reverse: bool,
    size: int,
) -> tuple[list[Any], Any]:
    """A loop over loops, which keeps only its own carries. What is left over is a last loop."""

    def block(carry: list[Any], xs: list[Any], size: int = size) -> tuple[list[Any], Any]:
        steps = partial(take_steps, "scan", step, users, carry, xs, size, reverse)
        return recomputed(steps, is_exact=True)

    count, left = divmod(length, size)
    whole, rest = (
        (slice(left, None), slice(left))
        if reverse
        else (slice(length - left), slice(length - left, None))
    )
    blocks = [each[whole].reshape(count, size, *each.shape[1:]) for each in xs]
    carry, ys = take_steps("scan", block, users, carry, blocks, count, reverse)
    ys = refilled(
        ys, (y if y is None else y.reshape(count * size, *y.shape[2:]) for y in leaves(ys))
    )
    if not left:
        return carry, ys
    carry, last = block(carry, [each[rest] for each in xs], left)
    return carry, joined(ys, last, reverse)


def _empty_stacks(step: Step, users: Sequence[Any], carry: list[Any], xs: list[Any]) -> Any:
    """Only a step shows their shapes, so one is tried on zeros and taken back. Else None."""

    def attempt(recorder: Recorder) -> Trial:
        start, tensors = list(map(as_tensor, carry)), map(as_tensor, xs)
        kinds = {at: Kind.of(leaf) for at, leaf in enumerate(start) if isinstance(leaf, Tensor)}
        slices = [dressed_like(each, undressed(each).new_zeros(each.shape[1:])) for each in tensors]
        return Trial(recorder, step, users, start, kinds, slices, [], is_speculative=True)

    try:
        if recorder := active_recorder():
            trial = attempt(recorder)
        else:
            recorder = Recorder(Watch.over(step, []))
            with switched(observer=recorder, recorder=recorder):
                trial = Entries(recorder.watch.entered).during(attempt, recorder)
    except Stuck:
        return None
    return refilled(trial.ys, map(_no_rows_of, trial.stacked))


def _no_rows_of(y: Any) -> Any:
    if isinstance(y, StandIn):
        return np.zeros((0, *y.shape), y.dtype.dtype)
    return y.new_zeros((0, *y.shape)) if isinstance(y, Tensor) else None
