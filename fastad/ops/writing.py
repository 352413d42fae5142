"""In-place operations: compute the new value, then write it."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from fastad.common.dtypes import outranks
from fastad.core.access import dtype_of
from fastad.core.apply import cast
from fastad.core.complexes import is_complex
from fastad.core.mode import mode
from fastad.core.promotion import Operand
from fastad.core.rows_in_place import to_overwrite
from fastad.core.tensor import Tensor, method, to_tensor
from fastad.core.write import write
from fastad.ops.conversion import cast_as_asked, number_as
from fastad.ops.naming import attach
from fastad.ops.views import broadcast


def fitted(operation: str, value: Operand, target: Tensor, shape: tuple[int, ...]) -> Tensor:
    """`value` in the target's dtype and the given shape."""
    if is_complex(value) and not isinstance(value, complex):
        value = cast_as_asked(to_tensor(operation, value), dtype_of(target))
    value = number_as(operation, value, dtype_of(target))
    extra = value.ndim - len(shape)
    if extra > 0 and set(value.shape[:extra]) == {1}:
        value = value.reshape(value.shape[extra:])
    return broadcast(operation, value, shape)


def assign(operation: str, target: Tensor, value: Operand) -> Tensor:
    return write(operation, target, fitted(operation, value, target, target.shape))


@method
def copy_(self: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    """This tensor, overwritten with `src`, which is cast and broadcast to fit.

    Every copy is complete on return, which `non_blocking` allows too.
    """
    return assign("copy_", self, src)


@method
def fill_(self: Tensor, value: Operand) -> Tensor:
    """This tensor, with every element set to `value`."""
    if getattr(value, "ndim", 0):
        raise RuntimeError("fill_: the value must be a number or a 0-dim tensor; use copy_")
    return assign("fill_", self, value)


@method
def zero_(self: Tensor) -> Tensor:
    """This tensor, with every element set to zero."""
    return assign("zero_", self, 0)


def attach_in_place(
    function: Callable[..., Tensor], saves_nothing: bool = False, puts_rows: bool = False
) -> None:
    """Give Tensor the method that stores a function's result in its first argument."""
    name = f"{function.__name__}_"

    @wraps(function, assigned=[], updated=[])
    def in_place(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        # The derivative may need the old value, which the write is about to destroy.
        old = self if saves_nothing or not mode.grad_enabled else self.clone()
        first = to_overwrite(old) if puts_rows else old
        result = function(first, *(old if each is self else each for each in args), **kwargs)
        dtype = dtype_of(self)
        if result.shape != self.shape:
            raise RuntimeError(
                f"{name}: output with shape {self.shape} doesn't match the broadcast shape "
                f"{result.shape}"
            )
        if outranks(dtype_of(result), dtype):
            raise RuntimeError(f"{name}: result type {result.dtype} can't be cast to {self.dtype}")
        return write(name, self, cast(result, dtype), from_target=True)

    attach(name, in_place, f"This tensor, overwritten with its `{function.__name__}`.")
