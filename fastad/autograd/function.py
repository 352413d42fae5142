"""`Function`: an operation whose value and derivative are the user's own code."""

import functools
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from fastad.autograd.context import FunctionCtx, as_result, run_forward
from fastad.autograd.foreign import call_users, one_by_one, varies
from fastad.autograd.function_node import link_outputs
from fastad.autograd.modes import grad_mode
from fastad.core.batched import ExampleRead, Level, hide, levels_of, reveal, shared_edge
from fastad.core.mode import mode, next_serial, switched
from fastad.core.tensor import Tensor, undressed
from fastad.core.trees import join_tensors, leaves, split_tensors, tree_map

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


class Function:
    """The base of an operation of your own: give it static `forward` and `backward`, call `apply`.

    As in torch, a subclass may also have `setup_context`, `jvp` and `vmap`, but the transforms do
    not need them. The methods may compute with NumPy, and a replay then calls them again.
    """

    generate_vmap_rule = False  # one is generated in any case
    forward: Callable[..., Any]
    backward: Callable[..., Any]
    setup_context: Callable[..., Any]
    jvp: Callable[..., Any]
    vmap: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"a Function is not called; use {type(self).__name__}.apply(...)")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """The results of `forward` on these arguments, linked into the graph by `backward`."""
        args = tuple(map(undressed, _positional(cls, args, kwargs)))
        levels = levels_of(leaves(args))
        if levels and hasattr(cls, "vmap"):
            return _by_users_rule(cls, args, levels[-1])
        edges = [
            shared_edge(each, levels) if mode.grad_enabled and isinstance(each, Tensor) else None
            for each in args
        ]
        needs, start = tuple(edge is not None for edge in edges), next_serial()
        try:
            with grad_mode(False):
                outcome = call_users(functools.partial(run_forward, cls, needs), *args)
        except ExampleRead:
            if not levels:
                raise
        else:
            return link_outputs(cls, args, edges, outcome, start)
        return one_by_one(cls.apply, args, levels[-1])


def _positional(kind: type[Function], args: Any, kwargs: dict[str, Any]) -> tuple[Any, ...]:
    if not hasattr(kind, "forward"):
        raise NotImplementedError(
            f"{kind.__name__}: a Function must have a static method `forward`"
        )
    context = () if hasattr(kind, "setup_context") else (None,)
    if context and not kwargs:
        return args
    bound = inspect.signature(kind.forward).bind(*context, *args, **kwargs)
    bound.apply_defaults()
    if bound.kwargs:
        raise TypeError(f"{kind.__name__}.apply: `forward` cannot have keyword-only arguments")
    return bound.args[len(context) :]


def _by_users_rule(kind: type[Function], args: Any, level: Level) -> Any:
    template, tensors = split_tensors(args)
    whole = (reveal(each, level) if varies(each, level) else each for each in tensors)
    in_dims = tuple(_in_dims(each, level) for each in args)
    info = SimpleNamespace(batch_size=level.size, randomness=level.randomness)
    outputs, out_dims = kind.vmap(info, in_dims, *join_tensors(template, whole))

    def hidden(output: Any, dim: int | None) -> Any:
        return output if dim is None else hide(output.movedim(dim, 0), level)

    if not isinstance(outputs, tuple):
        return hidden(outputs, out_dims)
    dims = out_dims if isinstance(out_dims, tuple) else (out_dims,) * len(outputs)
    return tuple(hidden(*pair) for pair in zip(outputs, dims, strict=True))


def _in_dims(argument: Any, level: Level) -> Any:
    template, tensors = split_tensors(argument)
    dims = [0 if varies(each, level) else None for each in tensors]
    return join_tensors(template, dims) if tensors else None


class _Undifferentiable(Function):
    @staticmethod
    def forward(ctx: FunctionCtx, gradient: Tensor, *sources: Tensor) -> Tensor:
        return gradient

    @staticmethod
    def backward(ctx: FunctionCtx, gradient: Tensor) -> None:
        raise RuntimeError(
            "backward: trying to differentiate twice a function that was marked with "
            "@once_differentiable"
        )


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Run a Function's `backward` without a graph, and raise if its result is differentiated."""

    @functools.wraps(backward)
    def marked(ctx: FunctionCtx, *gradients: Any) -> Any:
        with switched(grad_enabled=False, floats_read=0):  # this has an error of its own
            results = backward(ctx, *gradients)
        if not mode.grad_enabled:
            return results
        _, sources = split_tensors((gradients, ctx.saved_tensors))
        template, tensors = split_tensors(tree_map(as_result, results))
        return join_tensors(template, (_Undifferentiable.apply(each, *sources) for each in tensors))

    return marked
