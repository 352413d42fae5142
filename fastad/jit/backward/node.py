"""The autograd node of one replay."""

from collections.abc import Sequence

import numpy as np

from fastad.autograd.engine import already_freed, spoiled
from fastad.common.dtypes import FLOAT64
from fastad.core.mode import mode
from fastad.core.node import Joint, Node
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor, wrap
from fastad.graph.primitives import basic as p
from fastad.jit.backward.template import GraphTemplate


class ReplayNode(Joint):
    """Owns the saved values of one replay. Like eager nodes, each part of it can be used once."""

    __slots__ = ("callbacks", "freed", "inputs", "kept", "template", "times")
    name = "compiled"

    def __init__(
        self,
        template: GraphTemplate,
        edges: tuple[Node | None, ...],
        inputs: tuple[Storage, ...],
        kept: tuple[np.ndarray, ...],
    ) -> None:
        super().__init__(p.argument, edges, None, (), FLOAT64, {})
        self.template, self.inputs, self.kept = template, inputs, kept
        self.times = [storage.clock.writes for storage in inputs]
        self.freed: frozenset[int] = frozenset()

    def backward(
        self, cotangents: dict[int, Tensor], masked: bool, wanted: tuple[bool, ...], retain: bool
    ) -> Sequence[tuple[Tensor, bool] | None]:
        template = self.template
        used, savers = template.demands(tuple(cotangents), wanted)
        if self.freed and (again := used & self.freed):
            raise already_freed(template.name(max(again)))
        for position, operation in savers.items():
            # A write through `.data` counts too, since saved values are computed again from this.
            if self.inputs[position].clock.writes != self.times[position]:
                error = spoiled(operation, self.inputs[position])
                error.add_note("A compiled function's inputs are spoiled by writes to `.data` too.")
                raise error
        inputs = tuple([wrap(storage) for storage in self.inputs])
        kept = tuple([wrap(Storage(array)) for array in self.kept])
        if mode.grad_enabled:
            parts = template.pull(inputs, kept, cotangents, masked, wanted, self.edges)
        else:
            parts = template.replayed_pull(inputs, kept, cotangents, masked, wanted)
        if not retain:
            self.freed = self.freed | used if self.freed else used
            if len(self.freed) == len(template.saving_nodes):
                self.inputs, self.kept = (
                    template.residuals.blank_inputs,
                    template.residuals.blank_kept,
                )
        return parts
