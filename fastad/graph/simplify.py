"""Fold constants, share equal rows, put rows in the form that kernels want, drop dead ones.

No rewrite here changes a NaN, an infinity or the sign of a zero.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from fastad.dtypes import FLOAT32, FLOAT64
from fastad.graph import primitives as p
from fastad.graph.primitive import Family, Primitive, Window
from fastad.graph.reference import LONG_SUM, POWER_SHORTCUTS
from fastad.graph.tape import NOWHERE, Row, Tape
from fastad.graph.tasks import Shape
from fastad.graph.windows import nested, window_shape, window_size

# Folding may create a constant of this many elements, or one no larger than an operand.
_FOLDED_SIZE = 4096
_COMMUTATIVE, _SIGNED = (p.add, p.mul), (p.add, p.sub, p.mul)
# Windows are written one by one if there are at most this many, and they cover at most this share.
_SPARSE_WINDOWS, _SPARSE_SHARE = 16, 1 / 8


def simplify(tape: Tape) -> Tape:
    simplifier = _Simplifier()
    renamed: list[int] = []
    with np.errstate(all="ignore"):
        for primitive, operands, param, shape, dtype, simplifier.line in tape.rows():
            if primitive is p.constant:
                renamed.append(simplifier.constant(tape.constants[param]))
            else:
                operands = tuple([renamed[operand] for operand in operands])
                renamed.append(simplifier.emit(primitive, operands, param, shape, dtype))
    writes = {position: renamed[row] for position, row in tape.writes.items()}
    return simplifier.live_tape([renamed[row] for row in tape.outputs], writes)


def _is_sparse(windows: tuple[Window, ...], shape: Shape) -> bool:
    most = _SPARSE_SHARE * math.prod(shape)
    return len(windows) <= _SPARSE_WINDOWS and sum(map(window_size, windows)) <= most


class _Simplifier:
    """Takes rows in order. Each is rewritten in terms of rows that are already simple."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self.values: dict[int, np.ndarray] = {}
        self.known: dict[tuple[Any, ...], int] = {}
        self.signed_zeros: dict[int, tuple[Window, ...]] = {}  # rows with no -0 outside these
        self.line = NOWHERE

    def live_tape(self, outputs: list[int], writes: dict[int, int]) -> Tape:
        live = {*outputs, *writes.values()}
        for number in reversed(range(len(self.rows))):
            row = self.rows[number]
            if number in live or row.primitive is p.guard or row.primitive is p.argument:
                live.add(number)
                live.update(row.operands)
        # A slice follows its operand at once, or it could keep that from being written in place.
        places: dict[int, int] = {}
        for number in sorted(live):
            row = self.rows[number]
            places[number] = places[row.operands[0]] if row.primitive is p.window else number
        tape, renamed = Tape(), {}
        for number in sorted(places, key=places.__getitem__):
            primitive, operands, param, shape, dtype, line = self.rows[number]
            if primitive is p.argument:
                renamed[number] = tape.add_input(shape, dtype)
            elif primitive is p.constant:
                renamed[number] = tape.add_constant(self.values[number])
            else:
                operands = tuple([renamed[operand] for operand in operands])
                renamed[number] = tape.append(primitive, operands, param, shape, dtype, line)
        tape.outputs = [renamed[row] for row in outputs]
        tape.writes = {position: renamed[row] for position, row in writes.items()}
        return tape

    def constant(self, value: np.ndarray) -> int:
        number = self.share(p.constant, (), value.tobytes(), value.shape, value.dtype)
        self.values[number] = value
        return number

    def share(
        self, primitive: Primitive, operands: tuple[int, ...], param: Any, shape: Shape, dtype: Any
    ) -> int:
        number = self.known.setdefault((primitive, operands, param, shape, dtype), len(self.rows))
        if number == len(self.rows):
            self.rows.append(Row(primitive, operands, param, shape, dtype, self.line))
        return number

    def emit(
        self, primitive: Primitive, operands: tuple[int, ...], param: Any, shape: Shape, dtype: Any
    ) -> int:
        row = Row(primitive, operands, param, shape, dtype, self.line)
        rewritten = None
        if primitive is p.guard:
            rewritten = operands[0] if operands[0] == operands[1] else None
        elif primitive is not p.argument:
            rewritten = self.fold(row)
            if rewritten is None:
                rewritten = _REWRITES[primitive.family](self, row)
        if rewritten is not None:
            return rewritten
        if primitive in _COMMUTATIVE and operands[0] > operands[1]:
            operands = operands[::-1]
        return self.share(primitive, operands, param, shape, dtype)

    def apply(self, primitive: Primitive, *operands: int) -> int:
        """An elementwise row whose operands and result have one dtype."""
        rows = [self.rows[operand] for operand in operands]
        shapes = {row.shape for row in rows}
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        return self.emit(primitive, operands, None, shape, rows[0].dtype)

    def view(self, primitive: Primitive, operand: int, shape: Shape) -> int:
        return self.emit(primitive, (operand,), shape, shape, self.rows[operand].dtype)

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

    def fold(self, row: Row) -> int | None:
        if 0 in row.shape:
            return self.constant(np.zeros(row.shape, row.dtype))
        for operand in row.operands:
            if operand not in self.values:
                return None
        values = [self.values[operand] for operand in row.operands]
        limit = 1 if row.primitive is p.expand else _FOLDED_SIZE
        if math.prod(row.shape) > max(limit, sum(value.size for value in values)):
            return None
        params = () if row.param is None else (row.param,)
        return self.constant(np.asarray(row.primitive.compute(*values, *params)))

    def elementwise(self, row: Row) -> int | None:
        primitive, operands, param, shape, dtype, _ = row
        if shape and (inner := self.unexpanded(operands)) != operands:
            # Compute on the distinct elements, and repeat the results.
            small = np.broadcast_shapes(*(self.rows[operand].shape for operand in inner))
            return self.view(p.expand, self.emit(primitive, inner, param, small, dtype), shape)
        first = self.rows[operands[0]]
        if primitive is p.neg and first.primitive is p.neg:
            return first.operands[0]
        if primitive in _SIGNED and (unsigned := self.without_negation(row)) is not None:
            return unsigned
        if primitive is p.add and first.primitive in (p.permute, p.reshape):
            # Add before moving axes, so that a sum of transposed products is still a sum of them.
            second = self.rows[operands[1]]
            if (first.primitive, first.param) == (second.primitive, second.param):
                (a,), (b,) = first.operands, second.operands
                if self.rows[a].shape == self.rows[b].shape and self.rows[a].shape:
                    total = self.apply(p.add, a, b)
                    return self.emit(first.primitive, (total,), first.param, shape, dtype)
        if primitive is p.add and (patched := self.sparse_sum(row)) is not None:
            return patched
        simpler = self.beside_number(row) if dtype.kind == "f" and len(operands) > 1 else None
        return None if simpler is None else self.view(p.expand, simpler, shape)

    def without_negation(self, row: Row) -> int | None:
        """Move a negation outwards, until a sum turns it into a difference for free."""
        primitive, (a, b) = row.primitive, row.operands
        if self.rows[a].primitive is p.neg and primitive in _COMMUTATIVE:
            a, b = b, a
        if self.rows[b].primitive is not p.neg:
            return None
        (positive,) = self.rows[b].operands
        if primitive is p.mul:
            return self.apply(p.neg, self.apply(p.mul, a, positive))
        return self.apply(p.sub if primitive is p.add else p.add, a, positive)

    def sparse_sum(self, row: Row) -> int | None:
        """Add a few small pieces where they lie, as the gradient of each `y[i] = y[i - 1]` does.

        The zeros around the pieces would turn -0 into +0. So the first sum of a chain is made in
        full, and later ones add zero only where a -0 may have appeared since.
        """
        dense, sparse = sorted(row.operands, key=lambda i: self.rows[i].primitive is p.assemble)
        placed = self.rows[sparse]
        if placed.primitive is not p.assemble or placed.shape != self.rows[dense].shape:
            return None
        _, windows, disjoint = placed.param
        if not disjoint or not _is_sparse(windows, row.shape):
            return None
        if dense in self.signed_zeros:
            zero = self.filled(0, (), row.dtype)
            additions = [(at, zero) for at in self.signed_zeros[dense] if at not in windows]
            additions += zip(windows, placed.operands, strict=True)
            sums = [
                (self.apply(p.add, self.window(dense, at), piece), at) for at, piece in additions
            ]
            for value, window in sums:
                dense = self.update(dense, value, window)
        else:
            dense = self.share(p.add, (dense, sparse), None, row.shape, row.dtype)
        self.signed_zeros[dense] = windows
        return dense

    def unexpanded(self, operands: tuple[int, ...]) -> tuple[int, ...]:
        rows = self.rows
        return tuple(
            [rows[i].operands[0] if rows[i].primitive is p.expand else i for i in operands]
        )

    def number(self, operand: int) -> float | None:
        value = self.values.get(operand)
        return float(value.item()) if value is not None and value.size == 1 else None

    def beside_number(self, row: Row) -> int | None:
        """A simpler form of a floating-point row that has a constant number for an operand."""
        primitive, (a, b, *_), dtype = row.primitive, row.operands, row.dtype
        if (first := self.number(a)) is not None:
            if primitive is p.where:
                return row.operands[1 if first else 2]
            if primitive is p.zero_wins and first != 0:
                return self.apply(p.mul, a, b)
            if primitive in _COMMUTATIVE:
                a, b = b, a
        if (number := self.number(b)) is None:
            return None
        if primitive in (p.mul, p.div) and abs(number) == 1:
            return a if number == 1 else self.apply(p.neg, a)
        if primitive is p.div and abs(math.frexp(number)[0]) == 0.5 and 1e-30 < abs(number) < 1e30:
            return self.apply(p.mul, a, self.constant(np.array(1 / number, dtype)))
        if primitive is p.zero_wins and math.isfinite(number):
            return self.apply(p.mul, a, b)
        if primitive is p.power and (shortcut := POWER_SHORTCUTS.get(number)):
            operations = (partial(self.apply, each) for each in (p.mul, p.div, p.sqrt))
            return shortcut(a, *operations, self.constant(np.ones((), dtype)))
        return None

    def reduction(self, row: Row) -> int | None:
        primitive, (operand,), axes, shape, dtype, _ = row
        count = math.prod(self.rows[operand].shape[axis] for axis in axes)
        if count == 1:
            alone = self.view(p.reshape, operand, shape)
            # A sum starts from +0, so it is never -0.
            return (
                self.apply(p.add, alone, self.filled(0, (), dtype))
                if primitive is p.total
                else alone
            )
        if count == 0:
            return self.filled(0, shape, dtype)
        if primitive is p.total and dtype == FLOAT32 and count > LONG_SUM:
            wide = self.emit(p.total, (self.cast(operand, FLOAT64),), axes, shape, FLOAT64)
            return self.cast(wide, FLOAT32)
        return None

    def any_view(self, row: Row) -> int | None:
        primitive, (operand,), param, shape, _, _ = row
        source = self.rows[operand]
        if primitive is p.permute:
            if source.primitive is p.permute:
                order = tuple([source.param[axis] for axis in param])
                return self.emit(p.permute, source.operands, order, shape, row.dtype)
            moved = [axis for axis in param if source.shape[axis] > 1]
            if moved == sorted(moved):
                return self.view(p.reshape, operand, shape)
        elif primitive is p.window:
            if all(part == range(size) for part, size in zip(param, source.shape, strict=True)):
                return operand
        elif shape == source.shape:
            return operand
        elif primitive is source.primitive:
            return self.view(primitive, source.operands[0], shape)
        elif primitive is p.expand and math.prod(shape) == math.prod(source.shape):
            return self.view(p.reshape, operand, shape)
        if source.primitive is p.expand and math.prod(self.rows[source.operands[0]].shape) == 1:
            return self.view(p.expand, self.view(p.reshape, source.operands[0], ()), shape)
        return None

    def placement(self, row: Row) -> int | None:
        primitive, operands, param, shape, dtype, _ = row
        if primitive is p.update:
            return self.any_update(row)
        kept = [i for i, operand in enumerate(operands) if 0 not in self.rows[operand].shape]
        if len(kept) == len(operands):
            return None
        if not kept:
            return self.filled(0, shape, dtype)
        param = (shape, tuple(param[1][i] for i in kept), param[2])
        return self.emit(primitive, tuple(operands[i] for i in kept), param, shape, dtype)

    def any_update(self, row: Row) -> int:
        (base, value), window = row.operands, row.param
        stored = self.rows[value]
        if 0 in stored.shape:
            return base
        if window == tuple(map(range, row.shape)):
            return value
        if stored.primitive is p.update and stored.operands[0] == self.window(base, window):
            # `y[i][j] = x` writes one element, not all of `y[i]`.
            return self.update(base, stored.operands[1], nested(window, stored.param))
        number = self.share(p.update, row.operands, window, row.shape, row.dtype)
        if base in self.signed_zeros:
            windows = tuple(dict.fromkeys([*self.signed_zeros[base], window]))
            if _is_sparse(windows, row.shape):
                self.signed_zeros[number] = windows
        return number

    def index(self, row: Row) -> int | None:
        nothing_to_put = len(row.operands) == 3 and 0 in self.rows[row.operands[1]].shape
        return row.operands[0] if nothing_to_put else None

    def product(self, row: Row) -> int | None:
        """A product with a vector is bound by memory, so it gains more from fusion than tiles."""
        left, right = row.operands
        *batch, m, n = row.shape
        k = self.rows[left].shape[-1]
        if min(m, n, k) > 1 and row.dtype.kind == "f":
            return None
        columns = self.view(p.reshape, left, (*batch, m, k, 1))
        terms = self.apply(p.mul, columns, self.view(p.reshape, right, (*batch, 1, k, n)))
        return self.emit(p.total, (terms,), (len(batch) + 1,), row.shape, row.dtype)


_REWRITES = {
    Family.ELEMENTWISE: _Simplifier.elementwise,
    Family.REDUCTION: _Simplifier.reduction,
    Family.VIEW: _Simplifier.any_view,
    Family.PLACEMENT: _Simplifier.placement,
    Family.INDEX: _Simplifier.index,
    Family.PRODUCT: _Simplifier.product,
}
