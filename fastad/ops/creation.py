"""Making tensors from a shape or a range."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastad.common.defaults import defaults
from fastad.common.dtypes import FLOAT64, INT64, complex_dtype, promote_types
from fastad.core.access import dtype_of, stands_for_number
from fastad.core.apply import cast
from fastad.core.batched import for_each_example
from fastad.core.complexes import is_complex
from fastad.core.devices import checked_device, moved, settled
from fastad.core.escapes import report
from fastad.core.promotion import result_type, to_operand
from fastad.core.recipes import with_recipes
from fastad.core.tensor import Tensor, constant, to_tensor
from fastad.graph.primitives import basic as p
from fastad.graph.tasks import Shape
from fastad.ops.arguments import memory_order, to_shape
from fastad.ops.conversion import chosen_dtype, number_as, tensor
from fastad.ops.naming import attach, named

__all__ = [
    "arange", "empty", "empty_like", "eye", "full", "full_like", "linspace", "logspace", "ones",
    "ones_like", "scalar_tensor", "zeros", "zeros_like",
]  # fmt: skip


def single_number(operation: str, value: Any, dtype: np.dtype) -> Tensor:
    """A parameter that torch takes as a number, in a tensor so that it stays live on a tape."""
    number = number_as(operation, value, dtype).detach()
    if number.ndim:
        raise TypeError(f"{operation}: the value must be a number, not of shape {number.shape}")
    return p.clone(number, param="C") if stands_for_number(number) else number


@with_recipes
def _filled(operation: str, shape: Shape, value: Any, dtype: np.dtype, device: Any) -> Tensor:
    number = moved(single_number(operation, value, dtype), checked_device(operation, device))
    return settled(operation, p.clone(p.expand(number, param=shape), param="C"), number.device)


def scalar_tensor(
    s: Any, *, dtype: Any = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """A tensor without axes that holds the number `s`."""
    dtype = chosen_dtype("scalar_tensor", dtype, defaults.float)
    return _filled("scalar_tensor", (), s, dtype, device).requires_grad_(requires_grad)


def full(
    size: Sequence[int],
    fill_value: Any,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of shape `size`, filled with `fill_value`."""
    own = result_type(to_operand("full", fill_value))
    kinds = {"b": own, "f": defaults.float, "c": complex_dtype(defaults.float)}
    dtype = chosen_dtype("full", dtype, kinds.get(own.kind, INT64))
    return _filled("full", to_shape("full", (size,)), fill_value, dtype, device).requires_grad_(
        requires_grad
    )


def _constant_maker(name: str, value: int, doc: str) -> Callable[..., Tensor]:
    def make(
        *sizes: Any,
        size: Any = None,
        dtype: Any = None,
        device: Any = None,
        requires_grad: bool = False,
    ) -> Tensor:
        dtype = chosen_dtype(name, dtype, defaults.float)
        return _filled(name, to_shape(name, sizes, size), value, dtype, device).requires_grad_(
            requires_grad
        )

    return named(name, make, doc)


def _made_like(model: Tensor, make: Any, args: Any, dtype: Any, options: dict[str, Any]) -> Tensor:
    dtype = dtype_of(model) if dtype is None else dtype
    if options.get("device") is None:
        options["device"] = model.device
    return for_each_example(make(*args, dtype=dtype, **options), model)


def like(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The form of a constructor that takes its shape and dtype from a tensor."""

    def make_like(
        input: Tensor, *args: Any, dtype: Any = None, memory_format: Any = None, **options: Any
    ) -> Tensor:
        memory_order(make_like.__name__, memory_format)
        model = to_tensor(make_like.__name__, input)
        return _made_like(model, make, (model.shape, *args), dtype, options)

    make_like.__module__ = make.__module__
    name = make.__name__.lstrip("_")
    doc = f"`{name}` with the shape, dtype and device of `input`. It is always contiguous."
    return named(f"{name}_like", make_like, doc)


def _attach_new(make: Callable[..., Tensor]) -> None:
    def new(self: Tensor, *args: Any, dtype: Any = None, **options: Any) -> Tensor:
        return _made_like(self, make, args, dtype, options)

    doc = f"`fastad.{make.__name__}`, by default with this tensor's dtype and device."
    attach(f"new_{make.__name__}", new, doc)


zeros = _constant_maker("zeros", 0, "A tensor of the given sizes, filled with zeros.")
ones = _constant_maker("ones", 1, "A tensor of the given sizes, filled with ones.")
empty = _constant_maker("empty", 0, "A tensor of the given sizes. Unlike torch's, it holds zeros.")
zeros_like, ones_like, empty_like, full_like = map(like, (zeros, ones, empty, full))
for _make in (zeros, ones, empty, full, tensor):
    _attach_new(_make)


def _python_number(operation: str, value: Any) -> Any:
    value = to_operand(operation, value)
    if not isinstance(value, Tensor):
        return value
    report(value, operation, "write start + step * arange(count)")
    return value.item()


def arange(
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """The numbers from `start` up to, but not including, `end`, `step` apart."""
    bounds = (0, start, step) if end is None else (start, end, step)
    start, end, step = numbers = [_python_number("arange", bound) for bound in bounds]
    dtype = chosen_dtype("arange", dtype, promote_types(result_type(*numbers), INT64))
    if not all(map(math.isfinite, numbers)) or step == 0 or (end - start) * step < 0:
        raise RuntimeError(f"arange: cannot get from {start} to {end} in steps of {step}")
    (count,) = to_shape("arange", (math.ceil((end - start) / step),))
    values = start + step * np.arange(count)
    return settled("arange", cast(constant(values), dtype), device).requires_grad_(requires_grad)


def _like_ends(real: np.dtype, start: Any, end: Any) -> np.dtype:
    return complex_dtype(real) if is_complex(start) or is_complex(end) else real


def _evenly_spaced(operation: str, start: Any, end: Any, steps: int) -> Tensor:
    """Each half counts from its own end, so that both ends are exact."""
    dtype = _like_ends(FLOAT64, start, end)
    first, last = (single_number(operation, bound, dtype) for bound in (start, end))
    (steps,) = to_shape(operation, (steps,))
    step, counts = (last - first) / max(steps - 1, 1), constant(np.arange(steps))
    return p.where(2 * counts < steps, first + step * counts, last - step * (steps - 1 - counts))


def linspace(
    start: Any,
    end: Any,
    steps: int,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, both included.

    For an integer dtype it truncates those floats, so fractional ends give other values than in
    torch.
    """
    dtype = chosen_dtype("linspace", dtype, _like_ends(defaults.float, start, end))
    values = cast(_evenly_spaced("linspace", start, end, steps), dtype)
    return settled("linspace", values, device).requires_grad_(requires_grad)


def logspace(
    start: Any,
    end: Any,
    steps: int,
    base: Any = 10.0,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base` to the power of each of `linspace(start, end, steps)`."""
    dtype = chosen_dtype("logspace", dtype, _like_ends(defaults.float, start, end))
    exponents = _evenly_spaced("logspace", start, end, steps)
    powers = p.power(single_number("logspace", base, FLOAT64), exponents)
    return settled("logspace", cast(powers, dtype), device).requires_grad_(requires_grad)


def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """A matrix of `n` rows and `m` columns, with ones on the diagonal and zeros elsewhere."""
    rows, columns = to_shape("eye", (n, n if m is None else m))
    values = np.eye(rows, columns, dtype=chosen_dtype("eye", dtype, defaults.float))
    return settled("eye", constant(values), device).requires_grad_(requires_grad)
