"""A replayed call as one autograd node.

The graph that the recording built is kept without its values, as a skeleton. A replay saves what
that graph saved, and its backward pass runs the ordinary engine on a copy of the skeleton. That
pass is itself a compiled function, so it is recorded once and replayed from then on.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastad.autograd.engine import already_freed, check_unchanged, propagate
from fastad.autograd.modes import grad_mode
from fastad.core.mode import mode
from fastad.core.node import Joint, Leaf, Node
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor, constant, wrap
from fastad.dtypes import FLOAT64
from fastad.graph import primitives as p
from fastad.graph.lower import RECOMPUTE_COST
from fastad.graph.primitive import Family, Primitive
from fastad.graph.tape import Row, Tape
from fastad.graph.tasks import Shape
from fastad.jit.recorder import Outsider, Recorder


class _Saved(NamedTuple):
    row: int | None  # None if a write has spoiled it
    shape: Shape


class _Bone(NamedTuple):
    """A node whose edges are positions in the list of nodes, and whose saved values are rows."""

    primitive: Primitive
    edges: tuple[int | None, ...]
    param: Any
    shape: Shape
    dtype: np.dtype
    saved: dict[int, Any] | None


class _Stash:
    """How the saved rows outlive a replay. Each is in an input, is kept, or is cheap to redo."""

    def __init__(self, tape: Tape, saved: set[int]) -> None:
        rows = tape.rows()
        viewed = {_viewed(rows, row) for row in saved}
        self.inputs = [position for position, row in enumerate(tape.inputs) if row in viewed]
        self._input_rows = [tape.inputs[position] for position in self.inputs]
        self._constants = tape.constants
        costs: list[float] = []
        kept = []
        for number, row in enumerate(rows):
            cost = math.inf
            if row.primitive is p.constant or (row.primitive is p.argument and number in viewed):
                cost = 0
            elif row.primitive.family in (Family.VIEW, Family.ELEMENTWISE):
                own = 0 if row.primitive.family is Family.VIEW else row.primitive.cost
                cost = own + sum(costs[operand] for operand in row.operands)
            if number in saved and cost > RECOMPUTE_COST:
                kept.append(number)
                cost = 0
            costs.append(cost)
        self._keep(tape, rows, kept)
        needed, given = set(saved), {*kept, *self._input_rows}
        for number in reversed(range(len(rows))):
            if number in needed and number not in given:
                needed.update(rows[number].operands)
        self._recipe = [(number, rows[number]) for number in sorted(needed - given)]
        # For each row, the inputs that must still be unchanged for it to be restored.
        self.sources = {row: {i} for i, row in enumerate(self._input_rows)}
        for number, row in self._recipe:
            self.sources[number] = set().union(*(self.sources.get(i, ()) for i in row.operands))

    def _keep(self, tape: Tape, rows: list[Row], kept: list[int]) -> None:
        """Make outputs of the kept rows. Scalars share an array, or there could be thousands."""
        self._arrays = [number for number in kept if rows[number].shape]
        scalars = defaultdict(list)
        for number in kept:
            if not rows[number].shape:
                scalars[rows[number].dtype].append(number)
        self._packs = list(scalars.values())
        tape.outputs += self._arrays
        for dtype, pack in scalars.items():
            param = ((len(pack),), tuple((i,) for i in range(len(pack))), True)
            tape.outputs.append(tape.append(p.assemble, tuple(pack), param, param[0], dtype))

    def restore(self, inputs: Sequence[Tensor], kept: Sequence[Tensor]) -> dict[int, Tensor]:
        values = dict(zip(self._input_rows, inputs, strict=True))
        values.update(zip(self._arrays, kept, strict=False))
        with grad_mode(False):
            for pack, packed in zip(self._packs, kept[len(self._arrays) :], strict=True):
                values.update(zip(pack, packed.unbind(), strict=True))
            for number, row in self._recipe:
                if row.primitive is p.constant:
                    values[number] = constant(self._constants[row.param])
                else:
                    values[number] = row.primitive(*map(values.get, row.operands), param=row.param)
        return values


def _viewed(rows: list[Row], number: int) -> int:
    while rows[number].primitive.family is Family.VIEW:
        (number,) = rows[number].operands
    return number


class Skeleton:
    """The graph from `outputs` back to `outsiders`. Making it adds the kept values to the tape."""

    def __init__(
        self, recorder: Recorder, outputs: list[Tensor], compile: Callable[..., Any]
    ) -> None:
        edges = {outsider.edge: outsider for outsider in recorder.outsiders.values()}
        roots = [output._edge() for output in outputs]
        walked, reached = _walk(recorder, roots, edges)
        self.outsiders: list[Outsider] = list(dict.fromkeys(reached.values()))
        self.new_leaves = {node for node in walked if isinstance(node, Leaf)}
        inner = sorted(walked - self.new_leaves, key=lambda node: node.serial)
        place = {outsider: i for i, outsider in enumerate(self.outsiders)}
        places: dict[Any, int] = {node: place[outsider] for node, outsider in reached.items()}
        places.update((node, i) for i, node in enumerate(inner, len(self.outsiders)))
        self._ends = [(each.tensor.shape, each.tensor.dtype.dtype) for each in self.outsiders]
        self._roots = [places[root] for root in roots]
        self._bones = [_bone(recorder, node, places) for node in inner]
        saved = (value for bone in self._bones for value in (bone.saved or {}).values())
        rows = {each.row for each in saved if isinstance(each, _Saved) and each.row is not None}
        self.stash = _Stash(recorder.tape, rows)
        self.saving_bones = frozenset(i for i, bone in enumerate(self._bones) if bone.saved)
        self.replayed_pull = compile(self.pull)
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
        values = self.stash.restore(inputs, kept)
        ends = zip(self._ends, edges or [None] * len(wanted), strict=True)
        nodes = [Node(p.clone, (edge,), None, *end, {}) for end, edge in ends]
        for primitive, places, param, shape, dtype, saved in self._bones:
            filled = saved and {slot: _filled(value, values) for slot, value in saved.items()}
            links = [None if place is None else nodes[place] for place in places]
            nodes.append(Node(primitive, links, param, shape, dtype, filled))
        seeds = [(nodes[self._roots[position]], each) for position, each in cotangents.items()]
        targets = [node for node, is_wanted in zip(nodes, wanted, strict=False) if is_wanted]
        found = propagate(seeds, targets, True, edges is not None, masked)
        return [found.get(node) for node in nodes[: len(wanted)]]

    def demands(
        self, seeds: tuple[int, ...], wanted: tuple[bool, ...]
    ) -> tuple[frozenset[int], dict[int, str]]:
        """The saving bones that a backward pass uses, and which saved each input that it reads."""
        if (seeds, wanted) not in self._demands:
            needed = {place for place, is_wanted in enumerate(wanted) if is_wanted}
            bones = list(enumerate(self._bones, len(wanted)))
            needed.update(place for place, bone in bones if not needed.isdisjoint(bone.edges))
            reached: set[int | None] = {self._roots[seed] for seed in seeds}
            used, savers = set(), {}
            for place, bone in reversed(bones):
                if place in reached and place in needed:
                    reached.update(bone.edges)
                    used.add(place - len(wanted))
                    for row in _rows_read(bone, needed):
                        savers.update(
                            dict.fromkeys(self.stash.sources.get(row, ()), bone.primitive.name)
                        )
            self._demands[seeds, wanted] = self.saving_bones & used, savers
        return self._demands[seeds, wanted]

    def name(self, bone: int) -> str:
        return self._bones[bone].primitive.name


def _walk(
    recorder: Recorder, roots: list[Any], edges: dict[Any, Outsider]
) -> tuple[set[Node], dict[Node, Outsider]]:
    inner: set[Node] = set()
    reached, pending = {}, list(roots)
    while pending:
        node = pending.pop()
        leaf = node.tensor() if isinstance(node, Leaf) else None
        # A leaf whose `requires_grad` the function switched has had several nodes.
        if outsider := edges.get(node) or (
            leaf is not None and recorder.outsiders.get(leaf._storage.serial)
        ):
            reached[node] = outsider
        elif node not in inner:
            if node.serial < recorder.start:
                recorder.refuse("a result depends on a graph that was built before the call")
            inner.add(node)
            pending += [edge for edge in node.edges if edge is not None]
    return inner, reached


def _bone(recorder: Recorder, node: Node, places: dict[Any, int]) -> _Bone:
    def described(value: Any) -> Any:
        if not isinstance(value, tuple):
            return value
        storage, time = value
        return _Saved(
            recorder.row(storage) if storage.clock[0] == time else None, storage.array.shape
        )

    saved = node.saved and {slot: described(value) for slot, value in node.saved.items()}
    edges = tuple(map(places.get, node.edges))
    return _Bone(node.primitive, edges, node.param, node.shape, node.dtype, saved)


def _filled(saved: Any, values: dict[int, Tensor]) -> Any:
    if not isinstance(saved, _Saved):
        return saved
    if saved.row is None:
        return Storage(np.broadcast_to(0, saved.shape)), -1  # a time that no clock shows
    storage = values[saved.row]._storage
    return storage, storage.clock[0]


def _rows_read(bone: _Bone, needed: set[int]) -> list[Any]:
    rules = zip(bone.primitive.rules, bone.edges, strict=False)
    slots = [slot for rule, edge in rules if rule and edge in needed for slot in rule.saves]
    values = [bone.saved[slot] for slot in slots] if bone.saved else []
    return [value.row for value in values if isinstance(value, _Saved)]


class ReplayNode(Joint):
    """Owns the saved values of one replay. Like eager nodes, each part of it can be used once."""

    __slots__ = ("freed", "inputs", "kept", "skeleton", "times")

    def __init__(
        self,
        skeleton: Skeleton,
        edges: tuple[Node | None, ...],
        inputs: tuple[Storage, ...],
        kept: tuple[np.ndarray, ...],
    ) -> None:
        super().__init__(p.argument, edges, None, (), FLOAT64, {})
        self.skeleton, self.inputs, self.kept = skeleton, inputs, kept
        self.times = [storage.clock[0] for storage in inputs]
        self.freed: frozenset[int] = frozenset()

    def backward(
        self, cotangents: dict[int, Tensor], masked: bool, wanted: tuple[bool, ...], retain: bool
    ) -> Sequence[tuple[Tensor, bool] | None]:
        skeleton = self.skeleton
        used, savers = skeleton.demands(tuple(cotangents), wanted)
        if self.freed and (again := used & self.freed):
            raise already_freed(skeleton.name(max(again)))
        for position, operation in savers.items():
            check_unchanged(operation, self.inputs[position], self.times[position])
        inputs = tuple([wrap(storage) for storage in self.inputs])
        kept = tuple([wrap(Storage(array)) for array in self.kept])
        if mode.grad_enabled:
            parts = skeleton.pull(inputs, kept, cotangents, masked, wanted, self.edges)
        else:
            parts = skeleton.replayed_pull(inputs, kept, cotangents, masked, wanted)
        if not retain:
            self.freed = self.freed | used if self.freed else used
            if len(self.freed) == len(skeleton.saving_bones):
                # Paths that save nothing may still run, so something of each shape must remain.
                self.kept = tuple(
                    [np.broadcast_to(np.zeros((), a.dtype), a.shape) for a in self.kept]
                )
        return parts
