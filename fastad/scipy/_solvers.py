"""What the solvers share: the way in from SciPy's signature, the user's function, and failures."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from functools import cached_property, partial
from typing import Any, Self

from fastad.common.dtypes import FLOAT64
from fastad.core.arguments import ArrayTensor
from fastad.core.mode import mode
from fastad.core.tensor import Tensor
from fastad.interop.numpy.dispatch import dispatch, is_beyond_numpy
from fastad.interop.numpy.table import array, tensors_in, without_labels
from fastad.scipy._overriding import Function, Override


class _GaveTensor(Exception):
    """Stops SciPy's solver, whose function has turned out to capture a tensor."""


def solver(scipys: Function) -> Callable[[Function], Function]:
    """Decorate the form for tensors of a SciPy solver, whose first parameter is a function."""

    def decorate(formula: Function) -> Function:
        override = Override(scipys, formula, formula)

        def function(*args: Any, **kwargs: Any) -> Any:
            recorder: Any = mode.recorder
            if not tensors_in((args, kwargs)) and (not recorder or recorder.functions.scope):
                bound = override.signature.bind(*args, **kwargs)
                with suppress(_GaveTensor):
                    users, *rest = bound.args
                    return scipys(partial(_without_tensors, users), *rest, **bound.kwargs)
            return dispatch(override.name, scipys, override, args, kwargs, prefers_tensors=True)

        return override.named(function)

    return decorate


def _without_tensors(function: Function, *args: Any) -> Any:
    if any(map(is_beyond_numpy, tensors_in(result := function(*args)))):
        raise _GaveTensor
    return result


def doubles(value: Any) -> Tensor:
    """A new tensor of float64, in which SciPy solves."""
    return array(without_labels(value), FLOAT64).clone()


class Lazy(ArrayTensor):
    """An array or a scalar that is made only when something uses it."""

    _make: Callable[[], Tensor]

    def __new__(cls, *args: Any) -> Any:
        return ArrayTensor(*args)  # for what is computed from one

    @classmethod
    def _made_by(cls, make: Callable[[], Tensor], is_array: bool = False) -> Self:
        self = object.__new__(cls)
        self._make, self._is_array, self._place, self._unsigned = make, is_array, None, None
        return self

    @cached_property
    def _plain(self) -> Tensor:  # type: ignore[override]
        return self._make()

    def _is_made(self) -> bool:
        return "_plain" in vars(self)


def on_tensors(function: Function, args: Any) -> Callable[..., Tensor]:
    """The user's function, which gets arrays of its own, and may return a list or a buffer."""

    def own(given: Tensor) -> Tensor:
        return given if isinstance(given, Lazy) else ArrayTensor(given.clone())

    return lambda *given: doubles(function(*map(own, given), *args))


class Result:
    """A dataclass that can be indexed by name too, as SciPy's results can."""

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def keys(self) -> list[str]:
        """The names of its fields."""
        return [field.name for field in fields(self)]  # type: ignore[arg-type]
