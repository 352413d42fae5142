"""Functions that see, and may replace, the gradient of a tensor."""

import weakref
from collections.abc import Callable
from typing import Any, Self

from fastad.core.apply import in_order
from fastad.core.mode import mode
from fastad.core.node import RETAINS_GRAD, Hooks
from fastad.core.tensor import Tensor, attribute, method, to_tensor


class RemovableHandle:
    """A handle that takes its hook away again, by `remove()` or at the end of a `with` block."""

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks

    def remove(self) -> None:
        """Take the hook away, if it is still there."""
        self._hooks.pop(self, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def _hooks_of(operation: str, tensor: Tensor) -> Hooks:
    if (node := tensor._edge()) is None:
        raise RuntimeError(f"{operation}: the tensor does not require grad")
    if mode.recorder:
        mode.recorder.hooks(tensor)
    node.hooks = tensor._hooks = {} if node.hooks is None else node.hooks
    return node.hooks


@method
def register_hook(self: Tensor, hook: Callable[[Tensor], Any]) -> RemovableHandle:
    """Call `hook` on each gradient of this tensor. A result other than None replaces it."""
    if not callable(hook):
        raise TypeError(f"register_hook: expected a function, not {type(hook).__name__}")
    hooks = _hooks_of("register_hook", self)
    hooks[handle := RemovableHandle(hooks)] = hook
    return handle


@method
def retain_grad(self: Tensor) -> None:
    """Let a backward pass fill in `.grad`, although this is no leaf."""
    if not (self.requires_grad and self.is_leaf):
        _hooks_of("retain_grad", self)[RETAINS_GRAD] = weakref.ref(self)


@attribute
def retains_grad(self: Tensor) -> bool:
    """Whether `retain_grad` has asked for this tensor's `.grad` to be filled in."""
    return (node := self._edge()) is not None and RETAINS_GRAD in (node.hooks or ())


def accumulate(tensor: Tensor, gradient: Tensor) -> None:
    """Add to `.grad`. In grad mode the sum is part of the graph."""
    if (earlier := tensor.grad) is None:
        tensor.grad = gradient.contiguous().clone()
    elif mode.grad_enabled:
        tensor.grad = earlier + gradient
    else:
        earlier.add_(gradient)


def run_hooks(hooks: Hooks, gradient: Tensor) -> Tensor:
    gradient = in_order(gradient)
    for key, hook in list(hooks.items()):
        if key is not RETAINS_GRAD and (result := hook(gradient)) is not None:
            result = to_tensor("a gradient hook's result", result)
            if (result.shape, result.dtype) != (gradient.shape, gradient.dtype):
                raise RuntimeError(
                    f"backward: a hook has changed a gradient of shape {gradient.shape} and dtype "
                    f"{gradient.dtype} to one of {result.shape} and {result.dtype}"
                )
            gradient = result
    owner = hooks[RETAINS_GRAD]() if RETAINS_GRAD in hooks else None
    if owner is not None and not gradient._storage.levels:
        accumulate(owner, gradient)
    return gradient
