"""In a step of a backward pass, add a term that is zero but in a few places only in those.

The gradient of a lookup is such a term, which would otherwise cost a whole table in each step.
Leaving out `+ 0` can keep a -0 that would have become +0, so other loops are left alone.
"""

from typing import Any

from fastad.graph.loops import Body, excerpt, is_check, result
from fastad.graph.passes import patches
from fastad.graph.passes.loops.sums import addends_of, is_filled, readers_of
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Primitive, window_shape
from fastad.graph.tape import FlatTape, Row
from fastad.graph.tasks import Shape


def with_sparse_sums(tape: FlatTape) -> FlatTape:
    return _SparseSums(tape).rewritten()


class _SparseSums:
    """New rows are appended to `rows`. Each has a place, by which they are put in order again."""

    def __init__(self, tape: FlatTape) -> None:
        self.tape, self.rows = tape, tape.rows()
        self.readers = readers_of(self.rows, tape.outputs)
        self.places = list(range(len(self.rows)))
        self.absorbed: set[int] = set()  # additions within a larger sum

    def rewritten(self) -> FlatTape:
        rows, tape, sums = self.rows, self.tape, {}
        for number in reversed(range(len(rows))):
            if rows[number].shape and number not in self.absorbed and self._is_sum(number):
                sums[number] = self._terms(number)
        changed = [self._rewrite(number, terms) for number, terms in reversed(sums.items())]
        if not any(changed):
            return tape
        order = sorted(range(len(rows)), key=self.places.__getitem__)
        new = {number: at for at, number in enumerate(order)}
        ordered = [
            rows[number]._replace(operands=tuple(new[each] for each in rows[number].operands))
            for number in order
        ]
        checks = [at for at, row in enumerate(ordered) if is_check(row.primitive, row.param)]
        inputs, outputs = ([new[each] for each in ends] for ends in (tape.inputs, tape.outputs))
        return excerpt(ordered, tape.constants, inputs, outputs, checks)[0]

    def _is_sum(self, number: int) -> bool:
        """Whether a row adds floats without broadcasting any but zeros."""
        primitive, operands, _, shape, dtype, _ = self.rows[number]
        if primitive is not p.add or dtype.kind != "f":
            return False
        return all(self.rows[each].shape == shape or self._is_zero(each) for each in operands)

    def _is_zero(self, number: int) -> bool:
        if not is_filled(self.rows, number):
            return False
        row = self.rows[number]
        constant = self.rows[row.operands[0]] if row.operands else row
        return not self.tape.constants[constant.param].any()

    def _terms(self, root: int) -> list[int]:
        """What a row adds up, through the additions and reshapes that nothing else reads."""
        terms, pending = [], list(self.rows[root].operands)
        while pending:
            row = self.rows[number := pending.pop()]
            is_alone = len(self.readers[number]) == 1
            if is_alone and (row.primitive is p.reshape or self._is_sum(number)):
                self.absorbed.add(number)
                pending += row.operands
            else:
                terms.append(number)
        return sorted(terms)

    def _rewrite(self, root: int, terms: list[int]) -> bool:
        kept = [each for each in terms if not self._is_zero(each)]
        sparse = [each for each in kept if self._is_sparse(each) or self._is_inner_sum(each)]
        if not kept or (not sparse and kept == terms):
            return False
        self.model = model = self.rows[root]
        total, *others = [each for each in kept if each not in sparse] + sparse
        for term in others:
            total = self._extended(self._reshaped(total, self.rows[term].shape), term)
        self.rows[root] = model._replace(primitive=p.reshape, operands=(total,), param=model.shape)
        return True

    def _is_sparse(self, number: int) -> bool:
        primitive, operands, param, shape, _, _ = self.rows[number]
        if primitive is p.assemble:
            return patches.is_sparse(param[1], shape)
        return primitive is p.put_add and self._is_zero(operands[0])

    def _is_inner_sum(self, number: int) -> bool:
        """Whether a row is what an inner loop or a branch has added to zeros, for one reader."""
        row = self.rows[number]
        if row.primitive is not result or len(self.readers[number]) != 1:
            return False
        inner, at = self.rows[row.operands[0]], row.param
        body: Body = inner.param
        if at >= body.carries or not self._is_zero(inner.operands[1 + at]):
            return False
        rows, inputs, outputs = body.tape.rows(), body.tape.inputs, body.tape.outputs
        return bool(addends_of(rows, readers_of(rows, outputs), inputs[at], outputs[at]))

    def _extended(self, total: int, term: int) -> int:
        primitive, operands, param, shape, _, _ = self.rows[term]
        if self._is_inner_sum(term) and self.places[total] < operands[0]:
            inner = self.rows[operands[0]]  # which starts from the total instead
            starts = *inner.operands[: 1 + param], total, *inner.operands[2 + param :]
            self.rows[operands[0]] = inner._replace(operands=starts)
            return term
        if not self._is_sparse(term):
            return self._emit(p.add, (total, term), None, shape)
        if primitive is p.put_add:
            return self._emit(primitive, (total, *operands[1:]), param, shape, term)
        for piece, window in zip(operands, param[1], strict=True):
            old = self._emit(p.window, (total,), window, window_shape(window), term)
            new = self._emit(p.add, (old, piece), None, window_shape(window))
            total = self._emit(p.update, (total, new), window, shape)
        return total

    def _reshaped(self, number: int, shape: Shape) -> int:
        is_same = self.rows[number].shape == shape
        return number if is_same else self._emit(p.reshape, (number,), shape, shape)

    def _emit(
        self, primitive: Primitive, operands: tuple[int, ...], param: Any, shape: Shape, at: int = 0
    ) -> int:
        """A row that stands just after its last operand, and not before the place `at`."""
        self.rows.append(Row(primitive, operands, param, shape, *self.model[-2:]))
        self.places.append(max(at, *map(self.places.__getitem__, operands)))
        return len(self.rows) - 1
