"""The words that a kernel may use, as the simulator runs them. Its device memory is host memory.

Values are NumPy's scalars, so they keep their type, wrap around and never raise.
"""

import ctypes
import threading
from functools import cache
from typing import Any

import numpy as np

from fastad.graph.primitives import basic as p

# The primitives that libdevice has, with its names for them in float64.
LIBDEVICE = {
    p.absolute: "fabs",
    p.rint: "rint",
    p.ndtri: "normcdfinv",
    **{
        primitive: primitive.name
        for primitive in (
            *(p.floor, p.ceil, p.trunc, p.sqrt, p.copysign, p.fmod, p.hypot, p.power),
            *(p.exp, p.exp2, p.expm1, p.log, p.log1p, p.log2, p.log10, p.lgamma),
            *(p.sin, p.cos, p.tan, p.asin, p.acos, p.atan, p.atan2),
            *(p.sinh, p.cosh, p.tanh, p.asinh, p.acosh, p.atanh),
            *(p.erf, p.erfc, p.erfcx, p.erfinv),
        )
    },
}

_atomically = threading.Lock()


@cache
def _pointer_type(kind: type) -> Any:
    return ctypes.POINTER(np.ctypeslib.as_ctypes_type(kind))


class pointer:
    """The elements of type `kind` on either side of `address`."""

    def __init__(self, address: int, kind: Any) -> None:
        assert address % np.dtype(kind).itemsize == 0, "a GPU would fault at this address"
        self.elements: Any = ctypes.cast(int(address), _pointer_type(kind))
        self.kind = kind

    def __getitem__(self, index: int) -> Any:
        return self.kind(self.elements[index])

    def __setitem__(self, index: int, value: Any) -> None:
        self.elements[index] = value


def small(index: int) -> int:
    """An index in [0, 2**31), which a GPU can then compute and divide in 32 bits."""
    assert 0 <= index < 2**31
    return index


def select(condition: Any, first: Any, second: Any) -> Any:
    """One of two values of the same type, without a branch."""
    return first if condition else second


def like(value: Any, number: float) -> Any:
    return type(value)(number)


def product(a: Any, b: Any) -> Any:
    """A float product that is rounded, and never fused with a sum."""
    return a * b


def fma(a: Any, b: Any, c: Any) -> Any:
    return a * b + c


def sinpi(x: Any) -> Any:
    return np.sin(x * np.pi)


def widen_half(bits: Any) -> Any:
    return np.float32(bits.view(np.float16))


def narrow_half(value: Any) -> Any:
    return np.float16(value).view(np.uint16)


def atomic_add(memory: pointer, index: int, value: Any) -> None:
    """Add to an element, which is a float or an integer of 32 or 64 bits."""
    with _atomically:
        memory[index] += value


def atomic_max(memory: pointer, index: int, value: Any) -> None:
    """Raise an element, an integer of 32 or 64 bits, to `value` if that is larger."""
    with _atomically:
        memory[index] = max(memory[index], value)


def accumulator(function: Any) -> Any:
    """Lets a kernel call `function(sums, array, index, array, index)`, which gives new sums."""
    return function


def _on_scalars(compute: Any) -> Any:
    return lambda *values: compute(*(np.array([value]) for value in values))[0]


VOCABULARY: dict[str, Any] = {
    "ALIGNMENT": None,
    **{word.__name__: word for word in (pointer, small, select, like, widen_half, narrow_half)},
    **{word.__name__: word for word in (product, fma, sinpi, atomic_add, atomic_max, accumulator)},
    **{name: _on_scalars(primitive.compute) for primitive, name in LIBDEVICE.items()},
}
