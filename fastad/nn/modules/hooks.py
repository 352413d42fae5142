"""Functions that run before and after a module's `forward`."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, TypeVar

from fastad.autograd.hooks import RemovableHandle as TensorHandle

Output = TypeVar("Output", covariant=True)


class Hook(NamedTuple):
    """Pickles as a plain tuple, so a module's hooks may be either."""

    function: Callable[..., Any]
    is_before: bool
    with_kwargs: bool
    always_call: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (list(self),)


class Hooked(Protocol[Output]):
    """A module as its hooks see it, and as a type checker does: a call gives `Output`."""

    _forward_hooks: tuple[Hook, ...]

    def forward(self, *args: Any, **kwargs: Any) -> Output: ...


class RemovableHandle(TensorHandle):
    """A handle that takes a module's hook away, by `remove()` or at the end of a `with` block."""

    __module__ = "fastad.utils.hooks"  # its public home, which pickles name

    def __init__(self, module: Hooked, hook: Hook) -> None:
        self._module, self._hook = weakref.ref(module), hook

    def remove(self) -> None:
        if (module := self._module()) is not None:
            module._forward_hooks = tuple(
                hook for hook in module._forward_hooks if hook is not self._hook
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return (tuple, ()) if self._module() is None else (type(self), (self._module(), self._hook))


def add_hook(module: Hooked, hook: Hook, prepend: bool) -> RemovableHandle:
    if not callable(hook.function):
        raise TypeError(f"a hook must be callable, not {type(hook.function).__name__}")
    module._forward_hooks = (
        (hook, *module._forward_hooks) if prepend else (*module._forward_hooks, hook)
    )
    return RemovableHandle(module, hook)


def call_with_hooks(module: Hooked, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    hooks = list(map(Hook._make, module._forward_hooks))
    output, pending = None, [hook for hook in hooks if not hook.is_before]
    try:
        for hook in hooks:
            if hook.is_before:
                args, kwargs = _run_before(hook, module, args, kwargs)
        output = module.forward(*args, **kwargs)
        while pending:
            output = _run_after(pending.pop(0), module, args, kwargs, output)
    except Exception:
        for hook in pending:
            if hook.always_call:
                with suppress(Exception):  # the first error is the one to report
                    _run_after(hook, module, args, kwargs, output)
        raise
    return output


def _run_before(hook: Hook, module: Hooked, args: Any, kwargs: Any) -> tuple[Any, Any]:
    if not hook.with_kwargs:
        result = hook.function(module, args)
        if result is None:
            return args, kwargs
        return result if isinstance(result, tuple) else (result,), kwargs
    result = hook.function(module, args, kwargs)
    if result is not None and not (isinstance(result, tuple) and len(result) == 2):
        raise RuntimeError("a forward pre-hook with_kwargs must return None or (args, kwargs)")
    return result or (args, kwargs)


def _run_after(hook: Hook, module: Hooked, args: Any, kwargs: Any, output: Any) -> Any:
    inputs = (args, kwargs) if hook.with_kwargs else (args,)
    result = hook.function(module, *inputs, output)
    return output if result is None else result
