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


class Override:
    """Calls `compute` with SciPy's arguments, by the names that `formula` has for those it covers.

    Any other must be left at its default.
    """

    def __init__(self, scipys: Function, formula: Function, compute: Function) -> None:
        self.name = ".".join([*scipys.__module__.split(".")[:2], formula.__name__])
        self.signature, self._formula, self._compute = inspect.signature(scipys), formula, compute
        self._covered = inspect.signature(formula).parameters

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        positional, named = list[Any](), dict[str, Any]()
        for key, value in self.signature.bind(*args, **kwargs).arguments.items():
            kind = self.signature.parameters[key].kind
            if kind is inspect.Parameter.VAR_POSITIONAL:
                positional += value
            else:
                named.update(value if kind is inspect.Parameter.VAR_KEYWORD else {key: value})
        for key in named.keys() - self._covered.keys():
            parameter, value = self.signature.parameters.get(key), named.pop(key)
            if not parameter or not _is_default(value, parameter.default):
                raise Unsupported(f"is not supported with {key}={value!r}")
        return self._compute(*positional, **named)

    def named(self, function: Function) -> Function:
        """`function`, with the formula's name and docstring, and SciPy's signature."""
        names = "__module__", "__name__", "__qualname__", "__doc__"
        vars(wraps(self._formula, names)(function))["__signature__"] = self.signature
        return function


def overrides(
    scipys: Function, arrays: int = 1, takes_complex: bool = False
) -> Callable[[Function], Function]:
    """Decorate the form for tensors of a SciPy function, whose first parameters are `arrays`."""

    def decorate(formula: Function) -> Function:
        override = Override(scipys, formula, Entry(formula, arrays).__call__)
        entry = Entry(override.__call__, arrays=0, takes_complex=takes_complex)
        return override.named(
            lambda *args, **kwargs: either(override.name, scipys, entry, args, kwargs)
        )

    return decorate


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (isinstance(value, str | int | float) and value == default)
