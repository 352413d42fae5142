"""Calling the methods of a user's `Function`, which may leave tensors for NumPy."""

import weakref
from collections.abc import Callable
from typing import Any

from fastad.core.batched import ExampleRead, Level, hide, levels_of, reveal
from fastad.core.mode import mode, next_serial
from fastad.core.tensor import Tensor
from fastad.core.trees import join_tensors, leaves, split_tensors
from fastad.ops.joining import stack


class Outcome:
    """What one call gave: `results`, which a tape can hold, and a `note`, which it cannot.

    If the call is a host instruction, each replay has an outcome of its own. The tape then has its
    `number` in the tensor `handle`, by which a later instruction can `recall` the note.
    """

    def __init__(self, results: Any, note: Any = None) -> None:
        self.results, self.note, self.number = results, note, next_serial()
        self.handle: Tensor | None = None
        _outcomes[self.number] = self


_outcomes: weakref.WeakValueDictionary[int, Outcome] = weakref.WeakValueDictionary()


def recall(number: int) -> Outcome:
    return _outcomes[number]


def call_users(function: Callable[..., Outcome], *args: Any) -> Outcome:
    return mode.observer.calls(function, args) if mode.observer else function(*args)


def results_of(function: Callable[..., Outcome], *args: Any) -> Any:
    """Under `vmap`, code that reads values is run for one example at a time."""
    try:
        return call_users(function, *args).results
    except ExampleRead:
        if not (levels := levels_of(leaves(args))):
            raise
    return one_by_one(lambda *example: results_of(function, *example), args, levels[-1])


def one_by_one(function: Callable[..., Any], args: Any, level: Level) -> Any:
    if not level.size:
        raise RuntimeError("vmap: a Function that reads values cannot be mapped over no examples")
    template, tensors = split_tensors(args)
    columns = [
        reveal(each, level).unbind() if varies(each, level) else [each] * level.size
        for each in tensors
    ]
    examples = (join_tensors(template, row) for row in zip(*columns, strict=True))
    templates, rows = zip(*(split_tensors(function(*each)) for each in examples), strict=True)
    return join_tensors(
        templates[0], [hide(stack(each), level) for each in zip(*rows, strict=True)]
    )


def varies(tensor: Tensor, level: Level) -> bool:
    """Whether the examples differ in a tensor's value, or may do in its gradient."""
    return level in tensor._storage.levels or (mode.grad_enabled and tensor.requires_grad)
