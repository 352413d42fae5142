"""Noticing that a captured array has changed, and learning when a tape may just read it live.

NumPy cannot be overheard, so a tape that reads an array may also hold numbers that NumPy computed
from it. After a change Python therefore runs again. If that gives the same tape, the parts that
changed are live, and they go unchecked for a number of calls that doubles each time.
"""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from fastad.common.lazy import imported
from fastad.jit.misses import Kind, Miss
from fastad.jit.source import Script
from fastad.kernels.runtime.spans import FEWEST_PLACES, WHOLE_BYTES, Span, spans_of

# Up to this size, a write to a single element during a recording is noticed.
_SUMMED_BYTES = 1 << 26
_FIELD_ROWS = 2
_CURE = "pass it as an argument, or compute with fastad.from_numpy(array) rather than with NumPy"
_LONGEST_PAUSE = 1 << 40


def owner(array: np.ndarray) -> int:
    """The identity of whatever owns an array's memory."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return id(array if array.base is None else array.base)


def _comparer() -> Callable[[int, int, int], int]:
    return imported("fastad.kernels.runtime.python_entry:load_builtin")("memory_guard")


def _table(rows: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros((1, len(Span)), np.int64), *rows])


class Snapshot:
    """A copy of a small array, or of a sample of a large one."""

    def __init__(self, path: str, array: np.ndarray) -> None:
        self.path, self.array, self.rows = path, array, spans_of(array)
        sizes = self.rows[:, Span.ITEM_BYTES] * self.rows[:, Span.ITEMS]
        self.starts, self.copy = np.cumsum(sizes) - sizes, np.empty(sizes.sum(), np.uint8)
        self.rows[:, Span.COPY] = self.copy.ctypes.data + self.starts
        self._compare(is_copying=True)
        self._sum = self._checksum()
        # An object's address stands for it only while it lives.
        self._held = array.dtype, array.base, array.tolist() if array.dtype.hasobject else None

    def _compare(self, is_copying: bool) -> int:
        table = _table([self.rows])
        return _comparer()(table.ctypes.data, len(self.rows), is_copying)

    def _checksum(self) -> int:
        is_summed = WHOLE_BYTES < self.array.nbytes <= _SUMMED_BYTES
        return zlib.crc32(np.ndarray.tobytes(self.array)) if is_summed else 0

    def has_changed(self) -> bool:
        return bool(self._compare(is_copying=False)) or self._checksum() != self._sum

    def rows_unlike(self, later: "Snapshot") -> np.ndarray | None:
        """Whether each row differs. None if the array has other fields, such as another shape."""
        fields = self.starts[1] + self.rows[1, Span.ITEM_BYTES]
        if self.copy[:fields].tobytes() != later.copy[:fields].tobytes():
            return None
        differences = np.concatenate([[0], np.cumsum(self.copy != later.copy)])
        return np.diff(differences[[*self.starts, -1]]) > 0


def _compared_rows(snapshot: Snapshot, kind: Kind) -> np.ndarray:
    """A large array gets a closer look if there is any sign that NumPy computes with it."""
    is_brief = kind is Kind.MAYBE_LIVE and snapshot.array.nbytes > WHOLE_BYTES
    return snapshot.rows[: _FIELD_ROWS + FEWEST_PLACES] if is_brief else snapshot.rows


@dataclass
class _Guarded:
    snapshot: Snapshot
    rows: np.ndarray  # its part of the table
    kind: Kind
    is_confirmed: np.ndarray  # for each row
    pause: int = 0  # in calls, after the next confirmation


class ArrayGuard:
    """The check of one tape's captured arrays. `kind_of` says what a change to each is."""

    def __init__(self, snapshots: list[Snapshot], kind_of: Callable[[np.ndarray], Kind]) -> None:
        kinds = {each: kind_of(each.array) for each in snapshots}
        snapshots = sorted(kinds, key=kinds.__getitem__)  # so the gravest change is found first
        compared = {each: _compared_rows(each, kinds[each]) for each in snapshots}
        self._table = _table(compared.values())
        self._arrays: dict[int, _Guarded] = {}
        self._misses: list[Miss] = []
        for each in snapshots:
            rows = self._table[1 + len(self._misses) :][: len(compared[each])]
            guarded = _Guarded(each, rows, kinds[each], np.zeros(len(rows), bool))
            self._arrays[id(each.array)] = guarded
            self._misses += [Miss(Kind.STATE, f"`{each.path}` changed")] * _FIELD_ROWS
            contents = Miss(guarded.kind, f"`{each.path}` changed", _CURE)
            self._misses += [contents] * (len(rows) - _FIELD_ROWS)

    def write(self, script: Script) -> None:
        if self._misses:
            script.name(self)  # which keeps the table and the copies alive
            table = map(str, (self._table.ctypes.data, len(self._misses), 0))
            compare = script.call(_comparer(), *table)
            script.lines.append(f"if row := {compare}: return {script.name(self._misses)}[row - 1]")

    def _changes(self, later: dict[int, Snapshot]) -> dict[int, np.ndarray | None]:
        return {
            key: each.snapshot.rows_unlike(later[key]) if key in later else None
            for key, each in self._arrays.items()
        }

    def confirm(self, later: dict[int, Snapshot]) -> bool:
        """Take on the contents from which a later run made this tape, if it had these arrays."""
        changes = self._changes(later)
        if later.keys() != changes.keys() or any(rows is None for rows in changes.values()):
            return False
        for key, changed in changes.items():
            each = self._arrays[key]
            each.snapshot.copy[:] = later[key].copy
            if each.kind is Kind.MAYBE_LIVE and changed is not None and changed.any():
                changed = changed[: len(each.rows)]
                is_again = not each.is_confirmed.any() or (changed & each.is_confirmed).any()
                each.is_confirmed |= changed
                each.rows[each.is_confirmed, Span.DUE] = self._table[0, 0] + each.pause
                each.pause = min(2 * each.pause + 1, _LONGEST_PAUSE) if is_again else each.pause
        return True

    def suspects(self, later: dict[int, Snapshot]) -> set[int]:
        """The arrays that NumPy must read, given that a later run made another tape."""
        changed = [key for key, rows in self._changes(later).items() if rows is None or rows.any()]
        known = {key for key, each in self._arrays.items() if each.kind is Kind.SUSPECT}
        return known.union(changed) if len(changed) == 1 else known
