"""`backward` and `grad`, as in `torch.autograd`."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastad.autograd.engine import propagate
from fastad.autograd.hooks import accumulate
from fastad.autograd.modes import grad_mode
from fastad.core.batched import Level, hide, reveal
from fastad.core.complexes import is_complex
from fastad.core.mode import mode
from fastad.core.node import Leaf, Node
from fastad.core.tensor import Tensor, constant, to_tensor

Tensors = Tensor | Iterable[Tensor]


def backward(
    tensors: Tensors,
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of `tensors` to the `.grad` of `inputs`, or else of every leaf."""
    if mode.levels:
        raise RuntimeError(
            "backward: cannot be called under vmap; use fastad.grad or autograd.grad"
        )
    seeds = _seeds("backward", tensors, grad_tensors)
    retain = create_graph if retain_graph is None else retain_graph
    listed = None if inputs is None else _listed(inputs)
    targets = None if listed is None else _targets("backward", listed)
    owners = dict(zip(targets or (), listed or (), strict=True))
    found = propagate(seeds, targets, retain, create_graph)
    with grad_mode(create_graph):
        for node, (gradient, _) in found.items():
            leaf = node.tensor() if isinstance(node, Leaf) else owners[node]
            if leaf is not None and leaf.requires_grad and not leaf.retains_grad:
                accumulate(leaf, gradient)


def _tensor_backward(
    self: Tensor,
    gradient: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add this tensor's gradient to the `.grad` of `inputs`, or else of every leaf."""
    backward(self, gradient, retain_graph, create_graph, inputs=inputs)


Tensor.backward = _tensor_backward  # type: ignore[assignment, method-assign]


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Tensor, ...]:
    """The gradient of `outputs` in each of `inputs`, as a tuple. No `.grad` changes.

    With `allow_unused`, an input that no output depends on gives None. With `is_grads_batched`,
    each of `grad_outputs` and each result has a leading batch axis.
    """
    if not only_inputs:
        raise NotImplementedError("grad: only_inputs=False is not supported; use backward")
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads=True needs allow_unused to be True or not given")
    inputs = _listed(inputs)
    targets = _targets("grad", inputs)
    retain = create_graph if retain_graph is None else retain_graph

    def pull(cotangents: Any) -> list[Tensor | None]:
        found = propagate(_seeds("grad", outputs, cotangents), targets, retain, create_graph)
        with grad_mode(create_graph):
            return [found[each][0].contiguous() if each in found else None for each in targets]

    gradients: list[Any] = (
        _over_batch(pull, grad_outputs) if is_grads_batched else pull(grad_outputs)
    )
    for position, gradient in enumerate(gradients):
        if gradient is None and materialize_grads:
            gradients[position] = inputs[position].new_zeros(
                inputs[position].shape, requires_grad=create_graph
            )
        elif gradient is None and not allow_unused:
            raise RuntimeError(
                f"grad: input {position} appears to not have been used in the graph; pass "
                "allow_unused=True to get None for it"
            )
    return tuple(gradients)


def _over_batch(pull: Callable[[Any], list[Any]], cotangents: Any) -> list[Tensor | None]:
    cotangents = [to_tensor("grad", each) for each in _listed(cotangents)]
    if len(sizes := {each.shape[:1] for each in cotangents}) != 1 or () in sizes:
        raise RuntimeError("grad: with is_grads_batched, grad_outputs must share a first dimension")
    with Level(len(cotangents[0])) as level, grad_mode(True):
        gradients = pull([hide(each, level) for each in cotangents])
        return [each if each is None else reveal(each, level) for each in gradients]


def _listed(value: Any) -> list[Any]:
    if type(value) in (tuple, list):
        return [*value]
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


def _one_for(output: Tensor) -> Tensor:
    if output._storage.is_plain and not (output.ndim or mode.observer):
        return constant(np.array(1, output._storage.array.dtype))
    return output.new_ones(output.shape)


def _mismatch_of_kinds(operation: str, position: int, output: Any, cotangent: Any) -> RuntimeError:
    if cotangent is None:
        return RuntimeError(
            f"{operation}: grad can be implicitly created only for real scalar outputs, but output "
            f"{position} is {output.dtype}; take its .real or abs()"
        )
    return RuntimeError(
        f"{operation}: output {position} and its gradient must both be complex, or both be real"
    )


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
        if is_complex(output) != is_complex(cotangent):
            raise _mismatch_of_kinds(operation, position, output, cotangent)
        if cotangent is None:
            seeds.append((node, _one_for(output)))
            continue
        seed = to_tensor(operation, cotangent)
        if seed.shape != output.shape:
            raise RuntimeError(
                f"{operation}: mismatch in shape: output {position} has shape {output.shape} but "
                f"its gradient has {seed.shape}"
            )
        seeds.append((node, seed.to(output)))
    return seeds
