"""Make one row and one autograd node of a step that has been tried."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastad.autograd.engine import reachable
from fastad.common.dtypes import FLOAT64
from fastad.common.system import memory_bytes
from fastad.core.batched import batched
from fastad.core.lines import users_line
from fastad.core.mode import mode
from fastad.core.node import Node
from fastad.core.read import everywhere
from fastad.core.tensor import Tensor, constant, wrap
from fastad.graph.loops import Body, ancestors, excerpt
from fastad.graph.primitives import basic as p
from fastad.jit.backward.template import GraphCopy, keeps_own_tensors, users_objects
from fastad.jit.loops.derivative import STEPS, LoopDerivative, LoopNode
from fastad.jit.loops.running import Count, recorded, run_natively, untaken
from fastad.jit.loops.saving import Saving
from fastad.jit.loops.trial import Stuck, Trial

# A `while_loop` starts with room for the saved values of so many steps or bytes, whichever is less.
_FIRST_STEPS, _FIRST_BYTES = 1 << 16, 1 << 22
_MOST_RESERVED = 1 << 30  # bytes, for `max_steps`
ENDLESS = np.iinfo(np.int64).max


@dataclass
class Course:
    """Which steps a loop takes: up to `count` of `length`, which is None for a `while_loop`.

    Such a loop's first carry says whether it goes on.
    """

    count: Count
    length: int | None
    reverse: bool = False
    is_gradient: bool = False
    has_begun: bool = False  # with steps that were not rolled


class Cut:
    """The rows and the nodes of a settled trial, whose `results` are the next carries and the ys.

    `carries` are the first values. Those that the step was given are the last ones of them.
    """

    def __init__(
        self, trial: Trial, carries: list[Tensor], results: list[Tensor], xs: list[Tensor]
    ) -> None:
        self.trial, self.carries, self.xs = trial, carries, xs
        self.recorder = recorder = trial.recorder
        self.results = results
        # A result of `cond` is a carry that no step reads.
        unread = [
            p.reshape(each, param=each.shape) for each in carries[: -len(trial.given) or None]
        ]
        self.input_rows = [recorder.row(each._storage.whole) for each in unread] + trial.input_rows
        self.input_types = [(each.shape, each.dtype.dtype) for each in (*carries, *trial.slices)]
        self.input_nodes = [None] * len(unread) + trial.input_nodes
        self.outputs = [recorder.row(each._storage.whole) for each in self.results]
        self.roots = [each._edge() if mode.grad_enabled else None for each in self.results]
        self.graph: GraphCopy | None = None
        if any(self.roots) or (mode.grad_enabled and any(each.requires_grad for each in carries)):
            self._copy_graph()
        self._cut_rows()

    def _copy_graph(self) -> None:
        start = self.trial.log.start
        nodes = reachable(filter(None, self.roots), start)
        inner = {node for node in nodes if node.serial > start}
        saved = (value for node in inner for value in (node.saved or {}).values())
        if self.trial.shares_written_memory([each[0] for each in saved if type(each) is tuple]):
            raise Stuck("it overwrites a tensor that its gradient needs")
        if keeps_own_tensors(self.recorder, inner, self.trial.log.first_node):
            raise Stuck("a hook or Function holds on to a tensor of one step")
        pairs = zip(self.input_nodes, self.input_types, strict=True)
        ends = [node or Node(p.clone, (), None, *kind, {}) for node, kind in pairs]
        older = [node for node in nodes if node not in inner and node not in ends]
        if any(node.hooks for node in ends):
            raise Stuck("it sets a hook on its carry")
        places = {node: place for place, node in enumerate(ends + older)}
        self.graph = GraphCopy(self.recorder, self.roots, inner, places)
        self.edges = [each._edge() for each in (*self.carries, *self.xs)] + older
        self.users = users_objects(inner)

    def _cut_rows(self) -> None:
        log, tape, carries = self.trial.log, self.recorder.rows.tape, len(self.carries)
        rows, inputs = log.rows, self.input_rows
        saved = self.graph.saved_rows if self.graph else set[int]()
        used = ancestors(rows, (*self.outputs, *saved, *log.checks), {*inputs, *log.captured})
        self.values = self._captured(used.difference(inputs))
        captured = set(self.values)
        slices = [row for row in inputs[carries:] if row in used]
        wholes = dict(zip(inputs[carries:], self.xs, strict=True))
        self.values |= {row: _steps_first(wholes[row]) for row in slices}
        self.operands = [wrap(each._storage.whole) for each in self.carries]
        self.operands += map(self.values.__getitem__, (*slices, *sorted(captured)))
        self.saving = Saving(
            rows, tape.constants, saved, inputs[:carries], slices, captured, self.is_repeated
        )
        inputs = [*inputs[:carries], *slices, *sorted(captured)]
        outputs = [*self.outputs, *self.saving.stacked]
        self.tape, _ = excerpt(rows, tape.constants, inputs, outputs, log.checks)
        self.slices = len(slices)

    def _captured(self, numbers: set[int]) -> dict[int, Tensor]:
        """The values of those of some rows that the body must be given."""
        log, outer, values = self.trial.log, self.recorder.rows, {}
        for number in sorted(numbers):
            primitive, _, param, shape, _, _ = log.rows[number]
            if primitive is p.constant and math.prod(shape) > 1:
                values[number] = constant(outer.tape.constants[param])
            elif primitive is p.argument and number not in log.captured:
                values[number] = wrap(outer.inputs[param].storage)
            elif primitive is not p.constant and number in log.captured:
                values[number] = wrap(log.captured[number])
        if any(self.recorder.row(each._storage) != row for row, each in values.items()):
            raise Stuck("it reads a NumPy array that changes")
        return values

    @property
    def is_repeated(self) -> bool:
        return len(self.trial.given) == len(self.carries)

    def run(self, course: Course, run_backward: Callable[..., Any]) -> list[Tensor] | None:
        """The last carries and then the stacks, with their history. None if a check fails."""
        body = Body(
            self.tape,
            len(self.carries),
            self.slices,
            course.length or 2,
            course.reverse,
            stops=course.length is None,
            is_gradient=course.is_gradient,
        )
        if (found := self._record(body, course.count)) is None:
            return None
        body, (*wholes, steps) = found
        pairs = enumerate(zip(self.results, wholes, strict=False))
        tensors = [self._like(model, whole, at) for at, (model, whole) in pairs]
        if self.graph:
            saved = self._saved(wholes[len(tensors) :])
            if body.stops or not isinstance(course.count, int):
                saved[STEPS] = steps
            run = partial(run_backward, body.length, not body.reverse)
            counts = len(self.carries), len(self.xs), len(tensors) - len(self.carries)
            own = LoopDerivative(self.graph, self.saving, *counts, body.length, self.users, run)
            self._link(tensors, own, saved)
        return tensors

    def _record(self, body: Body, count: Count) -> tuple[Body, list[Tensor]] | None:
        """Run the loop and put it on the tape. Gives the body with its room, and its results."""
        arrays, is_cramped = [each._storage.array for each in self.operands], False
        if body.stops and self.graph:
            assert isinstance(count, int)
            if (room := self._room(body, count, arrays)) is None:
                return None
            body, is_cramped, count = replace(body, length=room), room < count, min(room, count)
        is_real = not self.recorder.is_speculative
        results = (
            run_natively(body, count, arrays) if is_real else self._like_one_step(body, arrays)
        )
        if results is None:
            return None
        found = recorded(self.recorder, body, count, self.operands, results)
        if is_cramped:
            everywhere(~found[0])  # running out fails a replay, and the next recording has more
            self.recorder.is_provisional = True
            for step in self.recorder.steps:
                step.needs_room = True
        return body, found

    def _saved(self, stacks: list[Tensor]) -> dict[int, Tensor]:
        """What the backward pass reads, by its rows."""
        saved = dict(zip(self.saving.stacked, stacks, strict=True))
        # Copies, which on a tape cost nothing, so that no later write can spoil them.
        used = *self.saving.sliced, *self.saving.captured
        return saved | {row: p.clone(self.values[row], param="C") for row in used}

    def _link(self, tensors: list[Tensor], own: LoopDerivative, saved: dict[int, Tensor]) -> None:
        """Make the loop's node the history of those of its results that need one."""
        storages = {slot: (each._storage, each._storage.version) for slot, each in saved.items()}
        node = LoopNode(p.argument, self.edges, own, (), FLOAT64, storages, self.recorder.here())
        for at, tensor in enumerate(tensors):
            if self.roots[at] or (at < len(self.carries) and self.edges[at]):
                tensor._node = node.result(at, tensor._storage.array)

    def _like(self, model: Tensor, whole: Tensor, at: int) -> Tensor:
        levels = model._storage.levels
        if levels and at >= len(self.carries):
            order = *range(1, len(levels) + 1), 0, *range(len(levels) + 1, whole.ndim)
            whole = p.clone(p.permute(whole, param=order), param="C")
        return wrap(batched(whole._storage, levels))

    def _like_one_step(self, body: Body, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """Values that are likely to pass any later checks."""
        results = untaken(body, arrays)
        for array, tensor in zip(results, self.results, strict=False):
            array[...] = tensor._storage.whole.array
        if body.stops:
            results[0][...] = False
        return results

    def _room(self, body: Body, most: int, arrays: list[np.ndarray]) -> int | None:
        """The length for a `while_loop`'s stacks. It is run in stretches, to count its steps."""
        nbytes = sum(math.prod(shape[1:]) * dtype.itemsize for shape, dtype in body.stacks) or 1
        widest = nbytes + sum(array.nbytes for array in arrays[: body.carries])  # in a Hessian
        if most * widest <= _MOST_RESERVED:
            return max(most, 2)
        first = max(min(_FIRST_STEPS, _FIRST_BYTES // widest), 2) * self.recorder.room
        steps, stretch = 0, replace(body, length=first)
        while arrays[0] and steps < most and not self.recorder.is_speculative:
            if steps * nbytes > memory_bytes() // 4:
                raise MemoryError(
                    f"while_loop: after {steps:,} steps at {users_line()}, the values saved for "
                    "its gradient outgrow memory; see that it ends, or run it under no_grad()"
                )
            if (results := run_natively(stretch, first, arrays)) is None:
                return None
            steps, arrays = (
                steps + int(results[-1]),
                results[: body.carries] + arrays[body.carries :],
            )
        return first if steps <= first // 2 else 1 << (2 * steps - 1).bit_length()


def _steps_first(tensor: Tensor) -> Tensor:
    whole, count = wrap(tensor._storage.whole), len(tensor._storage.levels)
    return (
        p.permute(whole, param=(count, *range(count), *range(count + 1, whole.ndim)))
        if count
        else whole
    )
