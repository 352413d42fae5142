"""Keeps NaN out of a gradient where it would come from a value that has no effect on the result.

A value has none if it is dropped further on, or if a zero datum holds it constant. Its cotangent
or its tangent is then zero, and must stay so when it meets a slope that is not finite.

Other zeros must not: `sqrt(x) ** 2` has no slope of zero at zero. So on the way back to a steep
function, a second cotangent follows the first, and is zero just at the elements that were dropped.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from fastad.autograd import constancy
from fastad.autograd.constancy import HELD, INFINITE, STEEP
from fastad.autograd.cotangent import DROPPED, Cotangent
from fastad.autograd.modes import grad_mode
from fastad.core.node import Node
from fastad.core.tensor import Tensor, constant
from fastad.graph.primitives import basic as p
from fastad.graph.primitives import solving, spectral
from fastad.graph.primitives.primitive import RULE_PARAMETERS, Family, Piece, Rule, Window

_G = RULE_PARAMETERS.index("g")
_ELEMENTWISE = Family.ELEMENTWISE  # a member is slow to look up
_INDEXING = {p.take, p.put, p.update}
# These would pass on a NaN, so all that they can hide is a steep slope.
_CHOOSING = {p.relu, p.maximum, p.minimum, p.amax, p.amin, p.sign, p.floor, p.ceil, p.trunc, p.rint}
_BY_MATRIX = {
    solving.cholesky, solving.solve_triangular, solving.solve, solving.determinant, solving.lu,
    spectral.qr,
}  # fmt: skip


class Zeros:
    """For one backward pass over `nodes`, given oldest first. It need only see those `watched`."""

    def __init__(self, nodes: list[Node]) -> None:
        self._marks = constancy.marks(nodes)
        self._motion = constancy.Motion(self._marks)
        indexing = [node for node in nodes if node.primitive in _INDEXING]
        self.watched = self._dropping = _dropping(indexing) if indexing else set()
        self._uses: dict[Node, Cotangent] = defaultdict(Cotangent)
        if self._marks:
            urgent = {node for node, mark in self._marks.items() if mark & (STEEP | INFINITE)}
            complexes = [node for node in nodes if node in self._marks and node.dtype.kind == "c"]
            urgent |= {node for node in complexes if self._is_held_at_a_steep_slope(node)}
            readers = (node for node in self._marks if node and not urgent.isdisjoint(node.edges))
            self.watched = self._dropping.union(urgent, readers)

    def pull(
        self, node: Node, position: int, rule: Rule, values: list[Any], masked: int
    ) -> tuple[Any, int]:
        """The result of a rule, and the bits of `masked` for it."""
        primitive, edge, g = node.primitive, node.edges[position], values[_G]
        above = self._marks.get(edge, 0)
        drops = self._drops(node, position, values, above)
        used = self._used(node) if masked == DROPPED else None
        multiplies = primitive.family is _ELEMENTWISE and rule.saves and not primitive.selects
        if multiplies and (masked or drops):
            slope = _applied(rule, values, constant(np.ones((), node.dtype)))
            slope_wins = drops or (primitive is p.zero_wins and position == 1)
            part = _product(g, slope, masked, slope_wins)
            if used is not None and constancy.is_steep(node):
                part = p.where(used == 0, part, g * slope)
        else:
            part = rule.function(*rule.pick(values))
        if masked and primitive in _BY_MATRIX:
            part = _without_unused_matrices(part, g)
        if self._is_held_at_a_steep_slope(node):
            with grad_mode(False):
                is_held = self._motion.of(node, g) == 0
            part = p.where(is_held, 0, part)
        passed = masked | DROPPED * drops
        is_partial = passed == DROPPED or (not passed and isinstance(part, Piece))
        if edge and above & STEEP and is_partial and (used is not None or not masked):
            with grad_mode(False):
                used = g.new_ones(()).expand(node.shape) if used is None else used
                self._pass_on(node, edge, rule, values, used, drops)
        return part, passed

    def _drops(self, node: Node, position: int, values: list[Any], above: int) -> bool:
        """Whether the node may ignore some elements of an operand, in a way that can matter."""
        primitive = node.primitive
        if above & STEEP and primitive in _CHOOSING:
            return True
        if above & STEEP and primitive is p.mul:
            return node.edges[1 - position] is None and isinstance(values[1 - position], Tensor)
        if above & INFINITE and (primitive in constancy.SATURATING or primitive is p.div):
            return primitive is not p.div or position == 1
        return position == 0 and node in self._dropping

    def _is_held_at_a_steep_slope(self, node: Node) -> bool:
        if not self._marks.get(node, 0) & HELD:
            return False
        if node.primitive is p.zero_wins:  # as in `x * log(x)`, which is finite but for its slope
            return bool(self._marks.get(node.edges[1], 0) & INFINITE)
        return constancy.is_steep(node) and constancy.is_steep_while_held(node, self._marks)

    def _used(self, node: Node) -> Tensor | None:
        """What is zero at the node's dropped elements, if that is known."""
        if node not in self._uses:
            return None
        with grad_mode(False):
            return self._uses[node].total(node)

    def _pass_on(
        self, node: Node, edge: Node, rule: Rule, values: list[Any], used: Tensor, drops: bool
    ) -> None:
        if node.primitive.family is _ELEMENTWISE:
            if drops:
                used = p.where(_applied(rule, values, used.new_ones(used.shape)) == 0, 0, used)
            self._uses[edge].add(p.sum_to(used, edge.shape), 0)
        elif self._marks.get(node, 0) & STEEP:
            self._uses[edge].add(_applied(rule, values, used), 0)


def _applied(rule: Rule, values: list[Any], g: Tensor) -> Any:
    return rule.function(*rule.pick([*values[:_G], g, *values[_G + 1 :]]))


def _product(g: Tensor, slope: Tensor, g_wins: int, slope_wins: bool) -> Tensor:
    """A zero slope must win too, for forward mode, in which `g` is the tangent from above."""
    if g_wins and slope_wins:
        return p.where(slope == 0, p.zero_wins(slope, g), p.zero_wins(g, slope))
    return p.zero_wins(g, slope) if g_wins else p.zero_wins(slope, g)


def _without_unused_matrices(part: Tensor, g: Tensor) -> Tensor:
    """Only a NaN is replaced, so that the derivative of a zero stays as it is."""
    is_used = g.detach().reshape(*part.shape[:-2], 1, 1, -1).any(-1) if g.numel() else True
    return p.where(p.eq(part, part) | is_used, part, 0)


def _dropping(nodes: list[Node]) -> set[Node | None]:
    """Those of the indexing nodes that may lose something with a gradient.

    Filling an array, with each part written once, loses only the constants that it began with.
    """
    found: set[Node | None] = set()
    filled: dict[Node, set[Window]] = {}  # the writes of a chain share one set
    for node in nodes:
        base, window = node.edges[0], node.param
        if base and node.primitive is p.update:
            is_to_view = base.primitive is p.window  # which a write to its base will follow
            target = base.edges[0] if is_to_view else base
            if target in filled and _is_new(base.param if is_to_view else window, filled[target]):
                if not is_to_view:
                    filled[node] = filled[target]
                    filled[node].add(window)
                continue
        if base:
            found.add(node)
        elif node.primitive is p.update:
            filled[node] = {window}
    return found


def _is_new(window: Window, written: set[Window]) -> bool:
    """Whether it surely meets no written window. Those differ only in their single indices."""
    pairs = zip(window, next(iter(written)), strict=True)
    are_alike = all(ours == theirs or type(ours) is type(theirs) is int for ours, theirs in pairs)
    return are_alike and window not in written
