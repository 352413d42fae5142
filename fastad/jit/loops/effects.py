"""What a step does to Python's objects, which no rolled loop could repeat."""

import contextlib
import copy
import pickle
import random
from collections import deque
from collections.abc import Sequence
from types import CellType, FrameType
from typing import Any

import numpy as np

from fastad.errors import ReplayError
from fastad.jit.state import draws
from fastad.jit.state.reach import Reach
from fastad.jit.state.watch import Watch, static_watch


class PythonEffects:
    """Watches the code that runs within a `with` block, beside the recording's `outer` watch.

    If that `is_speculative`, it also keeps what it needs to undo the changes.
    """

    def __init__(self, outer: Watch, users: Sequence[Any], is_speculative: bool) -> None:
        self._outer, self._users, self._is_speculative = outer, users, is_speculative
        roots = [(getattr(each, "__name__", "arguments"), each) for each in users]
        self._watch = Watch(Reach(roots, outer.reach.own)) if users else None
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._random_state = draws.global_state() if users and is_speculative else b""

    @property
    def are_beyond_undoing(self) -> bool:
        reach = static_watch(self._users).reach
        return bool(reach.iterators or reach.generators)

    def __enter__(self) -> None:
        self._outer.inner += [self.entered] if self._watch else []

    def __exit__(self, *exception: object) -> None:
        if self._watch:
            self._outer.inner.pop()

    def entered(self, frame: FrameType) -> None:
        assert self._watch
        self._watch.entered(frame)
        if self._is_speculative:
            for each in self._watch.reach.mutables():
                if id(each) not in self._copies:
                    self._copies[id(each)] = each, _contents(each)

    def change(self, written: list[np.ndarray]) -> str | None:
        if not (watch := self._watch):
            return None
        watch.finish()
        if miss := watch.draws() or watch.refusal:
            return miss.cause
        if path := watch.changed(written) or (watch.switched_modes() and "training"):
            return f"it changes `{path}`"
        return next((f"it may advance `{path}`" for path in watch.reach.iterators), None)

    def undo(self) -> None:
        assert self._watch
        for each, contents in self._copies.values():
            _restore(each, contents)
        if draws.global_state() != self._random_state:
            numpys, pythons = pickle.loads(self._random_state)
            np.random.set_state(numpys)
            random.setstate(pythons)
        if path := self._watch.changed():
            raise ReplayError(
                f"a branch or step that Python would not take was run to record it, and changed "
                f"`{path}`; use a plain `if` or `while`, or keep that in a tensor"
            )


def _contents(value: Any) -> Any:
    if not isinstance(value, CellType):
        return copy.copy(value)
    with contextlib.suppress(ValueError):
        return [value.cell_contents]
    return []


def _restore(value: Any, contents: Any) -> None:
    if isinstance(value, CellType):
        value.cell_contents = contents[0] if contents else None
    elif isinstance(value, dict):  # which may be a module's globals, and so is never emptied
        for key in value.keys() - contents.keys():
            del value[key]
        value.update(contents)
    elif isinstance(value, set | deque):
        value.clear()
        (value.update if isinstance(value, set) else value.extend)(contents)
    else:
        value[:] = contents
