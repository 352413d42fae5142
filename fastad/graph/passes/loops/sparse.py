"""In a step of a backward pass, add a term that is zero but in a few places only in those.

The gradient of a lookup is such a term, which would otherwise cost a whole table in each step.
Leaving out `+ 0` can keep a -0 that would have become +0, so other loops are left alone.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from fastad.graph.loops import Body, result
from fastad.graph.passes.loops.editing import Editor
from fastad.graph.passes.loops.sums import addends_of, is_filled, readers_of
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import window_shape
from fastad.graph.tape import FlatTape, Row
from fastad.graph.tasks import Shape

_MOST_WINDOWS = 16


class _Part(NamedTuple):
    """Of a table: a window, or the places that the one row in `indices` names on an axis."""

    table: Shape
    param: Any
    indices: tuple[int, ...] = ()


def with_sparse_sums(tape: FlatTape) -> FlatTape:
    return _SparseSums(tape).run()


class _SparseSums(Editor):
    def __init__(self, tape: FlatTape) -> None:
        super().__init__(tape)
        for number, row in enumerate(tape.rows()):
            if row.primitive is p.assemble:
                self._split(number, row)
        self.readers = readers_of(self.rows, tape.outputs)
        self.absorbed: set[int] = set()  # additions within a larger sum

    def _split(self, number: int, row: Row) -> None:
        """Make a sum of the piece of an `assemble` that fills it, if it has one, and the rest."""
        shape, windows, _ = row.param
        if (whole := tuple(map(range, shape))) in windows and len(windows) > 1:
            at, pieces, self.line = windows.index(whole), row.operands, row.line
            param = shape, windows[:at] + windows[at + 1 :], False
            rest = self.emit(p.assemble, pieces[:at] + pieces[at + 1 :], param, shape)
            self.rows[number] = row._replace(
                primitive=p.add, operands=(pieces[at], rest), param=None
            )

    def run(self) -> FlatTape:
        for number, row in reversed(list(enumerate(self.rows))):
            if row.shape and number not in self.absorbed and self._is_sum(number):
                terms, self.line = self._terms(row.operands), row.line
                if any(self._is_zero(each) or self._is_sparse(each) for each in terms):
                    self.replace(number, self._sum(terms, row.shape))
        return self.edited()

    def _is_sum(self, number: int) -> bool:
        """Whether a row adds floats without broadcasting any but zeros."""
        primitive, operands, _, shape, dtype, _ = self.rows[number]
        if primitive is not p.add or dtype.kind != "f":
            return False
        varying = [each for each in operands if not self._is_zero(each)]
        return bool(varying) and all(self.rows[each].shape == shape for each in varying)

    def _is_zero(self, number: int) -> bool:
        if not is_filled(self.rows, number):
            return False
        row = self.rows[number]
        constant = self.rows[row.operands[0]] if row.operands else row
        return not self.constants[constant.param].any()

    def _is_alone(self, number: int) -> bool:
        return len(self.readers[number]) == 1

    def _is_sparse(self, number: int) -> bool:
        primitive, operands, param, shape, _, _ = self.rows[number]
        if primitive is p.assemble:
            sizes = [math.prod(window_shape(window)) for window in param[1]]
            return len(sizes) <= _MOST_WINDOWS and 2 * sum(sizes) <= math.prod(shape)
        return self._is_zero(operands[0]) if primitive is p.put_add else self._is_inner_sum(number)

    def _is_inner_sum(self, number: int) -> bool:
        """Whether a row is what an inner loop or a branch has added to zeros, for one reader."""
        row = self.rows[number]
        if row.primitive is not result or not self._is_alone(number):
            return False
        inner, at = self.rows[row.operands[0]], row.param
        body: Body = inner.param
        if at >= body.carries or not self._is_zero(inner.operands[1 + at]):
            return False
        rows, inputs, outputs = body.tape.rows(), body.tape.inputs, body.tape.outputs
        return bool(addends_of(rows, readers_of(rows, outputs), inputs[at], outputs[at]))

    def _terms(self, numbers: Iterable[int]) -> list[int]:
        """What some rows add up to, through the additions and reshapes that nothing else reads."""
        terms, pending = [], list(numbers)
        while pending:
            row = self.rows[number := pending.pop()]
            if self._is_alone(number) and (row.primitive is p.reshape or self._is_sum(number)):
                self.absorbed.add(number)
                pending += row.operands
            else:
                terms.append(number)
        return sorted(terms)

    def _sum(self, terms: list[int], shape: Shape) -> int:
        """The dense terms are added first, and then the others where they lie."""
        total, *others = sorted(
            [each for each in terms if not self._is_zero(each)] or terms[:1], key=self._is_sparse
        )
        if self._is_zero(total):
            return self.emit(p.expand, (self.reshaped(self._number(total), ()),), shape, shape)
        pieces: dict[_Part, list[int]] = defaultdict(list)
        for term in others:
            primitive, operands, param, table, _, _ = self.rows[term]
            if not self._is_sparse(term) or primitive is result:
                total = self._plus(self.reshaped(total, table), term)
                continue
            if primitive is p.put_add:
                pieces[_Part(table, param, operands[1:2])].append(operands[2])
            else:
                for piece, window in zip(operands, param[1], strict=True):
                    pieces[_Part(table, window)].append(piece)
            for piece in operands if not self._is_alone(term) else ():
                self.readers[piece].append(None)  # the term may live on, and so must its pieces
        written = self._written_part(total)
        for part in sorted(pieces, key=lambda part: part != written):
            total = self._plus_part(total, part, pieces[part])
        return self.reshaped(total, shape)

    def _number(self, filled: int) -> int:
        return (self.rows[filled].operands or (filled,))[0]

    def _plus(self, total: int, term: int) -> int:
        _, operands, at, shape, _, _ = self.rows[term]
        if not self._is_inner_sum(term) or self.places[total] >= operands[0]:
            return self.emit(p.add, (total, term), None, shape)
        inner = self.rows[operands[0]]  # which starts from the total instead
        starts = *inner.operands[: 1 + at], total, *inner.operands[2 + at :]
        self.rows[operands[0]] = inner._replace(operands=starts)
        return term

    def _written_part(self, total: int) -> _Part | None:
        """What a row overwrites, as the gradient of a write does with zeros."""
        primitive, operands, param, shape, _, _ = self.rows[total]
        if not self._is_alone(total) or primitive not in (p.put, p.update):
            return None
        return _Part(shape, param, operands[1:-1])

    def _plus_part(self, total: int, part: _Part, pieces: list[int]) -> int:
        table, param, index = part
        shape, terms = self.rows[pieces[0]].shape, self._terms(pieces)
        is_written = part == self._written_part(total)
        may_repeat = index and self.rows[index[0]].shape != (1,)
        if may_repeat or (index and not is_written and not any(map(self._is_sparse, terms))):
            operands = self.reshaped(total, table), *index, self._sum(terms, shape)
            return self.emit(p.put_add, operands, param, table)
        if is_written:
            base, *_, old = self.rows[total].operands
        else:
            base = self.reshaped(total, table)
            old = self.emit(p.take if index else p.window, (base, *index), param, shape)
        new = self._sum([old, *terms], shape)
        return self.emit(p.put if index else p.update, (base, *index, new), param, table)
