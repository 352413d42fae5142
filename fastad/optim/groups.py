"""A parameter group: a mapping whose numbers a tape reads live, so that they may change freely."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

import numpy as np

from fastad.autograd.modes import no_grad
from fastad.core.access import stands_for_number
from fastad.core.mode import mode
from fastad.core.tensor import Tensor, constant

Scalar = float | Tensor
_EXACT_INTEGERS = 2**53


class _Number(NamedTuple):
    """A Python number, held in tensors. A step reads only its value, so its type may change too."""

    value: Tensor
    is_int: Tensor

    def get(self) -> float:
        return int(self.value) if self.is_int else self.value.item()

    def set(self, number: Any) -> None:
        with no_grad():
            self.value.copy_(number)
            self.is_int.copy_(isinstance(number, int | np.integer))


def _is_number(value: Any) -> bool:
    if isinstance(value, Tensor):  # a float argument of a compiled function
        return stands_for_number(value) and value.dtype.is_floating_point
    if isinstance(value, int | np.integer):
        return not isinstance(value, bool) and abs(int(value)) <= _EXACT_INTEGERS
    return isinstance(value, float | np.floating)


def _stored(value: Any, entry: Any) -> Any:
    """The entry for a value. Numbers go into the tensors of the old `entry`, which tapes hold."""
    if _is_number(value):
        if not isinstance(entry, _Number):
            entry = _Number(constant(np.zeros(()), weak=True), constant(np.zeros((), bool)))
        entry.set(value)
        return entry
    if type(value) is tuple:
        fits = type(entry) is tuple and len(entry) == len(value)
        return tuple(map(_stored, value, entry if fits else [None] * len(value)))
    return value


def _loaded(entry: Any, live: bool) -> Any:
    if isinstance(entry, _Number):
        return entry.value if live else entry.get()
    return tuple([_loaded(part, live) for part in entry]) if type(entry) is tuple else entry


class ParamGroup(MutableMapping[str, Any]):
    """An optimiser's parameters and their options, in a mapping that unlike torch's is no dict.

    A replayed step reads its numbers live. Your own code that reads one guards its value.
    """

    def __init__(self, entries: Mapping[str, Any]) -> None:
        self._entries: dict[str, Any] = {}
        self.update(entries)

    def __getitem__(self, key: str) -> Any:
        return _loaded(self._entries[key], live=False)

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "betas" and isinstance(value, list):  # as configuration files give them
            value = tuple(value)
        self._entries[key] = _stored(value, self._entries.get(key))

    def __delitem__(self, key: str) -> None:
        del self._entries[key]

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return ParamGroup, (dict(self),)

    def copy(self) -> dict[str, Any]:
        """The entries as a plain dict."""
        return dict(self)


def for_arithmetic(group: Mapping[str, Any]) -> Mapping[str, Any]:
    """A group's entries, with numbers as tensors while recording and otherwise as plain numbers.

    A plain dict among the groups serves as it is: a change to it is noticed, and records again.
    """
    if not isinstance(group, ParamGroup):
        return group
    is_observed = mode.observer is not None
    return {key: _loaded(entry, is_observed) for key, entry in group._entries.items()}


def scalar(tensor: Tensor) -> Scalar:
    """Likewise for one tensor: Python's arithmetic is faster, but a tape must not freeze it."""
    return tensor if mode.observer else tensor.item()
