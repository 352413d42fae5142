"""The NumPy arrays that a recorded function hands to tensors, or takes from them."""

from collections import defaultdict
from typing import Any

import numpy as np

from fastad.core.lines import users_line
from fastad.core.storage import Clock, Storage
from fastad.graph.tape import Line
from fastad.jit.misses import Kind
from fastad.jit.recording.rows import Rows
from fastad.jit.state.arrays import ArrayGuard, owner
from fastad.jit.state.mentions import Mentions
from fastad.jit.state.watch import Watch, shares_memory
from fastad.kernels.runtime.spans import WHOLE_BYTES


def place_of(array: np.ndarray) -> tuple[Any, ...]:
    return array.__array_interface__["data"], array.shape, array.strides, array.dtype


class NumpyOperands:
    """An array that the watch has found is read live. Any other is a temporary."""

    def __init__(self, rows: Rows, watch: Watch) -> None:
        self.temporaries: dict[Clock, Storage] = {}
        self.contents: dict[int, np.ndarray] = {}  # of temporaries when last read, by position
        self._rows, self._watch, self.note_read = rows, watch, watch.note_read
        self._live: dict[int, list[np.ndarray]] = defaultdict(list)  # by their owners
        self._shared: dict[tuple[Any, ...], Storage] = {}
        self._mentions = Mentions()
        self._exported: list[tuple[np.ndarray, bytes, Line]] = []

    def is_reachable(self, array: np.ndarray) -> bool:
        return owner(array) in self._watch.reach.owners

    def storage_over(self, array: np.ndarray, is_needed: bool) -> Storage:
        """A storage over an array's memory. A temporary is an input only if it `is_needed`."""
        key = place_of(array)
        if self.is_reachable(array):
            self._mentions.note_taken(array, self._watch.reach)
        if not is_needed and key not in self._shared and not self.is_reachable(array):
            storage = Storage(array)
            self._rows.values[storage.serial] = self._rows.tape.add_constant(array)
            return storage
        if key not in self._shared:
            self._shared[key] = storage = Storage(array)
            if self._is_exported(array) or not self.is_reachable(array):
                self.temporaries[storage.clock] = storage
                self._watch.temporary_shapes.add(array.shape)
                self.contents[len(self._rows.inputs)] = array.copy()
            else:
                self._live[owner(array)].append(array)
            self._rows.add_input(storage)
        return self._shared[key]

    def guard(self, suspects: set[int]) -> ArrayGuard:
        """The check of the captured arrays. A change to `suspects` has changed a tape before."""
        watch, reach = self._watch, self._watch.reach
        mentioned = self._mentions.unexplained(reach)

        def kind_of(array: np.ndarray) -> Kind:
            if owner(array) in watch.read_by_numpy or array.dtype.hasobject:
                return Kind.STATE
            is_doubted = id(array) in suspects or owner(array) in mentioned
            if is_doubted or array.shape in watch.temporary_shapes:
                return Kind.SUSPECT
            is_input = place_of(array) in self._shared or shares_memory(
                array, self._live[owner(array)]
            )
            # A large array that no tensor took is more likely a bystander, such as a replay buffer.
            return Kind.MAYBE_LIVE if is_input or array.nbytes > WHOLE_BYTES else Kind.SUSPECT

        return ArrayGuard(list(reach.arrays.values()), kind_of)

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
