"""Keeping the rates of a checkpoint when its schedules are made after the optimiser is loaded.

Making a schedule sets the rates of its first epoch. Loading its state then takes that back.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from fastad.autograd.modes import no_grad
from fastad.core.tensor import Tensor

_SCHEDULED = "lr", "momentum", "betas"
Settings = list[dict[str, Any]]


class _Resumed(NamedTuple):
    loaded: Settings
    present: Settings  # after the schedules that have been made since


_resumed: WeakKeyDictionary[Any, _Resumed] = WeakKeyDictionary()


def set_option(group: Any, key: str, value: Any) -> None:
    """An option that is a tensor stays that tensor."""
    if isinstance(present := group[key], Tensor):
        with no_grad():
            present.copy_(value)
    else:
        group[key] = value


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, Tensor) else value


def _settings(optimizer: Any) -> Settings:
    groups = optimizer.param_groups
    return [{key: _plain(group[key]) for key in _SCHEDULED if key in group} for group in groups]


def note_loaded(optimizer: Any) -> None:
    note_step(optimizer)
    if all("initial_lr" in group for group in optimizer.param_groups):  # it had a schedule
        _resumed[optimizer] = _Resumed(_settings(optimizer), _settings(optimizer))


def note_step(optimizer: Any) -> None:
    """A schedule has moved on from the checkpoint."""
    _resumed.pop(optimizer, None)


@contextmanager
def starting_schedule(optimizer: Any) -> Iterator[None]:
    if (resumed := _resumed.get(optimizer)) is None:
        yield
        return
    before = _settings(optimizer)
    yield
    loaded = resumed.loaded if before == resumed.present else before  # the user's own change stays
    _resumed[optimizer] = _Resumed(loaded, _settings(optimizer))


def restore_loaded(optimizer: Any) -> None:
    resumed = _resumed.pop(optimizer, None)
    if resumed is not None and resumed.present == _settings(optimizer):
        for group, settings in zip(optimizer.param_groups, resumed.loaded, strict=True):
            for key, value in settings.items():
                set_option(group, key, value)
