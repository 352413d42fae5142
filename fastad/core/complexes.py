"""What the door does with complex operands. A primitive that is not allowed here refuses them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastad.common.dtypes import BOOL, real_dtype
from fastad.core.callers import callee
from fastad.core.mode import mode
from fastad.core.tensor import Tensor, constant
from fastad.graph.primitives import basic as p
from fastad.graph.primitives import complexes as c
from fastad.graph.primitives.convolution import convolve, spread
from fastad.graph.primitives.fourier import fft
from fastad.graph.primitives.primitive import Primitive
from fastad.graph.primitives.scans import Walk, cumprod, cumsum

Compute = Callable[[Primitive, tuple[Any, ...], Any], Tensor]

_MOST_FACTORS = 100  # a whole power up to this is a product, as in NumPy
_COMPUTED = c.TWINS | {p.absolute: c.magnitude, fft: fft}


class RealOnly(NotImplementedError):
    """An operation was given complex numbers, and has no meaning or no code for them."""

    def __init__(self, operation: str) -> None:
        super().__init__(
            f"{operation}: not supported for complex numbers; take .real, .imag or abs() first"
        )


def is_complex(value: Any) -> bool:
    """Whether it is a complex tensor, array or number."""
    if isinstance(value, Tensor):
        return value._storage.array.dtype.kind == "c"
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind == "c"
    return isinstance(value, complex)


def require_real(operation: str, *operands: Any) -> None:
    for operand in operands:
        if is_complex(operand):
            raise RealOnly(operation)


def complex_cast(tensor: Tensor, dtype: np.dtype) -> Tensor:
    """From a complex dtype or to one. No operation may drop an imaginary part by accident."""
    own = tensor._storage.array.dtype
    if own.kind != "c":
        real = real_dtype(dtype)
        converted = tensor if own == real else p.cast(tensor, param=real)
        return c.join(converted, constant(np.zeros((), real)))
    if dtype == BOOL:
        return p.ne(tensor, 0)
    if dtype.kind != "c":
        raise RealOnly(callee().name or f"an operation that computes in {dtype}")
    return p.cast(tensor, param=dtype)


def on_complex(
    primitive: Primitive, operands: list[Any], param: Any, dtype: np.dtype, compute: Compute
) -> Tensor:
    """A primitive of numbers and of tensors that are promoted to `dtype`."""
    if primitive is p.power and (product := _simple_power(*operands)) is not None:
        return product
    tensors = tuple(
        each if isinstance(each, Tensor) else constant(mode.quietly(np.array, each, dtype))
        for each in operands
    )
    if primitive in _COMPOSED:
        return _COMPOSED[primitive](*tensors, param)
    if primitive not in _COMPUTED:
        raise RealOnly(primitive.name)
    return compute(_COMPUTED[primitive], tensors, param)


def _simple_power(base: Any, exponent: Any) -> Tensor | None:
    if not isinstance(base, Tensor) or isinstance(exponent, Tensor) or exponent.imag:
        return None
    size = abs(exponent.real)
    if size == 0.5:
        result = p.sqrt(base)
    elif 1 <= size <= _MOST_FACTORS and size == int(size):
        result = base if size > 1 else p.clone(base, param="K")
        for bit in f"{int(size):b}"[1:]:
            result = result * result * base if bit == "1" else result * result
    else:
        return None
    return result if exponent.real > 0 else p.div(1, result)


def _running_product(z: Tensor, walk: Walk) -> Tensor:
    """Each round doubles the number of factors that an element has taken in."""
    z, span = p.clone(z, param="C"), 1
    while span < z.shape[walk.axis]:
        early, late = list(map(range, z.shape)), list(map(range, z.shape))
        early[walk.axis], late[walk.axis] = early[walk.axis][:-span], late[walk.axis][span:]
        source, target = map(tuple, (late, early) if walk.backwards else (early, late))
        z = p.update(z, p.window(z, param=source) * p.window(z, param=target), param=target)
        span *= 2
    return z


def _bilinear(primitive: Primitive, a: Tensor, b: Tensor, param: Any) -> Tensor:
    times = partial(primitive, param=param)
    real = times(a.real, b.real) - times(a.imag, b.imag)
    return c.join(real, times(a.real, b.imag) + times(a.imag, b.real))


_COMPOSED: dict[Primitive, Callable[..., Tensor]] = {
    **{each: partial(_bilinear, each) for each in (convolve, spread)},
    cumsum: lambda z, walk: c.join(cumsum(z.real, param=walk), cumsum(z.imag, param=walk)),
    cumprod: _running_product,
}
