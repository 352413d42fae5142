"""`backward` and `grad`, as in `torch.autograd`."""

from collections.abc import Sequence
from typing import Any

from fastad.autograd.engine import propagate
from fastad.autograd.modes import grad_mode
from fastad.core.node import Leaf, Node
from fastad.core.tensor import Tensor, to_tensor

Tensors = Tensor | Sequence[Tensor]


def backward(
    tensors: Tensors,
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of `tensors` to the `.grad` of `inputs`, or else of every leaf."""
    seeds = _seeds("backward", tensors, grad_tensors)
    retain = create_graph if retain_graph is None else retain_graph
    listed = None if inputs is None else _listed(inputs)
    targets = None if listed is None else _targets("backward", listed)
    owners = dict(zip(targets or (), listed or (), strict=True))
    found = propagate(seeds, targets, retain, create_graph)
    with grad_mode(create_graph):
        for node, (gradient, _) in found.items():
            leaf = node.tensor() if isinstance(node, Leaf) else owners[node]
            if leaf is None or not leaf.requires_grad:
                continue
            if (earlier := leaf.grad) is None:
                leaf.grad = gradient.contiguous().clone()
            elif create_graph:
                leaf.grad = earlier + gradient
            else:
                earlier.add_(gradient)


def _tensor_backward(
    self: Tensor,
    gradient: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    backward(self, gradient, retain_graph, create_graph, inputs=inputs)


Tensor.backward = _tensor_backward  # type: ignore[attr-defined]


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool | None = False,
) -> tuple[Tensor | None, ...]:
    """The gradient of `outputs` in each of `inputs`. No `.grad` changes."""
    seeds = _seeds("grad", outputs, grad_outputs)
    targets = _targets("grad", _listed(inputs))
    found = propagate(
        seeds, targets, create_graph if retain_graph is None else retain_graph, create_graph
    )
    for position, target in enumerate(targets):
        if target not in found and not allow_unused:
            raise RuntimeError(
                f"grad: input {position} appears to not have been used in the graph; pass "
                "allow_unused=True to get None for it"
            )
    return tuple(found[target][0] if target in found else None for target in targets)


def _listed(value: Any) -> list[Any]:
    is_single = hasattr(value, "shape") or not hasattr(value, "__iter__")
    return [value] if is_single else list(value)


def _edge(operation: str, role: str, position: int, tensor: Any) -> Node:
    if (node := to_tensor(operation, tensor)._edge()) is None:
        raise RuntimeError(f"{operation}: {role} {position} does not require grad")
    return node


def _targets(operation: str, inputs: list[Any]) -> list[Node]:
    if not inputs:
        raise RuntimeError(f"{operation}: `inputs` cannot be empty")
    return [_edge(operation, "input", position, tensor) for position, tensor in enumerate(inputs)]


def _seeds(operation: str, outputs: Tensors, cotangents: Any) -> list[tuple[Node, Tensor]]:
    outputs = _listed(outputs)
    cotangents = [None] * len(outputs) if cotangents is None else _listed(cotangents)
    if len(cotangents) != len(outputs):
        raise RuntimeError(
            f"{operation}: got {len(outputs)} outputs but {len(cotangents)} gradients"
        )
    seeds = []
    for position, (output, cotangent) in enumerate(zip(outputs, cotangents, strict=True)):
        node = _edge(operation, "output", position, output)
        if cotangent is None and output.numel() != 1:
            raise RuntimeError(
                f"{operation}: grad can be implicitly created only for scalar outputs, but output "
                f"{position} has shape {output.shape}"
            )
        seed = (
            output.new_ones(output.shape) if cotangent is None else to_tensor(operation, cotangent)
        )
        if seed.shape != output.shape:
            raise RuntimeError(
                f"{operation}: mismatch in shape: output {position} has shape {output.shape} but "
                f"its gradient has {seed.shape}"
            )
        seeds.append((node, seed.to(output.dtype)))
    return seeds
