"""When a value that a tape depends on is still the same: by type and bits, or by identity."""

import struct
from enum import Enum
from operator import is_
from types import MethodType
from typing import Any

import numpy as np

from fastad.common.dtypes import DType
from fastad.common.size import Size
from fastad.core.calls import InstanceResult
from fastad.core.fields import Fields
from fastad.core.trees import children, is_container

_BY_VALUE = (int, str, bytes, range, MethodType, InstanceResult)
IMMUTABLE = (
    type(None), int, float, complex, str, bytes, range, slice, Enum,
    np.generic, np.dtype, DType, Size,
)  # fmt: skip


def same(first: Any, second: Any) -> bool:
    """Equal in type and bits: 1, True, 0.0 and -0.0 all differ. A list equals only itself."""
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, float | complex):
        return len({struct.pack("dd", each.real, each.imag) for each in (first, second)}) == 1
    if isinstance(first, np.generic):
        return first.tobytes() == second.tobytes()
    if isinstance(first, slice):
        return same((first.start, first.stop, first.step), (second.start, second.stop, second.step))
    if isinstance(first, tuple):
        return same_items(first, second)
    return type(first) in _BY_VALUE and first == second


def compares_by_value(value: Any) -> bool:
    return issubclass(type(value), (*_BY_VALUE, float, complex, np.generic, slice, tuple))


def same_items(first: Any, second: Any) -> bool:
    return len(first) == len(second) and (
        all(map(is_, first, second)) or all(map(same, first, second))
    )


def same_tree(first: Any, second: Any) -> bool:
    if not is_container(first):
        return same(first, second)
    if type(first) is not type(second) or len(first) != len(second):
        return False
    if isinstance(first, Fields) and first.kind is not second.kind:
        return False
    same_keys = not isinstance(first, dict) or list(first) == list(second)
    return same_keys and all(map(same_tree, children(first), children(second)))
