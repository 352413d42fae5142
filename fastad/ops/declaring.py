"""What the modules of elementwise operations share: making, naming and promoting for them."""

from collections.abc import Callable
from typing import Any

from fastad.common.defaults import defaults
from fastad.common.dtypes import FLOAT16, FLOAT32, FLOAT64
from fastad.core.access import as_number
from fastad.core.apply import apply, broadcast_shapes, cast
from fastad.core.promotion import Number, Operand, is_weak, result_type, to_operand
from fastad.core.tensor import Function, Tensor, method, to_tensor
from fastad.graph.primitives.primitive import Primitive
from fastad.ops.arguments import named
from fastad.ops.conversion import number_as

Unary = Callable[[Operand], Tensor]
Binary = Callable[[Operand, Operand], Tensor]


def attach(name: str, function: Any) -> Any:
    return method(named(name, function))


def unary(name: str, primitive: Primitive) -> Unary:
    return attach(name, lambda input: apply(primitive, input))


def binary(name: str, primitive: Primitive) -> Binary:
    return attach(name, lambda input, other: apply(primitive, input, other))


def alias(name: str, function: Function) -> Function:
    """Give a method a second name, and its in-place form too if it has one."""
    for suffix in ("", "_"):
        if original := getattr(Tensor, function.__name__ + suffix, None):
            setattr(Tensor, name + suffix, original)
    return function


def export_in_place(namespace: dict[str, Any], names: str) -> None:
    """Make the in-place methods of these operations public functions of a module too."""

    def as_function(name: str) -> Callable[..., Tensor]:
        def in_place(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            return getattr(to_tensor(name, input), name)(*args, **kwargs)

        return named(name, in_place)

    for name in names.split():
        namespace[f"{name}_"] = as_function(f"{name}_")
        namespace["__all__"].append(f"{name}_")


def check_broadcast(operation: str, *operands: Tensor | Number) -> None:
    shapes = {each.shape: None for each in operands if isinstance(each, Tensor)}
    if len(shapes) > 1:
        broadcast_shapes(operation, *shapes)


def in_floats(operation: str, formula: Callable[..., Tensor], *operands: Any) -> Tensor:
    """A formula over tensors of one floating dtype, promoted and rounded as one primitive is."""
    checked = [to_operand(operation, operand) for operand in operands]
    check_broadcast(operation, *checked)
    dtype, weak = result_type(*checked), is_weak(checked)
    if dtype.kind != "f":
        dtype = FLOAT64 if weak else defaults.float
    working = FLOAT32 if dtype == FLOAT16 else dtype
    result = cast(formula(*(number_as(operation, each, working) for each in checked)), dtype)
    return as_number(result, weak)
