"""The autograd graph of a recording, kept without its values as a template.

A replay saves what that graph saved, and its backward pass runs the ordinary engine on a copy of
the template. That pass is itself a compiled function, so it is recorded once and then replayed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from fastad.autograd.engine import propagate
from fastad.autograd.function_node import FunctionNode
from fastad.common.devices import CPU, CUDA
from fastad.core.batched import Levels, batched
from fastad.core.devices import moved
from fastad.core.node import Hooks, Joint, Lasting, Leaf, Node
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Primitive
from fastad.graph.tape import Line
from fastad.graph.tasks import Shape
from fastad.jit.backward.residuals import Residuals
from fastad.jit.recording.outer import OuterTensor
from fastad.jit.recording.recorder import Recorder
from fastad.jit.state.watch import static_watch


class _Saved(NamedTuple):
    row: int | None  # None if a write has spoiled it
    shape: Shape
    levels: Levels
    device: Any
    is_portable: bool


class _NodeTemplate(NamedTuple):
    """A node whose edges are positions in the list of nodes, and whose saved values are rows."""

    primitive: Primitive
    edges: tuple[int | None, ...]
    param: Any
    shape: Shape
    dtype: np.dtype
    saved: dict[int, Any] | None
    line: Line | None
    kind: type[Node]
    hooks: Hooks | None
    rows: list[int]  # of its saved values


class Graph(NamedTuple):
    """The nodes between a run's results and the outer tensors that they depend on."""

    roots: list[Any]
    inner: set[Node]
    ends: dict[Node, OuterTensor]

    @property
    def outer_tensors(self) -> list[OuterTensor]:
        return list(dict.fromkeys(self.ends.values()))


def walk(recorder: Recorder, outputs: list[Tensor]) -> Graph:
    edges = {outer.edge: outer for outer in recorder.outer.values()}
    graph = Graph([output._edge() for output in outputs], set(), {})
    pending = list(graph.roots)
    while pending:
        node = pending.pop()
        outer = edges.get(node)
        # A leaf whose `requires_grad` the function switched has had several nodes.
        if not outer and isinstance(node, Leaf) and (leaf := node.tensor()) is not None:
            outer = recorder.outer.known(leaf)
        if outer:
            graph.ends[node] = outer
        elif node.serial < recorder.start:
            recorder.refuse("a result depends on a graph that was built before the call")
        elif node not in graph.inner:
            graph.inner.add(node)
            pending += filter(None, node.edges)
    return graph


class GraphCopy:
    """The `inner` nodes of a graph, without their tensors. Its `ends` come first in each copy."""

    def __init__(
        self, recorder: Recorder, roots: Sequence[Any], inner: set[Node], ends: dict[Node, int]
    ) -> None:
        nodes = sorted(
            (node for node in inner if not isinstance(node, Leaf)), key=attrgetter("serial")
        )
        types = {place: (node.shape, node.dtype) for node, place in ends.items()}
        self.ends = [types[place] for place in range(len(types))]
        places = ends | {node: place for place, node in enumerate(nodes, len(types))}
        self._roots = [places.get(root) for root in roots]
        self._nodes = [_node_template(recorder, node, places) for node in nodes]
        self.saved_rows = {row for node in self._nodes for row in node.rows}

    def pull_with(
        self,
        values: dict[int, Tensor],
        cotangents: dict[int, Tensor],
        masked: bool,
        wanted: Sequence[bool],
        edges: Sequence[Node | None] | None,
    ) -> list[tuple[Tensor, bool] | None]:
        """The backward pass. Given the ends' `edges`, its results can be differentiated again."""
        ends = zip(self.ends, edges or [None] * len(wanted), strict=True)
        nodes = [Node(p.clone, (edge,), None, *end, {}) for end, edge in ends]
        for primitive, places, param, shape, dtype, saved, line, kind, hooks, _ in self._nodes:
            filled = saved and {slot: _filled(value, values) for slot, value in saved.items()}
            links = [None if place is None else nodes[place] for place in places]
            nodes.append(kind(primitive, links, param, shape, dtype, filled, line))
            nodes[-1].hooks = hooks
        roots = ((self._roots[position], each) for position, each in cotangents.items())
        seeds = [(nodes[root], each) for root, each in roots if root is not None]
        targets = [node for node, is_wanted in zip(nodes, wanted, strict=False) if is_wanted]
        found = propagate(seeds, targets, True, edges is not None, masked)
        return [found.get(node) for node in nodes[: len(wanted)]]

    def reached(self, seeds: Iterable[int]) -> set[int | None]:
        """The places of the nodes that some of the roots lead to."""
        reached = {self._roots[seed] for seed in seeds}
        for place, node in reversed(list(enumerate(self._nodes, len(self.ends)))):
            if place in reached:
                reached.update(node.edges)
        return reached

    @property
    def masks(self) -> bool:
        """Whether its backward pass may mask a cotangent."""
        return any(node.primitive.masks or issubclass(node.kind, Joint) for node in self._nodes)


class GraphTemplate(GraphCopy):
    """The graph of a compiled call. Making it adds the kept values to the tape."""

    def __init__(self, recorder: Recorder, graph: Graph, compile: Callable[..., Any]) -> None:
        place = {outer: i for i, outer in enumerate(graph.outer_tensors)}
        ends = {node: place[outer] for node, outer in graph.ends.items()}
        super().__init__(recorder, graph.roots, graph.inner, ends)
        device, inputs = (
            CUDA if recorder.rows.uses_gpu else CPU,
            _saved_inputs(recorder, graph.inner),
        )
        self.residuals = Residuals(recorder.rows.tape, self.saved_rows, inputs, device)
        self.saving_nodes = frozenset(
            i
            for i, node in enumerate(self._nodes)
            if node.saved and type(node.saved) is not Lasting
        )
        users = users_objects(graph.inner)
        if keeps_own_tensors(recorder, graph.inner, recorder.start):
            recorder.refuse(
                "a hook or Function holds on to one of the call's tensors, for a later "
                "backward pass",
                "call backward inside the compiled function, or use ctx.save_for_backward",
            )
        # As an argument, the user's code is shown to the recording that will run it.
        self.replayed_pull = compile(
            partial(_backward_pass, users, self.pull) if users else self.pull
        )
        self._demands: dict[Any, tuple[frozenset[int], dict[int, str]]] = {}

    def pull(
        self,
        inputs: Sequence[Tensor],
        kept: Sequence[Tensor],
        cotangents: dict[int, Tensor],
        masked: bool,
        wanted: tuple[bool, ...],
        edges: Sequence[Node | None] | None = None,
    ) -> list[tuple[Tensor, bool] | None]:
        return self.pull_with(
            self.residuals.restore(inputs, kept), cotangents, masked, wanted, edges
        )

    def demands(
        self, seeds: tuple[int, ...], wanted: tuple[bool, ...]
    ) -> tuple[frozenset[int], dict[int, str]]:
        """The saving nodes that a backward pass uses, and which saved each input that it reads."""
        if (seeds, wanted) not in self._demands:
            needed = {place for place, is_wanted in enumerate(wanted) if is_wanted}
            first = len(wanted)  # the place of the first node
            for place, node in enumerate(self._nodes, first):
                if not needed.isdisjoint(node.edges):
                    needed.add(place)
            reached = self.reached(seeds)
            used, savers, sources = set(), {}, self.residuals.sources
            for place in reversed(range(first, first + len(self._nodes))):
                if place in reached and place in needed:
                    node = self._nodes[place - first]
                    used.add(place - first)
                    if not sources.keys().isdisjoint(node.rows):
                        for row in _rows_read(node, needed):
                            savers.update(dict.fromkeys(sources.get(row, ()), node.primitive.name))
            self._demands[seeds, wanted] = self.saving_nodes & used, savers
        return self._demands[seeds, wanted]

    def name(self, node: int) -> str:
        return self._nodes[node].primitive.name


def users_objects(nodes: Iterable[Node]) -> tuple[Any, ...]:
    """The hooks and Functions that a backward pass through some nodes will run."""
    ordered = sorted(nodes, key=attrgetter("serial"))
    hooks = [node.hooks for node in ordered if node.hooks and not isinstance(node, Leaf)]
    joints = (node for node in ordered if isinstance(node, Joint))
    return (*hooks, *(each for node in joints for each in node.users_objects()))


def keeps_own_tensors(recorder: Recorder, nodes: set[Node], start: int) -> bool:
    """Whether the user's code in some nodes has an argument, or a tensor made since `start`."""
    if not (objects := users_objects(nodes)):
        return False
    return any(
        each.serial > start or getattr(recorder.outer.get(each.serial), "passed", False)
        for each in static_watch(objects).reach.tensors.values()
    ) or any(node.has_inner_graph() for node in nodes if isinstance(node, FunctionNode))


def _backward_pass(users_objects: Any, pull: Callable[..., Any], *args: Any) -> Any:
    return pull(*args)


def _saved_inputs(recorder: Recorder, nodes: set[Node]) -> list[int]:
    """The unwritten inputs that the nodes saved. A clone has an input's row but does not count."""
    saved = (value for node in nodes if node.saved for value in node.saved.values())
    storages = (
        each for value in saved if type(value) is tuple for each in value[0].whole.lineage()
    )
    serials = recorder.rows.positions.keys() & (storage.serial for storage in storages)
    return sorted(
        {recorder.rows.positions[serial] for serial in serials} - recorder.rows.tape.writes.keys()
    )


def _node_template(recorder: Recorder, node: Node, places: dict[Any, int]) -> _NodeTemplate:
    saved, rows = dict(node.saved or ()), []
    for slot, value in saved.items():
        if isinstance(value, tuple):
            storage, time = value
            row = recorder.row(storage.whole) if storage.version == time else None
            saved[slot] = _Saved(
                row, storage.array.shape, storage.levels, storage.device, storage.whole.is_portable
            )
            rows += [] if row is None else [row]
    edges = tuple(map(places.get, node.edges))
    return _NodeTemplate(
        node.primitive,
        edges,
        node.param,
        node.shape,
        node.dtype,
        saved if saved and type(node.saved) is not Lasting else node.saved,
        node.line,
        type(node),
        node.hooks,
        rows,
    )


def _filled(saved: Any, values: dict[int, Tensor]) -> Any:
    if not isinstance(saved, _Saved):
        return saved
    if saved.row is None:
        return Storage(np.broadcast_to(0, saved.shape)), -1  # a time that no clock shows
    value = moved(values[saved.row], saved.device)
    if value is not values[saved.row]:
        value._storage.set_portable(saved.is_portable)
    storage = batched(value._storage, saved.levels)
    return storage, storage.version


def _rows_read(node: _NodeTemplate, needed: set[int]) -> list[Any]:
    rules = zip(node.primitive.rules, node.edges, strict=False)
    slots = [slot for rule, edge in rules if rule and edge in needed for slot in rule.saves]
    slots = list(node.saved or ()) if issubclass(node.kind, Joint) else slots
    values = [node.saved[slot] for slot in slots] if node.saved else []
    return [value.row for value in values if isinstance(value, _Saved)]
