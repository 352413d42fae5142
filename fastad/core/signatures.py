"""What type checkers know of the functions that transforms make."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, overload

from fastad.core.tensor import Tensor

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
Function = Callable[Concatenate[Any, P], R]


class Transformed(Protocol[P, R]):
    """A function that gives `R` for a tensor. Arrays and floats may go in too, and give arrays."""

    @overload
    def __call__(self, first: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
    def __getattr__(self, name: str) -> Any: ...
    def __setattr__(self, name: str, value: Any) -> None: ...
