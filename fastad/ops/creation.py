"""Making tensors, and converting their dtype."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from fastad.core.apply import cast
from fastad.core.mode import mode
from fastad.core.promotion import Number, result_type, to_operand
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor, constant, method, to_tensor, wrap
from fastad.dtypes import FLOAT32, FLOAT64, INT64, SUPPORTED, checked_dtype, promote_types
from fastad.graph import primitives as p
from fastad.graph.tasks import Shape
from fastad.ops.arguments import to_shape
from fastad.ops.joining import stack


def check_device(operation: str, device: Any) -> None:
    if device is not None and device != "cpu":
        raise RuntimeError(f"{operation}: device {device!r} is not supported; only 'cpu' is")


def chosen_dtype(operation: str, dtype: Any, device: Any, default: np.dtype) -> np.dtype:
    check_device(operation, device)
    return default if dtype is None else checked_dtype(operation, dtype)


def from_numpy(ndarray: np.ndarray) -> Tensor:
    """A tensor that shares the array's memory."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, not {type(ndarray).__name__}")
    return to_tensor("from_numpy", ndarray)


def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    """`data` itself, or a tensor over its memory, if its dtype allows; otherwise a copy."""
    check_device("as_tensor", device)
    wanted = None if dtype is None else checked_dtype("as_tensor", dtype)
    return _convert("as_tensor", data, wanted)


def tensor(data: Any, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """A copy of `data`, with no history. Python's floats become float32; arrays keep theirs."""
    check_device("tensor", device)
    wanted = None if dtype is None else checked_dtype("tensor", dtype)
    return p.clone(_convert("tensor", data, wanted).detach(), param="C").requires_grad_(
        requires_grad
    )


def _convert(operation: str, data: Any, dtype: np.dtype | None) -> Tensor:
    if not isinstance(data, Tensor) and hasattr(data, "__array__"):
        data = np.asanyarray(data)
        if dtype is not None and data.dtype.kind in "uf" and data.dtype not in SUPPORTED:
            data = data.astype(dtype)
    if isinstance(data, Tensor | np.ndarray):
        converted = to_tensor(operation, data)
        return cast(converted, _leaf_dtype(operation, converted) if dtype is None else dtype)
    leaves = _leaves(operation, data)
    if dtype is None:
        kinds = {_leaf_dtype(operation, leaf) for leaf in leaves}
        dtype = reduce(promote_types, kinds) if kinds else FLOAT32
    if any(isinstance(leaf, Tensor | np.ndarray) for leaf in leaves):
        # Stacking keeps them live on a tape, where reading their values would guard them.
        return stack([_convert(operation, part, dtype).detach() for part in data])
    try:
        return constant(mode.quietly(np.array, data, dtype))
    except OverflowError as error:
        raise RuntimeError(f"{operation}: a value would overflow {dtype}: {error}") from None
    except ValueError as error:
        raise ValueError(f"{operation}: the data does not form an array: {error}") from None


def _leaves(operation: str, data: Any) -> list[Any]:
    """One leaf for each type of number in nested sequences, and every array and tensor."""
    leaves: dict[int, Any] = {}
    pending = [data]
    while pending:
        value = pending.pop()
        if isinstance(value, Tensor | np.ndarray):
            leaves[id(value)] = value
        elif isinstance(value, bool | int | float | np.number | np.bool):
            leaves[id(type(value))] = value
        elif isinstance(value, Sequence) and not isinstance(value, str | bytes):
            pending.extend(value)
        else:
            raise TypeError(f"{operation}: invalid data type {type(value).__name__!r}")
    return list(leaves.values())


def _leaf_dtype(operation: str, leaf: Any) -> np.dtype:
    if isinstance(leaf, np.ndarray | np.generic):
        return checked_dtype(operation, leaf.dtype.newbyteorder("="))
    if isinstance(leaf, Tensor):
        return FLOAT32 if leaf._weak and leaf.dtype == FLOAT64 else leaf._storage.array.dtype
    return result_type(leaf)


def _construct(cls: type, *data: Any) -> Tensor:
    """`Tensor(data)` or `Tensor(*sizes)`: a float32 tensor, as in torch."""
    if all(isinstance(size, int) for size in data):
        return zeros(data or (0,))
    return tensor(data[0] if len(data) == 1 else data, FLOAT32)


Tensor.__new__ = staticmethod(_construct)  # type: ignore[assignment]


def check_fits(operation: str, number: Number, dtype: np.dtype) -> None:
    """As in torch, a small negative number may wrap around into uint8."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if not (limits.min or -limits.max) <= number <= limits.max:
            raise RuntimeError(
                f"{operation}: {number} cannot be converted to {dtype} without overflow"
            )


def number_as(operation: str, value: Any, dtype: np.dtype) -> Tensor:
    """A number, or a tensor or array, as a tensor of `dtype`."""
    value = to_operand(operation, value)
    if isinstance(value, Tensor):
        return cast(value, dtype)
    check_fits(operation, value, dtype)
    return constant(mode.quietly(np.array, int(value) % 256 if dtype.kind == "u" else value, dtype))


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

    return _named(name, make)


def _named(name: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    function.__name__ = function.__qualname__ = name
    return function


def like(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The form of a constructor that takes its shape and dtype from a tensor."""

    def make_like(input: Tensor, *args: Any, dtype: Any = None, **options: Any) -> Tensor:
        model = to_tensor(make_like.__name__, input)
        return make(model.shape, *args, dtype=model.dtype if dtype is None else dtype, **options)

    make_like.__module__ = make.__module__
    return _named(f"{make.__name__}_like", make_like)


def _attach_new(make: Callable[..., Tensor]) -> None:
    def new(self: Tensor, *args: Any, dtype: Any = None, **options: Any) -> Tensor:
        return make(*args, dtype=self._storage.array.dtype if dtype is None else dtype, **options)

    method(_named(f"new_{make.__name__}", new))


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


@method
def clone(input: Tensor) -> Tensor:
    return p.clone(to_tensor("clone", input), param="K")


def kept_safe(value: Any) -> Any:
    """`value` for a rule to save where torch saves none, so that no later write can spoil it."""
    is_saved = isinstance(value, Tensor) and mode.grad_enabled and value.requires_grad
    return clone(value) if is_saved and not value._weak else value


@method
def detach(input: Tensor) -> Tensor:
    input = to_tensor("detach", input)
    return wrap(input._storage.alias(), weak=input._weak)


@method
def to(
    self: Tensor, *targets: Any, dtype: Any = None, device: Any = None, copy: bool = False
) -> Tensor:
    """`to(dtype)`, `to(device)`, `to(device, dtype)` or `to(tensor)`."""
    for target in targets:
        if isinstance(target, str) and target.startswith((Storage.device, "cuda", "mps", "meta")):
            device = target
        else:
            dtype = target.dtype if isinstance(target, Tensor) else target
    result = cast(self, chosen_dtype("to", dtype, device, self._storage.array.dtype))
    # Once given a dtype, a Python float no longer promotes as a number.
    return clone(self) if result is self and (copy or self._weak) else result


def _attach_conversion(name: str, dtype: str) -> None:
    method(_named(name, lambda self: to(self, dtype)))


for _name, _dtype in {
    "double": "float64", "float": "float32", "half": "float16", "long": "int64", "int": "int32",
    "short": "int16", "char": "int8", "byte": "uint8", "bool": "bool", "cpu": "cpu",
}.items():  # fmt: skip
    _attach_conversion(_name, _dtype)


@method
def type_as(self: Tensor, other: Tensor) -> Tensor:
    return to(self, other)


@method
def is_floating_point(input: Tensor) -> bool:
    return to_tensor("is_floating_point", input).dtype.is_floating_point


def is_tensor(obj: object) -> bool:
    return isinstance(obj, Tensor)
