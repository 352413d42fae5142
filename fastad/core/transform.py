"""The base of `compile`, `grad` and `vmap`: a function made from another, and how it pickles."""

import functools
import sys
from collections.abc import Callable
from operator import attrgetter
from types import FunctionType, MethodType
from typing import Any

from fastad.common.lazy import imported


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
    _keywords: tuple[str | None, ...]  # by which that takes each option, if it does
    _blank: Any = id  # stands in for the function while a pickle of it loads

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
            return self._remake(), (self.__wrapped__,), (None, added)
        if protocol < 4:  # cannot name an attribute without pickling its owner
            return name
        # As a decorator, this took the name under which pickle would look for the function. So two
        # plain functions stand in, and the pickler does with them what it would have done with that
        # one: it saves their names, or, like cloudpickle for `__main__`, their contents. The recipe
        # comes second, since the function may refer to itself.
        return self._marker, (), (self._recipe, added)

    def __setstate__(self, state: Any) -> None:
        recipe, attributes = state if isinstance(state, tuple) else (state, {})  # an older pickle
        if is_blank := recipe and vars(self).get("__wrapped__", self._blank) is self._blank:
            type(self).__init__(self, *recipe())
        if is_blank or not recipe:
            vars(self).update(attributes)

    def _remake(self) -> Callable[[Any], Any]:
        """The public function that makes this, with its options."""
        maker = imported(f"fastad{'.func' * (self._maker != 'compile')}:{self._maker}")
        options = zip(self._keywords, self._options, strict=True)
        return functools.partial(maker, **{name: value for name, value in options if name})

    @functools.cached_property
    def _marker(self) -> Callable[[], Any]:
        """Gives this transform. A copy of it gives one of the same kind, to be filled in."""
        found, remake, blank = _LeftBehind([self]), self._remake(), self._blank
        return self._as_attribute("_marker", lambda: found[0] if found else remake(blank))

    @functools.cached_property
    def _recipe(self) -> Callable[[], Any]:
        arguments = self.__wrapped__, *self._options
        return self._as_attribute("_recipe", lambda: arguments)

    def _as_attribute(self, name: str, function: Callable[[], Any]) -> Callable[[], Any]:
        # With no globals, so that a copy says nothing of this module.
        function = FunctionType(function.__code__, {}, closure=function.__closure__)
        function.__module__ = self.__module__
        function.__qualname__ = f"{vars(self)['__qualname__']}.{name}"
        return function


def _find(module: str, name: str) -> Any:
    try:
        return attrgetter(name)(sys.modules[module])
    except (AttributeError, KeyError):
        return None


class _LeftBehind(list[Any]):
    """A list that is empty once it has been pickled."""

    def __reduce__(self) -> tuple[Any, ...]:
        return list, ()
