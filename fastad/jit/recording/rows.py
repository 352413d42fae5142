"""The tape that a recording writes, and the row that each storage's value has on it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastad.core.lines import users_line
from fastad.core.mode import mode, next_serial
from fastad.core.storage import Storage
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.complexes import with_part
from fastad.graph.primitives.primitive import Primitive
from fastad.graph.tape import FlatTape, Line
from fastad.jit.misses import Kind, Miss


@dataclass(eq=False)
class Input:
    """What a replay reads for one of the tape's inputs: `array`, or else the argument's own."""

    storage: Storage
    array: Any  # on either device
    passed: bool
    before: np.ndarray | None = None  # its contents before the first write
    version: int = 0  # and its version


class Rows:
    """Storages are known by their serials, so that a recording keeps no value alive."""

    def __init__(self) -> None:
        self.tape, self.start = FlatTape(), next_serial()
        self.inputs: list[Input] = []
        self.positions: dict[int, int] = {}  # among the inputs
        self.values: dict[int, int] = {}  # the rows of inputs and results
        self.views: dict[int, tuple[int, int]] = {}  # a row, and the count of writes that it is for
        self.uses_gpu = False  # for any of its values, and so for all
        self.refusal: Miss | None = None
        self._numbers: dict[tuple[Any, np.dtype], int] = {}

    def refuse(self, cause: str, cure: str = "") -> None:
        self.refusal = self.refusal or Miss(Kind.REFUSED, cause, cure)

    def add_input(self, storage: Storage, passed: bool = False) -> None:
        self.uses_gpu |= storage.is_on_gpu
        self.positions[storage.serial] = len(self.inputs)
        self.inputs.append(Input(storage, storage.array, passed))
        self.values[storage.serial] = self.tape.add_input(storage.array.shape, storage.array.dtype)

    def of_number(self, number: float, dtype: np.dtype) -> int:
        key = number or str(number), dtype  # 0.0 equals -0.0
        if (row := self._numbers.get(key)) is None:
            row = self._numbers[key] = self.tape.add_constant(mode.quietly(np.array, number, dtype))
        return row

    def derive(self, storage: Storage, row_of: Callable[[Storage], int], line: Line | None) -> int:
        """The row of a view, whose steps are taken again after each write, or of a new input."""
        stale, writes = [], storage.clock.writes
        while (row := self.values.get(storage.serial)) is None:
            row, when = self.views.get(storage.serial, (0, None))
            if when == writes:
                break
            if storage.parent is not None:
                stale.append(storage)
                storage = storage.parent
                continue
            if storage.serial > self.start:
                self.refuse(f"it uses a tensor that another thread computed, at {users_line()}")
            self.add_input(storage)
        for view in reversed(stale):
            operands = (row, row_of(view.index)) if view.index else (row,)
            row = self._append(view.primitive, operands, view.param, view, line)
            self.views[view.serial] = row, writes
        return row

    def write(
        self, storage: Storage, row: int, row_of: Callable[[Storage], int], line: Line | None
    ) -> Storage:
        """Give `row` to a storage, and so a new row to its base, which is returned."""
        while storage.serial not in self.values:
            assert storage.parent is not None
            primitive, param = storage.way_back()
            sources = [storage.parent] if primitive in (p.update, p.put, with_part) else []
            sources += [storage.index] if storage.index else []
            storage = storage.parent
            row = self._append(primitive, (*map(row_of, sources), row), param, storage, line)
        self.values[storage.serial] = row
        if (position := self.positions.get(storage.serial)) is not None:
            if position not in self.tape.writes:
                self.inputs[position].before = storage.array.copy()
                self.inputs[position].version = storage.version
            self.tape.writes[position] = row
        return storage

    def _append(
        self, primitive: Primitive, operands: Any, param: Any, result: Storage, line: Line | None
    ) -> int:
        shape, dtype = result.array.shape, result.array.dtype
        return self.tape.append(primitive, operands, param, shape, dtype, line or users_line())
