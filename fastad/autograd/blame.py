"""Where each NaN comes from. A NaN has bits to spare, so it carries the number of its origin.

The number then follows it through every view, copy and write, element by element.
"""

import itertools
import weakref
from functools import reduce
from typing import Any

import numpy as np

from fastad.common.dtypes import INEXACT
from fastad.core.read import peek
from fastad.core.storage import Storage
from fastad.core.tensor import wrap

# A stamp takes the nine bits after the quiet bit, which is all that a float16 keeps. Hardware makes
# NaNs with none or all of them set. Stamps go round, so that an old one is not soon met again.
_MASK = 0x1FF
_fresh_stamp = itertools.cycle(range(1, _MASK)).__next__
_MOST_ORIGINS = _MASK // 2

# The origins of an element that is not a NaN, and of a NaN that was there already.
NO_NAN, GIVEN = _MOST_ORIGINS + 1, _MOST_ORIGINS


def memory_of(storage: Storage) -> Any:
    return storage.whole.lineage()[-1].array


def has_nan(storage: Storage) -> bool:
    return storage.array.dtype.kind in INEXACT and bool(np.isnan(peek(wrap(storage))).any())


def _parts(array: np.ndarray) -> tuple[np.ndarray, ...]:
    return (array.real, array.imag) if array.dtype.kind == "c" else (array,)


def _bits(array: np.ndarray) -> tuple[np.ndarray, int]:
    """The elements as integers, and where a stamp starts in them."""
    return array.view(f"u{array.itemsize}"), np.finfo(array.dtype).nmant - 1 - _MASK.bit_length()


class Blame:
    """Origins are numbered in the order in which they first made a NaN."""

    def __init__(self) -> None:
        self.origins: dict[str, int] = {}
        self._stamps = np.zeros(NO_NAN + 1, np.uint16)  # by origin
        self._origins = np.full(_MASK + 1, GIVEN)  # by stamp
        # A GPU does not keep those bits, so all the NaNs in one of its arrays share an origin.
        self._on_device: dict[int, int] = {}

    def number(self, description: str) -> int:
        if description not in self.origins and len(self.origins) == _MOST_ORIGINS - 1:
            description = "a line after too many others to tell apart"
        if description not in self.origins:
            number = self.origins[description] = len(self.origins)
            self._stamps[number] = stamp = _fresh_stamp()
            self._origins[stamp] = number
        return self.origins[description]

    def of(self, storage: Storage) -> np.ndarray:
        """The origin of each element."""
        values = peek(wrap(storage))
        if values.dtype.kind not in INEXACT:
            return np.full(values.shape, NO_NAN)
        if isinstance(memory := memory_of(storage), np.ndarray):
            return reduce(np.minimum, map(self._stamped_in, _parts(values)))
        return np.where(np.isnan(values), self._on_device.get(id(memory), GIVEN), NO_NAN)

    def _stamped_in(self, values: np.ndarray) -> np.ndarray:
        bits, shift = _bits(values)
        return np.where(np.isnan(values), self._origins[bits >> shift & _MASK], NO_NAN)

    def first(self, storage: Storage) -> int:
        return int(self.of(storage).min(initial=NO_NAN)) if has_nan(storage) else NO_NAN

    def assign(self, storage: Storage, origins: np.ndarray) -> None:
        """Give new origins to the elements for which `origins` has one. They must be NaNs."""
        if not isinstance(memory := memory_of(storage), np.ndarray):
            self._on_device[id(memory)] = int(origins.min())
            weakref.finalize(memory, self._on_device.pop, id(memory), None)
        elif (array := storage.whole.array).flags.writeable:
            for part in _parts(array):
                bits, shift = _bits(part)
                stamped = self._stamps[origins].astype(bits.dtype) << shift
                stamped |= np.array(np.nan, part.dtype).view(bits.dtype)
                np.copyto(bits, stamped, where=(origins < GIVEN) & np.isnan(part))

    def copies(self, target: Storage, source: Storage) -> None:
        """On the CPU, a copy of the bits is enough."""
        if self._on_device and not isinstance(memory_of(target), np.ndarray):
            earlier = self._on_device.get(id(memory_of(target)), GIVEN)
            self.assign(target, np.array(min(earlier, self.first(source))))
