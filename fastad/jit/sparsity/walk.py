"""Follows sources through the rows of a tape, and through the steps of its loops."""

import math
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from operator import itemgetter
from typing import Any

import numpy as np

from fastad.graph.loops import Body, ancestors, loop, result
from fastad.graph.primitives.primitive import Family
from fastad.graph.tape import Row
from fastad.jit.sparsity.bounds import Bounds
from fastad.jit.sparsity.flow import Flow, Sources, nothing, stretched
from fastad.jit.sparsity.indices import InLoop, InSteps, Known, takes_every_step
from fastad.jit.sparsity.rules import rule_of
from fastad.jit.sparsity.sums import sums_in

# Steps are followed side by side if their values are this narrow, or have so few elements in all.
_NARROW, _FEW = 1 << 8, 1 << 11
_FREE = Family.LEAF, Family.VIEW


class Walk:
    """Over the rows of one tape, for a `batch` of steps side by side."""

    def __init__(
        self, flow: Flow, rows: Any, constants: list[np.ndarray], known: Known, batch: int = 1
    ) -> None:
        self.flow, self.known, self.batch = flow, known, batch
        self._rows, self._constants = rows, constants

    def run(self, given: dict[int, Any], outputs: Sequence[int], first: int = 0) -> list[Any]:
        """The sources of `outputs`, from those `given`. No row before the `first` has any."""
        needed = ancestors(self._rows, outputs, range(first)) - given.keys()
        order = sorted(number for number in needed if number >= first)
        last = {operand: number for number in order for operand in self._rows[number].operands}
        last.update(dict.fromkeys(outputs, -1))
        found = dict(given)
        for number in order:
            row = self._rows[number]
            operands = list(map(found.get, row.operands))
            if any(each is not None for each in operands) and 0 not in row.shape:
                found[number] = self._sources(row, operands)
            for operand in row.operands:
                if last[operand] == number:
                    found.pop(operand, None)
        return list(map(found.get, outputs))

    def _sources(self, row: Row, operands: list[Any]) -> Any:
        if row.primitive is loop:
            is_whole = takes_every_step(self._rows, self._constants, row)
            steps = _Steps(self, row, is_whole, operands[1:])
            return steps.every() if is_whole else steps.any_number()
        if row.primitive is result:
            return operands[0][row.param]
        sources = rule_of(row.primitive)(self.flow, row, operands, partial(self._value, row))
        return stretched(sources, (len(sources), *row.shape))

    def _value(self, row: Row, position: int) -> np.ndarray | None:
        number, is_index = row.operands[position], row.primitive.family is Family.INDEX
        if (value := self.known.value(number)) is not None:
            self.known.rely_on(number)
            return value[..., None] if is_index else value
        if not is_index:
            return None
        size = self._rows[row.operands[0]].shape[row.param]
        candidates = Bounds(self._rows, self.known).candidates(number, size)
        return None if candidates is None else candidates[None]


class _Steps:
    """One loop. Here sources have an axis for the outer batch, and then one for its own steps."""

    def __init__(self, outer: Walk, row: Row, is_whole: bool, inputs: list[Any]) -> None:
        self._flow, self._batch = outer.flow, outer.batch
        self._known = InLoop(outer.known, row, is_whole)
        self._body: Body = row.param
        carries, slices = self._body.carries, self._body.slices
        self._firsts = {
            at: self._filled(_one_step(each), self._body.tape.inputs[at], 1)
            for at, each in enumerate(inputs[:carries])
        }
        self._slices = inputs[carries:][:slices]
        self._captured = list(map(_one_step, inputs[carries + slices :]))

    def _filled(self, sources: Sources | None, row: int, steps: int) -> Sources:
        shape = self._batch, steps, *self._known.rows[row].shape
        return stretched(nothing(()) if sources is None else sources, shape)

    def _follow(
        self, carries: dict[int, Sources], slices: list[Any], steps: range, wanted: Sequence[int]
    ) -> dict[int, Sources]:
        """The sources of the `wanted` rows of the body, in some steps side by side."""
        tape, batch, count = self._body.tape, self._batch, len(steps)

        def flat(sources: Sources | None) -> Sources | None:
            if sources is None or sources.shape[:2] == (1, 1):
                return sources if sources is None else sources[0]
            shape = sources.shape[2:]
            return stretched(sources, (batch, count, *shape)).reshape(batch * count, *shape)

        def apart(sources: Sources | None, row: int) -> Sources:
            if sources is not None and len(sources) > 1:
                return sources.reshape(batch, count, *sources.shape[1:])
            return self._filled(sources, row, count)

        inputs = *map(carries.get, range(self._body.carries)), *slices, *self._captured
        known = InSteps(self._known, itemgetter(np.tile(steps, batch)))
        walk = Walk(self._flow, self._known.rows, tape.constants, known, batch * count)
        found = walk.run(dict(zip(tape.inputs, map(flat, inputs), strict=True)), wanted)
        return dict(zip(wanted, map(apart, found, wanted), strict=True))

    def _new_carries(self, positions: Iterable[int], steps: int) -> dict[int, Sources]:
        """For each of some steps. Only the first is linked yet."""
        carries = {}
        for at in positions:
            carries[at] = self._flow.new((self._batch, steps, *self._firsts[at].shape[2:]))
            self._flow.link(carries[at][:, :1], self._firsts[at])
        return carries

    def every(self) -> list[Sources]:
        """The results of a loop that takes all its steps."""
        body, order = self._body, slice(None, None, -1 if self._body.reverse else 1)
        slices = [None if each is None else each[:, order] for each in self._slices]
        large = [at for at, each in self._firsts.items() if not self._is_narrow(each[0].size)]
        sums = sums_in(body, self._known, large)
        wanted = [row for at, row in enumerate(body.tape.outputs) if at not in sums]
        wanted += [term.row for terms in sums.values() for term in terms]
        rows = map(self._known.rows.__getitem__, ancestors(self._known.rows, wanted))
        sizes = [math.prod(row.shape) for row in rows if row.primitive.family not in _FREE]
        if len(sums) == len(large) and self._is_narrow(max(sizes, default=0)):
            carries, stacks = self._side_by_side(slices, wanted, sums)
        else:
            carries, stacks = self._one_by_one(slices)
        return [carries[at][:, -1] for at in self._firsts] + [each[:, order] for each in stacks]

    def _is_narrow(self, size: int) -> bool:
        return size <= _NARROW or size * self._batch * self._body.length <= _FEW

    def _side_by_side(self, slices: list[Any], wanted: list[int], sums: dict[int, Any]) -> Any:
        """Each step gets new nodes for its carries, which are linked to the step before later."""
        body, outputs = self._body, self._body.tape.outputs
        starts = self._new_carries(self._firsts.keys() - sums.keys(), body.length)
        found = self._follow(starts, slices, range(body.length), wanted)
        for at, start in starts.items():
            self._flow.link(start[:, 1:], found[outputs[at]][:, :-1])
        carries = {at: found[outputs[at]] for at in starts}
        for at, terms in sums.items():
            parts = (self._added(found[row], places, at) for row, places in terms)
            carries[at] = self._filled(
                reduce(self._flow.union, parts, self._firsts[at]), outputs[at], 1
            )
        return carries, [found[row] for row in outputs[body.carries :]]

    def _added(self, sources: Sources, places: np.ndarray, carry: int) -> Sources:
        """What all the steps add to a carry, with one term."""
        first = self._firsts[carry]
        sources = self._flow.merged(sources, (1,)) if len(places) == 1 else sources
        starts = np.arange(self._batch).reshape(-1, *[1] * places.ndim) * first[0].size
        return self._flow.scattered(sources, starts + places, first.shape)

    def _one_by_one(self, slices: list[Any]) -> Any:
        body, outputs, carries, ys = self._body, self._body.tape.outputs, self._firsts, []
        for step in range(body.length):
            own = [None if each is None else each[:, step : step + 1] for each in slices]
            found = self._follow(carries, own, range(step, step + 1), outputs)
            carries = {at: found[outputs[at]] for at in carries}
            ys.append([found[row] for row in outputs[body.carries :]])
        return carries, [np.concatenate(each, 1) for each in zip(*ys, strict=True)]

    def any_number(self) -> list[Sources]:
        """The results after any number of steps, or for a branch, after one or none."""
        body, flow, outputs = self._body, self._flow, self._body.tape.outputs
        slices = [
            None if each is None else stretched(flow.merged(each, (1,)), each[:, :1].shape)
            for each in self._slices
        ]
        starts, lasts = (self._new_carries(self._firsts, 1) for _ in range(2))
        found = self._follow(starts, slices, range(1), outputs)
        for at in starts:
            flow.link(lasts[at], found[outputs[at]])
            if body.stops or body.length > 1:
                flow.link(starts[at], found[outputs[at]])
        stacks = [self._filled(found[row], row, body.length) for row in outputs[body.carries :]]
        return [each[:, 0] for each in lasts.values()] + stacks


def _one_step(sources: Sources | None) -> Sources | None:
    return None if sources is None else sources[:, None]
