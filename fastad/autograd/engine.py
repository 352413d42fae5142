"""The backward pass. It computes with tensors, so it is recorded like any other code."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import add, attrgetter
from typing import Any

from fastad.autograd import on_arrays
from fastad.autograd.cotangent import Cotangent
from fastad.autograd.hooks import run_hooks
from fastad.autograd.modes import grad_mode
from fastad.autograd.zeros import Zeros
from fastad.core.batched import own_edge
from fastad.core.entries import with_hook
from fastad.core.mode import mode
from fastad.core.node import Joint, Lasting, Leaf, Node
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor, wrap
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import RESULT_SLOT, RULE_PARAMETERS, Family

_ELEMENTWISE = Family.ELEMENTWISE  # a member is slow to look up
_serial = attrgetter("serial")
_G, _SHAPE, _DTYPE = map(RULE_PARAMETERS.index, ("g", "shape", "dtype"))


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
    return sorted(seen, key=_serial)


def propagate(
    seeds: Sequence[tuple[Node, Tensor]],
    targets: list[Node] | None,
    retain_graph: bool,
    create_graph: bool,
    masked: bool = False,
    barrier: int = 0,
) -> dict[Node, tuple[Tensor, bool]]:
    """The cotangent, and whether it is masked, of each target that the seeds depend on.

    Without `targets`, every leaf is one. Nothing of a node older than `barrier` is run.
    """
    return with_hook(False, _propagate, seeds, targets, retain_graph, create_graph, masked, barrier)


def _propagate(
    seeds: Sequence[tuple[Node, Tensor]],
    targets: list[Node] | None,
    retain_graph: bool,
    create_graph: bool,
    masked: bool,
    barrier: int,
) -> dict[Node, tuple[Tensor, bool]]:
    oldest = barrier or (min(map(_serial, targets)) if targets else 0)
    nodes = reachable([node for node, _ in seeds], oldest)
    goals = set([node for node in nodes if isinstance(node, Leaf)] if targets is None else targets)
    needed: set[Node | None] = set(goals)
    ahead = [node for node in nodes if node.serial >= barrier] if barrier else nodes
    visited = []
    for node in ahead:
        if not needed.isdisjoint(node.edges) or (targets is None and node.edges):
            needed.add(node)
            visited.append(node)
    if observer := mode.observer:  # nothing leads on from behind a barrier
        observer.differentiates(ahead, visited, goals)

    cotangents: dict[Node, Cotangent] = defaultdict(Cotangent)
    zeros = Zeros(visited)
    needs_tensors = create_graph or observer or mode.levels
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
                    cotangent = _after_hooks(node, cotangent)
                if isinstance(node, Joint):
                    _pull_back_jointly(node, cotangent, needed, cotangents, retain_graph)
                elif (
                    needs_tensors
                    or node in zeros.watched
                    or not _pull_back_on_arrays(node, cotangent, needed, cotangents)
                ):
                    _pull_back(node, cotangent, needed, cotangents, zeros)
                if node.saved and not retain_graph and type(node.saved) is not Lasting:
                    node.saved = None
            return _totals([node for node in nodes if node in goals], cotangents, needed, barrier)
    finally:
        if observer:
            observer.line = None


def _after_hooks(node: Node, cotangent: Cotangent) -> Cotangent:
    if not node.hooks or mode.transposing:
        return cotangent
    changed = Cotangent()
    changed.add(with_hook(True, run_hooks, node.hooks, cotangent.total(node)), cotangent.masked)
    return changed


def _totals(
    goals: list[Node], cotangents: dict[Node, Cotangent], needed: set[Node | None], barrier: int
) -> dict[Node, tuple[Tensor, bool]]:
    found = {node: cotangents[node] for node in goals if node in cotangents}
    for node, cotangent in found.items():
        # As in torch, a target that the pass went on through is given as it was before its hooks.
        if node.hooks and needed.isdisjoint(node.edges) and node.serial >= barrier:
            found[node] = _after_hooks(node, cotangent)
    return {node: (each.total(node), bool(each.masked)) for node, each in found.items()}


def _pull_back_jointly(
    node: Joint,
    cotangent: Cotangent,
    needed: set[Node | None],
    cotangents: dict[Node, Cotangent],
    retain_graph: bool,
) -> None:
    wanted = tuple([edge in needed for edge in node.edges])
    masked = bool(cotangent.masked)
    parts = with_hook(True, node.backward, cotangent.pieces, masked, wanted, retain_graph)
    for edge, part in zip(node.edges, parts, strict=True):
        if edge and part:
            cotangents[edge].add(*part)


def _pull_back(
    node: Node,
    cotangent: Cotangent,
    needed: set[Node | None],
    cotangents: dict[Node, Cotangent],
    zeros: Zeros,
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
        if masked or node in zeros.watched:
            part, passed = zeros.pull(node, position, rule, values, masked)
        else:
            part, passed = rule.function(*rule.pick(values)), 0
        if is_elementwise and part._storage.array.shape != edge.shape:
            part = p.sum_to(part, edge.shape)
        cotangents[edge].add(part, passed | primitive.masks)


def _pull_back_on_arrays(
    node: Node, cotangent: Cotangent, needed: set[Node | None], cotangents: dict[Node, Cotangent]
) -> bool:
    """`_pull_back`, if it can be done without tensors. float16 computes in float32, so cannot."""
    primitive, edges, saved = node.primitive, node.edges, node.saved
    if (
        (rules := on_arrays.RULES.get(primitive)) is None
        or saved is None
        or node.dtype.itemsize < 4
    ):
        return False
    g = cotangent.total_array(node) if cotangent.pieces or cotangent.masked else cotangent.array
    if g is None or (primitive is p.power and edges[1]):
        return False
    values: list[Any] = [None, None, None, None, g, node.param, None, None]
    for slot, value in saved.items():
        if type(value) is tuple:
            storage, version = value
            if not storage.is_plain or storage.clock.version != version:
                return False
            value = storage.array if node.shape else storage.array[()]  # a scalar is faster
        values[slot] = value
    masked, is_elementwise = cotangent.masked, primitive.family is _ELEMENTWISE
    run, passed = mode.quietly, masked | primitive.masks
    for position, edge in enumerate(edges):
        if edge is None or edge not in needed:
            continue
        rule = rules[position]
        values[_SHAPE], values[_DTYPE] = edge.shape, edge.dtype
        if primitive is p.add:
            part = g
        elif masked and is_elementwise and rule.saves and not primitive.selects:
            values[_G] = edge.dtype.type(1)
            part = run(p.zero_wins.compute, g, run(rule.function, *rule.pick(values)))
            values[_G] = g
        else:
            part = run(rule.function, *rule.pick(values))
        if is_elementwise and part.shape != edge.shape:
            part = run(on_arrays.sum_to, part, edge.shape)
        total = cotangents[edge]
        total.array = part if total.array is None else run(add, total.array, part)
        if passed:
            total.masked |= passed
        else:
            total.is_all_used = True
    return True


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
