"""The edge of a transform: arrays and floats go in as tensors, and results come out to match."""

import functools
import sys
from collections.abc import Callable
from operator import attrgetter, is_
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from fastad.autograd.anomaly import is_recording
from fastad.autograd.modes import grad_mode
from fastad.core.mode import mode, next_serial
from fastad.core.node import Leaf
from fastad.core.tensor import Tensor, constant, plain_array, to_tensor
from fastad.core.trees import children, is_container, leaves, rebuilt, tree_map
from fastad.graph import primitives as p

# The arguments whose values may change from one replay to the next.
LIVE_TYPES = (Tensor, np.ndarray, float, np.floating)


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


def argument_array(value: Any) -> np.ndarray:
    return plain_array("argument", np.asanyarray(value))


def argument_tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor | np.ndarray):
        return to_tensor("argument", value)
    return constant(argument_array(value).copy(), weak=isinstance(value, float))


class Call:
    """One call of a user's function, with its live arguments converted to tensors."""

    def __init__(
        self, args: Any, kwargs: dict[str, Any], convert: Callable[[Any], Tensor] = argument_tensor
    ) -> None:
        self._start = next_serial()
        self._originals: dict[int, Any] = {}  # by the id of what the function gets instead
        self._containers: list[tuple[Any, Any, list[Any], list[Any]]] = []
        self._tensors_given = self._arrays_given = False
        self.args = [self._converted(argument, convert) for argument in args]
        self.kwargs = {name: self._converted(value, convert) for name, value in kwargs.items()}
        self.changed_a_container = False

    def _converted(self, value: Any, convert: Callable[[Any], Tensor]) -> Any:
        if isinstance(value, LIVE_TYPES):
            self._tensors_given |= isinstance(value, Tensor)
            self._arrays_given |= not isinstance(value, Tensor)
            converted = convert(value)
        elif is_container(value):
            parts = [self._converted(child, convert) for child in children(value)]
            converted = value if all(map(is_, parts, children(value))) else rebuilt(value, parts)
            self._containers.append((value, converted, list(converted), parts))
        else:
            return value
        self._originals[id(converted)] = value
        return converted

    def run(self, function: Callable[..., Any]) -> Any:
        try:
            return function(*self.args, **self.kwargs)
        finally:
            self._hand_back()

    def _hand_back(self) -> None:
        """What the function did to a converted list or dict, it would have done to the original."""
        for original, converted, keys, parts in self._containers:
            now, before = [*converted, *children(converted)], [*keys, *parts]
            if len(now) != len(before) or not all(map(is_, now, before)):
                self.changed_a_container = True
                if converted is not original:
                    restored = rebuilt(converted, list(map(self._restored, children(converted))))
                    original.clear()
                    (original.update if isinstance(original, dict) else original.extend)(restored)

    def _restored(self, value: Any) -> Any:
        return self._originals[id(value)] if id(value) in self._originals else self.returned(value)

    def fresh(self, results: Any) -> Any:
        """`results` with a copy of each tensor and array, as a replay would give."""
        return tree_map(self._copy, results)

    def _copy(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return ArrayResult(self._copy(to_tensor("result", value)))
        if not isinstance(value, Tensor):
            return value
        is_new_leaf = isinstance(edge := value._edge(), Leaf) and edge.serial > self._start
        with grad_mode(True):
            return value if is_new_leaf else p.clone(value, param="C")

    def gives_arrays(self, results: Any) -> bool:
        if self._tensors_given or not self._arrays_given or is_recording() or mode.levels:
            return False
        tensors = [leaf for leaf in leaves(results) if isinstance(leaf, Tensor)]
        return not any(each.requires_grad or each.is_cuda for each in tensors)

    def returned(self, results: Any) -> Any:
        """`results` as NumPy arrays, if those went in and no result needs grad."""
        as_arrays = self.gives_arrays(results)

        def convert(value: Any) -> Any:
            if isinstance(value, ArrayResult):
                return value.tensor if is_recording() else value.tensor._storage.array
            return value._storage.array if as_arrays and isinstance(value, Tensor) else value

        return tree_map(convert, results)


class ArrayResult:
    """A NumPy array among a function's results, which stays one whatever the others become."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor


def run_eagerly(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    call = Call(args, kwargs)
    return call.returned(call.fresh(call.run(function)))
