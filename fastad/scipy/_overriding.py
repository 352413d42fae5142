"""How a function of SciPy's comes to take tensors. It goes the way of NumPy's functions."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from fastad.interop.numpy.dispatch import computed, dispatch
from fastad.interop.numpy.table import Entry, Unsupported, tensors_in

Function = Callable[..., Any]


def either(name: str, scipys: Function, entry: Entry, args: Any, kwargs: dict[str, Any]) -> Any:
    """The entry's result if tensors are needed, and otherwise SciPy's.

    If the entry raises `Unsupported`, SciPy computes on the values, unless a gradient is at stake.
    """

    def compute(*args: Any, **kwargs: Any) -> Any:
        if not tensors_in((args, kwargs)):
            raise Unsupported("has no tensor")  # a recording must still learn what SciPy reads
        return computed(entry, args, kwargs)

    return dispatch(name, scipys, compute, args, kwargs)


def overrides(scipys: Function, arrays: int = 1) -> Callable[[Function], Function]:
    """Decorate the form for tensors of a SciPy function, whose first few parameters are `arrays`.

    It names those of SciPy's parameters that it covers. Any other must be left at its default.
    """
    signature = inspect.signature(scipys)

    def decorate(formula: Function) -> Function:
        name = ".".join([*scipys.__module__.split(".")[:2], formula.__name__])
        covered, entry = inspect.signature(formula).parameters, Entry(formula, arrays)

        def by_name(*args: Any, **kwargs: Any) -> Any:
            positional, named = [], {}
            for key, value in signature.bind(*args, **kwargs).arguments.items():
                parameter = signature.parameters[key]
                if parameter.kind is parameter.VAR_POSITIONAL:
                    positional += value
                elif key in covered:
                    named[key] = value
                elif not _is_default(value, parameter.default):
                    raise Unsupported(f"is not supported with {key}={value!r}")
            return entry(*positional, **named)

        @wraps(formula, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        def function(*args: Any, **kwargs: Any) -> Any:
            return either(name, scipys, Entry(by_name, arrays=0), args, kwargs)

        vars(function)["__signature__"] = signature
        return function

    return decorate


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (isinstance(value, str | int | float) and value == default)
