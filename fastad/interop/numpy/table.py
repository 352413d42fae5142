"""The table of NumPy's functions that tensors can compute, and what its entries share."""

import inspect
import operator
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastad.common.dtypes import FLOAT64, INT64, SUPPORTED
from fastad.core.access import dtype_of, stands_for_number
from fastad.core.apply import cast
from fastad.core.tensor import Function, Tensor, constant, to_tensor
from fastad.core.trees import leaves, tree_map
from fastad.ops.joining import stack
from fastad.ops.ordering import Selection
from fastad.ops.views import size

# Keywords that ask for nothing at these values, so that an entry need not list them.
_NEUTRAL = {
    "order": ("C",), "casting": ("same_kind",), "where": (True,), "overwrite_input": (False, True),
    "subok": (False, True), "device": ("cpu",), "copy": (True,), "mode": ("raise",),
}  # fmt: skip


class Unsupported(NotImplementedError, TypeError):
    """Tensors cannot compute this. NumPy still can, if no gradient is at stake."""


class Count(int):
    """`tensor.size`: the number of elements as in NumPy, and when called, torch's method."""

    tensor: Tensor

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return size(self.tensor, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


class Entry(NamedTuple):
    """`compute` has NumPy's parameters, or some of them. The first few are made tensors."""

    compute: Callable[..., Any]
    arrays: int = 1
    is_view: bool = False  # its result may share memory with an argument

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        signature = _signature(self.compute)
        for name, value in list(kwargs.items()):
            if value is _NO_VALUE or (name not in signature.parameters and _is_idle(name, value)):
                del kwargs[name]
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise Unsupported(f"is not supported with these arguments ({error})") from None
        for name in list(signature.parameters)[: self.arrays]:
            bound.arguments[name] = array(bound.arguments[name])
        return self.compute(*bound.args, **bound.kwargs)


FUNCTIONS: dict[Any, Entry] = {}
_NO_VALUE = inspect.signature(np.sum).parameters["keepdims"].default
_signature = cache(inspect.signature)


def _is_idle(name: str, value: Any) -> bool:
    return value is None or (isinstance(value, str | bool) and value in _NEUTRAL.get(name, ()))


def implements(*functions: Any, arrays: int = 1, is_view: bool = False) -> Any:
    def register(compute: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(functions, Entry(compute, arrays, is_view)))
        return compute

    return register


def implement(table: dict[Any, Callable[..., Any]], arrays: int = 1, is_view: bool = False) -> None:
    FUNCTIONS.update({key: Entry(compute, arrays, is_view) for key, compute in table.items()})


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)]


def with_arrays(
    function: Any, args: Any, kwargs: Any, convert: Callable[[Tensor], Any] = np.asarray
) -> Any:
    """Call one of NumPy's functions on the values of tensors, which a recording guards."""

    def converted(tree: Any) -> Any:
        if not tensors_in(tree):
            return tree
        return tree_map(lambda leaf: convert(leaf) if isinstance(leaf, Tensor) else leaf, tree)

    return function(*map(converted, args), **{key: converted(kwargs[key]) for key in kwargs})


def supported(dtype: Any) -> np.dtype:
    if (dtype := np.dtype(dtype).newbyteorder("=")) not in SUPPORTED:
        raise Unsupported(f"is not supported with dtype {dtype}")
    return dtype


def array(value: Any, dtype: Any = None) -> Tensor:
    """What `np.asarray` would give, but with its gradient, and live on a tape."""
    if isinstance(value, Selection):
        raise TypeError(
            "a tensor's max, min, sort and median along an axis give (values, indices), as in "
            "torch; for the values alone, write np.max(x, axis) and so on"
        )
    if isinstance(value, Tensor):
        tensor = value.to(value.dtype)  # a float argument stops promoting as a number
    elif isinstance(value, list | tuple) and tensors_in(value):
        tensor = stack(promoted(*map(array, value)))
    elif type(value) in (np.ndarray, np.memmap):
        supported(value.dtype)
        tensor = to_tensor("numpy", value)
    elif isinstance(value, np.ndarray) or hasattr(value, "__array_ufunc__"):
        raise Unsupported(f"is not supported with a {type(value).__name__}")
    else:
        made = np.array(value)
        tensor = constant(made.astype(supported(made.dtype if dtype is None else dtype)))
    return tensor if dtype is None else cast(tensor, supported(dtype))


def ints(value: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, value if np.ndim(value) else (value,)))


def positions(value: Any) -> Tensor:
    """Indices, which may be unsigned."""
    is_unsigned = isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "u"
    index = array(value.astype(INT64) if is_unsigned else value)
    if index.dtype.is_floating_point and index.numel():
        raise TypeError(f"indices must be integers, not {index.dtype}")
    return cast(index, INT64)


def promoter(value: Any) -> Any:
    """An operand's dtype, or if it is a Python number, a zero that promotes as it does."""
    if type(value) in (bool, int, float):
        return type(value)()
    if type(value) is Tensor and stands_for_number(value):
        return dtype_of(value).type().item()
    return dtype_of(value) if isinstance(value, Tensor) else value.dtype


def operands(*values: Any) -> list[Any]:
    """Tensors for everything but Python's numbers, which have no dtype yet."""
    given = [int(value) if isinstance(value, Count) else value for value in values]
    return [value if type(value) in (bool, int, float, Tensor) else array(value) for value in given]


def promoted(*values: Any) -> list[Tensor]:
    """Tensors of one dtype, by NumPy's rules."""
    given = operands(*values)
    dtype = np.result_type(*map(promoter, given))
    return [array(value, dtype) for value in given]


def inexact(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype.is_floating_point else cast(tensor, FLOAT64)


def only(name: str, value: Any, *allowed: Any) -> None:
    if not isinstance(value, str | int | None) or value not in allowed:
        raise Unsupported(f"is not supported with {name}={value!r}")
