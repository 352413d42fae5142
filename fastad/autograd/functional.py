"""Jacobians, Hessians and their products at given inputs, as in `torch.autograd.functional`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from fastad.autograd.derivative import Derivative, Tensors, building_graph, or_zeros, variable
from fastad.autograd.modes import grad_mode
from fastad.core.tensor import Tensor, to_tensor

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

# Unless asked to vectorize, a Jacobian takes so many rows at once as have this many elements.
_CHUNK_ELEMENTS = 1 << 25


class Evaluation:
    """A function's outputs at some inputs. Either may be one tensor, or a tuple of them."""

    def __init__(
        self, operation: str, function: Any, inputs: Any, create_graph: bool, forward: bool = False
    ) -> None:
        self.operation, self.create_graph = operation, create_graph
        self._has_inputs = isinstance(inputs, tuple | list)
        with building_graph(forward):
            self.inputs = [variable(operation, each, create_graph) for each in self.listed(inputs)]
            outputs = function(*self.inputs)
        self._has_outputs, self.outputs = isinstance(outputs, tuple | list), self.listed(outputs)
        self.derivative = Derivative(self.outputs, self.inputs, create_graph)

    def listed(self, value: Any) -> list[Tensor]:
        tensors = value if isinstance(value, tuple | list) else (value,)
        return [to_tensor(self.operation, each) for each in tensors]

    def like_inputs(self, values: Sequence[Any]) -> Any:
        return tuple(values) if self._has_inputs else values[0]

    def like_outputs(self, values: Sequence[Any]) -> Any:
        return tuple(values) if self._has_outputs else values[0]

    def value(self) -> Any:
        return self.like_outputs([y if self.create_graph else y.detach() for y in self.outputs])

    def fresh(self, results: Sequence[Tensor]) -> list[Tensor]:
        """A derivative may be a view of a cotangent, or repeat its elements."""
        with grad_mode(self.create_graph):
            return [each.contiguous().clone() for each in results]

    def checked(self, found: Tensors, role: str, strict: bool) -> Tensors:
        for position, each in enumerate(found):
            if strict and each is None:
                raise RuntimeError(
                    f"{self.operation}: the derivative is independent of {role} {position}, which "
                    "is not allowed in strict mode"
                )
        return found

    def vectors(self, given: Any, models: list[Tensor]) -> list[Tensor]:
        if given is None:
            if len(models) != 1 or models[0].numel() != 1:
                raise RuntimeError(f"{self.operation}: v can only be None for a single element")
            return [models[0].new_ones(models[0].shape)]
        vectors = self.listed(given)
        found, wanted = ([each.shape for each in side] for side in (vectors, models))
        if found != wanted:
            raise RuntimeError(f"{self.operation}: v has invalid size {found}, not {wanted}")
        return vectors

    def of_gradient(self, strict: bool) -> Derivative:
        if self._has_outputs or self.outputs[0].numel() != 1:
            raise RuntimeError(f"{self.operation}: the function must return a single element")
        gradient = self.derivative.with_graph(True).pull(self.vectors(None, self.outputs))
        self.checked(gradient, "input", strict)
        return Derivative(or_zeros(gradient, self.inputs), self.inputs, self.create_graph)

    def jacobians(self, of: Derivative, strict: bool, vectorize: bool, forward: bool) -> list[Any]:
        blocks = of.jacobians(forward, None if vectorize else _chunk_size(of))
        filled = of.filled([self.checked(row, "input", strict) for row in blocks], forward)
        return [self.like_inputs(self.fresh(row)) for row in filled]


def _chunk_size(derivative: Derivative) -> int:
    nodes = derivative.nodes_from(derivative.roots)
    if any(node.hooks for node in nodes):  # which expect to be able to read a gradient
        return 1
    largest = max((math.prod(node.shape) for node in nodes), default=0)
    return max(_CHUNK_ELEMENTS // max(largest, 1), 1)


def _is_forward(operation: str, strategy: str) -> bool:
    if strategy not in ("forward-mode", "reverse-mode"):
        raise ValueError(
            f"{operation}: the strategy must be 'forward-mode' or 'reverse-mode', not {strategy!r}"
        )
    return strategy == "forward-mode"


def jacobian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """The Jacobian of `func` at `inputs`, with the axes of the output and then of the input.

    For tuples, `result[i][j]` belongs to output `i` and input `j`. Unlike torch, this takes many
    rows at once even without `vectorize`, unless the graph has hooks.
    """
    forward = _is_forward("jacobian", strategy)
    at = Evaluation("jacobian", func, inputs, create_graph, forward)
    return at.like_outputs(at.jacobians(at.derivative, strict, vectorize, forward))


def hessian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The second derivatives of the scalar `func` at `inputs`, with the input's axes twice.

    For a tuple, `result[i][j]` has the axes of input `i` and then of input `j`.
    """
    forward = _is_forward("hessian", outer_jacobian_strategy)
    at = Evaluation("hessian", func, inputs, create_graph)
    return at.like_inputs(at.jacobians(at.of_gradient(strict), strict, vectorize, forward))


def _pulled(at: Evaluation, derivative: Derivative, vectors: list[Tensor], strict: bool) -> Any:
    found = at.checked(derivative.pull(vectors), "input", strict)
    return at.value(), at.like_inputs(at.fresh(or_zeros(found, at.inputs)))


def vjp(
    func: Any, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The outputs of `func` at `inputs`, and `v` times their Jacobian."""
    at = Evaluation("vjp", func, inputs, create_graph)
    return _pulled(at, at.derivative, at.vectors(v, at.outputs), strict)


def jvp(
    func: Any, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The outputs of `func` at `inputs`, and their Jacobian times `v`."""
    at = Evaluation("jvp", func, inputs, create_graph, forward=True)
    transposed = at.derivative.transposed
    at.checked(transposed.outputs, "input", strict)
    found = at.checked(transposed.pull(at.vectors(v, at.inputs)), "output", strict)
    return at.value(), at.like_outputs(at.fresh(or_zeros(found, at.outputs)))


def vhp(
    func: Any, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The value of the scalar `func` at `inputs`, and `v` times its Hessian."""
    at = Evaluation("vhp", func, inputs, create_graph)
    return _pulled(at, at.of_gradient(strict), at.vectors(v, at.inputs), strict)


def hvp(
    func: Any, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The value of the scalar `func` at `inputs`, and its Hessian times `v`.

    A Hessian is symmetric, so this computes what `vhp` does. Unlike torch's, `strict` only checks
    that each input is used.
    """
    at = Evaluation("hvp", func, inputs, create_graph)
    return _pulled(at, at.of_gradient(strict), at.vectors(v, at.inputs), strict)
