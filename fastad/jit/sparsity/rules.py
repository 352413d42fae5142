"""For each family of primitives, which elements of its operands an element of its result reads.

Sources have a first axis for the steps of loops that are followed side by side, or of size one if
they all agree. An operand that depends on nothing has None. A rule may only err by too much.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from fastad.graph.primitives import basic as p
from fastad.graph.primitives import convolution, scans, solving, sparse
from fastad.graph.primitives.complexes import from_pairs, to_pairs
from fastad.graph.primitives.primitive import Family, Primitive
from fastad.graph.primitives.reference import numpy_index
from fastad.graph.tape import Row
from fastad.jit.sparsity.flow import Flow, Sources, nothing, stretched

Array = np.ndarray
# Of an operand, by its position, if that is known. An index has a last axis for all it may be.
Value = Callable[[int], Array | None]
Rule = Callable[[Flow, Row, list[Any], Value], Sources]


def _joined(flow: Flow, parts: list[Sources | None]) -> Sources:
    return reduce(flow.union, [part for part in parts if part is not None])


def _aligned(sources: Sources, ndim: int) -> Sources:
    """With the axes that broadcasting to `ndim` would add."""
    return sources[:, *[None] * (ndim + 1 - sources.ndim)]


def _steps(operands: list[Any]) -> int:
    return max(len(each) for each in operands if each is not None)


def _own(sources: Sources | None, shape: tuple[int, ...]) -> Sources:
    return nothing(shape) if sources is None else stretched(sources, shape).copy()


def dense(flow: Flow, row: Row, operands: list[Any], value: Value, kept: int = 0) -> Sources:
    """Each element reads all that share its place on the first `kept` axes."""
    parts = []
    for each in operands:
        if each is not None:
            merged = flow.merged(each, tuple(range(kept + 1, each.ndim)))
            parts.append(merged.reshape(merged.shape[: kept + 1] + (1,) * (len(row.shape) - kept)))
    return reduce(flow.union, parts)


def _elementwise(flow: Flow, row: Row, operands: list[Any], value: Value) -> Sources:
    return _joined(flow, [_aligned(each, len(row.shape)) for each in operands if each is not None])


def _reduction(flow: Flow, row: Row, operands: list[Any], value: Value) -> Sources:
    axes = tuple(axis + 1 for axis in row.param)
    return flow.merged(operands[0], axes).squeeze(axes)


def _view(flow: Flow, row: Row, operands: list[Any], value: Value) -> Sources:
    (source,) = operands
    if row.primitive is p.reshape:
        return source.reshape(len(source), *row.shape)
    if row.primitive is p.permute:
        return source.transpose(0, *(axis + 1 for axis in row.param))
    if row.primitive is p.window:
        return source[:, *numpy_index(row.param)]
    return _aligned(source, len(row.shape))


def _update(flow: Flow, row: Row, operands: list[Any], value: Value) -> Sources:
    base, part = operands
    result = _own(base, (_steps(operands), *row.shape))
    result[:, *numpy_index(row.param)] = 0 if part is None else part
    return result


def _assemble(flow: Flow, row: Row, operands: list[Any], value: Value) -> Sources:
    _, windows, disjoint = row.param
    result = nothing((_steps(operands), *row.shape))
    for piece, window in zip(operands, windows, strict=True):
        if piece is not None:
            part = result[:, *numpy_index(window)]
            part[...] = piece if disjoint else flow.union(part, piece)
    return result


def _along(index: Array, axis: int, ndim: int) -> Array:
    """The index of each step, along an axis of sources."""
    return index.reshape(len(index), *[1] * (axis - 1), index.shape[1], *[1] * (ndim - axis - 1))


def taken(table: Array, index: Array, axis: int) -> Array:
    if len(index) == 1:
        return table.take(index[0], axis, mode="clip")
    index = index.clip(0, table.shape[axis] - 1)
    return np.take_along_axis(table, _along(index, axis, table.ndim), axis)


def _places(shape: tuple[int, ...]) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def _take(flow: Flow, row: Row, operands: list[Any], value: Value) -> Sources:
    (table, by_index), axis = operands, row.param + 1
    if table is not None and by_index is None and (index := value(1)) is not None:
        found = taken(table, index.reshape(len(index), -1), axis)
        found = found.reshape(*found.shape[:axis], *index.shape[1:], *found.shape[axis + 1 :])
        return flow.merged(found, (axis + 1,)).squeeze(axis + 1)
    anywhere = None if table is None else flow.merged(table, (axis,))
    chosen = None if by_index is None else _along(by_index, axis, len(row.shape) + 1)
    return _joined(flow, [anywhere, chosen])


def _put(flow: Flow, row: Row, operands: list[Any], value: Value) -> Sources:
    (table, by_index, values), axis = operands, row.param + 1
    if row.primitive is p.put_add and values is None and by_index is None:
        return table
    if by_index is not None or (index := value(1)) is None:
        chosen = None if by_index is None else _along(by_index, axis, len(row.shape) + 1)
        anywhere = [flow.merged(each, (axis,)) for each in (chosen, values) if each is not None]
        return _joined(flow, [table, *anywhere])
    shape = (_steps([*operands, index]), *row.shape)
    places, width = taken(_places(shape), index.reshape(len(index), -1), axis), index.shape[2]
    values = values if values is None or width == 1 else values.repeat(width, axis)
    if row.primitive is p.put and table is not None and width == 1:
        table = _own(table, shape)
        table.reshape(-1)[places] = 0
    return _joined(flow, [table, None if values is None else flow.scattered(values, places, shape)])


def _product(flow: Flow, row: Row, operands: list[Any], value: Value) -> Sources:
    pairs = zip(operands, (-1, -2), strict=True)
    return _joined(flow, [flow.merged(each, (axis,)) for each, axis in pairs if each is not None])


def _scan(flow: Flow, row: Row, operands: list[Any], value: Value) -> Sources:
    result = flow.new((_steps(operands), *row.shape))
    steps = row.param.steps(result)
    flow.link(steps[1:], steps[:-1])
    for each in operands:
        if each is not None:  # a recurrence has no link before its first term
            own = row.param.steps(each)
            flow.link(steps[len(steps) - len(own) :], own)
    return result


def _by_matrix(flow: Flow, row: Row, operands: list[Any], value: Value) -> Sources:
    """The matrices of a batch are apart."""
    ndim = next(each.ndim for each in operands if each is not None)
    return dense(flow, row, operands, value, kept=ndim - 3)


def _solve(flow: Flow, row: Row, operands: list[Any], value: Value) -> Sources:
    """The columns of the right side, which is the last operand, are apart too."""
    if all(each is None for each in operands[:-1]):
        return flow.merged(operands[-1], (-2,))
    return _by_matrix(flow, row, operands, value)


def _convolution(flow: Flow, row: Row, operands: list[Any], value: Value) -> Sources:
    image, filters = operands
    if filters is not None:
        return dense(flow, row, operands, value)
    pixels = stretched(flow.merged(image, (-1,)), (*image.shape[:-1], 1))
    result = nothing((len(image), *row.shape[:-1], 1))
    for taps in np.ndindex(*(axis.taps for axis in row.param)):
        window = [axis.seen_by(tap) for axis, tap in zip(row.param, taps, strict=True)]
        seen = (..., *numpy_index(tuple(window))[:-1], slice(None))
        if row.primitive is convolution.convolve:
            result[...] = flow.union(result, pixels[seen])
        else:
            result[seen] = flow.union(result[seen], pixels)
    return result


def _layout(value: Value) -> sparse.Layout | None:
    return None if (packed := value(2)) is None else sparse.Layout.of(packed[0])


def _sparse_product(flow: Flow, row: Row, operands: list[Any], value: Value) -> Sources:
    if (layout := _layout(value)) is None:
        return dense(flow, row, operands, value)
    (values, factors, _), shape = operands, (_steps(operands), *row.shape)
    written, read = (layout.rows(), layout.indices)[:: -1 if row.param else 1]
    places = _places(shape).take(written, -2)
    terms = [] if values is None else [values[..., None]]
    terms += [] if factors is None else [factors.take(read, -2)]
    return _joined(flow, [flow.scattered(each, places, shape) for each in terms])


def _sampled_product(flow: Flow, row: Row, operands: list[Any], value: Value) -> Sources:
    if (layout := _layout(value)) is None:
        return dense(flow, row, operands, value)
    parts = [
        stretched(flow.merged(each, (-1,))[..., 0], each.shape[:-1]).take(index, -1)
        for each, index in zip(operands, (layout.rows(), layout.indices), strict=False)
        if each is not None
    ]
    return reduce(flow.union, parts)


_BY_FAMILY: dict[Family, Rule] = {
    Family.ELEMENTWISE: _elementwise,
    Family.REDUCTION: _reduction,
    Family.VIEW: _view,
    Family.PRODUCT: _product,
}
_BY_PRIMITIVE: dict[Primitive, Rule] = {
    to_pairs: lambda flow, row, operands, value: operands[0][..., None],
    from_pairs: lambda flow, row, operands, value: flow.merged(operands[0], (-1,))[..., 0],
    p.update: _update,
    p.assemble: _assemble,
    p.take: _take,
    **dict.fromkeys([p.put, p.put_add], _put),
    **dict.fromkeys([scans.cumsum, scans.cumprod, scans.recurrence], _scan),
    **dict.fromkeys([solving.solve, solving.solve_triangular], _solve),
    **dict.fromkeys([solving.swap_rows, solving.square], _by_matrix),
    **dict.fromkeys([convolution.convolve, convolution.spread], _convolution),
    sparse.sparse_product: _sparse_product,
    sparse.sampled_product: _sampled_product,
}


def rule_of(primitive: Primitive) -> Rule:
    """A primitive that has no rule of its own is dense."""
    return _BY_PRIMITIVE.get(primitive) or _BY_FAMILY.get(primitive.family, dense)
