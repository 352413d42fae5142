"""The autograd node of a rolled loop. Its backward pass is a loop too, so any order follows."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastad.autograd.derivative import repeated
from fastad.autograd.engine import already_freed
from fastad.autograd.modes import grad_mode
from fastad.common.devices import CPU
from fastad.core.mode import mode
from fastad.core.node import Joint, Node
from fastad.core.tensor import Tensor, constant, wrap
from fastad.graph.loops import ancestors, loop, result
from fastad.graph.passes.lower import RECOMPUTE_COST
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Family
from fastad.graph.tape import Row
from fastad.jit.backward.template import GraphCopy
from fastad.jit.loops.running import is_speculative, recorded, run_natively, untaken
from fastad.jit.loops.trial import active_recorder

STEPS = -1  # the slot of the saved number of steps. Each other value's slot is its row


class Saving:
    """How the values that a step saved reach its backward pass.

    Some are `kept` for each step. The rest are computed again from those and from the step's
    `inputs`. So are the stacks of an inner loop, which is what makes `checkpoint` save memory.
    """

    def __init__(
        self,
        rows: Any,
        constants: list[np.ndarray],
        saved: set[int],
        carries: list[int],
        slices: list[int],
        captured: set[int],
        is_repeated: bool,
    ) -> None:
        inputs = {*carries, *slices, *captured}
        order = sorted(ancestors(rows, saved, inputs) - inputs)
        wanted, again = set(saved), set()
        for number in reversed(order):
            primitive, operands, param, *_ = rows[number]
            is_stack = primitive is result and param >= rows[operands[0]].param.carries
            is_view = primitive.family is Family.VIEW and primitive is not p.window
            if number in wanted and (is_stack or is_view or primitive is loop):
                again.add(number)
                wanted.update(operands)
        costs, shared, kept = dict.fromkeys(inputs, 0.0), set(captured), set()
        for number in order:
            row = rows[number]
            if shared.issuperset(row.operands) and row.primitive.family is not Family.LOOP:
                shared |= {number} if is_repeated or not row.operands else set()
            cost = _cost(rows, row, carries) + sum(map(costs.__getitem__, row.operands))
            if number in wanted - again - shared and cost > RECOMPUTE_COST:
                kept.add(number)
            costs[number] = 0 if number in kept or number in shared or number in again else cost
        used = ancestors(rows, saved, inputs | kept)
        self.stacked = [*(row for row in carries if row in used), *sorted(kept & used)]
        self.sliced = [row for row in slices if row in used]
        self.captured = sorted(captured & used)
        self._recipe = [(number, rows[number]) for number in sorted(used - inputs - kept)]
        self._constants = {
            number: constants[row.param] for number, row in self._recipe if not row.operands
        }

    def restore(self, values: dict[int, Any]) -> dict[int, Tensor]:
        with grad_mode(False):
            loops = {}
            for number, (primitive, sources, param, *_) in self._recipe:
                operands = list(map(values.__getitem__, sources))
                if primitive is loop:
                    *loops[number], values[number] = _run_again(param, *operands)
                elif primitive is result:
                    values[number] = loops[sources[0]][param]
                elif primitive is p.constant:
                    values[number] = constant(self._constants[number])
                else:
                    values[number] = primitive(*operands, param=param)
        return values


def _cost(rows: Any, row: Row, carries: list[int]) -> float:
    if row.primitive is p.window and row.operands[0] in carries:  # which would be stacked whole
        return math.inf if 8 * math.prod(row.shape) < math.prod(rows[row.operands[0]].shape) else 0
    if row.primitive.family is Family.ELEMENTWISE:
        return row.primitive.cost
    return 0 if row.primitive.family in (Family.VIEW, Family.LEAF) else math.inf


def _run_again(body: Any, count: Tensor, *inputs: Tensor) -> list[Tensor]:
    arrays, recorder = [each._storage.array for each in inputs], active_recorder()
    results = (
        untaken(body, arrays) if is_speculative(recorder) else run_natively(body, count, arrays)
    )
    if results is None:
        raise RuntimeError("backward: a check failed when an inner loop was computed again")
    return recorded(recorder, body, count, inputs, results)


class LoopDerivative:
    """The ends of `graph` are `carries`, `slices` and the rest. Its roots are carries, then ys.

    `run` runs a loop as `scan` does, from its step, the user's objects, a carry and some stacks.
    """

    def __init__(
        self,
        graph: GraphCopy,
        saving: Saving,
        counts: tuple[int, int, int],
        length: int,
        users: Sequence[Any],
        run: Callable[..., tuple[list[Any], list[Any]]],
    ) -> None:
        self.graph, self.saving, self.length, self.users, self.run = (
            graph,
            saving,
            length,
            users,
            run,
        )
        self.carries, self.slices, self.ys = counts


class LoopNode(Joint):
    """Its results are the last carries, the ys, and then each step's own carries.

    Only a second derivative reaches those, and it needs no values of them.
    """

    __slots__ = ()
    name = "loop"

    def users_objects(self) -> Sequence[Any]:
        return self.param.users

    def backward(
        self, cotangents: dict[int, Tensor], masked: bool, wanted: tuple[bool, ...], retain: bool
    ) -> Sequence[tuple[Tensor, bool] | None]:
        if self.saved is None:
            raise already_freed(self.name)
        own: LoopDerivative = self.param
        graph, saving, carries, first_captured = (
            own.graph,
            own.saving,
            own.carries,
            own.carries + own.slices,
        )
        saved = {slot: wrap(storage) for slot, (storage, _) in self.saved.items()}
        first_step = carries + own.ys
        ys = [at for at in cotangents if carries <= at < first_step]
        steps = [at - first_step for at in cotangents if at >= first_step]
        running = {at for at in cotangents if at < carries}.union(steps)
        while not (reached := graph.reached([*running, *ys])).isdisjoint(
            set(range(carries)) - running
        ):
            running.update(at for at in range(carries) if at in reached)
        # A zero that stands for no cotangent must stay zero, even times an infinite slope.
        masked = masked or not running.issubset(cotangents) or graph.masks
        found = [at for at in range(carries, len(wanted)) if wanted[at] and at in reached]
        sliced = [at for at in found if at < first_captured]
        carried = [*sorted(running), *(at for at in found if at >= first_captured)]
        masks = {masked, STEPS in saved}  # there may have been no step
        is_wanted = [at in carried or at in sliced for at in range(len(wanted))]
        rows, create_graph = saving.stacked + saving.sliced, mode.grad_enabled

        def step(state: list[Any], x: list[Any]) -> tuple[list[Any], list[Any]]:
            rest = iter(x)
            values = dict(zip(rows, rest, strict=False)) | {
                row: saved[row] for row in saving.captured
            }
            seeds, extra = dict(zip(ys, rest, strict=False)), dict(zip(steps, rest, strict=False))
            before = dict(zip(carried, state, strict=True))
            edges = [*(each._edge() for each in rest), *self.edges[first_captured:]]
            seeds.update((at, before.pop(at)) for at in sorted(running))
            values = saving.restore(values)
            parts = graph.pull_with(
                values, seeds, masked, is_wanted, edges if create_graph else None
            )

            masks.update(part[1] for part in parts if part)

            def total(at: int) -> Tensor:
                terms = before.get(at), extra.get(at), (parts[at] or (None,))[0]
                first, *others = [each for each in terms if each is not None] or [self._zeros(at)]
                return p.add(first, *others) if others else first

            return list(map(total, carried)), list(map(total, sliced))

        init = [
            cotangents[at] if at < carries and at in cotangents else self._zeros(at)
            for at in carried
        ]
        xs = [
            *map(saved.get, rows),
            *map(cotangents.get, (*ys, *(first_step + at for at in steps))),
        ]
        xs += map(self._history, range(first_captured) if create_graph else ())
        totals, stacks = own.run(step, own.users, init, xs, saved.get(STEPS))
        parts = dict(zip((*carried, *sliced), (*totals, *stacks), strict=False))
        return [
            (parts[at], any(masks)) if at in parts and wanted[at] else None
            for at in range(len(wanted))
        ]

    def _zeros(self, end: int, steps: tuple[int, ...] = ()) -> Tensor:
        shape, dtype = self.param.graph.ends[end]
        return repeated(0, (*steps, *shape), dtype, CPU)

    def _history(self, end: int) -> Tensor:
        """Has the node of a carry's or a slice's values in all steps, but not the values."""
        own: LoopDerivative = self.param
        storage = self._zeros(end, (own.length,))._storage
        edge: Node | None = self.edges[end]
        if end < own.carries and storage.array.dtype.kind == "f":
            edge = self.result(own.carries + own.ys + end, storage.array)
        return wrap(storage, edge)
