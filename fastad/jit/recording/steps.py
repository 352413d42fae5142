"""What a recorder notes while it tries a loop's step, so that the step can be taken back."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastad.core.lines import users_line
from fastad.core.mode import next_serial
from fastad.core.node import Node
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor
from fastad.graph.loops import is_check, loop
from fastad.graph.tape import FlatTape, Row
from fastad.jit.recording.rows import Rows


class Abandoned(BaseException):
    """Ends a step that Python would not have taken, before it does what cannot be undone."""


class _Before(NamedTuple):
    contents: np.ndarray
    row: int
    written_row: int | None  # if it is an input that had been written already
    version: int


class RowCache(dict[int, Row]):
    """The rows of a tape, each made when it is first asked for."""

    def __init__(self, tape: FlatTape) -> None:
        self._tape, self._kinds = tape, tape.distinct_kinds()

    def __missing__(self, number: int) -> Row:
        if self._tape.kinds[number] >= len(self._kinds):
            self._kinds = self._tape.distinct_kinds()
        self[number] = self._tape.row(number, self._kinds)
        return self[number]


class StepLog:
    """A step `is_speculative` if Python would not take it, as in the branch that is not chosen.

    An `obstacle` keeps it from rolling. Unless it `is_reversible`, it must count as a real step.
    """

    def __init__(self, rows: Rows, is_speculative: bool, first_node: int) -> None:
        self._rows, self.is_speculative, self.first_node = rows, is_speculative, first_node
        self.start, self._first_row = next_serial(), len(rows.tape)
        self.captured: dict[int, Storage] = {}  # the older values that it reads, by their rows
        self.written: dict[Storage, _Before] = {}
        self.relinked: dict[Tensor, tuple[Node | None, Any]] = {}  # with the old node and hooks
        self.views: dict[Tensor, tuple[Node | None, int, Any]] = {}  # older ones, as they were
        self.obstacle: str | None = None
        self.is_reversible = True
        self.needs_room = False  # for the saved values of a `while_loop` inside it
        self.rows = RowCache(rows.tape)
        self.checks: list[int] = []

    def block(self, cause: str, is_reversible: bool) -> None:
        self.obstacle = self.obstacle or cause
        if self.is_speculative:
            raise Abandoned
        self.is_reversible &= is_reversible

    def uses(self, storage: Storage, row_of: Callable[[Storage], int]) -> None:
        lineage = storage.lineage()
        older = next((each for each in lineage if each.serial < self.start), None)
        if older and self.written.keys().isdisjoint(lineage):
            self.captured.setdefault(row_of(older), older)

    def may_read(self, tensor: Tensor) -> bool:
        """Whether a value may well be the same in each step, as an `assert`'s. It is guarded."""
        is_captured = tensor._storage.serial < self.first_node
        return not self.is_speculative and (is_captured or tensor.dtype.dtype.kind == "b")

    def will_write(self, storage: Storage) -> None:
        rows = self._rows
        base = next(each for each in storage.lineage() if each.serial in rows.values)
        position = rows.positions.get(base.serial, -1)
        if base.is_on_gpu:
            self.block("it runs on the GPU", is_reversible=False)
        elif (base.serial < self.start or position >= 0) and base not in self.written:
            old = rows.values[base.serial], rows.tape.writes.get(position)
            self.written[base] = _Before(base.array.copy(), *old, base.version)

    def relinks(self, tensor: Tensor) -> None:
        if tensor._storage.lineage()[-1].serial < self.start:
            self.relinked.setdefault(tensor, (tensor._node, tensor._hooks and {**tensor._hooks}))

    def meets_view(self, view: Tensor) -> None:
        """A write to its base would give it another node. An outer step knows it by this one."""
        if view._storage.serial < self.start:
            self.views.setdefault(view, (view._node, view._synced, view._hooks))

    def changes(self, tensor: Tensor, what: str) -> None:
        if tensor._storage.serial < self.start:
            self.block(f"it sets {what} of a tensor from outside, at {users_line()}", False)

    def differentiates(self, reached: list[Node], visited: list[Node], goals: set[Node]) -> None:
        """A later step's carry would lead on to older nodes, and to all that they depend on."""
        has_carry = any(self.first_node < node.serial < self.start for node in reached)
        is_open = has_carry and any(node.serial < self.first_node for node in goals)
        if is_open or any(node.serial < self.start for node in visited):
            self.block(f"the backward pass at {users_line()} goes through earlier steps", False)

    def undo(self) -> None:
        """Take back its writes and its checks. Its other rows are left to die."""
        rows, tape = self._rows, self._rows.tape
        for base, (contents, old_row, written_row, version) in self.written.items():
            np.copyto(base.array, contents)
            rows.values[base.serial], base.clock.version = old_row, version
            base.clock.writes += 1
            if (position := rows.positions.get(base.serial)) is not None:
                tape.writes[position] = old_row
                if written_row is None:
                    del tape.writes[position]
        for tensor, history in self.relinked.items():
            tensor._node, tensor._hooks = history
        for view, state in self.views.items():
            view._node, view._synced, view._hooks = state
        for number in range(self._first_row, len(tape)):
            row = self.rows[number]
            if is_check(row.primitive, row.param):
                self.checks.append(number)
                if row.primitive is loop:
                    tape.rewrite(number, row._replace(param=replace(row.param, is_moot=True)))
                else:
                    tape.rewrite(number, row._replace(operands=row.operands[1:] * 2))
