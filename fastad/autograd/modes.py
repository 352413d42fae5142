"""Switching the building of the graph on and off, for the current thread."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

from fastad.core.mode import mode

P = ParamSpec("P")
R = TypeVar("R")


def is_grad_enabled() -> bool:
    """Whether operations in this thread now build the graph for `backward`."""
    return mode.grad_enabled


class grad_mode:
    """A context manager and decorator within which the graph is built, or is not."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._outer: list[bool] = []

    def __enter__(self) -> None:
        self._outer.append(mode.grad_enabled)
        mode.grad_enabled = self._enabled

    def __exit__(self, *exception: object) -> None:
        mode.grad_enabled = self._outer.pop()

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                "a grad mode cannot decorate a coroutine, whose body runs after the call; use a "
                "`with` block inside it"
            )
        enabled = self._enabled

        @functools.wraps(function)
        def in_mode(*args: Any, **kwargs: Any) -> Any:
            with grad_mode(enabled):
                return function(*args, **kwargs)

        @functools.wraps(function)
        def steps_in_mode(*args: Any, **kwargs: Any) -> Any:
            generator: Any = function(*args, **kwargs)
            resume, sent = generator.send, None
            while True:
                try:
                    with grad_mode(enabled):
                        item = resume(sent)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, sent = generator.send, (yield item)
                except BaseException as error:  # closing it, too
                    resume, sent = generator.throw, error

        return steps_in_mode if inspect.isgeneratorfunction(function) else in_mode


@overload
def no_grad(function: None = None) -> grad_mode: ...
@overload
def no_grad(function: Callable[P, R]) -> Callable[P, R]: ...
def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """A context manager and decorator within which results do not require grad.

    Unlike torch's, it stops forward mode too.
    """
    return grad_mode(False) if function is None else grad_mode(False)(function)


@overload
def enable_grad(function: None = None) -> grad_mode: ...
@overload
def enable_grad(function: Callable[P, R]) -> Callable[P, R]: ...
def enable_grad(function: Callable[..., Any] | None = None) -> Any:
    """A context manager and decorator within which the graph is built, even under `no_grad`."""
    return grad_mode(True) if function is None else grad_mode(True)(function)


class set_grad_enabled(grad_mode):
    """A switch of the grad mode: at once, or for a while as a context manager or decorator."""

    def __init__(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"set_grad_enabled: expected a bool, not {type(mode).__name__}")
        super().__init__(mode)
        super().__enter__()
        self._is_pending = True  # in force, though no block has begun

    def __enter__(self) -> None:
        self._undo()
        super().__enter__()

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        self._undo()
        return super().__call__(function)

    def _undo(self) -> None:
        if self._is_pending:
            self._is_pending = False
            super().__exit__()


@overload
def inference_mode(mode: bool = True) -> grad_mode: ...
@overload
def inference_mode(mode: Callable[P, R]) -> Callable[P, R]: ...
def inference_mode(mode: Any = True) -> Any:
    """`no_grad` by another name, or `enable_grad` with `mode=False`.

    Unlike torch's, its results are ordinary tensors.
    """
    return no_grad(mode) if callable(mode) else grad_mode(not mode)
