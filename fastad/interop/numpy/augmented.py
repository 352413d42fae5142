"""Whether `array += tensor` may give a new value, since a NumPy array cannot hold a gradient.

Python stores that value where it found the array. That is right only if nothing else refers to
the array, so its references are counted. A miscount can only turn the answer into an error.
"""

import functools
import sys
from inspect import CO_OPTIMIZED
from types import FrameType
from typing import Any

import numpy as np

from fastad.autograd.engine import reachable
from fastad.core.callers import expression
from fastad.core.mode import mode
from fastad.core.tensor import Tensor


def _references(inputs: tuple[Any, ...]) -> int:
    return sys.getrefcount(inputs[0])


class _Counter:
    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> int:
        return _references(inputs)


@functools.cache
def _with_one_holder() -> int:
    """The count that an override sees, which depends on the versions of Python and NumPy."""
    holder: Any = [np.zeros(1)]
    holder[0] += _Counter()
    return holder[0]


def _own_views(inputs: tuple[Any, ...]) -> int:
    """How many views of the array a tape or the tensor's graph keeps, which only read it."""
    recorder: Any = mode.recorder
    storages = [each.storage for each in recorder.rows.inputs] if recorder else []
    for node in reachable(filter(None, [inputs[1]._edge()])):
        for saved in (node.saved or {}).values():
            storages += saved[0].lineage() if isinstance(saved, tuple) else ()
    return len(
        {id(each.array) for each in storages if getattr(each.array, "base", None) is inputs[0]}
    )


def is_private(inputs: tuple[np.ndarray, Tensor], caller: FrameType) -> bool:
    """Whether the target of the caller's augmented assignment is all that refers to the array."""
    if _is_lent(inputs, caller):
        return False
    code, expected = caller.f_code, _with_one_holder()
    if code.co_flags & CO_OPTIMIZED and type(names := caller.f_locals) is dict:
        expected += [*map(id, names.values())].count(id(inputs[0]))  # a copy, before Python 3.13
    loads = expression(code, caller.f_lasti)[:-1]
    if any("BORROW" in each.opname for each in loads) and _is_variable(loads):
        expected -= 1  # from Python 3.14 on, the stack may hold a variable without counting
    extra = _references(inputs) - expected
    return inputs[0].base is None and (not extra or extra == _own_views(inputs))


def _is_lent(inputs: tuple[Any, ...], frame: FrameType) -> bool:
    """From Python 3.14 on, a call may pass a variable to a parameter without counting."""
    if sys.version_info < (3, 14) or frame.f_back is None:
        return False
    return id(inputs[0]) in map(id, frame.f_back.f_locals.values())


def _is_variable(loads: list[Any]) -> bool:
    """An attribute or an item is looked up in a copy of its owner, which the store needs too."""
    return not any(each.opname == "COPY" for each in loads)
