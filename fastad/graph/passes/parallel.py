"""Mark the steps that are large enough for threads to divide.

A parallel loop is cut into blocks by its shape alone. Each block leaves its own partial results,
which a second loop combines, so the bits do not depend on which thread took which block.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from fastad.graph.primitives.convolution import ROLES
from fastad.graph.primitives.primitive import COSTS
from fastad.graph.primitives.sparse import BY_ROWS
from fastad.graph.program import Opcode
from fastad.graph.statements import Buffer, Region, Step
from fastad.graph.tasks import Blocks, Loop, Product, Result, Routine, Task, Term

# In operations on one float32. This many take about ten microseconds.
PARALLEL_WORK = 1 << 19
_MAX_BLOCKS = 64
_ENTRY_WORK = 16  # of a sparse matrix, whose entries are found one by one
_WORK_PER_PARTIAL = 256  # so that combining partial results stays a small part of the work
# A long axis is cut no finer than this, so that its blocks can still be vectorised.
_LONG_AXIS, _SHORTEST_RUN = 256, 64


def work(task: Task) -> int:
    """The task's cost in operations on one float32, or zero if threads cannot divide it."""
    if isinstance(task, Product):
        return math.prod(task.batch) * task.m * task.n * task.k * task.dtype.itemsize // 4
    if isinstance(task, Routine) and task.name in ROLES:
        image, _, responses = (task.shapes[role] for role in ROLES[task.name])
        patch = image[-1] * math.prod(axis.taps for axis in task.param)
        return math.prod(responses) * patch * task.dtypes[0].itemsize // 4
    if isinstance(task, Routine) and task.name in BY_ROWS and not task.param:
        entries = task.shapes[-1][-1] * math.prod(task.shapes[0][: len(task.shapes[-1]) - 1])
        return entries * (_ENTRY_WORK + task.shapes[2][-1] * task.dtypes[0].itemsize // 4)
    if isinstance(task, Loop):
        costs = (COSTS.get(term.name, 1) * max(term.dtype.itemsize, 4) for term in task.terms)
        return math.prod(task.shape) * sum(costs) // 4
    return 0


def parallelise(steps: list[Step]) -> Iterator[Step]:
    is_large = cache(lambda task: work(task) >= PARALLEL_WORK)
    for step in steps:
        if (task := step.task) is None:
            yield step
        elif isinstance(task, Loop) and task.shape and is_large(task):
            yield from _in_blocks(step, task)
        elif isinstance(task, Product | Routine) and is_large(task):
            yield replace(step, opcode=Opcode.PARALLEL_CALL, task=replace(task, parallel=True))
        else:
            yield step


def _block_count(size: int, most: int) -> int:
    """How many blocks an axis gets: a power of two if it can, which most teams divide evenly."""
    most = min(most, size // _SHORTEST_RUN) if size >= _LONG_AXIS else most
    return size if size <= most else 1 << max(most, 1).bit_length() - 1


def _in_blocks(step: Step, loop: Loop) -> Iterator[Step]:
    def reduced_along(axis: int) -> list[Result]:
        return [result for result in loop.results if not loop.strides[result.operand][axis]]

    def count_along(axis: int) -> int:
        if axis == len(loop.shape) - 1 and loop.shape[axis] < _LONG_AXIS:
            return 1
        partial = sum(step.operands[each.operand].buffer.size for each in reduced_along(axis))
        most = work(loop) // max(PARALLEL_WORK // 4, _WORK_PER_PARTIAL * partial)
        return _block_count(loop.shape[axis], min(most, _MAX_BLOCKS))

    axis = max(range(len(loop.shape)), key=lambda axis: min(count_along(axis), 8))
    if (count := count_along(axis)) == 1:
        yield step
        return
    operands, strides, finishes = list(step.operands), [0] * len(step.operands), []
    for _, operand, combine in reduced_along(axis):
        target = operands[operand]
        dtype, size = target.buffer.dtype, target.buffer.size
        operands[operand] = partials = Region.whole(Buffer(dtype, count * size), (count, size))
        strides[operand] = size
        terms, results = (Term("load", dtype, (0,)),), (Result(0, 1, combine),)
        finish = Loop((count, size), ((size, 1), (0, 1)), terms, results).merged()
        finishes.append(Step(Opcode.CALL, [partials, target], finish, step.lines))
    blocked = replace(loop, blocks=Blocks(axis, count, tuple(strides)))
    yield Step(Opcode.PARALLEL_CALL, operands, blocked, step.lines)
    yield from finishes
