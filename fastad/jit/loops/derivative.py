"""The autograd node of a rolled loop. Its backward pass is a loop too, so any order follows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from fastad.autograd.derivative import repeated
from fastad.autograd.engine import already_freed
from fastad.common.devices import CPU
from fastad.common.dtypes import INEXACT
from fastad.core.mode import mode
from fastad.core.node import Joint, Node
from fastad.core.tensor import Tensor, wrap
from fastad.graph.primitives import basic as p
from fastad.jit.backward.template import GraphCopy
from fastad.jit.loops.saving import Saving

STEPS = -1  # the slot of the saved number of steps. Each other value's slot is its row


@dataclass(eq=False)
class LoopDerivative:
    """The ends of `graph` are `carries`, `slices` and the rest. Its roots are carries, then `ys`.

    `run` runs a loop as `scan` does, from its step, the user's objects, a carry and some stacks.
    """

    graph: GraphCopy
    saving: Saving
    carries: int
    slices: int
    ys: int
    length: int
    users: Sequence[Any]
    run: Callable[..., tuple[list[Any], list[Any]]]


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
        saved = {slot: wrap(storage) for slot, (storage, _) in self.saved.items()}
        return _BackwardLoop(self, saved, cotangents, masked, wanted).run()


class _BackwardLoop:
    """One backward pass through a loop, whose ends and results it knows by their places.

    It has `carried` the cotangents of the `running` carries and a sum for each captured tensor,
    and stacks those of the ends that are `sliced`.
    """

    def __init__(
        self,
        node: LoopNode,
        saved: dict[int, Tensor],
        cotangents: dict[int, Tensor],
        masked: bool,
        wanted: tuple[bool, ...],
    ) -> None:
        own: LoopDerivative = node.param
        self.node, self.own, self.saved, self.wanted = node, own, saved, wanted
        self.first_captured, first_step = own.carries + own.slices, own.carries + own.ys
        # The cotangents of the last carries, of the ys, and of each step's own carries.
        self.of_lasts = {at: g for at, g in cotangents.items() if at < own.carries}
        self.of_ys = {at: g for at, g in cotangents.items() if own.carries <= at < first_step}
        self.of_steps = {at - first_step: g for at, g in cotangents.items() if at >= first_step}
        self.running, reached = self._running_carries()
        found = [at for at in range(own.carries, len(wanted)) if wanted[at] and at in reached]
        self.sliced = [at for at in found if at < self.first_captured]
        self.carried = [*self.running, *(at for at in found if at >= self.first_captured)]
        # A zero that stands for no cotangent must stay zero, even times an infinite slope.
        self.masked = masked or len(self.running) > len(self.of_lasts) or own.graph.masks
        self.gives_masked = self.masked or STEPS in saved  # there may have been no step
        self.rows, self.create_graph = own.saving.stacked + own.saving.sliced, mode.grad_enabled

    def _running_carries(self) -> tuple[list[int], set[int | None]]:
        """The carries that get a cotangent in some step, and all the places that get one."""
        running = {*self.of_lasts, *self.of_steps}
        while True:
            reached = self.own.graph.reached([*running, *self.of_ys])
            if not (new := {at for at in range(self.own.carries) if at in reached} - running):
                return sorted(running), reached
            running |= new

    def run(self) -> list[tuple[Tensor, bool] | None]:
        own, saved, lasts = self.own, self.saved, self.of_lasts
        init = [lasts[at] if at in lasts else self._zeros(at) for at in self.carried]
        xs = [*map(saved.get, self.rows), *self.of_ys.values(), *self.of_steps.values()]
        xs += map(self._history, range(self.first_captured) if self.create_graph else ())
        totals, stacks = own.run(self._step, own.users, init, xs, saved.get(STEPS))
        parts = dict(zip((*self.carried, *self.sliced), (*totals, *stacks), strict=False))
        return [
            (parts[at], self.gives_masked) if at in parts and is_wanted else None
            for at, is_wanted in enumerate(self.wanted)
        ]

    def _step(self, carry: list[Tensor], slices: list[Tensor]) -> tuple[list[Any], list[Any]]:
        saving, rest = self.own.saving, iter(slices)
        values, seeds, extra = (
            dict(zip(keys, islice(rest, len(keys)), strict=True))
            for keys in (self.rows, self.of_ys, self.of_steps)
        )
        edges = [*(each._edge() for each in rest), *self.node.edges[self.first_captured :]]
        sums = dict(zip(self.carried, carry, strict=True))
        seeds.update((at, sums.pop(at)) for at in self.running)
        values = saving.restore(values | {row: self.saved[row] for row in saving.captured})
        wanted = [at in self.carried or at in self.sliced for at in range(len(self.wanted))]
        parts = self.own.graph.pull_with(
            values, seeds, self.masked, wanted, edges if self.create_graph else None
        )
        self.gives_masked |= any(part[1] for part in parts if part)

        def total(at: int) -> Tensor:
            terms = sums.get(at), extra.get(at), (parts[at] or (None,))[0]
            first, *others = [each for each in terms if each is not None] or [self._zeros(at)]
            return p.add(first, *others) if others else first

        return list(map(total, self.carried)), list(map(total, self.sliced))

    def _zeros(self, end: int, steps: tuple[int, ...] = ()) -> Tensor:
        shape, dtype = self.own.graph.ends[end]
        return repeated(0, (*steps, *shape), dtype, CPU)

    def _history(self, end: int) -> Tensor:
        """Has the node of a carry's or a slice's values in all steps, but not the values."""
        own = self.own
        storage = self._zeros(end, (own.length,))._storage
        edge: Node | None = self.node.edges[end]
        if end < own.carries and storage.array.dtype.kind in INEXACT:
            edge = self.node.result(own.carries + own.ys + end, storage.array)
        return wrap(storage, edge)
