"""What the modules of elementwise operations share: making, naming and promoting for them."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from fastad.common.defaults import defaults
from fastad.common.dtypes import FLOAT16, FLOAT32, FLOAT64
from fastad.core.access import as_number
from fastad.core.apply import apply, broadcast_shapes, cast
from fastad.core.complexes import RealOnly
from fastad.core.promotion import Number, Operand, is_weak, result_type, to_operand
from fastad.core.tensor import Tensor, to_tensor
from fastad.graph.primitives.primitive import Primitive
from fastad.ops.conversion import number_as
from fastad.ops.naming import attach, named

Unary = Callable[[Operand], Tensor]
Binary = Callable[[Operand, Operand], Tensor]


def unary(name: str, primitive: Primitive, doc: str) -> Unary:
    def operation(input: Operand) -> Tensor:
        return apply(primitive, input)

    return attach(name, operation, doc)


def binary(name: str, primitive: Primitive, doc: str) -> Binary:
    def operation(input: Operand, other: Operand) -> Tensor:
        return apply(primitive, input, other)

    return attach(name, operation, doc)


def export_in_place(namespace: dict[str, Any], names: str) -> None:
    """Make the in-place methods of these operations public functions of a module too."""

    def as_function(name: str) -> Callable[..., Tensor]:
        @wraps(getattr(Tensor, name), assigned=["__doc__"], updated=[])
        def in_place(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            target = input if isinstance(input, Tensor) else to_tensor(name, input)
            return getattr(target, name)(*args, **kwargs)

        return named(name, in_place)

    for name in names.split():
        namespace[f"{name}_"] = as_function(f"{name}_")
        namespace.setdefault("__all__", []).append(f"{name}_")


def check_broadcast(operation: str, *operands: Tensor | Number) -> None:
    shapes = {each.shape: None for each in operands if isinstance(each, Tensor)}
    if len(shapes) > 1:
        broadcast_shapes(operation, *shapes)


def in_floats(operation: str, formula: Callable[..., Tensor], *operands: Any) -> Tensor:
    """A formula over tensors of one floating dtype, promoted and rounded as one primitive is."""
    checked = [to_operand(operation, operand) for operand in operands]
    check_broadcast(operation, *checked)
    dtype, weak = result_type(*checked), is_weak(checked)
    if dtype.kind == "c":
        raise RealOnly(operation)
    if dtype.kind != "f":
        dtype = FLOAT64 if weak else defaults.float
    working = FLOAT32 if dtype == FLOAT16 else dtype
    result = cast(formula(*(number_as(operation, each, working) for each in checked)), dtype)
    return as_number(result, weak)
