"""The residuals: what a replay keeps for its backward pass, and what that pass computes again."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastad.autograd.modes import grad_mode
from fastad.core.devices import moved
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor, constant
from fastad.graph.passes.lower import RECOMPUTE_COST
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Family
from fastad.graph.tape import FlatTape, Row
from fastad.graph.tasks import Shape

# Each array adds checks to the call path, which take far longer to compile than its row does.
_MANY = 256


class Residuals:
    """How the `saved` rows outlive a replay. Each is in an input, is kept, or is cheap to redo.

    `inputs` are the positions of those that eager autograd relies on to stay unchanged. No others
    may be read later, since the caller is free to write to them.
    """

    def __init__(self, tape: FlatTape, saved: set[int], inputs: list[int], device: Any) -> None:
        rows, self.inputs = tape.rows(), inputs
        self._input_rows = [tape.inputs[position] for position in self.inputs]
        self._constants, self._device = tape.constants, device
        kept = _too_dear(rows, saved, set(inputs))
        results = len(tape.outputs)
        self._keep(tape, rows, kept)
        # These stand in for freed values, since paths that save nothing may still run.
        self.blank_inputs = tuple([Storage(_blank(*each)) for each in tape.types(self._input_rows)])
        self.blank_kept = tuple([_blank(*each) for each in tape.types(tape.outputs[results:])])
        needed, given = set(saved), {*kept, *self._input_rows}
        for number in reversed(range(len(rows))):
            if number in needed and number not in given:
                needed.update(rows[number].operands)
        self._recipe = [(number, rows[number]) for number in sorted(needed - given)]
        # For each row that has any, the inputs that must be unchanged for it to be restored.
        self.sources = {row: {i} for i, row in enumerate(self._input_rows)}
        for number, row in self._recipe:
            if sources := [self.sources[i] for i in row.operands if i in self.sources]:
                self.sources[number] = set().union(*sources)

    def _keep(self, tape: FlatTape, rows: list[Row], kept: list[int]) -> None:
        """Make outputs of the kept rows. Scalars share an array, as do many rows of one kind."""
        kinds = defaultdict(list)
        for number in kept:
            kinds[rows[number].shape, rows[number].dtype].append(number)
        packs = {kind: each for kind, each in kinds.items() if not kind[0] or len(each) >= _MANY}
        self._arrays = [i for i in kept if (rows[i].shape, rows[i].dtype) not in packs]
        self._packs = list(packs.values())
        tape.outputs += self._arrays
        for (shape, dtype), pack in packs.items():
            whole = tuple(map(range, shape))
            param = ((len(pack), *shape), tuple((i, *whole) for i in range(len(pack))), True)
            tape.outputs.append(tape.append(p.assemble, tuple(pack), param, param[0], dtype))

    def restore(self, inputs: Sequence[Tensor], kept: Sequence[Tensor]) -> dict[int, Tensor]:
        """Every value, on the one device that the tape ran on."""
        inputs = [moved(each, self._device) for each in inputs]
        values = dict(zip(self._input_rows, inputs, strict=True))
        values.update(zip(self._arrays, kept, strict=False))
        with grad_mode(False):
            for pack, packed in zip(self._packs, kept[len(self._arrays) :], strict=True):
                values.update(zip(pack, packed.unbind(), strict=True))
            for number, row in self._recipe:
                if row.primitive is p.constant:
                    values[number] = moved(constant(self._constants[row.param]), self._device)
                else:
                    values[number] = row.primitive(*map(values.get, row.operands), param=row.param)
        return values


def _too_dear(rows: list[Row], saved: set[int], inputs: set[int]) -> list[int]:
    """The saved rows that are not cheap to compute from constants, `inputs` and one another."""
    view, elementwise = Family.VIEW, Family.ELEMENTWISE
    costs: list[float] = []
    kept = []
    for number, (primitive, operands, param, _, _, _) in enumerate(rows):
        cost = math.inf
        if primitive is p.constant or (primitive is p.argument and param in inputs):
            cost = 0
        elif primitive.family in (view, elementwise):
            cost = 0 if primitive.family is view else primitive.cost
            for operand in operands:
                cost += costs[operand]
        if cost > RECOMPUTE_COST and number in saved:
            kept.append(number)
            cost = 0
        costs.append(cost)
    return kept


def _blank(shape: Shape, dtype: np.dtype) -> np.ndarray:
    return np.broadcast_to(np.zeros((), dtype), shape)
