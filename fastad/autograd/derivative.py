"""The derivative of some outputs in some inputs: a linear map, to apply either way or write out.

There are no rules for forward mode. A backward pass is linear in its cotangents, so differentiating
it in them transposes it. On a tape, only the rows of that second pass stay alive.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from fastad.autograd.engine import propagate, reachable
from fastad.autograd.modes import grad_mode
from fastad.common.dtypes import FLOAT64, INEXACT
from fastad.core.apply import cast
from fastad.core.arguments import ArrayTensor, dressed_like
from fastad.core.batched import Level, hide, reveal
from fastad.core.complexes import is_complex
from fastad.core.devices import moved
from fastad.core.escapes import first_dropped
from fastad.core.lines import warn
from fastad.core.mode import mode, switched
from fastad.core.node import Node
from fastad.core.tensor import Tensor, constant, described, undressed, wrap
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import window_shape
from fastad.ops.joining import cat

Tensors = Sequence[Tensor | None]  # None is zero
_MOST_PASSES, _MOST_NODES = 16, 20_000


def variable(operation: str, value: Any, linked: bool) -> Tensor:
    """`value` under a node of its own, so that no other use of it counts in a derivative.

    If it is `linked`, gradients go on from there to what it was computed from.
    """
    plain = undressed(value)
    if isinstance(value, ArrayTensor) and plain.dtype.dtype.kind in "iu":
        plain = cast(plain, FLOAT64)  # such as the start that SciPy was given
    if not isinstance(plain, Tensor) or plain.dtype.kind not in INEXACT:
        found = f"dtype {plain.dtype}" if isinstance(plain, Tensor) else described(plain)
        found += "; pass np.array(z) for a complex number z" * isinstance(plain, complex)
        raise TypeError(
            f"{operation}: can only differentiate in floating point arguments, not {found}"
        )
    if linked and (edge := plain._edge()):
        node = Node(p.clone, (edge,), None, edge.shape, edge.dtype, {})
        return dressed_like(value, wrap(plain._storage.alias(), node, plain._weak))
    return dressed_like(value, plain.detach().requires_grad_())


@contextmanager
def building_graph(for_forward_mode: bool = False) -> Iterator[None]:
    """Forward mode saves nothing in torch, so here no write may spoil what it saves."""
    saves_copies = for_forward_mode or mode.saves_copies
    refusals: list[Exception] = []
    try:
        with switched(grad_enabled=True, refusals=refusals, saves_copies=saves_copies):
            yield
    except Exception as error:
        if not (dropped := first_dropped(refusals)):
            raise
        if isinstance(error, ValueError) and error.__cause__ is dropped:
            error.args = dropped.args  # NumPy's "setting an array element with a sequence"
            raise
        raise dropped from None
    if dropped := first_dropped(refusals):
        warn(str(dropped))


def or_zeros(found: Tensors, models: Sequence[Tensor]) -> list[Tensor]:
    pairs = zip(found, models, strict=True)
    return [model.new_zeros(model.shape) if each is None else each for each, model in pairs]


class Derivative:
    """With `create_graph`, what this gives can be differentiated in turn.

    Its passes stop at `barrier`, as those of `propagate` do.
    """

    def __init__(
        self, outputs: Tensors, inputs: Tensors, create_graph: bool, barrier: int = 0
    ) -> None:
        self.outputs, self.inputs = outputs, inputs
        self.create_graph, self.barrier = create_graph, barrier
        self.roots, self.targets = (
            [None if each is None else each._edge() for each in side] for side in (outputs, inputs)
        )

    def with_graph(self, create_graph: bool) -> "Derivative":
        twin = copy(self)
        twin.create_graph = create_graph
        return twin

    def pull(self, cotangents: Tensors, retain_graph: bool = True) -> list[Tensor | None]:
        """A cotangent for each input, or None if no output depends on it."""
        given = zip(self.roots, cotangents, self.outputs, strict=True)
        seeds = [(root, g.to(y)) for root, g, y in given if root and g is not None]
        return self._pull(seeds, retain_graph)

    def _pull(self, seeds: list[tuple[Node, Tensor]], retain_graph: bool) -> list[Tensor | None]:
        targets = [target for target in self.targets if target]
        found = propagate(seeds, targets, retain_graph, self.create_graph, barrier=self.barrier)
        return [found[target][0] if target in found else None for target in self.targets]

    @cached_property
    def transposed(self) -> "Derivative":
        """The derivative whose `pull` takes tangents of the inputs to those of the outputs."""
        cotangents = [
            _stand_in(y) if root else None for root, y in zip(self.roots, self.outputs, strict=True)
        ]
        with switched(transposing=True):
            pulled = self.with_graph(True).pull(cotangents)
        return Derivative(pulled, cotangents, self.create_graph, self.barrier)

    def pull_each(self, root: Node, cotangents: Tensor) -> list[Tensor | None]:
        """`pull` of a batch of cotangents, for one node alone."""

        def pulled(cotangent: Tensor, stacked: Callable[[Tensor], Tensor]) -> list[Tensor | None]:
            found = self._pull([(root, cotangent)], retain_graph=True)
            with grad_mode(self.create_graph):
                return [None if each is None else stacked(each) for each in found]

        if len(cotangents) == 1:
            return pulled(cotangents[0], lambda each: each.unsqueeze(0))
        with Level(len(cotangents)) as level:
            return pulled(hide(cotangents, level), lambda each: reveal(each, level))

    def blocks(
        self, root: Node | None, output: Any, chunk_size: int | None, root_last: bool = False
    ) -> list[Tensor | None]:
        """The Jacobian in each input of `output`'s node, or of a piece of that.

        The node's own axes come first, unless it is `root_last`.
        """
        if root is None:
            return [None] * len(self.inputs)
        with grad_mode(self.create_graph):
            if self._is_worth_splitting(root):
                pieces = [self.blocks(edge, output, chunk_size, root_last) for edge in root.edges]
                return [_assembled(root, each, root_last) for each in zip(*pieces, strict=True)]
            count = math.prod(root.shape)
            step = chunk_size or count or 1
            parts = (range(count)[start : start + step] for start in range(0, count or 1, step))
            chunks = [self.pull_each(root, basis(part, root.shape, output)) for part in parts]
            return [_joined(root, each, root_last) for each in zip(*chunks, strict=True)]

    def _is_worth_splitting(self, root: Node) -> bool:
        """Each piece of `stack([f, g])`, or of the gradient in `b[0], b[1]`, has its own graph.

        A pass for each skips what would only multiply zeros, but makes more rows.
        """
        if root.primitive is not p.assemble or root in self.targets or root.hooks:
            return False
        passes = len(root.edges)
        return passes <= _MOST_PASSES and passes * len(self.nodes_from([root])) <= _MOST_NODES

    def nodes_from(self, roots: Iterable[Node | None]) -> list[Node]:
        """The nodes that a backward pass from `roots` to the inputs may visit."""
        oldest = min((target.serial for target in self.targets if target), default=0)
        return reachable(filter(None, roots), oldest)

    def jacobians(
        self, forward: bool = False, chunk_size: int | None = None
    ) -> list[list[Tensor | None]]:
        """For each output and each input, a tensor with the axes of both."""
        if any(map(is_complex, self.inputs)):
            raise RuntimeError(
                "a Jacobian or Hessian needs real inputs, but one is complex; pass "
                "view_as_real(z), and call view_as_complex on it in the function"
            )
        of = self.transposed if forward else self
        pairs = zip(of.roots, of.outputs, strict=True)
        rows = [of.blocks(root, output, chunk_size, forward) for root, output in pairs]
        return [[row[i] for row in rows] for i in range(len(self.outputs))] if forward else rows

    def filled(self, blocks: Sequence[Tensors], forward: bool = False) -> list[list[Tensor]]:
        """Jacobians with zeros for None."""
        outputs: Any = self.outputs
        inputs: Any = self.inputs
        return [
            [
                (y if forward else x).new_zeros((*y.shape, *x.shape)) if block is None else block
                for block, x in zip(row, inputs, strict=True)
            ]
            for row, y in zip(blocks, outputs, strict=True)
        ]


def _joined(root: Node, chunks: Any, root_last: bool) -> Tensor | None:
    if chunks[0] is None:
        return None
    rows = cat(chunks) if chunks[1:] else chunks[0]
    if root_last:
        return rows.movedim(0, -1).reshape((*rows.shape[1:], *root.shape))
    return rows.reshape((*root.shape, *rows.shape[1:]))


def _assembled(root: Node, blocks: Sequence[Tensor | None], root_last: bool) -> Tensor | None:
    shape, windows, disjoint = root.param
    found = [each for each in zip(blocks, windows, strict=True) if each[0] is not None]
    if not found:
        return None
    pieces, windows = zip(*found, strict=True)
    other, own = pieces[0].shape, len(window_shape(windows[0]))
    other = other[: len(other) - own] if root_last else other[own:]
    every = tuple(map(range, other))
    windows = tuple(every + window if root_last else window + every for window in windows)
    shape = other + shape if root_last else shape + other
    return p.assemble(*pieces, param=(shape, windows, disjoint))


def repeated(value: float, shape: tuple[int, ...], dtype: np.dtype, device: Any) -> Tensor:
    """A tensor of `shape` whose elements are all one stored `value`."""
    return p.expand(moved(constant(np.full((), value, dtype)), device), param=shape)


def _stand_in(output: Any) -> Tensor:
    """A cotangent whose value does not matter."""
    return repeated(1, output.shape, output.dtype.dtype, output.device).detach().requires_grad_()


def basis(positions: range, shape: tuple[int, ...], like: Tensor) -> Tensor:
    """For each position, a tensor of `shape` with a one there. A tape need not store it."""
    if is_complex(like):
        raise RuntimeError(
            "a Jacobian by reverse mode needs real outputs, but one is complex; return "
            "view_as_real(z), or use jacfwd"
        )
    ones, everywhere = np.array(positions, dtype=int), np.arange(math.prod(shape))
    column = moved(constant(ones.reshape(-1, *[1] * len(shape))), like.device)
    return cast(p.eq(column, constant(everywhere.reshape(shape))), like.dtype.dtype)
