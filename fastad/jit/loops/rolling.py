"""Roll a loop or a pair of branches: try steps until the kinds of the carries settle."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastad.common.dtypes import INT64
from fastad.core.apply import cast
from fastad.core.batched import aligned, levels_of
from fastad.core.tensor import Tensor, constant
from fastad.core.trees import leaves, refilled
from fastad.core.write import write
from fastad.graph.primitives import basic as p
from fastad.jit.equality import same
from fastad.jit.loops.carries import Kind, as_tensor, copied, dressed_stack, matching_leaves
from fastad.jit.loops.cutting import Course, Cut
from fastad.jit.loops.trial import Stuck, Trial
from fastad.jit.recording.recorder import Recorder
from fastad.kernels.executable import equal_to_rounding

# Takes the first carry, the kinds of its leaves and the hidden carries. Tries each branch.
Try = Callable[[list[Any], dict[int, Kind], list[Tensor]], list[Trial]]
_GROWTH = 1, 16, 256, 4096  # of the room for what an inner `while_loop` saves
_UNEVEN = "a check or an `if` does not go the same way in every step"


class _Settled(NamedTuple):
    """Trials whose carries come out as they went in. `firsts` are those, widened to their kinds."""

    trials: list[Trial]
    kinds: dict[int, Kind]
    firsts: list[Tensor]
    hidden: list[Tensor]

    def nexts(self, trial: Trial) -> list[Tensor]:
        return [kind.widened(trial.carry[at]) for at, kind in self.kinds.items()]

    def write_back(self, finals: Sequence[Tensor]) -> None:
        for tensor, final in zip(reversed(self.hidden), reversed(finals), strict=False):
            write("loop", tensor, final, from_target=True)


def roll_loop(
    recorder: Recorder,
    attempt: Try,
    carry: list[Any],
    xs: list[Tensor],
    course: Course,
    run_backward: Callable[..., Any],
) -> tuple[list[Any], Any]:
    """The last carry and the stacks of a loop that is now one row. Otherwise it is `Stuck`."""
    room = recorder.room
    try:
        for growth in _GROWTH:
            recorder.room = room * growth
            (trial,), kinds, firsts, _ = settled = _settle(attempt, carry, course.has_begun)
            if any(each is not None and not isinstance(each, Tensor) for each in trial.stacked):
                raise Stuck("its step gives something to stack that no tensor can hold")
            ys = [each for each in trial.stacked if each is not None]
            results = Cut(trial, firsts, settled.nexts(trial) + ys, xs).run(course, run_backward)
            if results is not None or not trial.log.needs_room:
                break
    finally:
        recorder.room = room
    if results is None:
        raise Stuck(_UNEVEN)
    settled.write_back(results[: len(kinds)])
    finals, stacks = dict(zip(kinds, results, strict=False)), iter(results[len(kinds) :])
    last = [
        kinds[at].dressed(finals[at]) if at in kinds else copied(x) for at, x in enumerate(carry)
    ]
    stacked = (None if y is None else dressed_stack(y, next(stacks)) for y in trial.stacked)
    return last, refilled(trial.ys, stacked)


def roll_branches(attempt: Try, pred: Tensor, run_backward: Callable[..., Any]) -> Any:
    """What the chosen branch gives. Each is a loop of one step or none that carries the result."""
    settled = _settle(attempt, [])
    tree = settled.trials[0].ys
    try:
        ordered = [
            matching_leaves("its branches differ", tree, refilled(each.ys, each.stacked), "result")
            for each in settled.trials
        ]
    except (TypeError, ValueError) as error:
        raise Stuck(str(error)) from None
    plain = zip(leaves(tree), matching_leaves("", tree, settled.trials[1].ys, ""), strict=True)
    varying = [at for at, pair in enumerate(plain) if not _are_one(*pair)]
    kinds = {at: _either(*(each[at] for each in ordered)) for at in varying}
    zeros = (constant(np.zeros((), kind.dtype)) for kind in kinds.values())
    carries = [
        kind.widened(p.expand(zero, param=ordered[0][at].shape))
        for zero, (at, kind) in zip(zeros, kinds.items(), strict=True)
    ]
    results: Any = carries + settled.firsts
    for trial, given, holds in zip(settled.trials, ordered, (pred, ~pred), strict=True):
        nexts = [kind.widened(given[at]) for at, kind in kinds.items()] + settled.nexts(trial)
        results = Cut(trial, results, nexts, []).run(Course(cast(holds, INT64), 1), run_backward)
        if results is None:
            raise Stuck(_UNEVEN)
    settled.write_back(results)
    chosen = {
        at: kind.dressed(each) for (at, kind), each in zip(kinds.items(), results, strict=False)
    }
    places = enumerate(leaves(tree))
    return refilled(tree, (chosen[at] if at in chosen else copied(leaf) for at, leaf in places))


def _are_one(first: Any, second: Any) -> bool:
    """Whether both branches give equal Python objects, or the same tensor from outside."""
    return first is second if isinstance(first, Tensor) else same(first, second)


def _either(first: Any, second: Any) -> Kind:
    if not isinstance(first, Tensor) or not isinstance(second, Tensor):
        raise Stuck("its branches give different Python objects")
    kinds = sorted(map(Kind.of, (first, second)), key=lambda kind: not kind.dress)
    if not (kind := kinds[0].then(kinds[1])):
        raise Stuck("its branches give different dtypes")
    return kind


def _settle(attempt: Try, carry: list[Any], has_begun: bool = False) -> _Settled:
    start, hidden, first = list(map(as_tensor, carry)), list[Tensor](), None
    kinds = {at: Kind.of(leaf) for at, leaf in enumerate(start) if isinstance(leaf, Tensor)}
    for _ in range(2 * len(carry) + 4):
        trials = attempt(start, kinds, hidden)
        if (later := _with_scratch(kinds, trials[0], len(carry), has_begun)) != kinds:
            kinds = later
            continue
        first = first or trials[0]
        for trial in trials:
            _widen(later, trial, start)
            for at in kinds:
                if at < len(carry) and trial.returns_own(at):
                    start[at] = carry[at]  # it is only handed on, and so as good as captured
                    del later[at]
            for tensor in trial.newly_written(hidden):
                later[len(carry) + len(hidden)] = Kind.of(tensor)
                hidden.append(tensor)
        if later == kinds:
            break
        kinds = later
    else:
        raise Stuck("the kinds of its carry do not settle")
    if any(trial.shows_its_writes() for trial in trials):
        raise Stuck("it writes to a slice, or to a tensor that it also gives in another place")
    if carry and trials[0] is not first and not _agree(first, trials[0], kinds):
        raise Stuck("its first step differs from the others", may_settle=True)
    values = [*start, *(p.clone(each, param="C") for each in hidden)]
    return _Settled(trials, kinds, [kind.widened(values[at]) for at, kind in kinds.items()], hidden)


def _with_scratch(
    kinds: dict[int, Kind], trial: Trial, leaves: int, has_begun: bool
) -> dict[int, Kind]:
    """The kinds, marked where a step writes to one of the carry's `leaves` and gives another.

    The first step writes to the caller's tensor. Only the later ones can do with a copy.
    """
    scratch = [at for at in kinds if at < leaves and trial.overwrites(at)]
    if scratch and not has_begun:
        raise Stuck("it writes to a carry that it does not give back", may_settle=True)
    return kinds | {at: kinds[at]._replace(is_scratch=True) for at in scratch}


def _widen(kinds: dict[int, Kind], trial: Trial, start: list[Any]) -> None:
    """Make the kinds fit the carry that a step gave as well."""
    for at, leaf in enumerate(trial.carry):
        if at in trial.given and isinstance(leaf, Tensor):
            if not (kind := kinds[at].then(Kind.of(leaf))):
                raise Stuck("the dtype of its carry changes", may_settle=True)
            kinds[at] = kind
        elif at in trial.given or not same(leaf, start[at]):
            raise Stuck("its carry holds a Python object that changes", may_settle=True)


def _agree(first: Trial, last: Trial, kinds: dict[int, Kind]) -> bool:
    """Whether a step gives the same with its carry widened as it did with the carry as it was."""
    pairs = [(first.carry[at], last.carry[at]) for at in kinds if at < len(first.carry)]
    for pair in *pairs, *zip(first.stacked, last.stacked, strict=False):
        if isinstance(pair[0], Tensor) and isinstance(pair[1], Tensor):
            ours, theirs = (aligned(each, levels_of(pair))._storage.array for each in pair)
            ours, theirs = np.broadcast_arrays(ours.astype(theirs.dtype), theirs)
            if not np.array_equal(ours, theirs) and not equal_to_rounding(ours, theirs):
                return False
    return True
