"""Simplify a loop's body, and move out of it what need not be done step by step.

What reads only captured values is computed once. In a loop of a fixed length, dear rows that need
only slices are computed before it, and those that only feed sums and stacks after it, each for all
steps at once. A scalar `log` thus becomes a vector's, and a weight's gradient one product.
"""

import math
from dataclasses import replace
from typing import Any

from fastad.common.dtypes import INT64
from fastad.graph.loops import Body, ancestors, checks_in, excerpt, loop, result
from fastad.graph.passes.builder import Builder
from fastad.graph.passes.loops.prune import prune
from fastad.graph.passes.loops.selecting import add_selected, is_cheap_branch
from fastad.graph.passes.loops.steps_at_once import (
    FAMILIES,
    StepsAtOnce,
    before_rearranging,
    factors,
)
from fastad.graph.passes.loops.sums import addends_of, is_filled, readers_of
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Family
from fastad.graph.tape import Row

_SHORTEST = 8  # steps
_DEAR_COST, _VECTOR_BYTES = p.div.cost, 64
# Moving rows out may take this much more memory, or twice what is sliced and stacked anyway.
_SPARE_BYTES = 1 << 25


def add_loop(b: Builder, row: Row) -> list[int]:
    body, operands = _simplified(b, row.param, row.operands[1:])
    if is_cheap_branch(body):
        return add_selected(b, body, row.operands[0], operands)
    return _Hoisting(b, row, body, operands).add()


def _simplified(b: Builder, body: Body, operands: tuple[int, ...]) -> tuple[Body, list[int]]:
    """With captured numbers written into it, and no two inputs for one operand."""
    inner, distinct, inputs = Builder(b.rewrites, b.add_loop), dict[tuple[Any, int], int](), {}
    for at, (operand, kind) in enumerate(
        zip(operands, body.tape.types(body.tape.inputs), strict=True)
    ):
        role = at if at < body.carries else "slice" if at < body.carries + body.slices else "whole"
        if role == "whole" and operand in b.numbers:
            inputs[at] = inner.constant(b.values[operand])
        else:
            position = distinct.setdefault((role, operand), len(distinct))
            inputs[at] = inner.share(Row(p.argument, (), position, *kind, inner.line))
    renamed = inner.add_tape(body.tape, inputs)
    tape = prune(inner.live_tape([renamed[row] for row in body.tape.outputs], {}, is_step=True))
    slices = sum(role == "slice" for role, _ in distinct)
    return replace(body, tape=tape, slices=slices), [operand for _, operand in distinct]


def _bytes(row: Row) -> int:
    return math.prod(row.shape) * row.dtype.itemsize


class _Hoisting:
    def __init__(self, b: Builder, row: Row, body: Body, operands: list[int]) -> None:
        self.b, self.count, self.line, self.body = b, row.operands[0], row.line, body
        self.tape = tape = body.tape
        self.rows, self.checks = (rows := tape.rows()), checks_in(rows)
        self.operands = dict(zip(tape.inputs, operands, strict=True))
        self.carries, self.nexts = tape.inputs[: body.carries], tape.outputs[: body.carries]
        self.stacked = tape.outputs[body.carries :]
        self.readers = readers_of(rows, tape.outputs)
        self._classify()
        pairs = zip(self.carries, self.nexts, strict=True)
        self.sums = {
            carry: addends
            for carry, following in pairs
            if (addends := addends_of(rows, self.readers, carry, following))
        }
        self.early: set[int] = set()  # computed before the loop
        self.late: set[int] = set()  # and after it
        if b.numbers.get(self.count) == body.length >= _SHORTEST and not body.stops:
            self._choose()

    def _classify(self) -> None:
        """Find the rows that are the same in every step, and those that need no earlier step."""
        body, inputs = self.body, self.tape.inputs
        self.shared = set(inputs[body.carries + body.slices :])
        self.independent = set(inputs[body.carries :])
        for number, (primitive, operands, *_) in enumerate(self.rows):
            if primitive.family in (Family.GUARD, Family.LOOP) or primitive is p.argument:
                continue
            # A branch that is not taken must cost nothing.
            if self.shared.issuperset(operands) and (body.length > 1 or not operands):
                self.shared.add(number)
            elif primitive.family not in FAMILIES or not self.independent.issuperset(operands):
                continue
            self.independent.add(number)

    def _is_dear(self, number: int) -> bool:
        row = self.rows[number]
        if row.primitive is p.matmul:
            return len(row.shape) == 2 and row.operands[1] in self.shared
        return row.primitive.cost >= _DEAR_COST and _bytes(row) < _VECTOR_BYTES

    def _choose(self) -> None:
        rows, varying = self.rows, self.independent - self.shared
        early = {number for number in varying if self._is_dear(number) or number in self.stacked}
        nexts = zip(self.carries, self.nexts, strict=True)
        recurrences = [following for carry, following in nexts if carry not in self.sums]
        needed = ancestors(rows, (*recurrences, *self.checks))
        addends = {addend.row for each in self.sums.values() for addend in each}
        products = {before_rearranging(rows, number) for number in addends}
        movable: set[int | None] = {None}
        for number in reversed(range(len(rows))):
            is_free = number not in needed and number not in self.shared
            if is_free and rows[number].primitive.family in FAMILIES:
                movable |= {number} if movable.issuperset(self.readers[number]) else set()
        late: set[int] = set()
        for number in sorted(each for each in movable if each is not None):
            is_summed = number in products and factors(rows, rows[number])
            if is_summed or self._is_dear(number) or not late.isdisjoint(rows[number].operands):
                late.add(number)
        late &= ancestors(rows, (*addends, *self.stacked))
        early -= late
        outside, taps = self._needed_after(late)
        sliced = self.tape.inputs[self.body.carries :][: self.body.slices]
        usual = sum(_bytes(rows[number]) for number in (*sliced, *self.stacked))
        stored = sum(_bytes(rows[each]) for each in (early | taps) - {*sliced, *self.stacked})
        computed = (outside | ancestors(rows, early)) - self.shared - {*sliced}
        widest = max((_bytes(rows[number]) for number in computed), default=0)
        if max(stored, widest) <= max(_SPARE_BYTES // self.body.length, 2 * usual):
            self.early, self.late = early, late

    def _needed_after(self, late: set[int]) -> tuple[set[int], set[int]]:
        """The rows to compute outside for the `late` ones, and those that the loop must stack."""
        rows, outside, taps = self.rows, set(), set()
        pending = [number for number in self.stacked if number in late]
        for addend in (each for addends in self.sums.values() for each in addends):
            if addend.row in late:
                found = factors(rows, rows[number := before_rearranging(rows, addend.row)])
                pending += found[:2] if found else [number]
        while pending:
            row = rows[number := pending.pop()]
            is_view = row.primitive.family is Family.VIEW and row.primitive is not p.window
            if not (number in late or number in self.independent or is_view):
                taps.add(number)
            elif number not in outside:
                outside.add(number)
                pending += row.operands
        return outside, taps

    def add(self) -> list[int]:
        b, body, rows = self.b, self.body, self.rows
        after, taps = self._needed_after(self.late)
        nexts = dict(zip(self.carries, map(self._next, self.carries, self.nexts), strict=True))
        carries = [each for each in self.carries if nexts[each] != each or each not in self.sums]
        ready = self.early | self.shared | (self.operands.keys() - self.carries)
        stacks = sorted({*self.stacked} - ready - self.late | taps)
        outputs = [*map(nexts.__getitem__, carries), *stacks]
        ends = {number for number in ready if not is_filled(rows, number)}
        used = ancestors(rows, (*outputs, *self.checks), ends) & ends
        slices, captured = sorted(used - self.shared), sorted(used & self.shared)

        at_once = StepsAtOnce(b, rows, self.tape.constants, body.length, self.shared)
        at_once.outside.update((row, self.operands[row]) for row in ready & self.operands.keys())
        at_once.add(ancestors(rows, used | ready.intersection(self.stacked)))
        inputs = [*carries, *slices, *captured]
        tape, _ = excerpt(rows, self.tape.constants, inputs, outputs, self.checks)
        smaller = replace(body, tape=tape, carries=len(carries), slices=len(slices))
        operands = [self.operands[row] for row in carries]
        operands += map(at_once.outside.__getitem__, inputs[len(carries) :])
        steps = b.share(Row(loop, (self.count, *operands), smaller, (), INT64, self.line))
        results = [
            b.filled(0, *kind)
            if 0 in kind[0]
            else b.share(Row(result, (steps,), at, *kind, self.line))
            for at, kind in enumerate(smaller.result_types)
        ]

        finals = self.operands | dict(zip(carries, results, strict=False))
        at_once.outside.update(zip(stacks, results[len(carries) :], strict=True))
        at_once.add(after)
        for carry, addends in self.sums.items():
            for number, sign in addends:
                if number in self.late:
                    finals[carry] = b.apply(sign, finals[carry], at_once.summed(number))
        return [*map(finals.__getitem__, self.carries), *map(at_once.stacked, self.stacked), steps]

    def _next(self, carry: int, following: int) -> int:
        """The row of a carry's next value, without what is added after the loop."""
        addends = self.sums.get(carry, [])
        if self.late.isdisjoint(each.row for each in addends):
            return following
        total = carry
        for number, sign in addends:
            if number not in self.late:
                row = self.rows[following]._replace(primitive=sign, operands=(total, number))
                total = len(self.rows)
                self.rows.append(row)
        return total
