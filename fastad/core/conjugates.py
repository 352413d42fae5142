"""A conjugate is a copy here and a view in torch. This warns wherever that would show."""

import sys
import weakref
from typing import Any

from fastad.core.lines import warn
from fastad.core.storage import Clock, Storage
from fastad.core.tensor import Tensor

_ARRAY = vars(Storage)["array"]


class _Source:
    """What a conjugate was made from. Its memory is not kept alive."""

    def __init__(self, storage: Storage) -> None:
        self.clock, self.writes = storage.clock, storage.clock.writes
        self.memory = weakref.ref(storage.whole.lineage()[-1].array)


_sources = weakref.WeakKeyDictionary[Clock, _Source]()  # by the conjugate's clock


def _report(storage: Storage, consequence: str) -> None:
    del _sources[storage.clock]
    warn(
        f"conj and mH give a copy, where torch gives a view, so {consequence}; write "
        "conj_physical() if a copy is meant"
    )


class Conjugate(Storage):
    """The storage of a conjugate, or of a view of one."""

    __slots__ = ()

    def _checked_array(self) -> Any:
        if (source := _sources.get(self.clock)) and source.clock.writes != source.writes:
            _report(self, "this one has missed a later write to the original")
        return _ARRAY.__get__(self)

    array = property(_checked_array, _ARRAY.__set__)

    def will_be_written(self) -> None:
        if (source := _sources.get(self.clock)) and source.memory() is not None:
            _report(self, "this write does not reach the original")
        _sources.pop(self.clock, None)


Conjugate.view_type = Conjugate


def watched(conjugate: Tensor, source: Tensor) -> Tensor:
    """For a public function's result. fastad's own code knows that it gets a copy."""
    is_for_user = not sys._getframe(2).f_globals.get("__name__", "").startswith("fastad.")
    if is_for_user and source.dtype.is_complex and not conjugate._weak:
        whole = conjugate._storage.whole
        whole.__class__, _sources[whole.clock] = Conjugate, _Source(source._storage)
    return conjugate


def released(tensor: Tensor) -> Tensor:
    _sources.pop(tensor._storage.whole.clock, None)
    return tensor
