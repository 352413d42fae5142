"""What every differentiating transform does first: call the function on variables."""

from collections.abc import Callable, Sequence
from typing import Any

from fastad.autograd.derivative import Derivative, building_graph, variable
from fastad.autograd.engine import reachable
from fastad.core.calls import Call
from fastad.core.mode import mode, next_serial
from fastad.core.tensor import Tensor
from fastad.core.trees import (
    closed,
    join_tensors,
    leaves,
    marked_leaves,
    opened,
    refilled,
    split_tensors,
    tree_map,
)
from fastad.func.fields import floats_of, with_constants
from fastad.ops.arguments import to_int

Argnums = int | Sequence[int]


def checked_argnums(argnums: Argnums) -> Argnums:
    if isinstance(argnums, Sequence):
        return tuple([to_int("argnums", position) for position in argnums])
    return to_int("argnums", argnums)


class Differentiation:
    """`inputs` and `outputs` are the tensors in the arguments `argnums` and in the `value`.

    If older tensors need gradients too, it `is_nested`: results must stay differentiable for them.
    """

    def __init__(
        self,
        operation: str,
        function: Callable[..., Any],
        call: Call,
        argnums: Argnums,
        has_aux: bool,
        forward: bool = False,
    ) -> None:
        self.operation, self.call, self._start = operation, call, next_serial()
        positions = self._positions(argnums)
        variables = {position: self._differentiated(position) for position in set(positions)}
        chosen = tuple(variables[position] for position in positions)
        self._arguments, self.inputs = split_tensors(chosen[0] if type(argnums) is int else chosen)
        nodes = [each._node for each in self.inputs]
        with building_graph(forward):
            value, aux = self._split(call.run(function), has_aux)
        self.value, self.aux = opened(value), call.open_results(aux)
        if any(each._node is not node for each, node in zip(self.inputs, nodes, strict=True)):
            raise RuntimeError(
                f"{operation}: the function writes to an argument that it differentiates"
            )
        varying = (
            leaf if isinstance(leaf, Tensor) or not is_field else None
            for leaf, is_field in marked_leaves(self.value)
        )
        self._value, self.outputs = split_tensors(refilled(self.value, varying))
        self.is_nested = self.depends_on_older((self.value, self.aux))

    def _positions(self, argnums: Argnums) -> list[int]:
        listed, count = [argnums] if isinstance(argnums, int) else argnums, len(self.call.args)
        if not all(-count <= position < count for position in listed):
            raise TypeError(
                f"{self.operation}: argnums is {argnums}, but it got {count} positional arguments"
            )
        return [position % count for position in listed]

    def _differentiated(self, position: int) -> Any:
        """Put variables in an argument, and return the tree of them."""
        given = self.call.open(self.call.args[position])
        variables = tree_map(self._variable, floats_of(self.operation, given))
        self.call.args[position] = closed(with_constants(variables, given))
        return variables

    def _variable(self, leaf: Any) -> Tensor | None:
        return None if leaf is None else variable(self.operation, leaf, mode.grad_enabled)

    def _split(self, output: Any, has_aux: bool) -> tuple[Any, Any]:
        if has_aux and not (isinstance(output, tuple | list) and len(output) == 2):
            raise TypeError(
                f"{self.operation}: with has_aux=True, the function must return a pair (value, aux)"
            )
        return output if has_aux else (output, None)

    def depends_on_older(self, tree: Any) -> bool:
        roots = [leaf._edge() for leaf in leaves(tree) if isinstance(leaf, Tensor)]
        return mode.grad_enabled and any(
            node.serial < self._start for node in reachable(filter(None, roots), self._start)[:1]
        )

    def derivative(self) -> Derivative:
        for leaf, is_field in marked_leaves(self.value):
            if not isinstance(leaf, Tensor) and not is_field:
                raise RuntimeError(
                    f"{self.operation}: the function must return tensors, not "
                    f"{type(leaf).__name__}; pass has_aux=True to return (value, aux)"
                )
        return Derivative(self.outputs, self.inputs, self.is_nested)

    def like_inputs(self, values: Sequence[Any]) -> Any:
        return join_tensors(self._arguments, values)

    def like_outputs(self, values: Sequence[Any]) -> Any:
        return join_tensors(self._value, values)

    def returned(self, results: Any, is_nested: bool = False, call: Call | None = None) -> Any:
        if not (self.is_nested or is_nested):
            template, tensors = split_tensors(results)
            results = join_tensors(template, [each.detach() for each in tensors])
        call = call or self.call
        return call.returned(call.fresh(results))
