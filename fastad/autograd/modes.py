"""Switching the building of the graph on and off, for the current thread."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from fastad.core.mode import mode


def is_grad_enabled() -> bool:
    return mode.grad_enabled


class grad_mode:
    """A context manager and decorator."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._outer: list[bool] = []

    def __enter__(self) -> None:
        self._outer.append(mode.grad_enabled)
        mode.grad_enabled = self._enabled

    def __exit__(self, *exception: object) -> None:
        mode.grad_enabled = self._outer.pop()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
            raise TypeError(
                "a grad mode cannot decorate a generator or coroutine, whose body runs after the "
                "call; use a `with` block inside it"
            )
        enabled = self._enabled

        @functools.wraps(function)
        def in_mode(*args: Any, **kwargs: Any) -> Any:
            with grad_mode(enabled):
                return function(*args, **kwargs)

        return in_mode


def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """Results computed within do not require grad. A context manager and decorator."""
    return grad_mode(False) if function is None else grad_mode(False)(function)


def enable_grad(function: Callable[..., Any] | None = None) -> Any:
    """Undoes `no_grad`. A context manager and decorator."""
    return grad_mode(True) if function is None else grad_mode(True)(function)
