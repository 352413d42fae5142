"""Transforms: functions that turn a function into its derivative."""

from collections.abc import Callable, Sequence
from typing import Any

from fastad.autograd.engine import propagate, reachable
from fastad.autograd.modes import grad_mode
from fastad.core.mode import mode, next_serial
from fastad.core.node import Node
from fastad.core.tensor import Tensor, wrap
from fastad.graph import primitives as p
from fastad.jit.boundary import Call, Transform
from fastad.jit.trees import leaves, tree_map
from fastad.ops.arguments import to_int

__all__ = ["grad", "value_and_grad"]

Argnums = int | Sequence[int]


class _Gradient(Transform):
    def __init__(
        self, function: Callable[..., Any], argnums: Argnums, has_aux: bool, with_value: bool
    ) -> None:
        self._maker = "value_and_grad" if with_value else "grad"
        if isinstance(argnums, Sequence):
            argnums = tuple([to_int("argnums", position) for position in argnums])
        else:
            argnums = to_int("argnums", argnums)
        super().__init__(function, argnums, has_aux, with_value)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        argnums, has_aux, with_value = self._options
        call, start = Call(args, kwargs), next_serial()
        positions = _positions(argnums, len(args))
        for position in set(positions):
            call.args[position] = tree_map(_variable, call.args[position])
        variables = tuple(call.args[position] for position in positions)
        nodes = {leaf: leaf._node for leaf in leaves(variables) if leaf is not None}
        with grad_mode(True):
            value, aux = _split(call.run(self.__wrapped__), has_aux)
        if any(leaf._node is not node for leaf, node in nodes.items()):
            raise RuntimeError("grad: the function writes to an argument that it differentiates")

        # If older tensors need gradients too, the results must stay differentiable for them.
        roots = [leaf._edge() for leaf in leaves((value, aux)) if isinstance(leaf, Tensor)]
        nested = mode.grad_enabled and any(
            node.serial < start for node in reachable(filter(None, roots), start)[:1]
        )
        seeds = [(root, value.new_ones(value.shape)) for root in roots[:1] if root]
        found = propagate(seeds, list(nodes.values()), nested, nested)

        def gradient(leaf: Tensor | None) -> Tensor | None:
            if leaf is None:
                return None
            return found[nodes[leaf]][0] if nodes[leaf] in found else leaf.new_zeros(leaf.shape)

        gradients = tree_map(gradient, variables[0] if isinstance(argnums, int) else variables)
        if with_value:
            results = ((value, aux) if has_aux else value), gradients
        else:
            results = (gradients, aux) if has_aux else gradients
        if not nested:
            results = tree_map(
                lambda leaf: leaf.detach() if isinstance(leaf, Tensor) else leaf, results
            )
        return call.returned(call.fresh(results))


def _positions(argnums: Argnums, count: int) -> list[int]:
    listed = [argnums] if isinstance(argnums, int) else argnums
    if not all(-count <= position < count for position in listed):
        raise TypeError(f"grad: argnums is {argnums}, but there are {count} positional arguments")
    return [position % count for position in listed]


def _variable(leaf: Any) -> Tensor | None:
    """The argument under a node of its own, so that no other use of it counts in the gradient."""
    if leaf is None:
        return None
    if not isinstance(leaf, Tensor) or not leaf.dtype.is_floating_point:
        found = f"dtype {leaf.dtype}" if isinstance(leaf, Tensor) else type(leaf).__name__
        raise TypeError(f"grad: can only differentiate in floating point arguments, not {found}")
    if mode.grad_enabled and (edge := leaf._edge()):
        node = Node(p.clone, (edge,), None, edge.shape, edge.dtype, {})
        return wrap(leaf._storage.alias(), node, leaf._weak)
    return leaf.detach().requires_grad_()


def _split(output: Any, has_aux: bool) -> tuple[Tensor, Any]:
    if has_aux and not (isinstance(output, tuple | list) and len(output) == 2):
        raise TypeError("grad: with has_aux=True, the function must return a pair (value, aux)")
    value, aux = output if has_aux else (output, None)
    if not isinstance(value, Tensor):
        cure = (
            "pass has_aux=True to return (value, aux)"
            if isinstance(value, tuple | list)
            else "`.item()`, `math` and NumPy lose the gradient; for a constant, use fastad.tensor"
        )
        raise TypeError(
            f"grad: the function must return a scalar Tensor, not {type(value).__name__}; {cure}"
        )
    if value.numel() != 1 or not value.dtype.is_floating_point:
        raise RuntimeError(
            "grad: the function must return a floating point scalar, not a tensor of shape "
            f"{value.shape} and dtype {value.dtype}"
        )
    return value, aux


def grad(function: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Any:
    """The gradient of a scalar function in its arguments `argnums`.

    With `has_aux`, the function returns `(value, aux)`, and this returns `(gradient, aux)`.
    """
    return _Gradient(function, argnums, has_aux, False)


def value_and_grad(
    function: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Any:
    """Like `grad`, but returns `(value, gradient)`, or `((value, aux), gradient)`."""
    return _Gradient(function, argnums, has_aux, True)
