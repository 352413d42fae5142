"""Which elements a datum of exactly zero holds constant, as it does `sqrt(D * t)` at `t = 0`.

Such an element has no derivative to pass on, however steep the function is there. `marks` finds
the few nodes at which that may matter from the graph alone, so that no others pay for it.
"""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from fastad.common.dtypes import FLOAT32
from fastad.core.access import dtype_of
from fastad.core.apply import cast
from fastad.core.devices import transfer
from fastad.core.node import Joint, Node
from fastad.core.read import may_happen
from fastad.core.tensor import Tensor, wrap
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.complexes import TWINS, WAYS_BACK, with_part
from fastad.graph.primitives.primitive import RESULT_SLOT, Family, window_shape
from fastad.graph.primitives.scans import cumsum
from fastad.graph.tasks import Shape

# What may be true of some of a node's elements.
HELD = 1  # a zero datum holds it constant
HELD_AT_ZERO = 2
INFINITE = 4  # a zero datum has made it infinite
STEEP = 8  # it comes from a function with an infinite slope, by way of no product or routine
_ANY_HELD = HELD | HELD_AT_ZERO

# A root has a finite value where its slope is infinite, and a pole has not.
_ROOTS = {p.sqrt, p.power, p.asin, p.acos, p.acosh, p.hypot, TWINS[p.sqrt], TWINS[p.power]}
_POLES = {p.div, p.log, p.log2, p.log10}
# The saved value that is zero there.
_STEEP_AT_ZERO = {p.sqrt: RESULT_SLOT, p.div: 1, p.power: 0, p.log: 0, p.log2: 0, p.log10: 0}
_FEW_HELD = 32  # roots and poles, whose protection is too cheap to risk another recording for
# These are flat at one infinity, or at both.
_BOUNDED = {p.tanh, p.sigmoid, p.atan, p.erf, p.erfc}
SATURATING = _BOUNDED | {p.exp, p.exp2, p.expm1, p.softplus, p.erfcx}
# The operands whose zero decides the result.
_ABSORBING = {p.mul: (0, 1), p.zero_wins: (0, 1), p.div: (0, 1), p.power: (0,), p.matmul: (0, 1)}
_ABSORBING |= {TWINS[p.mul]: (0, 1), TWINS[p.div]: (0,), TWINS[p.power]: (0,)}
_ROOTS_AND_POLES = _ROOTS | _POLES
_SOURCES = _ROOTS_AND_POLES | _ABSORBING.keys()
_PLACING = (p.assemble, p.update)
_FOLLOWED = {Family.ELEMENTWISE, Family.VIEW, Family.REDUCTION, Family.PLACEMENT, Family.INDEX}


def marks(nodes: Sequence[Node]) -> dict[Node | None, int]:
    """Of the nodes, given oldest first, each that has any or reads one that has.

    None matters unless some node is steep or may divide by zero.
    """
    found: dict[Node | None, int] = {}
    risky = [n for n in nodes if n.primitive in _ROOTS_AND_POLES and _may_be_infinite(n)]
    if not risky:
        return found
    for node in nodes:
        inherited = 0
        for edge in node.edges if found else ():
            inherited |= found.get(edge, 0)
        if inherited or node.primitive in _SOURCES:
            mark = _mark(node, inherited, found)
            if node.dtype.kind == "c":  # a complex infinity has no sign to saturate at
                mark &= HELD
            if mark or inherited:
                found[node] = mark
    # The graph alone holds every step of a simulation that starts from data.
    held = [node for node in risky if found.get(node, 0) & ~STEEP]
    if len(held) > _FEW_HELD and not _may_meet_zero(held):
        return {node: mark & STEEP for node, mark in found.items()}
    return found


def _may_meet_zero(nodes: list[Node]) -> bool:
    """Whether any root or pole is where its slope is infinite. A tape has one guard for all."""
    zeros: dict[Any, Tensor] = {}  # by kind, so that each test fuses with the loop that feeds it
    for node in nodes:
        slot = _STEEP_AT_ZERO.get(node.primitive)
        if slot is None or not isinstance(value := _saved(node, slot), Tensor):
            return True
        # A slope divides by the square of a denominator.
        is_zero = value.abs() < float(np.finfo(dtype_of(value)).tiny) ** 0.5
        kind = value.shape, value.device
        zeros[kind] = zeros[kind] | is_zero if kind in zeros else is_zero
    return may_happen(reduce(or_, (each.any() for each in zeros.values())))


def _may_be_infinite(node: Node) -> bool:
    return is_steep(node) or (node.primitive is p.div and _may_be_zero(node, 1))


def _mark(node: Node, mark: int, found: dict[Node | None, int]) -> int:
    primitive, edges = node.primitive, node.edges
    if primitive in WAYS_BACK or primitive is with_part:
        return 0
    if primitive is p.matmul:
        return HELD if _may_be_zero(node, 0) or _may_be_zero(node, 1) else 0
    if isinstance(node, Joint) or (primitive.family not in _FOLLOWED and primitive is not cumsum):
        return 0
    if primitive in _ABSORBING:
        if _may_be_zero(node, 0) or (primitive is not p.power and _may_be_zero(node, 1)):
            mark |= INFINITE if primitive is p.div and edges[1] is None else _ANY_HELD
    elif mark & HELD and primitive not in _PLACING:
        has_free = any(edge and not found.get(edge, 0) & HELD for edge in edges)
        if has_free or primitive in (p.put, p.put_add, transfer):
            mark &= ~_ANY_HELD
    if primitive in SATURATING:
        return mark & ~(HELD_AT_ZERO | INFINITE * (primitive in _BOUNDED))
    if is_steep(node):
        return mark | STEEP | (INFINITE if mark & HELD and is_steep_while_held(node, found) else 0)
    return mark


def _may_be_zero(node: Node, position: int) -> bool:
    """Whether an operand is a datum that may have a zero."""
    if node.edges[position] is not None or not node.saved:
        return False
    return isinstance(saved := node.saved.get(position), tuple) or saved == 0


def is_steep(node: Node) -> bool:
    if (primitive := node.primitive) is p.power:
        exponent = (node.saved or {}).get(1)
        is_smooth = isinstance(exponent, (int, float)) and exponent >= 1
        return node.edges[0] is not None and not is_smooth
    return primitive in _ROOTS or (primitive in _POLES and node.edges[-1] is not None)


def is_steep_while_held(node: Node, found: dict[Node | None, int]) -> bool:
    """Of a steep node. A pole only counts if it is met head on, which spares every softmax."""
    if node.primitive in _POLES:
        return bool(found.get(node.edges[-1], 0) & HELD_AT_ZERO)
    return any(found.get(edge, 0) & HELD for edge in node.edges)


class Motion:
    """For each node, a tensor that is zero just where it is held, and broadcasts to its shape."""

    def __init__(self, marks: dict[Node | None, int]) -> None:
        self._marks = marks
        self._known: dict[Node, Tensor] = {}

    def of(self, node: Node, like: Tensor) -> Tensor:
        pending = [node]
        while pending:
            edges = () if pending[-1].primitive is p.matmul else pending[-1].edges
            held = [edge for edge in edges if edge and self._marks.get(edge, 0) & HELD]
            if missing := [edge for edge in held if edge not in self._known]:
                pending += missing
            elif (ready := pending.pop()) not in self._known:
                self._known[ready] = self._from_operands(ready, like)
        return self._known[node]

    def _from_operands(self, node: Node, like: Tensor) -> Tensor:
        primitive, param = node.primitive, node.param
        still, moving = (like.new_full((), each, dtype=FLOAT32) for each in (0, 1))
        if primitive is p.matmul:  # only a whole row or column of zeros counts
            side = node.edges.index(None)
            datum = _saved(node, side)
            return moving if datum is None else _nonzero(datum).sum(-1 - side, True)
        operands = [self._known.get(edge, moving) if edge else still for edge in node.edges]
        if primitive.family is Family.ELEMENTWISE or primitive is p.clone:
            motion = reduce(p.maximum, operands)
            for position in _ABSORBING.get(primitive, ()):
                if (value := _saved(node, position)) is not None:
                    motion = p.minimum(motion, p.maximum(operands[position], _nonzero(value)))
            return motion
        if primitive.family is Family.REDUCTION:
            padding = (None,) * (len(node.shape) + len(param) - operands[0].ndim)
            return p.total(operands[0][padding], param=param)
        spread = [each.expand(shape) for each, shape in zip(operands, _shapes(node), strict=False)]
        if primitive is p.take:
            index = _saved(node, 1)
            return moving if index is None else p.take(spread[0], index, param=param)
        return primitive(*spread, param=param)


def _saved(node: Node, slot: int) -> Any:
    """An operand without its history, or None if it is no longer known."""
    if not isinstance(saved := (node.saved or {}).get(slot), tuple):
        return saved
    return wrap(saved[0]) if saved[0].version == saved[1] else None


def _nonzero(value: Any) -> Any:
    return cast(p.ne(value, 0), FLOAT32) if isinstance(value, Tensor) else float(value != 0)


def _shapes(node: Node) -> list[Shape]:
    """Of the operands, some of which may be data with no node to ask."""
    if node.primitive is p.assemble:
        return list(map(window_shape, node.param[1]))
    if node.primitive is p.update:
        return [node.shape, window_shape(node.param)]
    return [edge.shape for edge in node.edges if edge]
