"""Fold constants, share equal rows, put rows in the form that kernels want, drop dead ones.

No rewrite here changes a NaN, an infinity or the sign of a zero.
"""

import math
from functools import partial

import numpy as np

from fastad.common.dtypes import FLOAT32, FLOAT64
from fastad.graph.passes import patches, tables
from fastad.graph.passes.builder import COMMUTATIVE, Builder, Rewrite
from fastad.graph.passes.loops.hoist import add_loop
from fastad.graph.passes.loops.prune import prune
from fastad.graph.passes.pairs.ports import all_real
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Family
from fastad.graph.primitives.reference import LONG_SUM, POWER_SHORTCUTS
from fastad.graph.tape import FlatTape, Row

# A sum moves up through at most this many views, since each takes a level of recursion.
_MOST_VIEWS = 4


def simplify(tape: FlatTape, widens_sums: bool = True, is_step: bool = False) -> FlatTape:
    """An equal tape with fewer and simpler rows, none of them complex.

    If it `widens_sums`, long float32 sums are taken in float64. A sum in a tree has no need.
    """
    rewrites = _BY_FAMILY if widens_sums else _BY_FAMILY | {Family.REDUCTION: _reduction}
    b = Builder(rewrites, add_loop)
    b.written = () if is_step else tape.writes
    with np.errstate(all="ignore"):
        renamed = b.add_tape(tape := prune(all_real(tape)), {})
    writes = {position: renamed[row] for position, row in tape.writes.items()}
    return prune(b.live_tape([renamed[row] for row in tape.outputs], writes, is_step))


def _elementwise(b: Builder, row: Row) -> int | None:
    for operand in row.operands:
        rewrite = _BY_OPERAND.get(b.rows[operand].primitive)
        if rewrite and (simpler := rewrite(b, row)) is not None:
            return simpler
    return None


def _before_expanding(b: Builder, row: Row) -> int:
    """Compute on the distinct elements, and repeat the results."""
    inner = [b.rows[i].operands[0] if b.rows[i].primitive is p.expand else i for i in row.operands]
    shape = np.broadcast_shapes(*(b.rows[operand].shape for operand in inner))
    distinct = b.emit(row.primitive, tuple(inner), row.param, shape, row.dtype)
    return b.view(p.expand, distinct, row.shape)


def _before_rearranging(b: Builder, row: Row) -> int | None:
    """Add before moving axes, so that a sum of transposed products is still a sum of products."""
    first, second = b.rows[row.operands[0]], b.rows[row.operands[-1]]
    are_alike = first.primitive is second.primitive and first.param == second.param
    if row.primitive is not p.add or not are_alike or _ends_many_views(b, first):
        return None
    (left,), (right,) = first.operands, second.operands
    if not b.rows[left].shape or b.rows[left].shape != b.rows[right].shape:
        return None
    total = b.apply(p.add, left, right)
    return b.emit(first.primitive, (total,), first.param, row.shape, row.dtype)


def _ends_many_views(b: Builder, view: Row) -> bool:
    for _ in range(_MOST_VIEWS):
        view = b.rows[view.operands[0]]
        if view.primitive not in (p.permute, p.reshape, p.expand):
            return False
    return True


def _without_negation(b: Builder, row: Row) -> int | None:
    """Move a negation outwards, until it cancels or a sum turns into a difference for it."""
    primitive, other, negative = row.primitive, row.operands[0], row.operands[-1]
    if b.rows[other].primitive is p.neg and primitive in COMMUTATIVE:
        other, negative = negative, other
    if b.rows[negative].primitive is not p.neg:
        return None
    (positive,) = b.rows[negative].operands
    if primitive is p.mul:
        return b.apply(p.neg, b.apply(p.mul, other, positive))
    if primitive in (p.add, p.sub):
        return b.apply(p.sub if primitive is p.add else p.add, other, positive)
    return positive if primitive is p.neg else None


def _beside_constant(b: Builder, row: Row) -> int | None:
    simpler = _beside_number(b, row) if row.dtype.kind == "f" and len(row.operands) > 1 else None
    return None if simpler is None else b.view(p.expand, simpler, row.shape)


def _beside_number(b: Builder, row: Row) -> int | None:
    primitive, (x, y), dtype = row.primitive, row.operands[:2], row.dtype
    if (first := b.numbers.get(x)) is not None:
        if primitive is p.where:
            return row.operands[1 if first else 2]
        if primitive is p.zero_wins and first != 0:
            return b.apply(p.mul, x, y)
        if primitive in COMMUTATIVE:
            x, y = y, x
    if (number := b.numbers.get(y)) is None:
        return None
    if primitive is p.add and number == 0 and math.copysign(1, number) > 0:
        return patches.plus_zero(b, row, x)
    if primitive in (p.mul, p.div) and abs(number) == 1:
        return x if number == 1 else b.apply(p.neg, x)
    if primitive is p.div and abs(math.frexp(number)[0]) == 0.5 and 1e-30 < abs(number) < 1e30:
        return b.apply(p.mul, x, b.constant(np.array(1 / number, dtype)))
    if primitive is p.zero_wins and 0 < number < math.inf:
        return b.apply(p.mul, x, y)
    if primitive is p.power and (shortcut := POWER_SHORTCUTS.get(number)):
        operations = (partial(b.apply, each) for each in (p.mul, p.div, p.sqrt))
        return shortcut(x, *operations, b.constant(np.ones((), dtype)))
    return None


def _reduction(b: Builder, row: Row) -> int | None:
    primitive, (operand,), axes, shape, dtype, _ = row
    count = math.prod(b.rows[operand].shape[axis] for axis in axes)
    if count == 1:
        alone = b.view(p.reshape, operand, shape)
        # A sum starts from +0, so it is never -0.
        return b.apply(p.add, alone, b.filled(0, (), dtype)) if primitive is p.total else alone
    if count == 0:
        return b.filled(0, shape, dtype)
    return None


def _wide_reduction(b: Builder, row: Row) -> int | None:
    primitive, (operand,), axes, shape, dtype, _ = row
    count = math.prod(b.rows[operand].shape[axis] for axis in axes)
    if primitive is p.total and dtype == FLOAT32 and count > LONG_SUM:
        return b.cast(b.emit(p.total, (b.cast(operand, FLOAT64),), axes, shape, FLOAT64), FLOAT32)
    return _reduction(b, row)


def _view(b: Builder, row: Row) -> int | None:
    primitive, (operand,), param, shape, dtype, _ = row
    source = b.rows[operand]
    if primitive is p.permute:
        if source.primitive is p.permute:
            order = tuple([source.param[axis] for axis in param])
            return b.emit(p.permute, source.operands, order, shape, dtype)
        moved = [axis for axis in param if source.shape[axis] > 1]
        if moved == sorted(moved):
            return b.view(p.reshape, operand, shape)
    elif primitive is p.window:
        if param == tuple(map(range, source.shape)):
            return operand
        if b.written and (found := tables.window(b, row)) is not None:
            return found
    elif shape == source.shape:
        return operand
    elif primitive is source.primitive:
        return b.view(primitive, source.operands[0], shape)
    elif primitive is p.expand and math.prod(shape) == math.prod(source.shape):
        return b.view(p.reshape, operand, shape)
    if source.primitive is p.expand and math.prod(b.rows[source.operands[0]].shape) == 1:
        return b.view(p.expand, b.view(p.reshape, source.operands[0], ()), shape)
    return None


def _placement(b: Builder, row: Row) -> int | None:
    primitive, operands, param, shape, dtype, _ = row
    if primitive is p.update:
        return tables.update(b, row) or patches.update(b, row)
    kept = [i for i, operand in enumerate(operands) if 0 not in b.rows[operand].shape]
    if len(operands) == 1 and param[2] and param[1][0] == tuple(map(range, shape)):
        return operands[0]
    if len(kept) == len(operands):
        return None
    if not kept:
        return b.filled(0, shape, dtype)
    param = (shape, tuple(param[1][i] for i in kept), param[2])
    return b.emit(primitive, tuple(operands[i] for i in kept), param, shape, dtype)


def _index(b: Builder, row: Row) -> int | None:
    if row.primitive in (p.put, p.put_add) and 0 in b.rows[row.operands[1]].shape:
        return row.operands[0]
    if row.primitive is p.take:
        return tables.take(b, row)
    return patches.put(b, row) if row.primitive is p.put else None


def _product(b: Builder, row: Row) -> int | None:
    """A sum of elementwise products, if a factor is a vector: that gains more from fusion."""
    left, right = row.operands
    *batch, m, n = row.shape
    k = b.rows[left].shape[-1]
    if min(m, n, k) > 1 and row.dtype.kind == "f":
        return None
    columns = b.view(p.reshape, left, (*batch, m, k, 1))
    terms = b.apply(p.mul, columns, b.view(p.reshape, right, (*batch, 1, k, n)))
    return b.emit(p.total, (terms,), (len(batch) + 1,), row.shape, row.dtype)


def _guard(b: Builder, row: Row) -> int | None:
    value, expected = row.operands
    return value if value == expected else None


_BY_FAMILY: dict[Family, Rewrite] = {
    Family.ELEMENTWISE: _elementwise,
    Family.REDUCTION: _wide_reduction,
    Family.VIEW: _view,
    Family.PLACEMENT: _placement,
    Family.INDEX: _index,
    Family.PRODUCT: _product,
    Family.ROUTINE: lambda b, row: None,
    Family.GUARD: _guard,
}

# The rewrite of an elementwise row that is worth trying if an operand has this primitive.
_BY_OPERAND: dict[object, Rewrite] = {
    p.expand: _before_expanding,
    p.permute: _before_rearranging,
    p.reshape: _before_rearranging,
    p.neg: _without_negation,
    p.constant: _beside_constant,
    p.assemble: patches.sparse_sum,
}
