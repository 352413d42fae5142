"""The NumPy arrays that a recorded function hands to tensors, or takes from them."""

from typing import Any

import numpy as np

from fastad.core.lines import users_line
from fastad.core.storage import Clock, Storage
from fastad.graph.tape import Line
from fastad.graph.tasks import Shape
from fastad.jit.recording.rows import Rows
from fastad.jit.state.arrays import ArrayUses, owner
from fastad.jit.state.watch import Watch


class NumpyOperands:
    """An array that was reachable beforehand is read `live`. Any other is a temporary."""

    def __init__(self, rows: Rows, watch: Watch) -> None:
        self.live: list[np.ndarray] = []
        self.temporary_shapes: set[Shape] = set()
        self.temporaries: dict[Clock, Storage] = {}
        self.contents: dict[int, np.ndarray] = {}  # of temporaries when last read, by position
        self.uses = ArrayUses(watch.reach)
        self._rows, self._reachable_owners = rows, watch.owners
        self._shared: dict[tuple[Any, ...], Storage] = {}
        self._exported: list[tuple[np.ndarray, bytes, Line]] = []

    def is_reachable(self, array: np.ndarray) -> bool:
        return owner(array) in self._reachable_owners

    def storage_over(self, array: np.ndarray, is_needed: bool) -> Storage:
        """A storage over an array's memory. A temporary is an input only if it `is_needed`."""
        key = (array.__array_interface__["data"], array.shape, array.strides, array.dtype)
        if self.is_reachable(array):
            self.uses.note_live(array)
        elif key not in self._shared and not is_needed:
            storage = Storage(array)
            self._rows.values[storage.serial] = self._rows.tape.add_constant(array)
            return storage
        if key not in self._shared:
            self._shared[key] = storage = Storage(array)
            if self._is_exported(array) or not self.is_reachable(array):
                self.temporaries[storage.clock] = storage
                self.temporary_shapes.add(array.shape)
                self.contents[len(self._rows.inputs)] = array.copy()
            else:
                self.live.append(array)
            self._rows.add_input(storage)
        return self._shared[key]

    def follow(self, temporary: Storage) -> None:
        """Make a new input of a temporary that NumPy has refilled since it was last read."""
        rows = self._rows
        position = rows.positions[temporary.serial]
        if temporary.array.tobytes() != self.contents[position].tobytes():
            rows.inputs[position].array = self.contents.pop(position)
            self.contents[len(rows.inputs)] = temporary.array.copy()
            rows.add_input(temporary)
            rows.views.clear()

    def will_write(self, storage: Storage) -> None:
        if self.temporaries.pop(storage.clock, None):
            self._rows.refuse(
                f"it writes to a NumPy array of its own at {users_line()}",
                "make that tensor with fastad.tensor or fastad.zeros",
            )

    def exports(self, array: np.ndarray) -> None:
        self._exported.append((array, array.tobytes(), users_line()))

    def _is_exported(self, array: np.ndarray) -> bool:
        return any(np.may_share_memory(array, each) for each, _, _ in self._exported)

    def finish(self) -> None:
        rows = self._rows
        for position, contents in self.contents.items():
            array = rows.inputs[position].array
            if self._is_exported(array) or array.tobytes() != contents.tobytes():
                rows.inputs[position].array = contents
        for array, bits, line in self._exported:
            if array.tobytes() != bits:
                rows.refuse(f"a tensor is changed after `.numpy()` at {line}", "clone it there")
