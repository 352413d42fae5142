"""A symmetric `LinearOperator` as the form of a system, with gradients for what it captures."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastad.autograd.derivative import Derivative
from fastad.autograd.engine import propagate, reachable
from fastad.autograd.function import Function
from fastad.core.access import dtype_of, with_history
from fastad.core.arguments import ArgumentTensor
from fastad.core.mode import mode, next_serial, switched
from fastad.core.node import Node
from fastad.core.read import require
from fastad.core.tensor import Tensor, constant
from fastad.interop.numpy.table import array
from fastad.scipy.sparse._solution import Values


def applied(matvec: Callable[[Any], Any], x: Tensor) -> Tensor:
    """The user's function of a vector or a column, which gets an array of its own."""
    return array(matvec(ArgumentTensor(x.reshape(len(x)).clone())), dtype_of(x)).reshape(x.shape)


class _InNumpy(Function):
    """Has no derivative: it is given plain values."""

    @staticmethod
    def forward(ctx: Any, matvec: Callable[[Any], Any], x: Tensor) -> Any:
        return np.array(matvec(x.numpy().copy()))


def function_of(operator: Any, x: Tensor) -> Callable[[Any], Any]:
    """What a `LinearOperator` was made from, whose own `matvec` would make arrays of tensors."""
    matvec = vars(operator).get("_CustomLinearOperator__matvec_impl", operator._matvec)
    try:
        applied(matvec, x.detach())
    except TypeError:  # it needs a real array, as the `solve` of a factorisation does
        return partial(_in_numpy, matvec)
    return matvec


def _in_numpy(matvec: Callable[[Any], Any], x: Tensor) -> Tensor:
    return _InNumpy.apply(matvec, x.detach())


def _changed() -> Exception:
    return RuntimeError(
        "cg: the gradient calls the operator again, but it now uses other values; do not change "
        "or rebind what it captures, as a loop does with a lambda's variables, or pass a matrix"
    )


def _traced(matvec: Any, x: Tensor) -> tuple[Tensor, list[Node], int]:
    """The product, the older nodes that it reads apart from that of `x`, and its first serial."""
    with switched(grad_enabled=True):
        own = x.clone()
        start, image = next_serial(), applied(matvec, own)
    nodes = reachable(filter(None, [image._edge()]), start)
    return image, [each for each in nodes if each.serial < start and each is not own._edge()], start


class Operator(NamedTuple):
    """Its values are a probe, the product with that, and a tensor with each `captured` node."""

    matvec: Callable[[Any], Any]
    captured: list[Node]

    @classmethod
    def split(cls, matvec: Any, x: Tensor) -> tuple["Operator", Values]:
        """Under `vmap`, `x` differs between all the examples that the operator may."""
        probe = x.new_zeros(x.shape) + constant(np.cos(np.arange(len(x))).astype(dtype_of(x)))
        image, captured, _ = _traced(matvec, probe)
        blanks = (x.new_zeros(()).to(each.dtype).expand(each.shape) for each in captured)
        values = probe, image.detach().clone(), *map(with_history, blanks, captured)
        return cls(matvec, captured), values

    def transposed(self) -> "Operator":
        return self

    def product(self, values: Values) -> Callable[[Tensor], Tensor]:
        probe, image, *_ = values
        rounding = 64 * np.finfo(dtype_of(image)).eps * image.abs().amax()
        require(~((applied(self.matvec, probe) - image).abs() > rounding), _changed)
        return lambda x: applied(self.matvec, x)

    def pull(self, values: Values, x: Tensor, cotangent: Tensor) -> list[Tensor | None]:
        image, captured, start = _traced(self.matvec, x)
        if captured != self.captured:
            raise _changed()
        seeds: Any = [(image._edge(), cotangent)]
        found = propagate(seeds, captured, True, mode.grad_enabled, barrier=start)
        return [None, None, *(found[each][0] if each in found else None for each in captured)]

    def push(self, values: Values, x: Tensor, tangents: Values) -> Tensor:
        """`pull` is linear in its cotangent, and this is its transpose."""
        cotangent = x.new_ones(x.shape).requires_grad_()
        with switched(grad_enabled=True, transposing=True):
            pulled = self.pull(values, x, cotangent)
        (tangent,) = Derivative(pulled, [cotangent], mode.grad_enabled).pull(tangents)
        return x.new_zeros(x.shape) if tangent is None else tangent
