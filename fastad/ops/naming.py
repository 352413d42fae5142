"""The names by which users call operations, and their keywords."""

import functools
from typing import Any, cast

from fastad.core.tensor import Function, Tensor, method

_TORCH_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


def named(name: str, function: Function, doc: str | None = None) -> Function:
    """A factory's function, with the name and docstring that users know it by."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc or function.__doc__
    return function


def attach(name: str, function: Function, doc: str | None = None) -> Function:
    return method(named(name, function, doc))


def alias(name: str, function: Function) -> Function:
    """Give a method a second name, and its in-place form too if it has one."""
    for suffix in ("", "_"):
        if original := getattr(Tensor, function.__name__ + suffix, None):
            setattr(Tensor, name + suffix, original)
    return function


def numpy_keywords(function: Function) -> Function:
    """Accept `axis=` and `keepdims=` for `dim=` and `keepdim=`."""

    @functools.wraps(function)
    def renaming(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            for numpy_name, name in _TORCH_KEYWORDS.items():
                if numpy_name in kwargs:
                    if name in kwargs:
                        raise TypeError(f"{function.__name__}: got both {name}= and {numpy_name}=")
                    kwargs[name] = kwargs.pop(numpy_name)
        return function(*args, **kwargs)

    return cast(Function, renaming)


def axis_method(function: Function) -> Function:
    """A method of Tensor too, that accepts NumPy's keywords for its axes."""
    return method(numpy_keywords(function))
