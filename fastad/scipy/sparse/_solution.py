"""The solution of a linear system, differentiated by solving again. No iteration is saved."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fastad.autograd.function import Function
from fastad.autograd.modes import no_grad
from fastad.core.tensor import Tensor, undressed
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.sparse import sampled_product
from fastad.scipy.sparse._entries import as_operand
from fastad.scipy.sparse._tensors import TensorArray

Values = Sequence[Tensor]


class Form(NamedTuple):
    """How one tensor of values makes a matrix. With no `layout` it is the dense matrix."""

    layout: bytes | None
    is_transposed: bool = False

    @classmethod
    def split(cls, matrix: Any) -> tuple["Form", Tensor]:
        if isinstance(matrix, Tensor):
            return cls(None), undressed(matrix)
        return cls(matrix._layout, matrix.format == "csc"), undressed(matrix.data)

    def transposed(self) -> "Form":
        return self._replace(is_transposed=not self.is_transposed)

    def product(self, values: Values) -> Callable[[Tensor], Tensor]:
        matrix: Any = values[0] if self.layout is None else TensorArray.of(values[0], self.layout)
        return (matrix.T if self.is_transposed else matrix).__matmul__

    def pull(self, values: Values, x: Tensor, cotangent: Tensor) -> Values:
        """The cotangents of the values, from that of the product with `x`."""
        left, right = (x, cotangent) if self.is_transposed else (cotangent, x)
        if self.layout is None:
            return [left @ right.T]
        return [sampled_product(left, right, as_operand(self.layout))]

    def push(self, values: Values, x: Tensor, tangents: Values) -> Tensor:
        """The tangent of the product with `x`, from those of the values."""
        return self.product(tangents)(x)


class System(NamedTuple):
    """A matrix, and a `solver` of its form, its values, some columns and the `settings`.

    That gives the solutions, and a tensor that says if it succeeded, or None if failing gives NaN.
    """

    solver: Callable[..., tuple[Tensor, Tensor | None]]
    form: Any
    values: Values
    settings: Values = ()

    def solved(self, b: Tensor, trust: Tensor | None = None) -> Tensor:
        """The solutions. They are NaN if this fails, or if `trust` is."""
        with no_grad():
            values = [each.detach() for each in self.values]
            x, has_succeeded = self.solver(self.form, values, b.detach(), *self.settings)
        x = self.differentiable(x, has_succeeded, b)
        return x if trust is None else p.zero_wins(x, p.where(has_succeeded, trust, math.nan))

    def differentiable(self, x: Tensor, has_succeeded: Tensor | None, b: Tensor) -> Tensor:
        trust = None if has_succeeded is None else p.where(has_succeeded, x.new_ones(()), math.nan)
        return _Solution.apply(self.solver, self.form, x, trust, self.settings, b, *self.values)


class _Solution(Function):
    @staticmethod
    def forward(
        ctx: Any, solver: Any, form: Any, x: Tensor, trust: Any, settings: Values, *rest: Tensor
    ) -> Tensor:
        ctx.solver, ctx.form, ctx.settings, x = solver, form, settings, x.clone()
        ctx.save_for_backward(x, trust, *rest[1:])
        ctx.save_for_forward(x, trust, *rest[1:])
        ctx.set_materialize_grads(False)
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, trust, *values = ctx.saved_tensors
        by_b = System(ctx.solver, ctx.form.transposed(), values, ctx.settings).solved(
            gradient, trust
        )
        is_needed = any(ctx.needs_input_grad[6:])
        by_values = ctx.form.pull(values, x, -by_b) if is_needed else [None] * len(values)
        return *[None] * 5, by_b, *by_values

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        (x, trust, *values), (of_b, *of_values) = ctx.saved_tensors, tangents[5:]
        change = x.new_zeros(x.shape) if of_b is None else of_b
        if any(each is not None for each in of_values):
            change = change - ctx.form.push(values, x, of_values)
        return System(ctx.solver, ctx.form, values, ctx.settings).solved(change, trust)
