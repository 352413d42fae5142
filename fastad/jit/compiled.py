"""`compile`: a function's tapes, and the choice to replay, record or run eagerly."""

import inspect
import warnings
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastad.autograd.anomaly import detector, undetected
from fastad.common.forks import Lock
from fastad.common.interrupts import without_collector
from fastad.core.batched import levels_of
from fastad.core.calls import run_eagerly
from fastad.core.lines import users_line
from fastad.core.mode import interruptible, mode
from fastad.core.transform import Transform, name_of
from fastad.core.trees import leaves
from fastad.errors import ReplayError, ReplayWarning
from fastad.jit.inspect import picture
from fastad.jit.inspect.explain import explain, titled
from fastad.jit.misses import Kind, Miss
from fastad.jit.recording.run import Recording, Run, finish
from fastad.jit.replay.verify import difference

if TYPE_CHECKING:
    from fastad.jit.inspect.profile import Profile
    from fastad.jit.native.function import Native

MAX_TAPES = 64
MAX_FRUITLESS_RECORDINGS = 32

_RETURN_SELF = "train", "eval", "to", "cpu", "half", "float", "double", "apply", "requires_grad_"
_FIRST_CALL = Miss(Kind.ARGUMENT, "it was the first call")


def _no_tape(args: Any, kwargs: Any, hurried: bool) -> Miss:
    return _FIRST_CALL


def _on_cpu(operation: str, tape: Recording, inputs: list[np.ndarray]) -> list[np.ndarray]:
    if tape.executable.is_on_gpu:
        raise ReplayError(f"{operation}: this tape runs on the GPU, but only the CPU is supported")
    return inputs


class Compiled(Transform):
    """A function that is replayed natively whenever that gives what Python would."""

    _maker = "compile"

    def __init__(
        self, function: Callable[..., Any], strict: bool = False, check: bool = False
    ) -> None:
        super().__init__(function, strict, check)
        self._recordings = 0
        self._strict, self._check = strict, check
        self._name = name_of(function)
        self._tapes: tuple[Recording, ...] = ()  # the one used last comes first
        self._replay = _no_tape  # of that one
        self._fruitless = 0  # recordings since the last replay
        self._refusal: Miss | None = None  # of the last recording
        self._given_up: Miss | None = None
        self._history: deque[str] = deque(maxlen=MAX_TAPES)
        self._lock = Lock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        replay = self._replay
        result = replay(args, kwargs, True)
        if type(result) is Miss:
            return self._after_miss(args, kwargs, replay, result)
        self._fruitless = 0
        return result

    def __repr__(self) -> str:
        return f"<fastad.{name_of(self)}: recordings={self._recordings}, tapes={len(self._tapes)}>"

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

        return Native(self, *examples)

    def profile(self, /, *args: Any, **kwargs: Any) -> "Profile":
        """The time of each kernel for these arguments, with its source lines. Print the result.

        The timed replays write to copies. If no tape fits yet, the function is first called once.
        """
        from fastad.jit.inspect.profile import profile

        return profile(self, args, kwargs)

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
            for tape in self._tapes:
                inputs = tape.replay(args, kwargs, dry=True)
                if type(inputs) is not Miss and tape.rehearse(_on_cpu(operation, tape, inputs)):
                    return tape, inputs
            reason = Miss(Kind.ARGUMENT, f"`{operation}` needed it")
            run, kept = without_collector(self._recorded, args, kwargs, reason)
            if isinstance(kept, Miss):
                raise ReplayError(f"{operation}: {self._name} cannot be replayed: {kept}")
            inputs = _on_cpu(operation, kept, run.initial_inputs)
            for position in kept.tape.writes if undoes_writes else ():
                written = run.recorder.inputs[position].array
                written[...], inputs[position] = inputs[position], written
            return kept, inputs

    def _after_miss(self, args: Any, kwargs: Any, tried: Any, miss: Miss) -> Any:
        if mode.observer:
            results = run_eagerly(self.__wrapped__, args, kwargs)
            if listening := detector():
                listening.check_results(results)
            return results
        if miss.kind < Kind.VALUE:  # a hurried call may have missed for another reason first
            tried, miss = None, _FIRST_CALL
        tapes, nearest = self._tapes, miss
        for tape in tapes:
            if tape.replay is not tried and nearest.kind is not Kind.LAYOUT:
                result = (
                    self._checked(tape, args, kwargs) if self._check else tape.replay(args, kwargs)
                )
                if type(result) is not Miss:
                    self._fruitless = 0
                    self._put_first(tape)
                    return result
                nearest = (
                    result if result.kind > nearest.kind or nearest is _FIRST_CALL else nearest
                )
        is_mapped = mode.levels or levels_of(leaves((args, kwargs)))
        if nearest.kind is not Kind.LAYOUT and not is_mapped:
            with self._lock.inner:
                if not set(self._tapes).issubset(tapes):  # another thread has just recorded
                    return self._after_miss(args, kwargs, None, _FIRST_CALL)
                if not self._given_up and self._fruitless < MAX_FRUITLESS_RECORDINGS:
                    return without_collector(self._record, args, kwargs, self._refusal or nearest)
                self._give_up(self._refusal or nearest)
        return run_eagerly(self.__wrapped__, args, kwargs)

    def _put_first(self, tape: Recording) -> None:
        self._tapes = (tape, *[other for other in self._tapes if other is not tape])[:MAX_TAPES]
        self._replay = _no_tape if self._check else tape.replay

    def _record(self, args: Any, kwargs: Any, reason: Miss) -> Any:
        run, tape = self._recorded(args, kwargs, reason)
        return run.returned() if isinstance(tape, Miss) else tape.first_results(run)

    @interruptible
    def _recorded(self, args: Any, kwargs: Any, reason: Miss) -> tuple[Run, Recording | Miss]:
        run = Run(self.__wrapped__, args, kwargs)
        self._recordings += 1
        self._fruitless += 1
        tape = finish(run, self._lock, Compiled)
        self._refusal = tape if isinstance(tape, Miss) else None
        outcome = f"not kept, since {tape.cause}" if isinstance(tape, Miss) else reason.cause
        self._history.append(f"recording {self.recordings}: {outcome}")
        if not isinstance(tape, Miss):
            self._put_first(tape)
        elif tape.kind is Kind.RANDOM:
            self._give_up(tape)
        return run, tape

    def _give_up(self, reason: Miss) -> None:
        is_news, self._given_up = not self._given_up, self._given_up or reason
        if self._strict:
            raise ReplayError(f"{self._name} cannot be replayed: {self._given_up}")
        if is_news:
            message = f"{self._name} stops recording and runs eagerly where no tape fits: {reason}"
            warnings.warn_explicit(message, ReplayWarning, *users_line())

    def _checked(self, tape: Recording, args: Any, kwargs: Any) -> Any:
        """Run Python for real, beside a replay that changes nothing."""
        inputs = tape.replay(args, kwargs, dry=True)
        if type(inputs) is Miss:
            return inputs
        if (replayed := tape.rehearse(inputs)) is None:
            return tape.replay(args, kwargs)  # fails the same guard, and says which
        run = Run(self.__wrapped__, args, kwargs)
        if found := difference(replayed, run, finish(run, self._lock, Compiled)):
            raise ReplayError(
                f"a replay of {self._name} differs from Python: {found}. It depends on something "
                "that a recording cannot see; pass that as an argument"
            )
        return run.returned()


class CompiledObject(Transform):
    """A compiled model, which stands in for the model: its other attributes are the model's own."""

    # A slot rather than a method, so that a call does not pay for `__getattr__`.
    __slots__ = ("__call__",)
    _maker = "compile"

    def __init__(self, model: Callable[..., Any], strict: bool, check: bool) -> None:
        super().__init__(model, strict, check)
        self._compiled = Compiled(model, strict, check)
        self.__call__ = self._compiled.__call__

    def __repr__(self) -> str:
        return repr(self._compiled)

    def _repr_svg_(self) -> str | None:
        return self._compiled._repr_svg_()

    def _owner(self, name: str) -> object:
        is_models = name not in ("explain", "recordings") and hasattr(self.__wrapped__, name)
        return self._compiled if hasattr(Compiled, name) and not is_models else self.__wrapped__

    def __getattr__(self, name: str) -> Any:
        if _is_wrappers(name):
            raise AttributeError(f"a compiled object does not forward the attribute {name!r}")
        found = getattr(self._owner(name), name)
        return partial(self._chained, found) if name in _RETURN_SELF and callable(found) else found

    def _chained(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """So that `compile(model).eval()` is still compiled."""
        result = method(*args, **kwargs)
        return self if result is self.__wrapped__ else result

    def __getitem__(self, index: Any) -> Any:
        return self.__wrapped__[index]  # type: ignore[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.__wrapped__[index] = value  # type: ignore[index]

    def __len__(self) -> int:
        return len(self.__wrapped__)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return bool(self.__wrapped__)

    def __setattr__(self, name: str, value: Any) -> None:
        if _is_wrappers(name):
            super().__setattr__(name, value)
        else:
            setattr(self._owner(name), name, value)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self  # as a class attribute, an object is not a method


def _is_wrappers(name: str) -> bool:
    return name.startswith("__") or name in ("_compiled", "_options")


def compile(
    function: Callable[..., Any] | None = None, *, strict: bool = False, check: bool = False
) -> Any:
    """Record `function` on its first call and replay it natively from then on.

    With `strict`, giving up on replay raises `ReplayError` instead of warning. With `check`,
    Python runs beside every replay, and a difference raises `ReplayError`.
    """
    if function is None:
        return partial(compile, strict=strict, check=check)
    is_function = inspect.isroutine(function) or isinstance(function, partial)
    is_object = isinstance(function, CompiledObject) or not is_function
    return (CompiledObject if is_object else Compiled)(function, strict, check)


def trace(
    function: Callable[..., Any] | None = None,
    example_inputs: Any = None,
    *,
    strict: bool = False,
    check: bool = False,
) -> Any:
    """`compile`, and one call on `example_inputs` (a tuple, or a single argument) if given."""
    if function is None:
        return partial(trace, example_inputs=example_inputs, strict=strict, check=check)
    compiled = compile(function, strict=strict, check=check)
    if example_inputs is not None:
        compiled(
            *(example_inputs if isinstance(example_inputs, tuple | list) else (example_inputs,))
        )
    return compiled
