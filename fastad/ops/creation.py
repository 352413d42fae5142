"""Making tensors from a shape or a range."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastad.core.apply import cast
from fastad.core.promotion import result_type, to_operand
from fastad.core.tensor import Tensor, constant, method, to_tensor
from fastad.dtypes import FLOAT32, INT64, promote_types
from fastad.graph import primitives as p
from fastad.graph.tasks import Shape
from fastad.ops.arguments import named, to_shape
from fastad.ops.conversion import chosen_dtype, number_as, tensor

__all__ = [
    "arange", "empty", "empty_like", "eye", "full", "full_like", "linspace", "ones", "ones_like",
    "zeros", "zeros_like",
]  # fmt: skip


def _construct(cls: type, *data: Any) -> Tensor:
    """`Tensor(data)` or `Tensor(*sizes)`: a float32 tensor, as in torch."""
    if cls is not Tensor:
        raise TypeError(f"{cls.__name__}: subclasses of Tensor are not supported; hold a Tensor")
    if all(isinstance(size, int) for size in data):
        return zeros(data or (0,))
    return tensor(data[0] if len(data) == 1 else data, FLOAT32)


Tensor.__new__ = staticmethod(_construct)  # type: ignore[assignment]


def _filled(operation: str, shape: Shape, value: Any, dtype: np.dtype) -> Tensor:
    number = number_as(operation, value, dtype).detach()
    if number.ndim:
        raise TypeError(
            f"{operation}: the fill value must be a number, not of shape {number.shape}"
        )
    return p.clone(p.expand(number, param=shape), param="C")


def full(
    size: Sequence[int],
    fill_value: Any,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    own = result_type(to_operand("full", fill_value))
    dtype = chosen_dtype("full", dtype, device, {"b": own, "f": FLOAT32}.get(own.kind, INT64))
    return _filled("full", to_shape("full", (size,)), fill_value, dtype).requires_grad_(
        requires_grad
    )


def _constant_maker(name: str, value: int) -> Callable[..., Tensor]:
    def make(
        *sizes: Any,
        size: Any = None,
        dtype: Any = None,
        device: Any = None,
        requires_grad: bool = False,
    ) -> Tensor:
        dtype = chosen_dtype(name, dtype, device, FLOAT32)
        return _filled(name, to_shape(name, sizes, size), value, dtype).requires_grad_(
            requires_grad
        )

    return named(name, make)


def like(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The form of a constructor that takes its shape and dtype from a tensor."""

    def make_like(input: Tensor, *args: Any, dtype: Any = None, **options: Any) -> Tensor:
        model = to_tensor(make_like.__name__, input)
        return make(model.shape, *args, dtype=model.dtype if dtype is None else dtype, **options)

    make_like.__module__ = make.__module__
    return named(f"{make.__name__}_like", make_like)


def _attach_new(make: Callable[..., Tensor]) -> None:
    def new(self: Tensor, *args: Any, dtype: Any = None, **options: Any) -> Tensor:
        return make(*args, dtype=self._storage.array.dtype if dtype is None else dtype, **options)

    method(named(f"new_{make.__name__}", new))


zeros, ones, empty = (
    _constant_maker("zeros", 0),
    _constant_maker("ones", 1),
    _constant_maker("empty", 0),
)
zeros_like, ones_like, empty_like, full_like = map(like, (zeros, ones, empty, full))
for _make in (zeros, ones, empty, full, tensor):
    _attach_new(_make)


def _python_number(operation: str, value: Any) -> Any:
    value = to_operand(operation, value)
    return value.item() if isinstance(value, Tensor) else value


def arange(
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    bounds = (0, start, step) if end is None else (start, end, step)
    start, end, step = numbers = [_python_number("arange", bound) for bound in bounds]
    dtype = chosen_dtype("arange", dtype, device, promote_types(result_type(*numbers), INT64))
    if not all(map(math.isfinite, numbers)) or step == 0 or (end - start) * step < 0:
        raise RuntimeError(f"arange: cannot get from {start} to {end} in steps of {step}")
    values = start + step * np.arange(math.ceil((end - start) / step))
    return cast(constant(values), dtype).requires_grad_(requires_grad)


def linspace(
    start: Any,
    end: Any,
    steps: int,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    dtype = chosen_dtype("linspace", dtype, device, FLOAT32)
    bounds = (_python_number("linspace", bound) for bound in (start, end))
    values = np.linspace(*bounds, *to_shape("linspace", (steps,)))
    return cast(constant(values), dtype).requires_grad_(requires_grad)


def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    rows, columns = to_shape("eye", (n, n if m is None else m))
    values = np.eye(rows, columns, dtype=chosen_dtype("eye", dtype, device, FLOAT32))
    return constant(values).requires_grad_(requires_grad)
