"""`compile` and `trace`."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, overload

from fastad.core.signatures import Transformed
from fastad.core.tensor import Tensor
from fastad.jit.compiled import Compiled
from fastad.jit.proxy import CompiledObject


class _HasParameters(Protocol):
    def parameters(self) -> Any: ...


_P = ParamSpec("_P")
_R = TypeVar("_R")
_Model = TypeVar("_Model", bound=_HasParameters)


class _Decorator(Protocol):
    def __call__(self, function: Callable[_P, _R], /) -> Compiled[_P, _R]: ...


@overload
def compile(function: _Model, *, strict: bool = False, check: bool = False) -> _Model: ...
@overload
def compile(
    function: Transformed[_P, _R], *, strict: bool = False, check: bool = False
) -> Compiled[Concatenate[Tensor, _P], _R]: ...
@overload
def compile(
    function: Callable[_P, _R], *, strict: bool = False, check: bool = False
) -> Compiled[_P, _R]: ...
@overload
def compile(function: None = None, *, strict: bool = False, check: bool = False) -> _Decorator: ...
def compile(function: Any = None, *, strict: bool = False, check: bool = False) -> Any:
    """Record `function` on its first call and replay it natively from then on.

    With `strict`, giving up on replay raises `ReplayError` instead of warning. With `check`,
    Python runs beside every replay, and a difference raises `ReplayError`.
    """
    if function is None:
        return partial(compile, strict=strict, check=check)
    is_function = inspect.isroutine(function) or isinstance(function, partial)
    is_object = isinstance(function, CompiledObject) or not is_function
    return (CompiledObject if is_object else Compiled)(function, strict, check)


@overload
def trace(function: _Model, example_inputs: Any = None, **options: bool) -> _Model: ...
@overload
def trace(
    function: Callable[_P, _R], example_inputs: Any = None, **options: bool
) -> Compiled[_P, _R]: ...
@overload
def trace(function: None = None, example_inputs: Any = None, **options: bool) -> _Decorator: ...
def trace(  # type: ignore[misc]
    function: Any = None, example_inputs: Any = None, *, strict: bool = False, check: bool = False
) -> Any:
    """`compile`, and one call on `example_inputs` (a tuple, or a single argument) if given."""
    if function is None:
        return partial(trace, example_inputs=example_inputs, strict=strict, check=check)
    compiled = compile(function, strict=strict, check=check)
    if example_inputs is not None:
        is_several = isinstance(example_inputs, tuple | list)
        compiled(*(example_inputs if is_several else [example_inputs]))
    return compiled
