"""A compiled function: its tapes, and the choice to replay, record or run eagerly."""

import warnings
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

import numpy as np

from fastad.autograd.anomaly import detector, undetected
from fastad.common.forks import Lock
from fastad.common.interrupts import without_collector
from fastad.core.batched import levels_of
from fastad.core.calls import run_eagerly
from fastad.core.lines import users_line
from fastad.core.mode import interruptible, mode
from fastad.core.tensor import Tensor
from fastad.core.transform import Transform, name_of
from fastad.core.trees import leaves
from fastad.errors import ReplayError, ReplayWarning
from fastad.jit.inspect import picture
from fastad.jit.inspect.explain import explain, titled
from fastad.jit.misses import Kind, Miss
from fastad.jit.recording.opening import Opening
from fastad.jit.recording.run import Run
from fastad.jit.replay.recording import Recording, finish
from fastad.jit.replay.tapes import Tapes, sizes_of
from fastad.jit.replay.verify import difference
from fastad.kernels.runtime.siblings import Siblings

if TYPE_CHECKING:
    from fastad.jit.inspect.profile import Profile
    from fastad.jit.native.function import Native

MAX_FRUITLESS_RECORDINGS = 32
# After this many in a row that change the same state, it runs eagerly until the last of those.
MAX_SAME_CHANGES = 4
MAX_UNPAID_RECORDINGS = 64
# Once it has stopped recording, this many calls that no tape fits end the trial of unused tapes.
MAX_FRUITLESS_SEARCHES = 64
# A first pass over a data set records each size once, so a new size counts as this much of one.
NEW_SIZE = 1 / 64
_HISTORY = 64  # recordings that `explain` tells of
# A recording costs at least as much as this many eager calls, which as many replays save.
REPLAYS_PER_RECORDING = 16

_P = ParamSpec("_P")
_Rest = ParamSpec("_Rest")
_R = TypeVar("_R", covariant=True)
_FIRST_CALL = Miss(Kind.ARGUMENT, "it was the first call")


def _no_tape(args: Any, kwargs: Any, skips_shapes: bool) -> Miss:
    return _FIRST_CALL


def _on_cpu(operation: str, recording: Recording, inputs: list[np.ndarray]) -> list[np.ndarray]:
    if recording.executable.is_on_gpu:
        raise ReplayError(f"{operation}: this tape runs on the GPU, but only the CPU is supported")
    return inputs


def _backward(siblings: Siblings, function: Callable[..., Any]) -> "Compiled[..., Any]":
    """Each tape has a compiled backward pass, but they differ only as the tapes do."""
    compiled: Compiled[..., Any] = Compiled(function)
    compiled._siblings = siblings.backward
    return compiled


class Compiled(Transform, Generic[_P, _R]):
    """A function that is replayed natively whenever that gives what Python would."""

    _maker, _keywords = "compile", ("strict", "check")

    def __init__(
        self, function: Callable[..., Any], strict: bool = False, check: bool = False
    ) -> None:
        super().__init__(function, strict, check)
        self._recordings = 0
        self._strict, self._check = strict, check
        self._name = name_of(function)
        self._kept, self._siblings = Tapes(), Siblings()
        self._replay = _no_tape  # of the tape that was used last
        self._latest: Recording | None = None  # that tape
        self._searches = 0  # that have failed since it gave up
        self._replays = 0  # since the last recording
        self._fruitless = 0.0  # recordings in a row, with no replay between
        self._debt = 0.0  # the recordings that replays have not yet paid for
        self._refusal: Miss | None = None  # of the last recording
        self._same_changes = 0  # recordings in a row that had that refusal, for changing state
        self._pause = 0  # calls that are to run eagerly before it records again
        self._given_up: Miss | None = None
        self._has_warned = False
        self._rolls = True  # its loops, until it is seen to use the GPU
        self._is_native = False
        self._history: deque[str] = deque(maxlen=_HISTORY)
        self._opening = Opening(function)
        self._lock = Lock()

    if TYPE_CHECKING:

        @overload
        def __get__(self, instance: None, owner: type | None = None) -> Self: ...
        @overload
        def __get__(
            self: "Compiled[Concatenate[Any, _Rest], _R]", instance: Any, owner: type | None = None
        ) -> "Compiled[_Rest, _R]": ...
        def __get__(self, instance: Any, owner: type | None = None) -> Any: ...

    # Arrays and floats may stand for tensors, and then as a rule give arrays.
    @overload
    def __call__(
        self: "Compiled[..., Tensor]", first: np.ndarray, /, *args: Any, **kwargs: Any
    ) -> np.ndarray | Any: ...
    @overload
    def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> _R: ...
    @overload
    def __call__(
        self: "Compiled[..., Tensor]", /, *args: Any, **kwargs: Any
    ) -> np.ndarray | Any: ...
    @overload
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        replay = self._replay
        result = replay(args, kwargs, True)
        if type(result) is Miss:
            return self._after_miss(args, kwargs, replay, result)
        self._replays += 1
        return result

    def __repr__(self) -> str:
        return f"<fastad.{name_of(self)}: recordings={self._recordings}, tapes={len(self._kept)}>"

    @property
    def _tapes(self) -> tuple[Recording, ...]:
        return self._kept.in_order()

    @property
    def recordings(self) -> int:
        """How often this has recorded. Forward and backward count as one."""
        return self._recordings

    def explain(self) -> str:
        """This function's tapes, their kernels and source lines, and why each was recorded."""
        return explain(self._name, self.recordings, self._history, self._tapes, self._given_up)

    def native(self, *examples: Any) -> "Native":
        """The tape for arguments like `examples`, as a function that `@njit` code can call.

        It reads captured arrays and tensors live, but all other Python state is frozen.
        """
        from fastad.jit.native.function import Native  # Numba is slow to import

        return Native(self, self._standing_alone, examples)

    def _standing_alone(self, args: Any) -> tuple[Recording, list[np.ndarray]]:
        recording, inputs = self._fitting("native", args, {}, undoes_writes=True)
        if not recording.is_provisional:
            return recording, inputs
        own: Compiled[..., Any] = Compiled(self.__wrapped__)  # whose tape no call from Python finds
        own._is_native = True
        return own._fitting("native", args, {}, undoes_writes=True)

    def profile(self, /, *args: Any, **kwargs: Any) -> "Profile":
        """The time of each kernel for these arguments, with its source lines. Print the result.

        The timed replays write to copies. If no tape fits yet, the function is first called once.
        """
        from fastad.jit.inspect.profile import profile

        return profile(self._name, *self._fitting("profile", args, kwargs))

    def draw(self) -> Any:
        """A `graphviz.Digraph` of the tape that was used last, and of its backward passes."""
        if not self._tapes:
            raise RuntimeError(f"draw: {self._name} has no tape yet; call it first")
        return picture.draw(titled(self._tapes[:1]))

    def _repr_svg_(self) -> str | None:
        return picture.svg(list(titled(self._tapes[:1])))

    def _fitting(
        self, operation: str, args: Any, kwargs: Any, undoes_writes: bool = False
    ) -> tuple[Recording, list[np.ndarray]]:
        """A tape on the CPU that fits the arguments, recorded if need be, and its input arrays."""
        if mode.recorder or mode.levels:
            raise ReplayError(f"{operation}: cannot be used inside a recording or under vmap")
        with undetected(), self._lock.inner:
            doubted = []
            for recording in self._kept.candidates(sizes_of((*args, *kwargs.values()))):
                inputs = recording.replay(args, kwargs, inputs_only=True)
                if type(inputs) is Miss:
                    doubted += [recording] * inputs.is_of_contents
                elif recording.dry_run(_on_cpu(operation, recording, inputs)):
                    return recording, inputs
            reason = Miss(Kind.ARGUMENT, f"`{operation}` needed it")
            run, kept = without_collector(self._recorded, args, kwargs, reason, doubted)
            if isinstance(kept, Miss):
                raise ReplayError(f"{operation}: {self._name} cannot be replayed: {kept}")
            inputs = _on_cpu(operation, kept, run.initial_inputs)
            for position in kept.tape.writes if undoes_writes else ():
                written = run.rows.inputs[position].array
                written[...], inputs[position] = inputs[position], written
            return kept, inputs

    def _after_miss(self, args: Any, kwargs: Any, tried: Any, miss: Miss) -> Any:
        if self._given_up and not (self._kept or self._strict or mode.observer):
            return self._eagerly(args, kwargs)
        if mode.observer:
            results = self._eagerly(args, kwargs)
            if listening := detector():
                listening.check_results(results)
            return results
        if self._replays and self._latest:
            self._latest.has_replayed = True
        if miss.kind < Kind.VALUE:  # a call that skips shapes may have had another reason first
            tried, miss = None, _FIRST_CALL
        added, nearest, doubted, may_be_live = self._kept.added, miss, [], False
        for recording in self._kept.candidates(sizes_of((*args, *kwargs.values()))):
            if recording.replay is not tried and nearest.kind is not Kind.LAYOUT:
                replay = partial(self._checked, recording) if self._check else recording.replay
                result = replay(args, kwargs)
                if type(result) is not Miss:
                    self._replays += 1
                    if recording.replay is not self._replay and not self._check:
                        self._kept.come_back_to(recording)
                    self._put_first(recording)
                    return result
                doubted += [recording] * result.is_of_contents
                may_be_live |= result.kind is Kind.MAYBE_LIVE
                if result.kind > nearest.kind or nearest is _FIRST_CALL:
                    nearest = result
        is_mapped = mode.levels or levels_of(leaves((args, kwargs)))
        if self._pause:
            self._pause -= 1
        elif nearest.kind is not Kind.LAYOUT and not is_mapped:
            with self._lock.inner:
                if self._kept.added != added:  # another thread has just recorded
                    return self._after_miss(args, kwargs, None, _FIRST_CALL)
                reason = self._refusal or nearest
                is_fruitless = self._fruitless >= MAX_FRUITLESS_RECORDINGS and not self._replays
                if not (self._given_up or is_fruitless) or (may_be_live and not self._refusal):
                    return without_collector(self._record, args, kwargs, reason, doubted)
                self._give_up(reason)
                self._searches += 1
                if self._searches == MAX_FRUITLESS_SEARCHES:
                    self._drop_idle_tapes()
        return self._eagerly(args, kwargs)

    def _drop_idle_tapes(self) -> None:
        """Trying them all on each call would cost many times as much as running eagerly."""
        self._kept.drop_idle()
        self._latest, self._replay = None, _no_tape

    def _eagerly(self, args: Any, kwargs: Any) -> Any:
        return run_eagerly(self.__wrapped__, args, kwargs, self._opening.instances((args, kwargs)))

    def _run(self, args: Any, kwargs: Any) -> Run:
        attempt = partial(
            Run, self.__wrapped__, args, kwargs, self._opening.keeps, self._rolls, self._is_native
        )
        run = self._opening.run((args, kwargs), attempt)
        self._rolls &= not run.rows.uses_gpu
        return run

    def _put_first(self, recording: Recording) -> None:
        self._kept.use(recording)
        self._latest = recording
        self._replay = _no_tape if self._check else recording.replay

    def _record(self, args: Any, kwargs: Any, reason: Miss, doubted: list[Recording]) -> Any:
        run, recording = self._recorded(args, kwargs, reason, doubted)
        return run.returned() if isinstance(recording, Miss) else recording.first_results(run)

    @interruptible
    def _recorded(
        self, args: Any, kwargs: Any, reason: Miss, doubted: list[Recording]
    ) -> tuple[Run, Recording | Miss]:
        sizes, share = sizes_of((*args, *kwargs.values())), 1.0
        run = self._run(args, kwargs)
        kept = finish(run, self._lock, partial(_backward, self._siblings), doubted, self._siblings)
        before, self._refusal = self._refusal, kept if isinstance(kept, Miss) else None
        is_same = before and self._refusal and before.cause == self._refusal.cause
        self._same_changes = (self._same_changes + 1 if is_same else 1) if run.changes_state else 0
        if kept not in doubted:
            self._recordings += 1
            outcome = f"not kept, since {kept.cause}" if isinstance(kept, Miss) else reason.cause
            self._history.append(f"recording {self.recordings}: {outcome}")
        if not isinstance(kept, Miss):
            share = NEW_SIZE if self._kept.add(kept, sizes) else share
            self._put_first(kept)
        elif kept.kind is Kind.RANDOM:
            self._give_up(kept)
        # Confirming that an array is live grows ever rarer, so it is no cost to worry about.
        if kept not in doubted or reason.kind is Kind.SUSPECT:
            self._count_cost(self._refusal or reason, share)
        if self._same_changes >= MAX_SAME_CHANGES and self._fruitless < MAX_FRUITLESS_RECORDINGS:
            # The change may end with a warm-up, so there is one more try before it gives up.
            self._pause = MAX_FRUITLESS_RECORDINGS - MAX_SAME_CHANGES - 1
            self._fruitless += self._pause
        return run, kept

    def _count_cost(self, reason: Miss, share: float) -> None:
        """Warn once if too many recordings have not been paid for by replays."""
        replays, self._replays = self._replays, 0
        self._fruitless = share if replays else self._fruitless + share
        self._debt = max(self._debt - replays / REPLAYS_PER_RECORDING, 0) + share
        if self._debt > MAX_UNPAID_RECORDINGS and not self._has_warned:
            self._warn(f"records so often that it is slower than it would be eagerly: {reason}")

    def _warn(self, message: str) -> None:
        self._has_warned = True
        warnings.warn_explicit(f"{self._name} {message}", ReplayWarning, *users_line())

    def _give_up(self, reason: Miss) -> None:
        is_news, self._given_up = not self._given_up, self._given_up or reason
        if self._strict:
            raise ReplayError(f"{self._name} cannot be replayed: {self._given_up}")
        if is_news:
            self._warn(f"stops recording and runs eagerly where no tape fits: {reason}")

    def _checked(self, recording: Recording, args: Any, kwargs: Any) -> Any:
        """Run Python for real, beside a replay that changes nothing."""
        inputs = recording.replay(args, kwargs, inputs_only=True)
        if type(inputs) is Miss:
            return inputs
        if (replayed := recording.dry_run(inputs)) is None:
            return recording.replay(args, kwargs)  # fails the same guard, and says which
        run = self._run(args, kwargs)
        if found := difference(replayed, run, finish(run, self._lock, Compiled)):
            raise ReplayError(
                f"a replay of {self._name} differs from Python: {found}. It depends on something "
                "that a recording cannot see; pass that as an argument"
            )
        return run.returned()
