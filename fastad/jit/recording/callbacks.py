"""Calling a user's `Function` from a replay: one row runs it, and others fetch its results."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from fastad.autograd.foreign import Outcome, recall
from fastad.autograd.modes import grad_mode
from fastad.core.devices import moved
from fastad.core.mode import mode
from fastad.core.read import peek
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor, wrap
from fastad.core.trees import join_tensors, split_tensors
from fastad.jit.equality import same_tree


def described(outcome: Outcome, given: list[Tensor]) -> tuple[Any, list[Tensor]]:
    """What must be the same in every outcome, and the tensors that this one has made."""
    template, tensors = split_tensors(outcome.results)
    known = set(given)
    made = [tensor for tensor in dict.fromkeys(tensors) if tensor not in known]
    places = {tensor: place for place, tensor in enumerate((*given, *made))}
    kinds = [(tensor.shape, tensor.dtype, tensor.device) for tensor in made]
    return (template, [places[tensor] for tensor in tensors], kinds), made


class CallbackScope:
    """The callbacks of one replay. Whatever refers to this keeps their notes alive.

    `first_change` tells if one has changed Python state that the rest of the tape depends on.
    """

    def __init__(self, first_change: Callable[[], Any] = lambda: None) -> None:
        self.first_change = first_change
        self.outcomes: list[Outcome] = []
        self.error: BaseException | None = None

    def __enter__(self) -> CallbackScope:
        self._outer, _running.scope = getattr(_running, "scope", None), self
        return self

    def __exit__(self, *exception: object) -> None:
        _running.scope, self._outer = self._outer, None
        for outcome in self.outcomes:
            outcome.results = None
        # Other errors have failed a guard, so Python runs and meets them again in their place.
        if self.error is not None and not isinstance(self.error, Exception):
            raise self.error


_running = threading.local()


class Callback:
    """The kernel that runs a Function. It gives the number of its outcome, or zero for a misfit."""

    def __init__(self, function: Any, template: Any, given: list[Tensor], layout: Any) -> None:
        self._function, self._template, self._layout = function, template, layout
        self._grad_enabled = mode.grad_enabled
        self._traits = [(each._weak, each.requires_grad, each.device) for each in given]
        self._firsts = [[id(each) for each in given].index(id(tensor)) for tensor in given]

    def __repr__(self) -> str:
        return "call"

    def __call__(self, number: np.ndarray, *arrays: np.ndarray) -> None:
        callbacks, number[...] = _running.scope, 0
        if callbacks.error is None:
            try:
                callbacks.outcomes.append(self._run(arrays))
                number[...] = callbacks.outcomes[-1].number
            except BaseException as error:  # it cannot pass through native code
                callbacks.error = error

    def _run(self, arrays: tuple[np.ndarray, ...]) -> Outcome:
        tensors = [
            moved(wrap(Storage(array.copy()), weak=is_weak), device).requires_grad_(requires_grad)
            for array, (is_weak, requires_grad, device) in zip(arrays, self._traits, strict=True)
        ]
        given = [tensors[first] for first in self._firsts]
        with grad_mode(self._grad_enabled):
            outcome = self._function(*join_tensors(self._template, given))
        layout, outcome.results = described(outcome, given)
        pairs = zip(tensors, arrays, strict=True)
        is_intact = all(each._storage.array.tobytes() == array.tobytes() for each, array in pairs)
        if not is_intact or _running.scope.first_change() or not same_tree(layout, self._layout):
            raise ValueError("the call did something else than when it was recorded")
        return outcome


def fetch(position: int, result: np.ndarray, number: np.ndarray) -> None:
    result[...] = peek(recall(int(number)).results[position]) if number else 0
