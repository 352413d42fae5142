"""The backward pass. It computes with tensors, so it is recorded like any other code."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import Any

import numpy as np

from fastad.autograd.hooks import run_hooks
from fastad.autograd.modes import grad_mode
from fastad.core.batched import own_edge
from fastad.core.entries import with_hook
from fastad.core.mode import mode
from fastad.core.node import Joint, Lasting, Leaf, Node
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor, constant, wrap
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import RESULT_SLOT, RULE_PARAMETERS, Family, Piece, Window

_G = RULE_PARAMETERS.index("g")
_ELEMENTWISE = Family.ELEMENTWISE  # a member is slow to look up


class Cotangent:
    """The sum of what a node's readers send it. It is `masked` if `where` may have zeroed some."""

    __slots__ = ("masked", "pieces")

    def __init__(self) -> None:
        self.pieces: dict[Any, Tensor] = {}  # by window; None is the whole
        self.masked = False

    def add(self, part: Tensor | Piece, masked: bool) -> None:
        window, value = part if isinstance(part, Piece) else (None, part)
        earlier = self.pieces.get(window)
        self.pieces[window] = value if earlier is None else p.add(earlier, value)
        self.masked |= masked

    def total(self, node: Node) -> Tensor:
        if len(self.pieces) > 1 or None not in self.pieces:
            parts = {window: part for window, part in self.pieces.items() if window is not None}
            self.pieces = {None: self.pieces[None]} if None in self.pieces else {}
            param = (node.shape, tuple(parts), _disjoint(list(parts)))
            self.add(p.assemble(*parts.values(), param=param), False)
        return self.pieces[None]

    def after_hooks(self, node: Node) -> "Cotangent":
        if not node.hooks or mode.transposing:
            return self
        changed = Cotangent()
        changed.add(with_hook(True, run_hooks, node.hooks, self.total(node)), self.masked)
        return changed


def _disjoint(windows: list[Window]) -> bool:
    """Whether distinct windows surely do not meet: on each axis, any two are equal or apart."""
    for parts in zip(*windows, strict=True):
        covered = [part if isinstance(part, range) else (part,) for part in set(parts)]
        spans = sorted(sorted((each[0], each[-1])) for each in covered if each)
        if any(first[1] >= second[0] for first, second in pairwise(spans)):
            return False
    return True


def reachable(roots: Iterable[Node], oldest: int = 0) -> list[Node]:
    """Oldest first. Nodes with a serial below `oldest` are included, but not looked behind."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        if (node := pending.pop()).serial >= oldest:
            for edge in node.edges:
                if edge is not None and edge not in seen:
                    seen.add(edge)
                    pending.append(edge)
    return sorted(seen, key=attrgetter("serial"))


def propagate(
    seeds: Sequence[tuple[Node, Tensor]],
    targets: list[Node] | None,
    retain_graph: bool,
    create_graph: bool,
    masked: bool = False,
) -> dict[Node, tuple[Tensor, bool]]:
    """The cotangent, and whether it is masked, of each target that the seeds depend on.

    Without `targets`, every leaf is one.
    """
    return with_hook(False, _propagate, seeds, targets, retain_graph, create_graph, masked)


def _propagate(
    seeds: Sequence[tuple[Node, Tensor]],
    targets: list[Node] | None,
    retain_graph: bool,
    create_graph: bool,
    masked: bool,
) -> dict[Node, tuple[Tensor, bool]]:
    oldest = min((target.serial for target in targets or ()), default=0)
    nodes = reachable([node for node, _ in seeds], oldest)
    goals = set([node for node in nodes if isinstance(node, Leaf)] if targets is None else targets)
    needed: set[Node | None] = set(goals)
    visited = []
    for node in nodes:
        if not needed.isdisjoint(node.edges) or (targets is None and node.edges):
            needed.add(node)
            visited.append(node)
    if observer := mode.observer:
        observer.differentiates(nodes, visited, goals)

    cotangents: dict[Node, Cotangent] = defaultdict(Cotangent)
    try:
        with grad_mode(create_graph):
            for node, seed in seeds:
                cotangents[node].add(seed, masked)
            for node in reversed(visited):
                cotangent = cotangents.get(node) if node in goals else cotangents.pop(node, None)
                if cotangent is None:
                    continue
                if observer:  # the rows of a derivative get the line of their forward operation
                    observer.line = node.line or observer.line
                if node.hooks:
                    cotangent = cotangent.after_hooks(node)
                if isinstance(node, Joint):
                    _pull_back_jointly(node, cotangent, needed, cotangents, retain_graph)
                else:
                    _pull_back(node, cotangent, needed, cotangents)
                if node.saved and not retain_graph and type(node.saved) is not Lasting:
                    node.saved = None
            return _totals([node for node in nodes if node in goals], cotangents, needed)
    finally:
        if observer:
            observer.line = None


def _totals(
    goals: list[Node], cotangents: dict[Node, Cotangent], needed: set[Node | None]
) -> dict[Node, tuple[Tensor, bool]]:
    found = {node: cotangents[node] for node in goals if node in cotangents}
    for node, cotangent in found.items():
        # As in torch, a target that the pass went on through is given as it was before its hooks.
        if node.hooks and needed.isdisjoint(node.edges):
            found[node] = cotangent.after_hooks(node)
    return {node: (each.total(node), each.masked) for node, each in found.items()}


def _pull_back_jointly(
    node: Joint,
    cotangent: Cotangent,
    needed: set[Node | None],
    cotangents: dict[Node, Cotangent],
    retain_graph: bool,
) -> None:
    wanted = tuple([edge in needed for edge in node.edges])
    parts = with_hook(True, node.backward, cotangent.pieces, cotangent.masked, wanted, retain_graph)
    for edge, part in zip(node.edges, parts, strict=True):
        if edge and part:
            cotangents[edge].add(*part)


def _pull_back(
    node: Node, cotangent: Cotangent, needed: set[Node | None], cotangents: dict[Node, Cotangent]
) -> None:
    """Add to the cotangents of the node's needed edges."""
    primitive, rules = node.primitive, node.primitive.rules
    if node.saved is None:
        raise already_freed(primitive.name)
    g, masked = cotangent.total(node), cotangent.masked
    is_elementwise = primitive.family is _ELEMENTWISE
    for position, edge in enumerate(node.edges):
        if edge is None or edge not in needed:
            continue
        rule = rules[position if position < len(rules) else -1]
        assert rule is not None
        values = [None, None, None, None, g, node.param, edge.shape, edge.dtype, position]
        for slot in rule.saves:
            values[slot] = _restore(node, slot, node.saved[slot])
        if masked and is_elementwise and rule.saves and not primitive.selects:
            values[_G] = constant(np.ones((), edge.dtype))
            part = p.zero_wins(g, rule.function(*rule.pick(values)))
        else:
            part = rule.function(*rule.pick(values))
        if is_elementwise and part._storage.array.shape != edge.shape:
            part = p.sum_to(part, edge.shape)
        cotangents[edge].add(part, masked or primitive.masks)


def _restore(node: Node, slot: int, saved: Any) -> Any:
    if not isinstance(saved, tuple):
        return saved
    if saved[0].version != saved[1]:
        raise spoiled(node.primitive.name, saved[0])
    edge = node.edges[slot] if slot < len(node.edges) else None  # a view's index has none
    return wrap(saved[0], node if slot == RESULT_SLOT else own_edge(edge))


def already_freed(operation: str) -> RuntimeError:
    return RuntimeError(
        f"backward: trying to backward through the graph a second time, but the values that "
        f"{operation} saved have been freed; pass retain_graph=True to the first call"
    )


def spoiled(operation: str, storage: Storage) -> RuntimeError:
    return RuntimeError(
        f"backward: a tensor of shape {storage.array.shape} that {operation} saved for "
        "gradient computation has been modified by an inplace operation; write to a clone"
    )
