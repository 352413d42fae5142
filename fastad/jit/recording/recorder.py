"""Listens while Python runs, and keeps the row that each storage's value has on the tape."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastad.common.dtypes import BOOL
from fastad.common.forks import Lock
from fastad.core.calls import argument_array
from fastad.core.devices import on_host, transfer
from fastad.core.lines import users_line
from fastad.core.mode import mode, next_serial
from fastad.core.node import Leaf, Node
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor, wrap
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Primitive
from fastad.graph.tape import FlatTape, Line
from fastad.graph.tasks import Shape
from fastad.jit.misses import Kind, Miss
from fastad.jit.recording.callbacks import Scope, Surroundings, record_call
from fastad.jit.state.arrays import ArrayUses, owner
from fastad.jit.state.watch import Watch


@dataclass(eq=False)
class Outsider:
    """A tensor that is older than the recording, as it was first seen.

    One that is `passed`, as an argument or as another's `.grad`, may be a different tensor in the
    next call. But if the function could also reach it by name, then it is `pinned`, since nothing
    tells the two uses apart.
    """

    tensor: Tensor
    storage: Storage
    passed: bool
    edge: Node | None = None
    pinned: bool = False
    grad_is_set: bool = False


@dataclass(eq=False)
class Input:
    """What a replay reads for one of the tape's inputs: `array`, or else the argument's own."""

    storage: Storage
    array: Any  # on either device
    passed: bool
    before: np.ndarray | None = None  # its contents before the first write
    version: int = 0  # and its version


class Recorder:
    """The `watch` has what the function was known to reach before it ran."""

    def __init__(self, watch: Watch) -> None:
        self.tape, self.start = FlatTape(), next_serial()
        self.inputs: list[Input] = []
        self.outsiders: dict[int, Outsider] = {}  # this and the next by a storage's serial
        self.positions: dict[int, int] = {}  # among the inputs
        self.grads_read: dict[Outsider, Outsider | None] = {}
        self.rebound: dict[Tensor, Outsider] = {}  # those that were given other memory
        self.differentiated: set[Node] = set()  # reached by a backward pass
        self.goals: set[Node] = set()
        self.live_arrays: list[np.ndarray] = []  # NumPy operands that were reachable beforehand
        self.temporary_shapes: set[Shape] = set()  # of those that were not
        self.array_uses = ArrayUses(watch.reach)
        self.locks: list[Lock] = []
        self.scope: Scope | None = None  # of the user's Function that is running
        self.surroundings = Surroundings(watch)
        self.has_read = False  # a value, outside such a Function
        self.has_hosted = self.has_inlined = False  # such a Function
        self.uses_gpu = False  # for any of its values, and so for all
        self.line: Line | None = None
        self.refusal: Miss | None = None
        self._values: dict[int, int] = {}  # of inputs and results, which views derive from
        self._views: dict[int, tuple[int, int]] = {}  # a row, and the time when it was right
        self._numbers: dict[tuple[Any, np.dtype], int] = {}  # the rows of Python's numbers
        self._named = {
            each.serial for old in watch.reach.tensors.values() for each in old.lineage()
        }
        self._reachable_owners = watch.owners
        self._shared: dict[tuple[Any, ...], Storage] = {}
        self._unnamed: dict[int, np.ndarray] = {}  # contents when last read, by input position
        self._exported: list[tuple[np.ndarray, bytes, Line]] = []
        self._layouts_read = False
        self._reshaped: set[int] = set()  # this and the next by the identity of a clock
        self._written: set[int] = set()
        self._unnamed_clocks: dict[int, Storage] = {}

    def refuse(self, cause: str, cure: str = "") -> None:
        self.refusal = self.refusal or Miss(Kind.REFUSED, cause, cure)

    @property
    def depends_on_layout(self) -> bool:
        return self._layouts_read or not self._reshaped.isdisjoint(self._written)

    @property
    def _is_on_host(self) -> bool:
        return self.scope is not None and self.scope.contents is not None

    # Where values come from

    def bind(self, argument: Any) -> Tensor:
        """The tensor that the function gets for an argument, which becomes an input."""
        if isinstance(argument, Tensor):
            self._admit(argument)
            return argument
        storage = Storage(argument_array(argument))
        self._add_input(storage, passed=True)
        return wrap(storage, weak=isinstance(argument, float))

    def _admit(self, tensor: Tensor) -> Outsider:
        storage = tensor._storage
        if storage.serial not in self.outsiders:
            is_captured = storage.serial in self.positions or storage.serial in self._views
            self._add_outsider(tensor, passed=True).pinned = (
                is_captured or storage.serial in self._named
            )
            if not is_captured:
                self._add_input(storage, passed=True)
        return self.outsiders[storage.serial]

    def _add_outsider(self, tensor: Tensor, passed: bool) -> Outsider:
        outsider = self.outsiders[tensor._storage.serial] = Outsider(
            tensor, tensor._storage, passed
        )
        outsider.edge = tensor._edge()
        return outsider

    def _add_input(self, storage: Storage, passed: bool = False) -> None:
        self.uses_gpu |= storage.is_on_gpu
        self.positions[storage.serial] = len(self.inputs)
        self.inputs.append(Input(storage, storage.array, passed))
        self._values[storage.serial] = self.tape.add_input(storage.array.shape, storage.array.dtype)

    def meet(self, tensor: Tensor) -> None:
        """Any tensor is being used. One that is old and not passed is captured."""
        if (serial := tensor._storage.serial) < self.start and serial not in self.outsiders:
            for storage in tensor._storage.lineage():
                if outsider := self.outsiders.get(storage.serial):
                    outsider.pinned = True
            self._add_outsider(tensor, passed=False)

    def created(self, constant: Storage) -> None:
        self._values[constant.serial] = self.tape.add_constant(constant.array)

    def share(self, array: np.ndarray) -> Storage:
        """A storage over the memory of a NumPy array that the function got hold of."""
        key = (array.__array_interface__["data"], array.shape, array.strides, array.dtype)
        if self._can_reach(array):
            self.array_uses.note_live(array)
        elif key not in self._shared and self._is_on_host:
            self.created(storage := Storage(array))  # only a row that will die reads it
            return storage
        if key not in self._shared:
            self._shared[key] = storage = Storage(array)
            self._add_input(storage)
            exported = any(np.may_share_memory(array, each) for each, _, _ in self._exported)
            if exported or not self._can_reach(array):
                self._unnamed_clocks[id(storage.clock)] = storage
                self._unnamed[len(self.inputs) - 1] = array.copy()
                self.temporary_shapes.add(array.shape)
            else:
                self.live_arrays.append(array)
        return self._shared[key]

    def numpy_reads(self, array: np.ndarray) -> None:
        self.array_uses.note_read(array)

    def _can_reach(self, array: np.ndarray) -> bool:
        return owner(array) in self._reachable_owners

    def _follow_unnamed(self, storage: Storage) -> None:
        """An array that the function made itself may be refilled between two uses."""
        position = self.positions[storage.serial]
        if storage.array.tobytes() != self._unnamed[position].tobytes():
            self.inputs[position].array = self._unnamed.pop(position)
            self._add_input(storage)
            self._unnamed[len(self.inputs) - 1] = storage.array.copy()
            self._views.clear()

    def row(self, storage: Storage) -> int:
        """The row of a storage's present value."""
        if self.scope:
            self.scope.uses(storage)
        if self._unnamed_clocks and (root := self._unnamed_clocks.get(id(storage.clock))):
            self._follow_unnamed(root)
        if (row := self._values.get(storage.serial)) is not None:
            return row
        stale, time = [], storage.clock.writes
        while (row := self._values.get(storage.serial)) is None:
            row, when = self._views.get(storage.serial, (0, None))
            if when == time:
                break
            if storage.parent is not None:
                stale.append(storage)
                storage = storage.parent
                continue
            if storage.serial > self.start:
                self.refuse(f"it uses a tensor that another thread computed, at {users_line()}")
            self._add_input(storage)
        for view in reversed(stale):
            operands = (row, self.row(view.index)) if view.index else (row,)
            row = self._append(view.primitive, operands, view.param, view.array)
            self._views[view.serial] = row, time
        return row

    def _append(
        self, primitive: Primitive, operands: tuple[int, ...], param: Any, like: np.ndarray
    ) -> int:
        return self.tape.append(primitive, operands, param, like.shape, like.dtype, self.here())

    def here(self) -> Line:
        return self.line or users_line()

    # What the function does

    def applied(self, primitive: Primitive, operands: Any, param: Any, result: Storage) -> Line:
        line = self.line or users_line(own_frames=3)  # this and its two callers
        rows, array = [], result.array
        for operand in operands:
            if isinstance(operand, Tensor):
                rows.append(self.row(operand._storage))
            else:  # a number, in the dtype of the last tensor beside it
                model = operands[-1] if isinstance(operands[-1], Tensor) else operands[-2]
                rows.append(self._number(operand, model._storage.array.dtype))
        self.uses_gpu |= result.is_on_gpu
        if primitive is p.clone or primitive is transfer:
            row = rows[0]
        else:
            row = self.tape.append(primitive, rows, param, array.shape, array.dtype, line)
        self._values[result.serial] = row
        return line

    def _number(self, number: float, dtype: np.dtype) -> int:
        key = number or str(number), dtype  # 0.0 equals -0.0
        if (row := self._numbers.get(key)) is None:
            row = self._numbers[key] = self.tape.add_constant(mode.quietly(np.array, number, dtype))
        return row

    def will_write(self, target: Tensor, value: Tensor) -> None:
        """A write to a view is a new value of each storage that it is a view of."""
        storage, row = target._storage, self.row(value._storage)
        self.row(storage)  # makes an input of what it is a view of, if need be
        if self._unnamed_clocks.pop(id(storage.clock), None):
            self.refuse(
                f"it writes to a NumPy array of its own at {users_line()}",
                "make that tensor with fastad.tensor or fastad.zeros",
            )
        while storage.serial not in self._values:
            assert storage.parent is not None
            primitive, param = storage.way_back()
            sources = [storage.parent] if primitive in (p.update, p.put) else []
            sources += [storage.index] if storage.index else []
            storage = storage.parent
            row = self._append(primitive, (*map(self.row, sources), row), param, storage.array)
        self._values[storage.serial] = row
        self._written.add(id(storage.clock))
        if self.scope and (storage.serial < self.scope.start or storage.serial in self.positions):
            self.scope.has_written = True
        if (position := self.positions.get(storage.serial)) is not None:
            if position not in self.tape.writes:
                self.inputs[position].before = storage.array.copy()
                self.inputs[position].version = storage.version
            self.tape.writes[position] = row

    def reads(self, tensor: Tensor, exported: bool) -> None:
        """Python is reading a value, and if it is `exported`, keeps the array."""
        if self.scope:
            self.scope.reads()
        self.has_read |= not self.scope
        self.checks(tensor)
        if exported and not self.scope:
            array = tensor._storage.array
            self._exported.append((array, array.tobytes(), users_line()))

    def checks(self, tensor: Tensor) -> None:
        """A replay must find the value that the tensor has now."""
        self.meet(tensor)
        operands = self.row(tensor._storage), self.tape.add_constant(on_host(tensor._storage.array))
        if not self._is_on_host:
            self.tape.append(p.guard, operands, None, (), BOOL, users_line())

    def calls(self, function: Any, args: Any) -> Any:
        """Run a method of a user's Function."""
        return record_call(self, function, args)

    def outsider(self, tensor: Tensor) -> Outsider | None:
        self.meet(tensor)
        return self.known(tensor)

    def known(self, tensor: Tensor) -> Outsider | None:
        return self.outsiders.get(tensor._storage.serial) or self.rebound.get(tensor)

    def rebinds(self, tensor: Tensor) -> None:
        """A tensor is about to get another storage."""
        if outsider := self.outsider(tensor):
            self.rebound[tensor] = outsider

    def hooks(self, tensor: Tensor) -> None:
        """A tensor's hooks are about to change."""
        if self.outsider(tensor):
            self.refuse(f"it changes the hooks of a tensor from outside, at {users_line()}")

    def reads_grad(self, tensor: Tensor) -> None:
        outsider = self.outsider(tensor)
        if outsider and not outsider.grad_is_set and outsider not in self.grads_read:
            self.grads_read[outsider] = None if tensor._grad is None else self._admit(tensor._grad)

    def sets_grad(self, tensor: Tensor) -> None:
        if outsider := self.outsider(tensor):
            outsider.grad_is_set = True

    def reads_layout(self, *storages: Storage, only_if_written: bool) -> None:
        self._layouts_read |= not only_if_written
        self._reshaped.update(id(storage.clock) for storage in storages)

    def differentiates(self, reached: list[Node], visited: list[Node], goals: set[Node]) -> None:
        """A backward pass is about to run the rules of `visited`."""
        edges = {outsider.edge for outsider in self.outsiders.values()}
        if any(node.serial < self.start or node in edges for node in visited):
            self.refuse(
                f"the backward pass at {users_line()} goes through a graph built before the call",
                "build that part inside the function too, or detach it",
            )
        self.differentiated.update(node for node in reached if node in edges)
        self.goals.update(node for node in goals if node in edges)

    def needs(self, lock: Lock) -> None:
        """The function does something that is only right while `lock` is held."""
        self.locks += [] if lock in self.locks else [lock]

    def is_as_captured(self, storage: Storage) -> bool:
        """Whether Python would find a storage's right value in its memory, all through a replay."""
        inputs = [self.positions.get(each.serial) for each in storage.lineage()]
        position = next((each for each in inputs if each is not None), None)
        if position is None:
            return storage.serial < self.start
        is_own = position in self._unnamed or self.inputs[position].passed
        return not is_own and position not in self.tape.writes

    def finish(self) -> None:
        self.surroundings.check(self)
        borrowed = self.surroundings.borrowed
        if borrowed and (self.rebound or not all(map(self.is_as_captured, borrowed))):
            self.refuse(
                "a Function that reads values uses a tensor that changes during the call",
                "pass that tensor to `apply`",
            )
        for position, contents in self._unnamed.items():
            array = self.inputs[position].array
            exported = any(np.may_share_memory(array, each) for each, _, _ in self._exported)
            if exported or array.tobytes() != contents.tobytes():
                self.inputs[position].array = contents
        for array, bits, line in self._exported:
            if array.tobytes() != bits:
                self.refuse(f"a tensor is changed after `.numpy()` at {line}", "clone it there")
        for outsider in list(self.outsiders.values()):
            edge = outsider.tensor._edge()
            if edge is not outsider.edge and edge is not None and not isinstance(edge, Leaf):
                self.refuse(
                    f"it gives a tensor of shape {edge.shape} from outside a new autograd history",
                    "write to it under no_grad(), or return the new value",
                )
