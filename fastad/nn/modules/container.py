"""Modules that hold other modules, or parameters, by position or by key."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from fastad.core.tensor import Tensor
from fastad.nn.modules.module import Module
from fastad.nn.modules.registry import uncompiled
from fastad.nn.parameter import Parameter


class _Collection(Module):
    """The items are the entries of one of the module's tables."""

    def _items(self) -> dict[str, Any]:
        return self._modules

    def _set(self, key: str, value: Any) -> None:
        self.add_module(key, value)

    def __len__(self) -> int:
        return len(self._items())


class _OfParameters(_Collection):
    def _items(self) -> dict[str, Any]:
        return self._parameters

    def _set(self, key: str, value: Any) -> None:
        is_plain = isinstance(value, Tensor | np.ndarray) and not isinstance(value, Parameter)
        self.register_parameter(key, Parameter(value) if is_plain else value)

    def extra_repr(self) -> str:
        return "\n".join(
            f"  ({key}): Parameter containing: [{each.dtype} of size {_size(each)}]"
            for key, each in self._parameters.items()
            if each is not None
        )


class _List(_Collection):
    def _key(self, index: Any) -> str:
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"index {index} is out of range for {len(self)} items")
        return list(self._items())[index]

    def _renumber(self, values: list[Any]) -> None:
        self._items().clear()
        self.extend(values)

    def _sliced(self, items: list[tuple[str, Any]]) -> Self:
        return type(self)([value for _, value in items])  # type: ignore[call-arg]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._sliced(list(self._items().items())[index])
        return self._items()[self._key(index)]

    def __setitem__(self, index: int, value: Any) -> None:
        self._set(self._key(index), value)

    def __delitem__(self, index: int | slice) -> None:
        values = list(self)
        del values[index]
        self._renumber(values)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items().values())

    def __iadd__(self, values: Iterable[Any]) -> Self:
        return self.extend(values)

    def append(self, module: Any) -> Self:
        """Add an item at the end, and return this container."""
        # A slice of a Sequential keeps its names, so the next number may be taken.
        free = itertools.filterfalse(
            self._items().__contains__, map(str, itertools.count(len(self)))
        )
        self._set(next(free), module)
        return self

    def extend(self, modules: Iterable[Any]) -> Self:
        """Add each of the items at the end, and return this container."""
        if isinstance(modules, Tensor) or not isinstance(modules, Iterable):
            raise TypeError(
                f"{type(self).__name__}: expected an iterable, not {type(modules).__name__}"
            )
        for each in list(modules):
            self.append(each)
        return self

    def insert(self, index: int, module: Any) -> Self:
        """Put an item before position `index`, number the items anew, and return this container."""
        *values, added = self.append(module)
        values.insert(index, added)
        self._renumber(values)
        return self

    def pop(self, key: int | slice) -> Any:
        """Remove the item or slice at `key` and return it. The rest are numbered anew."""
        value = self[key]
        del self[key]
        return value


class _Dict(_Collection):
    def __getitem__(self, key: str) -> Any:
        return self._items()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._set(key, value)

    def __delitem__(self, key: str) -> None:
        del self._items()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items())

    def __contains__(self, key: str) -> bool:
        return key in self._items()

    def keys(self) -> Iterable[str]:
        """The keys, in order."""
        return self._items().keys()

    def values(self) -> Iterable[Any]:
        """The items, in the order of their keys."""
        return self._items().values()

    def items(self) -> Iterable[tuple[str, Any]]:
        """The pairs of key and item, in order."""
        return self._items().items()

    def pop(self, key: str) -> Any:
        """Remove the item under `key`, and return it."""
        return self._items().pop(key)

    def clear(self) -> None:
        """Remove every item."""
        self._items().clear()

    def update(self, modules: Any) -> None:
        """Add or replace items, from a mapping or from pairs of key and item."""
        for key, value in dict(modules).items():
            self[key] = value


class Sequential(_List):
    """A chain of modules, each called on the last one's output. An OrderedDict may name them."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        if len(args) == 1 and isinstance(args[0], OrderedDict):
            for name, module in args[0].items():
                self.add_module(name, module)
        else:
            self.extend(args)

    def _sliced(self, items: list[tuple[str, Any]]) -> Self:
        return type(self)(OrderedDict(items))

    def __add__(self, other: Sequential) -> Sequential:
        if not isinstance(other, Sequential):
            raise ValueError(f"only a Sequential can be added to one, not {type(other).__name__}")
        return Sequential(*self, *other)

    def __mul__(self, count: int) -> Sequential:
        if operator.index(count) <= 0:
            raise ValueError(
                f"a Sequential can only be repeated a positive number of times: {count}"
            )
        return Sequential(*list(self) * count)

    __rmul__ = __mul__

    def forward(self, input: Any) -> Any:
        """The output of the last module, after `input` has passed through each in turn."""
        for module in self._modules.values():
            input = module(input)
        return input


class ModuleList(_List):
    """A list whose modules are registered as children, so that their parameters are found."""

    def __init__(self, modules: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def __add__(self, other: Iterable[Any]) -> ModuleList:
        return ModuleList([*self, *other])

    def _child_lines(self) -> list[str]:
        """Neighbours that look alike share a line."""
        lines, first = [], 0
        for text, run in itertools.groupby(repr(uncompiled(module)) for module in self):
            count = len(list(run))
            label = f"({first}):" if count == 1 else f"({first}-{first + count - 1}): {count} x"
            lines.append(f"{label} {text}")
            first += count
        return lines


class ModuleDict(_Dict):
    """An ordered dict whose modules are registered as children."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        self.update(() if modules is None else modules)


class ParameterList(_OfParameters, _List):
    """A list of parameters, in which a tensor or array becomes a `Parameter`.

    Unlike torch's, it holds nothing else but None.
    """

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)


class ParameterDict(_OfParameters, _Dict):
    """A dict of parameters, in which a tensor or array becomes a `Parameter`.

    Unlike torch's, it holds nothing else but None.
    """

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)

    def update(self, parameters: Any) -> None:
        """Add or replace parameters. As in torch, a plain dict's keys are sorted first."""
        is_unordered = isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict)
        super().update(sorted(parameters.items()) if is_unordered else parameters)

    def get(self, key: str, default: Any = None) -> Any:
        """The parameter under `key`, or `default` if there is none."""
        return self._parameters.get(key, default)

    def setdefault(self, key: str, default: Any = None) -> Any:
        """The parameter under `key`, which is first set to `default` if there is none."""
        if key not in self:
            self[key] = default
        return self[key]

    def copy(self) -> ParameterDict:
        """A new `ParameterDict` that holds the same parameters."""
        return ParameterDict(OrderedDict(self._parameters))


def _size(tensor: Tensor) -> str:
    return "x".join(map(str, tensor.shape))
