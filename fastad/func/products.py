"""A Jacobian times a vector, from either side."""

from collections.abc import Callable
from typing import Any

from fastad.autograd.derivative import Derivative, or_zeros
from fastad.core.calls import Call
from fastad.core.mode import interruptible, mode
from fastad.core.tensor import Tensor
from fastad.core.trees import leaves, tree_map
from fastad.func.differentiation import Differentiation
from fastad.func.mapping import paired


def _at(operation: str, func: Any, call: Call, has_aux: bool, forward: bool) -> Differentiation:
    return Differentiation(operation, func, call, tuple(range(len(call.args))), has_aux, forward)


def _matched(operation: str, given: Any, model: Any) -> list[Tensor]:
    """The tensors of `given`, which must have the structure and shapes of `model`."""
    if model is None or (
        isinstance(given, Tensor) and given.shape == getattr(model, "shape", None)
    ):
        return [] if model is None else [given]
    if (pairs := paired(given, model)) is None:
        found, wanted = (
            tree_map(lambda leaf: getattr(leaf, "shape", leaf), each) for each in (given, model)
        )
        raise RuntimeError(f"{operation}: expected vectors with the shapes {wanted}, not {found}")
    return [each for pair in pairs for each in _matched(operation, *pair)]


def _needs_graph(at: Differentiation, vectors: Any) -> bool:
    return mode.grad_enabled and (at.is_nested or any(each.requires_grad for each in vectors))


@interruptible
def vjp(func: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """The outputs, and a function from their cotangents to a tuple of those of the `primals`.

    With `has_aux`, `func` returns `(outputs, aux)`, and `aux` comes third.
    """
    at = _at("vjp", func, Call(primals, {}), has_aux, forward=False)
    derivative = at.derivative()

    def pull(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        """The cotangents of the primals, as a tuple, given those of the outputs."""
        call = Call((cotangents, primals), {})
        vectors = _matched("vjp", call.open(call.args)[0], at.like_outputs(at.outputs))
        is_nested = _needs_graph(at, vectors) and create_graph is not False
        found = derivative.with_graph(is_nested).pull(vectors, retain_graph)
        return at.returned(at.like_inputs(or_zeros(found, at.inputs)), is_nested, call)

    outputs, aux = at.returned((at.value, at.aux))
    return (outputs, pull, aux) if has_aux else (outputs, pull)


def _pushed(at: Differentiation, transposed: Derivative, tangents: Any, strict: bool) -> Any:
    """The tangents of the outputs, and whether they must stay differentiable."""
    vectors = _matched(at.operation, tangents, at.like_inputs(at.inputs))
    is_nested = _needs_graph(at, vectors)
    found = transposed.with_graph(is_nested).pull(vectors)
    if strict and any(each is None for each in found):
        raise RuntimeError("jvp: an output is independent of the inputs, and strict is True")
    return at.like_outputs(or_zeros(found, at.outputs)), is_nested


@interruptible
def jvp(
    func: Callable[..., Any],
    primals: Any,
    tangents: Any,
    *,
    strict: bool = False,
    has_aux: bool = False,
) -> Any:
    """The outputs of `func(*primals)`, and their derivative along `tangents`; then any `aux`."""
    if not isinstance(primals, tuple) or not any(each is not None for each in leaves(primals)):
        raise RuntimeError("jvp: expected primals to be a tuple with at least one tensor")
    both = Call((primals, tangents), {})
    points, vectors = both.open(both.args)
    at = _at("jvp", func, Call(points, {}), has_aux, forward=True)
    pushed, is_nested = _pushed(at, at.derivative().transposed, vectors, strict)
    outputs, aux = at.returned((at.value, at.aux), call=both)
    results = outputs, at.returned(pushed, is_nested, both)
    return (*results, aux) if has_aux else results


@interruptible
def linearize(func: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[..., Any]]:
    """The outputs of `func(*primals)`, and a function from tangents to those of the outputs."""
    at = _at("linearize", func, Call(primals, {}), False, forward=True)
    transposed = at.derivative().transposed

    def push(*tangents: Any) -> Any:
        """The tangents of the outputs, given one for each primal."""
        call = Call((tangents, primals), {})
        pushed, is_nested = _pushed(at, transposed, call.open(call.args)[0], False)
        return at.returned(pushed, is_nested, call)

    return at.returned(at.value), push
