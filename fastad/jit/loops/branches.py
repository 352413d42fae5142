"""`cond` and `while_loop`. Under `vmap` all examples go on, and `where` keeps each one's own."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import count
from typing import Any, TypeVar

from fastad.common.dtypes import BOOL
from fastad.core.access import writes_to
from fastad.core.apply import cast
from fastad.core.mode import mode, next_serial, switched
from fastad.core.read import require
from fastad.core.tensor import Tensor, undressed, wrap
from fastad.core.trees import closed, leaves, opened, refilled, tree_map
from fastad.graph.primitives import basic as p
from fastad.jit.equality import same
from fastad.jit.loops.carries import Kind, as_tensor, copied, matching_leaves, objects_in
from fastad.jit.loops.cutting import ENDLESS, Course
from fastad.jit.loops.driving import note_unrolled, rolling_recorder, run_backward, try_rolling
from fastad.jit.loops.rolling import roll_branches
from fastad.jit.loops.trial import Stuck, Trial
from fastad.jit.recording.recorder import Recorder
from fastad.ops.arguments import to_int

_Result = TypeVar("_Result")


def cond(
    pred: Any,
    true_fn: Callable[..., _Result],
    false_fn: Callable[..., _Result],
    operands: Sequence[Any] = (),
) -> _Result:
    """`true_fn(*operands) if pred else false_fn(*operands)`, with copies of the tensors it gives.

    One recording serves both branches, and a replay skips the other unless it is very cheap. Unlike
    in torch, the branches may write to tensors, and give numbers.
    """
    holds, given = _truth("cond", "pred", pred), _unpacked("cond", "operands", operands)
    if _is_batched(holds):
        with _only(holds):
            tree = opened(true_fn(*_with_own_containers(given)))
        with _only(~holds):
            other = opened(false_fn(*_with_own_containers(given)))
        problem = "cond: under vmap, the branches must give the same structure and shapes"
        pairs = zip(leaves(tree), matching_leaves(problem, tree, other, "result"), strict=True)
        return closed(refilled(tree, (_chosen("cond", holds, *pair) for pair in pairs)))
    taken = None
    if isinstance(holds, Tensor) and (recorder := rolling_recorder("cond")):
        try:
            return closed(_rolled(recorder, holds, (true_fn, false_fn), given))
        except Stuck as stuck:
            note_unrolled(recorder, "cond", stuck)
            taken = stuck.taken
    chosen = true_fn if holds else false_fn
    return closed(tree_map(copied, taken[1] if taken else opened(chosen(*given))))


def _with_own_containers(operands: tuple[Any, ...]) -> Any:
    """So that what one branch stores in a list, a dict or a dataclass does not reach the other."""
    return closed(tree_map(lambda leaf: leaf, opened(operands)))


def _rolled(recorder: Recorder, holds: Tensor, functions: Any, operands: tuple[Any, ...]) -> Any:
    is_true = bool(holds._storage.array)

    def attempt(start: list[Any], kinds: dict[int, Kind], hidden: list[Tensor]) -> list[Trial]:
        def branch(position: int) -> Trial:
            function, is_speculative = functions[position], position == is_true

            def step(carry: list[Any], slices: list[Any]) -> tuple[list[Any], Any]:
                return [], opened(function(*operands))

            users = function, operands  # a branch may change a list or a dict among them
            return Trial(recorder, step, users, [], kinds, [], hidden, is_speculative, True)

        # The chosen branch goes first, since the other need not run at all if that cannot roll.
        return [branch(0), branch(1)] if is_true else [branch(1), branch(0)][::-1]

    return roll_branches(attempt, holds, run_backward)


def while_loop(
    cond_fn: Callable[..., Any],
    body_fn: Callable[..., Sequence[Any]],
    carried_inputs: Sequence[Any],
    *,
    max_steps: int | None = None,
) -> tuple[Any, ...]:
    """Replace `carried` with `body_fn(*carried)` for as long as `cond_fn(*carried)` holds.

    Gives the last `carried`, as a tuple. One recording serves any number of steps, also for a
    gradient. A loop that would take more than `max_steps` raises RuntimeError.
    """
    start = opened(_unpacked("while_loop", "carried_inputs", carried_inputs))
    limit = ENDLESS if max_steps is None else to_int("while_loop", max_steps)
    if limit < 0:
        raise ValueError(f"while_loop: max_steps must not be negative, but is {limit}")

    def tested(values: list[Any], before: Any) -> list[Any]:
        """The carry of the steps: whether any example goes on, which do, and their values."""
        going = _truth("while_loop", "cond_fn's result", cond_fn(*closed(refilled(start, values))))
        going = going if before is None else before & going
        return [wrap(going._storage.whole).any() if _is_batched(going) else going, going, *values]

    def advanced(values: list[Any]) -> list[Any]:
        given = opened(body_fn(*closed(refilled(start, values))))
        is_bare = len(start) == 1 and not isinstance(given, tuple | list)
        problem = "while_loop: body_fn must keep the structure and shapes of what is carried"
        return matching_leaves(problem, start, (given,) if is_bare else given, "carried_inputs")

    def step(carry: list[Any], slices: list[Any]) -> tuple[list[Any], None]:
        _, going, *values = carry
        if not _is_batched(going):
            return tested(advanced(values), None), None
        with _only(going):
            copies = list(map(copied, values))
            news = [
                old
                if new is copy and _is_unwritten(new)
                else _chosen("while_loop", going, new, old)
                for old, copy, new in zip(values, copies, advanced(copies), strict=True)
            ]
            return tested(news, going), None

    def overrun() -> Exception:
        return RuntimeError(f"while_loop: cond_fn still holds after max_steps={limit} steps")

    carry = tested(list(leaves(start)), mode.active and mode.active[0])
    users, recorder = (cond_fn, body_fn, *objects_in(carry)), rolling_recorder("while_loop")
    for steps in count():
        taken = None
        if recorder and steps < limit and (isinstance(carry[0], Tensor) or carry[0]):
            first = 0 if as_tensor(carry[0])._storage.array else None
            course = Course(limit - steps, None, has_begun=steps > 0)
            try:
                carry, _ = try_rolling(recorder, step, users, carry, [], course, first)
            except Stuck as stuck:
                taken = stuck.taken
                if not stuck.may_settle or steps > len(carry):
                    note_unrolled(recorder, "while_loop", stuck)
                    recorder = None
            else:
                if max_steps is not None:
                    require(~undressed(carry[0]), overrun)
                return closed(refilled(start, carry[2:]))
        if not carry[0]:
            break
        if steps == limit:
            raise overrun()
        carry, _ = taken or step(carry, [])
    return closed(refilled(start, map(copied, carry[2:])))


def _unpacked(name: str, what: str, values: Any) -> tuple[Any, ...]:
    if not isinstance(values, tuple | list):
        raise TypeError(f"{name}: {what} must be a tuple or a list, not {type(values).__name__}")
    return values if isinstance(values, tuple) else tuple(values)


def _truth(name: str, what: str, value: Any) -> Any:
    """A bool, or a new tensor of one."""
    if not isinstance(value, Tensor):
        return bool(value)
    if (plain := undressed(value)).numel() != 1:
        raise RuntimeError(f"{name}: {what} must be one truth value, but has shape {plain.shape}")
    return p.clone(cast(p.reshape(plain.detach(), param=()), BOOL), param="C")


def _is_batched(holds: Any) -> bool:
    return isinstance(holds, Tensor) and bool(holds._storage.levels)


def _is_unwritten(copy: Any) -> bool:
    return not isinstance(copy, Tensor) or not writes_to(copy)


def _only(examples: Tensor) -> AbstractContextManager[None]:
    """Within this, checks and writes to older tensors count only for some examples."""
    return switched(active=(examples & mode.active[0] if mode.active else examples, next_serial()))


def _chosen(name: str, holds: Tensor, first: Any, second: Any) -> Any:
    if not isinstance(first, Tensor) and same(first, second):
        return first
    first, second = as_tensor(first), as_tensor(second)
    if not isinstance(first, Tensor) or not isinstance(second, Tensor):
        raise TypeError(f"{name}: under vmap, examples cannot differ in a {type(first).__name__}")
    if not (kind := Kind.of(second).then(Kind.of(first))):
        return p.where(holds, undressed(first), undressed(second))
    return kind.dressed(p.where(holds, *(cast(undressed(x), kind.dtype) for x in (first, second))))
