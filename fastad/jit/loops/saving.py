"""Which of the values that a step saved are stacked, and which its backward pass computes again."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastad.autograd.modes import grad_mode
from fastad.core.tensor import Tensor, constant
from fastad.graph.loops import Body, ancestors, loop, result
from fastad.graph.passes.lower import RECOMPUTE_COST
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Family
from fastad.graph.tape import Row
from fastad.graph.tasks import Shape
from fastad.jit.loops.running import recorded, run_natively, untaken
from fastad.jit.loops.trial import active_recorder


class Saving:
    """How the `saved` rows of a step reach its backward pass.

    That is given the rows that are `stacked` for it, and the `sliced` and `captured` inputs. It
    computes the others again. A step `is_repeated` unless it is a branch.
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
        wanted, never_kept = _wanted(rows, order, saved, _recurrent(rows, order, carries))
        never_kept |= _shared(rows, order, captured, is_repeated)
        costs, kept = dict.fromkeys(inputs, 0.0), set()
        for number in order:
            row = rows[number]
            cost = _cost(rows, row, carries) + sum(map(costs.__getitem__, row.operands))
            if number in wanted and number not in never_kept and cost > RECOMPUTE_COST:
                kept.add(number)
            costs[number] = 0 if number in kept or number in never_kept else cost
        used = ancestors(rows, saved, inputs | kept)
        self.stacked = [*(row for row in carries if row in used), *sorted(kept & used)]
        self.sliced = [row for row in slices if row in used]
        self.captured = sorted(captured & used)
        self._recipe = [(number, rows[number]) for number in sorted(used - inputs - kept)]
        self._constants = {
            number: constants[row.param] for number, row in self._recipe if not row.operands
        }

    def restore(self, values: dict[int, Any]) -> dict[int, Tensor]:
        """Add the rows that are computed again to the `values` of those that are given."""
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


def _recurrent(rows: Any, order: list[int], carries: list[int]) -> set[int]:
    """The rows that depend on a carry, which a backward pass has only if something is stacked."""
    found = set(carries)
    for number in order:
        if not found.isdisjoint(rows[number].operands):
            found.add(number)
    return found


def _wanted(
    rows: Any, order: list[int], saved: set[int], recurrent: set[int]
) -> tuple[set[int], set[int]]:
    """The rows that the backward pass needs, and those of them that it makes from their operands.

    Those are views, and the stacks of an inner loop if they are larger than what it would need to
    run again. That is what makes `checkpoint` save memory.
    """

    def runs_again(inner: Row) -> bool:
        needs = (rows[each][3:5] for each in recurrent.intersection(inner.operands))
        return _nbytes(inner.param.stacks) > _nbytes(needs)

    wanted, remade = set(saved), set()
    for number in reversed(order):
        primitive, operands, param, *_ = row = rows[number]
        if primitive is result:
            is_remade = param >= rows[operands[0]].param.carries and runs_again(rows[operands[0]])
        elif primitive is loop:
            is_remade = runs_again(row)
        else:
            is_remade = primitive.family is Family.VIEW and primitive is not p.window
        if number in wanted and is_remade:
            remade.add(number)
            wanted.update(operands)
    return wanted, remade


def _nbytes(types: Iterable[tuple[Shape, np.dtype]]) -> int:
    return sum(math.prod(shape) * dtype.itemsize for shape, dtype in types)


def _shared(rows: Any, order: list[int], captured: set[int], is_repeated: bool) -> set[int]:
    """The rows that all steps share, which a pass moves out of the backward loop."""
    shared = set(captured)
    for number in order:
        primitive, operands, *_ = rows[number]
        is_movable = primitive.family is not Family.LOOP and (is_repeated or not operands)
        if is_movable and shared.issuperset(operands):
            shared.add(number)
    return shared


def _cost(rows: Any, row: Row, carries: list[int]) -> float:
    if row.primitive is p.window and row.operands[0] in carries:  # which would be stacked whole
        return math.inf if 8 * math.prod(row.shape) < math.prod(rows[row.operands[0]].shape) else 0
    if row.primitive.family is Family.ELEMENTWISE:
        return row.primitive.cost
    return 0 if row.primitive.family in (Family.VIEW, Family.LEAF) else math.inf


def _run_again(body: Body, count: Tensor, *inputs: Tensor) -> list[Tensor]:
    arrays, recorder = [each._storage.array for each in inputs], active_recorder()
    is_real = recorder is None or not recorder.is_speculative
    results = run_natively(body, count, arrays) if is_real else untaken(body, arrays)
    if results is None:
        raise RuntimeError("backward: a check failed when an inner loop was computed again")
    return recorded(recorder, body, count, inputs, results)
