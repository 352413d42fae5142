"""A snapshot of the state that a function can reach, taken before it is recorded."""

import pickle
import random
import threading
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fastad.graph.tasks import Shape
from fastad.jit.equality import same_items
from fastad.jit.misses import Kind, Miss
from fastad.jit.source import Script
from fastad.jit.state.arrays import owner
from fastad.jit.state.reach import HOLDS, Reach, Watched

# The contents of an array that only NumPy computed with are compared on every call up to the first
# size, and across one recording up to the second.
_GUARDED_BYTES, _SUMMED_BYTES = 1 << 16, 1 << 26


def _generator_state(generator: Any) -> Any:
    if isinstance(generator, random.SystemRandom):
        return object()  # has none, so it may always have been drawn from
    return pickle.dumps(generator)


def _global_random_state() -> bytes:
    return pickle.dumps((np.random.get_state(legacy=False), random.getstate()))


def _fingerprint(array: np.ndarray) -> bytes | int:
    if array.nbytes <= _GUARDED_BYTES:
        return np.ndarray.tobytes(array)
    return zlib.crc32(np.ndarray.tobytes(array)) if array.nbytes <= _SUMMED_BYTES else 0


class Watch:
    def __init__(self, reach: Reach) -> None:
        self.reach = reach
        self.owners = {owner(array) for _, array in reach.arrays}
        self._fingerprints = [_fingerprint(array) for _, array in reach.arrays]
        self._generator_states = [_generator_state(generator) for _, generator in reach.generators]
        self._global_random_state = _global_random_state()

    def draws(self) -> Miss | None:
        """Whether a generator other than fastad's was drawn from since the snapshot."""
        usage = self.reach.usage
        for (path, generator), state in zip(
            self.reach.generators, self._generator_states, strict=True
        ):
            if _generator_state(generator) != state:
                return Miss(Kind.RANDOM, f"it draws from the generator `{path}`")
        if usage.unseeded_line or _global_random_state() != self._global_random_state:
            line = usage.unseeded_line or usage.random_line
            if not line and threading.active_count() > 1:  # the draw may be another thread's
                return Miss(Kind.REFUSED, "NumPy's or Python's generator was drawn from meanwhile")
            place = f" at {line}" if line else ""
            return Miss(Kind.RANDOM, f"it draws from NumPy's or Python's random generator{place}")
        return None

    def changed(self, written: Sequence[np.ndarray] = ()) -> str | None:
        """The path of something that differs from the snapshot, other than in `written`."""
        if miss := self.first_change():
            return miss.cause
        for (path, array), before in zip(self.reach.arrays, self._fingerprints, strict=True):
            if _fingerprint(array) != before and not _shares(array, written):
                return path
        return None

    @cached_property
    def first_change(self) -> Callable[[], Miss | None]:
        """A quick check, of everything but modes and the contents of arrays."""
        script = Script()
        checks = (check for check in self.reach.checks if not _is_mode(check))
        _write_checks(script, checks, lambda path: Miss(Kind.STATE, path))
        return script.function("")

    def switched_modes(self) -> list[tuple[dict[str, Any], Any]]:
        """The attributes of each module whose `training` has changed, with its new value.

        Steps that call `train()` or `eval()` are so common that a replay repeats this one change.
        """
        modes = [(check.objects[0], check.value) for check in self.reach.checks if _is_mode(check)]
        return [(space, space["training"]) for space, was in modes if space["training"] is not was]

    def write_guards(
        self, script: Script, live: list[np.ndarray], temporary: set[Shape], read: set[int]
    ) -> None:
        """Watched the snapshot on each call, except for the arrays that a tape reads `live`.

        NumPy may have computed with one of those as well, as in `y * a + (1 - y) * b`. The signs
        are that its owner seems to be `read`, and a `temporary` array of the same shape.
        """

        def miss(path: str) -> Miss:
            return Miss(Kind.STATE, f"`{path}` changed")

        _write_checks(script, self.reach.checks, miss)
        for (path, array), before in zip(self.reach.arrays, self._fingerprints, strict=True):
            name = script.name(array)
            script.require(f"{name}.shape == {script.name(array.shape)}", miss(path))
            is_computed = owner(array) in read or array.shape in temporary
            if array.nbytes > _GUARDED_BYTES or (not is_computed and _shares(array, live)):
                continue
            if array.dtype.hasobject:
                items = script.name(tuple(array.flat))
                script.require(script.call(same_items, f"tuple({name}.flat)", items), miss(path))
            else:
                contents = script.call(np.ndarray.tobytes, name)
                script.require(f"{contents} == {script.name(before)}", miss(path))


def _is_mode(check: Watched) -> bool:
    is_entry = check.template == "{}[{}]" and type(space := check.objects[0]) is dict
    is_mode = is_entry and check.objects[1] == "training" and "_modules" in space
    return is_mode and type(space.get("training")) is bool


def _write_checks(script: Script, checks: Iterable[Watched], miss: Callable[[str], Miss]) -> None:
    deleted = script.name(miss("<a deleted variable or key>"))
    with script.block("try", f"except (KeyError, ValueError): return {deleted}"):
        for path, template, objects, value in checks:
            expression = template.format(*map(script.name, objects))
            if value is HOLDS:
                script.require(expression, miss(path))
            else:
                script.require_same(expression, value, miss(path))


def _shares(array: np.ndarray, others: Sequence[np.ndarray]) -> bool:
    return any(
        np.may_share_memory(array, each) and np.shares_memory(array, each) for each in others
    )
