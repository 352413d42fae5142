"""The values of the indices on a tape, where they are the same for any value of the variables.

Each has a first axis for the steps of the loop that it is in, or of size one if they all agree.
"""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np

from fastad.common.dtypes import BOOL
from fastad.core.devices import on_host
from fastad.core.lines import users_line
from fastad.core.mode import mode
from fastad.graph.loops import Body, ancestors, loop, result
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import CALLBACK
from fastad.graph.tape import Row
from fastad.jit.recording.recorder import Recorder
from fastad.jit.recording.steps import RowCache

Array = np.ndarray


class Known(Protocol):
    def value(self, number: int) -> Array | None:
        """A row's value, if it is known."""

    def rely_on(self, number: int) -> None:
        """See that no replay has another value for a known row."""


def _evaluated(row: Row, operands: Iterable[Array]) -> Array:
    return mode.quietly(row.primitive.evaluate, operands, row.param)


def takes_every_step(rows: Any, constants: list[Array], row: Row) -> bool:
    count, body = rows[row.operands[0]], row.param
    return (
        not body.stops and count.primitive is p.constant and constants[count.param] == body.length
    )


class Recorded:
    """Of the tape that is being recorded. Nothing is known that comes from the rows `varying`."""

    def __init__(self, recorder: Recorder, varying: Iterable[int]) -> None:
        self._recorder, self._tape = recorder, recorder.rows.tape
        self.rows = RowCache(self._tape)
        self._values: dict[int, Array | None] = dict.fromkeys(varying)
        self._guarded: set[int] = set()

    def value(self, number: int) -> Array | None:
        pending = [number]
        while pending:
            if (top := pending.pop()) in self._values:
                continue
            row = self.rows[top]
            operands = () if row.primitive is result else row.operands
            missing = [each for each in operands if each not in self._values]
            if any(self._values.get(each, 0) is None for each in operands):
                self._values[top] = None
            elif missing:
                pending += top, *missing
            else:
                self._values[top] = self._computed(row)
        return None if (found := self._values[number]) is None else found[None]

    def _computed(self, row: Row) -> Array | None:
        if row.primitive is p.constant:
            return self._tape.constants[row.param]
        if row.primitive is p.argument:
            given = self._recorder.rows.inputs[row.param]
            first = given.array if given.before is None else given.before
            return on_host(self._recorder.arrays.contents.get(row.param, first))
        if row.primitive is result:
            return self._result(self.rows[row.operands[0]], row.param)
        if row.primitive is CALLBACK:
            return None
        return _evaluated(row, map(self._values.__getitem__, row.operands))  # type: ignore[arg-type]

    def _result(self, row: Row, position: int) -> Array | None:
        body: Body = row.param
        if not takes_every_step(self.rows, self._tape.constants, row):
            return None
        if (steps := InLoop(self, row, True).value(body.tape.outputs[position])) is None:
            return None
        if position < body.carries:
            return steps[-1, ...]
        return np.broadcast_to(steps, (body.length, *steps.shape[1:]))[:: -1 if body.reverse else 1]

    def rely_on(self, number: int) -> None:
        if number not in self._guarded and self.rows[number].primitive is not p.constant:
            self._guarded.add(number)
            expected = self._tape.add_constant(self._values[number])  # type: ignore[arg-type]
            self._tape.append(p.guard, (number, expected), None, (), BOOL, users_line())


class InLoop:
    """Of a body, for its steps in the order that they are taken.

    What differs between steps is known only if the loop `is_whole`: it takes all of them.
    """

    def __init__(self, outer: Known, row: Row, is_whole: bool) -> None:
        self._outer, self._operands, self._is_whole = outer, row.operands[1:], is_whole
        self._body: Body = row.param
        self.rows = self._body.tape.rows()
        self._values: dict[int, Array | None] = {}
        self._relied: set[int] = set()

    def _needed(self, number: int) -> tuple[list[int], list[int]]:
        """The positions of the inputs that a row depends on in any step, and all such rows."""
        body, roots = self._body, {number}
        while True:
            found = sorted(ancestors(self.rows, roots))
            inputs = [self.rows[at].param for at in found if self.rows[at].primitive is p.argument]
            nexts = {body.tape.outputs[at] for at in inputs if at < body.carries}
            if nexts <= roots:
                return inputs, found
            roots |= nexts

    def value(self, number: int) -> Array | None:
        if number not in self._values:
            self._values[number] = self._computed(number)
        return self._values[number]

    def _computed(self, number: int) -> Array | None:
        body, (positions, needed) = self._body, self._needed(number)
        varies = any(at < body.carries + body.slices for at in positions)
        if (varies and not self._is_whole) or any(self.rows[at].primitive is loop for at in needed):
            return None
        given = {}
        for at in positions:
            if (found := self._outer.value(self._operands[at])) is None or len(found) > 1:
                return None
            given[at] = found[0, ...]
        places = range(body.length)[:: -1 if body.reverse else 1] if varies else [0]
        return np.stack([self._step(needed, given, place)[number] for place in places])

    def _step(self, needed: list[int], given: dict[int, Array], place: int) -> dict[int, Array]:
        """The values in one step, after which `given` has the next carries."""
        body, values = self._body, dict[int, Array]()
        for number in needed:
            row = self.rows[number]
            if row.primitive is p.argument:
                is_sliced = 0 <= row.param - body.carries < body.slices
                values[number] = given[row.param][place, ...] if is_sliced else given[row.param]
            elif row.primitive is p.constant:
                values[number] = body.tape.constants[row.param]
            else:
                values[number] = _evaluated(row, map(values.__getitem__, row.operands))
        given.update({at: values[body.tape.outputs[at]] for at in given if at < body.carries})
        return values

    def rely_on(self, number: int) -> None:
        if number not in self._relied:
            self._relied.add(number)
            for at in self._needed(number)[0]:
                self._outer.rely_on(self._operands[at])


class InSteps:
    """Of some steps of a loop, which `chosen` picks from the values of all."""

    def __init__(self, whole: InLoop, chosen: Callable[[Array], Array]) -> None:
        self._whole, self._chosen, self.rely_on = whole, chosen, whole.rely_on

    def value(self, number: int) -> Array | None:
        found = self._whole.value(number)
        return found if found is None or len(found) == 1 else self._chosen(found)
