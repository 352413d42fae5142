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
            generator = function(*args, **kwargs)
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


def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """Results computed within do not require grad. A context manager and decorator."""
    return grad_mode(False) if function is None else grad_mode(False)(function)


def enable_grad(function: Callable[..., Any] | None = None) -> Any:
    """Undoes `no_grad`. A context manager and decorator."""
    return grad_mode(True) if function is None else grad_mode(True)(function)


class set_grad_enabled(grad_mode):
    """Sets the grad mode at once. As a context manager or decorator, it is undone afterwards."""

    def __init__(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"set_grad_enabled: expected a bool, not {type(mode).__name__}")
        super().__init__(mode)
        super().__enter__()
        self._is_pending = True  # in force, though no block has begun

    def __enter__(self) -> None:
        self._undo()
        super().__enter__()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        self._undo()
        return super().__call__(function)

    def _undo(self) -> None:
        if self._is_pending:
            self._is_pending = False
            super().__exit__()


def inference_mode(mode: Any = True) -> Any:
    """`no_grad` by another name, which `mode=False` turns into `enable_grad`."""
    return no_grad(mode) if callable(mode) else grad_mode(not mode)
