"""Builds a tape whose rows are distinct, folded and rewritten. The rewrites are `simplify`'s."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from itertools import compress, count, takewhile
from typing import Any

import numpy as np

from fastad.graph.loops import is_check, loop, result
from fastad.graph.passes.vectorise_scalars import batch_scalars
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import CALLBACK, Family, Primitive, Window, window_shape
from fastad.graph.tape import NOWHERE, FlatTape, Row, as_row
from fastad.graph.tasks import Shape

# Folding may create a constant of this many elements, or one no larger than its operands.
_FOLDED_SIZE = 4096
# Each folded write keeps a copy of its whole base. After this many elements, replay does the rest.
_FOLDED_WRITES = 1 << 20
OVERWRITES = (p.update, p.put, p.put_add)
COMMUTATIVE = (p.add, p.mul)

# Gives an equal row in terms of rows that are already simple, or None if it knows of none.
Rewrite = Callable[["Builder", Row], int | None]
# Adds a loop. Gives the rows of its results, and last that of its number of steps.
AddLoop = Callable[["Builder", Row], list[int]]


class Builder:
    def __init__(self, rewrites: dict[Family, Rewrite], add_loop: AddLoop) -> None:
        self.rewrites, self.add_loop = rewrites, add_loop
        self.rows: list[Row] = []
        self.values: dict[int, np.ndarray] = {}  # of the constant rows
        self.numbers: dict[int, float] = {}  # of those with one element
        self.signed_zeros: dict[int, tuple[Window, ...]] = {}  # rows with no -0 outside these
        self.line = NOWHERE
        self.written: Collection[int] = ()  # the inputs that may change only after the last guard
        self._known: dict[tuple[Any, ...], int] = {}
        self._copied_for_writes = 0

    def add_tape(self, tape: FlatTape, inputs: Mapping[int, int]) -> list[int]:
        """The new row of each of a tape's. Some of its inputs, by position, may be given rows."""
        renamed: list[int] = []
        results: dict[int, list[int]] = {}
        for (primitive, param, shape, dtype, self.line), operands in tape.in_order():
            if primitive is p.constant:
                renamed.append(self.constant(tape.constants[param]))
            elif primitive is p.argument and param in inputs:
                renamed.append(inputs[param])
            elif primitive is result:
                renamed.append(results[operands[0]][param])
            else:
                operands = tuple([renamed[operand] for operand in operands])
                row = as_row((primitive, operands, param, shape, dtype, self.line))
                if primitive is loop:
                    *results[len(renamed)], steps = self.add_loop(self, row)
                renamed.append(steps if primitive is loop else self.add(row))
        return renamed

    def add(self, row: Row) -> int:
        if (primitive := row.primitive) is not p.argument:
            simpler = None if primitive is CALLBACK else self._fold(row)
            if simpler is None:
                simpler = self.rewrites[primitive.family](self, row)
            if simpler is not None:
                return simpler
        return self.share(row)

    def share(self, row: Row) -> int:
        """The row as it is, unless an equal one exists."""
        primitive, operands, param, shape, dtype, _ = row
        if primitive in COMMUTATIVE and operands[0] > operands[1]:
            operands = operands[::-1]
        number = self._known.setdefault((primitive, operands, param, shape, dtype), len(self.rows))
        if number == len(self.rows):
            self.rows.append(row)
        return number

    def _fold(self, row: Row) -> int | None:
        if 0 in row.shape:
            return self.constant(np.zeros(row.shape, row.dtype))
        for operand in row.operands:
            if operand not in self.values:
                return None
        values = [self.values[operand] for operand in row.operands]
        limit = 1 if row.primitive is p.expand else _FOLDED_SIZE
        if row.primitive is p.guard or math.prod(row.shape) > max(limit, sum(map(np.size, values))):
            return None
        if row.primitive in OVERWRITES:
            if self._copied_for_writes > _FOLDED_WRITES:
                return None
            self._copied_for_writes += values[0].size
        return self.constant(row.primitive.evaluate(values, row.param))

    def emit(
        self, primitive: Primitive, operands: tuple[int, ...], param: Any, shape: Shape, dtype: Any
    ) -> int:
        return self.add(as_row((primitive, operands, param, shape, dtype, self.line)))

    def constant(self, value: np.ndarray) -> int:
        row = as_row((p.constant, (), value.tobytes(), value.shape, value.dtype, NOWHERE))
        number = self.share(row)
        self.values[number] = value
        if value.size == 1:
            self.numbers[number] = float(value.item())
        return number

    def apply(self, primitive: Primitive, *operands: int) -> int:
        """An elementwise row whose operands and result have one dtype."""
        shapes = {self.rows[operand].shape for operand in operands}
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        return self.emit(primitive, operands, None, shape, self.rows[operands[0]].dtype)

    def view(self, primitive: Primitive, operand: int, shape: Shape) -> int:
        source = self.rows[operand]
        if source.shape == shape:
            return operand
        return self.emit(primitive, (operand,), shape, shape, source.dtype)

    def window(self, operand: int, window: Window) -> int:
        shape = window_shape(window)
        return self.emit(p.window, (operand,), window, shape, self.rows[operand].dtype)

    def update(self, base: int, value: int, window: Window) -> int:
        row = self.rows[base]
        return self.emit(p.update, (base, value), window, row.shape, row.dtype)

    def cast(self, operand: int, dtype: np.dtype) -> int:
        return self.emit(p.cast, (operand,), dtype, self.rows[operand].shape, dtype)

    def filled(self, number: float, shape: Shape, dtype: np.dtype) -> int:
        return self.view(p.expand, self.constant(np.array(number, dtype)), shape)

    def live_tape(self, outputs: list[int], writes: dict[int, int], is_step: bool) -> FlatTape:
        """The tape of the inputs and of whatever the guards, outputs and writes depend on."""
        live = self._live([*outputs, *writes.values()])
        order = _reads_before_writes(self.rows, batch_scalars(self.rows, live, is_step))
        if self.written:
            order = _input_writes_last(self.rows, order, outputs, writes)
        tape, renamed = FlatTape(), [0] * len(self.rows)
        for number in order:
            primitive, operands, param, shape, dtype, line = self.rows[number]
            if primitive is p.argument:
                renamed[number] = tape.add_input(shape, dtype)
            elif primitive is p.constant:
                renamed[number] = tape.add_constant(self.values[number])
            else:
                sources = map(renamed.__getitem__, operands)
                renamed[number] = tape.append(primitive, sources, param, shape, dtype, line)
        tape.outputs = [renamed[row] for row in outputs]
        tape.writes = {position: renamed[row] for position, row in writes.items()}
        return tape

    def _live(self, roots: list[int]) -> list[int]:
        is_live = [False] * len(self.rows)
        for number in roots:
            is_live[number] = True
        for number in reversed(range(len(self.rows))):
            row = self.rows[number]
            if is_live[number] or row.primitive is p.argument or is_check(row.primitive, row.param):
                is_live[number] = True
                for operand in row.operands:
                    is_live[operand] = True
        return list(compress(count(), is_live))


def _reads_before_writes(rows: list[Row], order: list[int]) -> list[int]:
    """The order with slices and lookups moved up, so that they do not bar a write in place."""
    places = [0] * len(rows)
    first_write: dict[int, int] = {}  # its place, by the row that is written
    for place, number in enumerate(order):
        primitive, operands, _, _, _, _ = rows[number]
        if primitive is p.window:
            place = places[operands[0]]
        elif primitive in OVERWRITES:
            first_write.setdefault(operands[0], place)
        elif primitive is p.take and places[operands[1]] < first_write.get(operands[0], 0):
            place = first_write[operands[0]] - 1
        places[number] = place
    return sorted(order, key=places.__getitem__)


def _input_writes_last(
    rows: list[Row], order: list[int], outputs: list[int], writes: dict[int, int]
) -> list[int]:
    """The order with the writes to parts of inputs at its end, where they need no copy."""
    chains = {}
    for position, number in writes.items():
        chain = []
        while rows[number].primitive in (*OVERWRITES, p.reshape):
            chain.append(number)
            number = rows[number].operands[0]
        if chain and rows[number][:3] == (p.argument, (), position):
            chains[position] = chain
    if not chains:
        return order
    readers = Counter(each for number in order for each in rows[number].operands)
    readers.update((*outputs, *writes.values()))
    last = {
        each for chain in chains.values() for each in takewhile(lambda i: readers[i] == 1, chain)
    }
    return sorted(order, key=last.__contains__)
