"""The autograd graph of a recording, kept without its values as a template.

A replay saves what that graph saved, and its backward pass runs the ordinary engine on a copy of
the template. That pass is itself a compiled function, so it is recorded once and then replayed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from fastad.autograd.engine import propagate
from fastad.autograd.function_node import FunctionNode
from fastad.common.devices import CPU, CUDA
from fastad.core.batched import Levels, batched
from fastad.core.devices import moved
from fastad.core.node import Hooks, Lasting, Leaf, Node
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


class GraphTemplate:
    """A graph without its tensors. Making it adds the kept values to the tape."""

    def __init__(self, recorder: Recorder, graph: Graph, compile: Callable[..., Any]) -> None:
        outer_tensors = graph.outer_tensors
        inner = sorted(
            (node for node in graph.inner if not isinstance(node, Leaf)), key=attrgetter("serial")
        )
        place = {outer: i for i, outer in enumerate(outer_tensors)}
        places: dict[Any, int] = {node: place[outer] for node, outer in graph.ends.items()}
        places.update((node, i) for i, node in enumerate(inner, len(outer_tensors)))
        self._ends = [(each.tensor.shape, each.tensor.dtype.dtype) for each in outer_tensors]
        self._roots = [places[root] for root in graph.roots]
        self._nodes = [_node_template(recorder, node, places) for node in inner]
        rows = {row for node in self._nodes for row in node.rows}
        device = CUDA if recorder.rows.uses_gpu else CPU
        self.residuals = Residuals(recorder.rows.tape, rows, _saved_inputs(recorder, inner), device)
        self.saving_nodes = frozenset(
            i
            for i, node in enumerate(self._nodes)
            if node.saved and type(node.saved) is not Lasting
        )
        self.replayed_pull = compile(_with_users_code(recorder, inner, self.pull))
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
        """The backward pass. Given the call's `edges`, its results can be differentiated again."""
        values = self.residuals.restore(inputs, kept)
        ends = zip(self._ends, edges or [None] * len(wanted), strict=True)
        nodes = [Node(p.clone, (edge,), None, *end, {}) for end, edge in ends]
        for primitive, places, param, shape, dtype, saved, line, kind, hooks, _ in self._nodes:
            filled = saved and {slot: _filled(value, values) for slot, value in saved.items()}
            links = [None if place is None else nodes[place] for place in places]
            nodes.append(kind(primitive, links, param, shape, dtype, filled, line))
            nodes[-1].hooks = hooks
        seeds = [(nodes[self._roots[position]], each) for position, each in cotangents.items()]
        targets = [node for node, is_wanted in zip(nodes, wanted, strict=False) if is_wanted]
        found = propagate(seeds, targets, True, edges is not None, masked)
        return [found.get(node) for node in nodes[: len(wanted)]]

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
            reached: set[int | None] = {self._roots[seed] for seed in seeds}
            used, savers, sources = set(), {}, self.residuals.sources
            for place in reversed(range(first, first + len(self._nodes))):
                if place in reached and place in needed:
                    node = self._nodes[place - first]
                    reached.update(node.edges)
                    used.add(place - first)
                    if not sources.keys().isdisjoint(node.rows):
                        for row in _rows_read(node, needed):
                            savers.update(dict.fromkeys(sources.get(row, ()), node.primitive.name))
            self._demands[seeds, wanted] = self.saving_nodes & used, savers
        return self._demands[seeds, wanted]

    def name(self, node: int) -> str:
        return self._nodes[node].primitive.name


def _with_users_code(recorder: Recorder, nodes: list[Node], pull: Callable[..., Any]) -> Any:
    """`pull`, in a form that shows a recording the hooks and Functions that it will run."""
    functions = [node for node in nodes if isinstance(node, FunctionNode)]
    objects = [node.hooks for node in nodes if node.hooks]
    objects += [each for node in functions for each in node.users_objects()]
    if not objects:
        return pull
    watched = partial(_backward_pass, tuple(objects), pull)
    storages = static_watch([watched]).reach.tensors.values()
    is_inner = any(
        each.serial > recorder.start or getattr(recorder.outer.get(each.serial), "passed", False)
        for each in storages
    )
    if is_inner or any(node.has_inner_graph() for node in functions):
        recorder.refuse(
            "a hook or Function holds on to one of the call's tensors, for a later backward pass",
            "call backward inside the compiled function, or use ctx.save_for_backward",
        )
    return watched


def _backward_pass(users_objects: Any, pull: Callable[..., Any], *args: Any) -> Any:
    return pull(*args)


def _saved_inputs(recorder: Recorder, nodes: list[Node]) -> list[int]:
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
    slots = list(node.saved or ()) if node.kind is FunctionNode else slots
    values = [node.saved[slot] for slot in slots] if node.saved else []
    return [value.row for value in values if isinstance(value, _Saved)]
