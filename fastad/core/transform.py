"""The base of `compile`, `grad` and `vmap`: a function made from another, and how it pickles."""

import functools
import sys
from collections.abc import Callable
from operator import attrgetter
from types import FunctionType, MethodType
from typing import Any


def name_of(function: object) -> str:
    """For messages: `loss`, `Model` or `grad(loss)`."""
    if isinstance(function, Transform):
        return f"{function._maker}({name_of(function.__wrapped__)})"
    if isinstance(function, functools.partial):
        return name_of(function.func)
    return getattr(function, "__qualname__", type(function).__name__)


def own_attributes(function: object) -> dict[str, Any]:
    """Those that a user has set."""
    return {name: value for name, value in vars(function).items() if not name.startswith("_")}


class Transform:
    """A function made from another. It works as a method, and pickles if the other does."""

    __wrapped__: Callable[..., Any]
    _maker: str  # the public function that makes it

    def __init__(self, function: Callable[..., Any], *options: Any) -> None:
        if not callable(function):
            raise TypeError(f"expected a function, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())  # type: ignore[arg-type]
        self._options = options
        if isinstance(function, FunctionType | Transform):  # such as `terminal`, for `solve_ivp`
            vars(self).update(own_attributes(function))

    def __repr__(self) -> str:
        return f"<fastad.{name_of(self)}>"

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)  # type: ignore[arg-type]

    def __reduce_ex__(self, protocol: Any) -> str | tuple[Any, ...]:
        own, inner = own_attributes(self), self.__wrapped__
        added = {key: item for key, item in own.items() if getattr(inner, key, self) is not item}
        if _find(self.__module__, name := getattr(self, "__qualname__", "")) is not self:
            return type(self), (self.__wrapped__, *self._options), (None, added)
        if protocol < 4:  # cannot name an attribute without pickling its owner
            return name
        # As a decorator, this took the name under which pickle would look for the function. So two
        # plain functions stand in, and the pickler does with them what it would have done with that
        # one: it saves their names, or, like cloudpickle for `__main__`, their contents. The recipe
        # comes second, since the function may refer to itself.
        return _found_or_blank, (self._marker, type(self)), (self._recipe, added)

    def __setstate__(self, state: Any) -> None:
        recipe, attributes = state if isinstance(state, tuple) else (state, {})  # an older pickle
        if is_blank := "__wrapped__" not in vars(self):
            type(self).__init__(self, *recipe())
        if is_blank or not recipe:
            vars(self).update(attributes)

    @functools.cached_property
    def _marker(self) -> Callable[[], Any]:
        return self._as_attribute("_marker", lambda: None)

    @functools.cached_property
    def _recipe(self) -> Callable[[], Any]:
        arguments = self.__wrapped__, *self._options
        return self._as_attribute("_recipe", lambda: arguments)

    def _as_attribute(self, name: str, function: Callable[[], Any]) -> Callable[[], Any]:
        function.__module__ = self.__module__
        function.__qualname__ = f"{vars(self)['__qualname__']}.{name}"
        return function


def _find(module: str, name: str) -> Any:
    try:
        return attrgetter(name)(sys.modules[module])
    except (AttributeError, KeyError):
        return None


def _found_or_blank(marker: Callable[[], Any], kind: type[Transform]) -> Transform:
    """The transform that `marker` belongs to, or one to fill in if the marker is a copy."""
    owner = _find(marker.__module__, marker.__qualname__.removesuffix("._marker"))
    return owner if isinstance(owner, Transform) and owner._marker is marker else kind.__new__(kind)
