"""How each family of primitives computes all the examples of `vmap` at once.

A rule takes batched operands, and gives a plain tensor with a leading axis for each level.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastad.core.batched import ExampleRead, Level, Levels, aligned, spread
from fastad.core.tensor import Tensor, constant
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Family, Primitive

Axis = Level | int  # a level, or an axis of one example
Groups = Sequence[Sequence[Axis]]

# Below this width a batch of products is far slower than one wide product, copies and all.
_NARROW = 8


def _elementwise(primitive: Primitive, operands: Any, param: Any, levels: Levels) -> Tensor:
    ndim = max(each.ndim for each in operands if isinstance(each, Tensor))
    lifted = [
        aligned(each, levels, ndim) if isinstance(each, Tensor) else each for each in operands
    ]
    return primitive(*lifted, param=param)


def _reduction(primitive: Primitive, operands: Any, param: Any, levels: Levels) -> Tensor:
    return primitive(spread(operands[0], levels), param=tuple(axis + len(levels) for axis in param))


def _routine(primitive: Primitive, operands: Any, param: Any, levels: Levels) -> Tensor:
    lifted = aligned if primitive.broadcasts else spread
    return primitive(*(lifted(each, levels) for each in operands), param=param)


def _placement(primitive: Primitive, operands: Any, param: Any, levels: Levels) -> Tensor:
    sizes = tuple(level.size for level in levels)
    every = tuple(map(range, sizes))
    if primitive is p.update:
        param = every + param
    elif primitive is p.assemble:
        shape, windows, disjoint = param
        param = sizes + shape, tuple(every + window for window in windows), disjoint
    return _routine(primitive, operands, param, levels)


def _size(axis: Axis, shape: Sequence[int]) -> int:
    return axis.size if isinstance(axis, Level) else shape[axis]


def _grouped(tensor: Tensor, groups: Groups) -> Tensor:
    """All examples, with each group of axes made one."""
    axes = [axis for group in groups for axis in group]
    levels = tuple(sorted((a for a in axes if isinstance(a, Level)), key=lambda a: a.serial))
    order = tuple(map([*levels, *range(tensor.ndim)].index, axes))
    shape = tuple(math.prod(_size(axis, tensor.shape) for axis in group) for group in groups)
    return p.reshape(p.permute(spread(tensor, levels), param=order), param=shape)


def _ungrouped(result: Tensor, groups: Groups, levels: Levels, shape: Sequence[int]) -> Tensor:
    """Undo `_grouped`, for examples of the given shape."""
    axes = [axis for group in groups for axis in group]
    result = p.reshape(result, param=tuple(_size(axis, shape) for axis in axes))
    order = tuple(map(axes.index, (*levels, *range(len(shape)))))
    is_in_order = order == tuple(range(len(order)))
    return result if is_in_order else p.clone(p.permute(result, param=order), param="C")


def _product(primitive: Primitive, operands: Any, param: Any, levels: Levels) -> Tensor:
    """Where the examples share one operand, the other's become more rows or columns."""
    left, right = operands
    *batch, m, n = shape = (*left.shape[:-1], right.shape[-1])
    tall = [each for each in levels if each not in right._storage.levels]
    wide = [each for each in levels if each not in left._storage.levels and n < _NARROW]
    tall = tall if m < _NARROW or not batch else []
    outer = [[axis] for axis in (*levels, *range(len(batch))) if axis not in (*tall, *wide)]
    rows, columns = len(batch), len(batch) + 1
    result = p.matmul(
        _grouped(left, [*outer, [*tall, rows], [columns]]),
        _grouped(right, [*outer, [rows], [*wide, columns]]),
    )
    return _ungrouped(result, [*outer, [*tall, rows], [*wide, columns]], levels, shape)


def _index(primitive: Primitive, operands: Any, param: Any, levels: Levels) -> Tensor:
    """Examples with their own positions lie end to end in one table, each at an offset."""
    if primitive is p.nonzero:
        raise ExampleRead("vmap: the number of true elements differs between examples; use where")
    table, index, *values = operands
    own = index._storage.levels
    apart = [level for level in own if values or level in table._storage.levels]
    positions = spread(index, own)
    if apart:
        sizes = [level.size if level in apart else 1 for level in own]
        offsets = np.arange(math.prod(sizes)).reshape(*sizes, 1) * table.shape[param]
        positions = positions + constant(offsets)
    before = [[axis] for axis in (*levels, *range(param)) if axis not in own]
    after = [[axis] for axis in range(param + 1, table.ndim)]
    in_table, in_rows = [*before, [*apart, param], *after], [*before, [*own, param], *after]
    result = primitive(
        _grouped(table, in_table),
        p.reshape(positions, param=(math.prod(positions.shape),)),
        *(_grouped(each, in_rows) for each in values),
        param=len(before),
    )
    if values:
        return _ungrouped(result, in_table, levels, table.shape)
    shape = (*table.shape[:param], *index.shape, *table.shape[param + 1 :])
    return _ungrouped(result, in_rows, levels, shape)


BATCH_RULES: dict[Family, Callable[[Primitive, Any, Any, Levels], Tensor]] = {
    Family.ELEMENTWISE: _elementwise,
    Family.REDUCTION: _reduction,
    Family.PLACEMENT: _placement,
    Family.INDEX: _index,
    Family.PRODUCT: _product,
    Family.ROUTINE: _routine,
}
