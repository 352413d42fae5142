"""The derivative of the solution of `residual(x) = 0`, by the implicit function theorem.

No iteration is saved. The residual runs once, at the solution, and its graph tells what the
solution depends on. A backward pass goes through a copy of that graph in which `x` is the solution
itself, history and all, so derivatives of any order follow.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastad.autograd.derivative import Derivative
from fastad.autograd.engine import already_freed, propagate, reachable
from fastad.autograd.modes import no_grad
from fastad.common.dtypes import FLOAT64
from fastad.core.access import dtype_of
from fastad.core.batched import for_each_running_example
from fastad.core.mode import mode
from fastad.core.node import Joint, Leaf, Node
from fastad.core.read import everywhere
from fastad.core.tensor import Tensor, constant, wrap
from fastad.graph.primitives import basic as p
from fastad.ops.matrices import solve_ex

_MOST_DENSE = 32  # unknowns. With more, it pays to ask whether each equation has just its own


def implicitly(
    residual: Callable[[Tensor], Tensor], x: Tensor, is_solved: Callable[[], Tensor] | None = None
) -> Tensor:
    """`x`, with the history of a root of `residual`, which keeps its shape and dtype.

    Where it is not solved, which is asked only if that matters, the derivatives are NaN.
    """
    x = for_each_running_example(x.detach())
    if not mode.grad_enabled or not x.numel():
        return x
    unknown = Node(p.clone, (), None, x.shape, dtype_of(x), {})
    if (root := residual(wrap(x.clone()._storage, unknown))._edge()) is None:
        return x
    older = [node for node in reachable([root], unknown.serial) if node.serial < unknown.serial]
    if not older:
        return x
    with no_grad():
        kept = x.clone(), _one_or_nan(is_solved(), x) if is_solved else x.new_ones(())
    saved = {slot: (each._storage, each._storage.version) for slot, each in enumerate(kept)}
    node = _Solution(p.argument, [unknown, root, *older], None, (), FLOAT64, saved)
    return wrap(x._storage, node.result(0, x._storage.array))


def doubted(value: Tensor, is_right: Tensor) -> Tensor:
    """`value`, with derivatives of NaN unless it `is_right`."""
    if not value.requires_grad:
        return value
    value, factor = for_each_running_example(value).clone(), _one_or_nan(is_right, value)._storage
    node = _Doubt(p.argument, [value._edge()], None, (), FLOAT64, {0: (factor, factor.version)})
    return wrap(value._storage, node.result(0, value._storage.array))


def _one_or_nan(holds: Tensor, like: Tensor) -> Tensor:
    return p.where(holds, like.new_ones(()), math.nan)


class _Doubt(Joint):
    __slots__ = ()
    name = "solver"

    def backward(
        self, cotangents: dict[int, Tensor], masked: bool, wanted: tuple[bool, ...], retain: bool
    ) -> Sequence[tuple[Tensor, bool] | None]:
        if self.saved is None:
            raise already_freed(self.name)
        return [(p.zero_wins(cotangents[0], wrap(self.saved[0][0])), masked)]


class _Solution(Joint):
    """Its edges are the unknown, the residual, and what else the residual was computed from.

    Only the last get cotangents. The first two are there for the graph between them.
    """

    __slots__ = ()
    name = "solver"

    def backward(
        self, cotangents: dict[int, Tensor], masked: bool, wanted: tuple[bool, ...], retain: bool
    ) -> Sequence[tuple[Tensor, bool] | None]:
        if self.saved is None:
            raise already_freed(self.name)
        (solution, _), (factor, _) = self.saved.values()
        unknown = self.result(0, solution.array)
        root, create_graph = self._residual_of(unknown), mode.grad_enabled
        slope = Derivative([wrap(solution, root)], [wrap(solution, unknown)], create_graph)
        g = cotangents[0]
        weights = _solved_transposed(slope, p.zero_wins(g, wrap(factor)))
        if masked:  # a solution that nothing reads may well be singular
            weights = p.where(weights.isfinite() | (g != 0).any(), weights, 0)
        older: Any = self.edges[2:]
        targets = [edge for edge, is_wanted in zip(older, wanted[2:], strict=True) if is_wanted]
        found = propagate(
            [(root, -weights)], targets, True, create_graph, masked, barrier=unknown.serial + 1
        )
        return [None, None, *map(found.get, older)]

    def _residual_of(self, solution: Node) -> Node:
        """The root of a copy of the residual's graph, with `solution` in the unknown's place."""
        unknown, root = self.edges[:2]
        assert unknown and root
        copies: dict[Any, Any] = {unknown: solution}
        for node in reachable([root], unknown.serial):
            if node.serial > unknown.serial and not isinstance(node, Leaf):
                edges = [copies.get(edge, edge) for edge in node.edges]
                copies[node] = type(node)(
                    node.primitive, edges, node.param, node.shape, node.dtype, node.saved, node.line
                )
                copies[node].hooks = node.hooks
        return copies.get(root, root)


def _solved_transposed(slope: Derivative, g: Tensor) -> Tensor:
    """The weights that `slope` pulls back to `g`. They are not finite if it is singular."""

    def pulled(weights: Tensor) -> Tensor:
        (found,) = slope.pull([weights])
        return g.new_zeros(g.shape) if found is None else found

    count = g.numel()
    if count == 1 or count > _MOST_DENSE:
        ones = constant(np.ones(g.shape, dtype_of(g))).to(g.device)
        diagonal = pulled(ones)
        if count == 1:
            return g / diagonal
        probe = ones * constant(1.5 + np.sin(np.arange(count) ** 2.0).reshape(g.shape)).to(ones)
        excess = (pulled(probe) - probe * diagonal).abs()
        recorder: Any = mode.recorder
        if recorder:
            recorder.functions.reads()  # so that a pattern of sparsity is known to rest on it
        if everywhere(~(excess > 1e-9 * diagonal.abs())):
            weights = g / diagonal
            # Other entries are zero here, but their derivatives need not be.
            for _ in range(2 * slope.create_graph):
                weights = weights + (g - pulled(weights)) / diagonal
            return weights
    ((jacobian,),) = slope.filled(slope.jacobians())
    weights, status = solve_ex(jacobian.reshape(count, count).mT, g.reshape(count))
    return p.zero_wins(weights, _one_or_nan(status == 0, g)).reshape(g.shape)
