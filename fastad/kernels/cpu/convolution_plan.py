"""How to cut up a product with an image's patches.

It is a matrix product whose rows, columns and depth each consist of several strided axes. One
axis of rows and one of columns are tiled. The plan depends on the task and the target alone.
"""

from dataclasses import dataclass, replace
from math import ceil, prod
from typing import NamedTuple

from fastad.graph.primitives.convolution import ROLES
from fastad.graph.statements import contiguous_strides
from fastad.graph.tasks import Routine
from fastad.kernels.cpu.product_plan import MAX_DEPTH, step_cycles, tile_sizes
from fastad.kernels.cpu.sizes import Free
from fastad.kernels.cpu.target import Target

_MAX_ROWS = 14  # Neighbouring patches overlap, so more of them fit in the cache than other rows.
_MAX_POSITIONS = 128  # in a block of the depth, where each has cache lines of its own
_STALL_CYCLES = 12  # to load a vector that straddles one which was just stored
_ENOUGH_UNITS = 8  # for threads to divide
_MANY_ROWS = 24  # what a kernel for many sizes takes a free number of rows to be


class Axis(NamedTuple):
    """A loop, with its stride in each operand. An operand that it does not run over has 0."""

    size: int
    out: int
    left: int
    right: int


_SINGLE = Axis(1, 0, 0, 0)


@dataclass(frozen=True)
class Plan:
    """The loops, from the outside in. With `swapped`, the left operand is the task's second."""

    swapped: bool
    units: list[Axis]  # each step has a contiguous part of the output to itself
    passes: list[Axis]  # the part of the depth that is added up in the output
    blocks: int  # that the first axis of `depth` is cut into, likewise
    across: list[Axis]
    columns: Axis
    down: list[Axis]
    rows: Axis
    depth: list[Axis]  # added up in registers
    height: int  # of a tile
    width: int
    overlaps: bool  # whether different tiles meet in the output
    cycles: float  # a rough estimate

    @property
    def parallel_units(self) -> bool:
        """Whether threads divide the units, rather than the rows."""
        units = prod(axis.size for axis in self.units)
        return self.overlaps or not isinstance(units, int) or units >= _ENOUGH_UNITS


def plan_convolution(task: Routine, target: Target) -> Plan:
    batch, samples, others = _axes(task)
    plans = []
    for swapped in False, True:
        axes = [samples, *others]
        for columns in [axis for axis in axes if axis[1:] == (1, 0, 1)] or [_SINGLE]:
            for rows in [axis for axis in axes if axis.out and not axis.right] or [_SINGLE]:
                plans.append(_plan(task, target, swapped, [batch, *axes], rows, columns))
        swaps = [axis._replace(left=axis.right, right=axis.left) for axis in (batch, *axes)]
        batch, samples, *others = swaps
    return min(plans, key=lambda plan: plan.cycles)


def plan_general_convolution(task: Routine, target: Target) -> Plan:
    """The task's own plan with its `Free` numbers, and a tile that suits many sizes if it can."""
    plan = plan_convolution(task, target)
    rows, columns = plan.rows, plan.columns._replace(size=int(plan.columns.size))
    # Where tiles overlap, their size has a say in the order of the sums.
    if isinstance(rows.size, Free) and not plan.overlaps:
        typical = _MANY_ROWS if rows.size >= _MAX_ROWS else 1 << rows.size.bit_length() - 1
        _, height, width = _best_tile(task, target, typical, columns.size)
        plan = replace(plan, height=height, width=width)
    varies = any(isinstance(axis.size, Free) for axis in plan.depth)
    blocks = Free(plan.blocks) if varies else plan.blocks
    return replace(plan, columns=columns, blocks=blocks, cycles=0)


def _best_tile(task: Routine, target: Target, rows: int, columns: int) -> tuple[float, int, int]:
    """The cycles of a step along the depth, and the height and width that take so few."""
    lanes = target.lanes(task.dtypes[0])
    return min(
        (step_cycles(rows, columns, *tile, lanes, vector_load=1.5), *tile)
        for tile in tile_sizes(rows, columns, lanes, target.registers, _MAX_ROWS)
    )


def _axes(task: Routine) -> tuple[Axis, Axis, list[Axis]]:
    """The loops over the batch, over the samples, and over everything else."""
    roles = ROLES[task.name]
    image, _, responses = (task.shapes[role] for role in roles)
    slidings, rank = task.param, len(task.param)
    samples, channels, outputs = image[-rank - 2], image[-1], responses[-1]
    taps = [sliding.taps for sliding in slidings]

    def axis(size: int, in_image: int, in_filters: int, in_responses: int) -> Axis:
        strides = dict(zip(roles, (in_image, in_filters, in_responses), strict=True))
        return Axis(size, strides[0], strides[1], strides[2])

    image_step, sample_step, *pixel_steps, _ = contiguous_strides((1, *image[-rank - 2 :]))
    result_step, response_step, *steps, _ = contiguous_strides((1, *responses[-rank - 2 :]))
    if task.name == "spread":
        output_step, *tap_steps, channel_step = contiguous_strides((outputs, *taps, channels))
    else:
        *tap_steps, channel_step, output_step = contiguous_strides((*taps, channels, outputs))
    positions, patch = [], []
    for sliding, pixel, step, tap in zip(slidings, pixel_steps, steps, tap_steps, strict=True):
        positions.append(axis(sliding.positions, pixel * sliding.stride, 0, step))
        patch.append(axis(sliding.taps, pixel * sliding.dilation, tap, 0))
    patch.append(axis(channels, 1, channel_step, 0))
    filter_step = prod(taps) * channels * outputs
    return (
        axis(prod(image[: -rank - 2]), image_step, filter_step, result_step),
        axis(samples, sample_step, 0, response_step),
        [*_merged(positions), *_merged(patch), *_merged([axis(outputs, 0, output_step, 1)])],
    )


def _merged(axes: list[Axis]) -> list[Axis]:
    """The axes longer than 1, with neighbours merged where every operand walks them as one."""
    kept: list[Axis] = []
    for axis in axes:
        if axis.size > 1 and kept and kept[-1][1:] == tuple(axis.size * each for each in axis[1:]):
            axis = axis._replace(size=axis.size * kept.pop().size)
        kept += [axis] if axis.size > 1 else []
    return kept


def _plan(
    task: Routine, target: Target, swapped: bool, axes: list[Axis], rows: Axis, columns: Axis
) -> Plan:
    (batch, *axes), overlaps = axes, task.name == "spread"
    samples = axes[0]
    is_tiled = samples is rows or samples is columns
    units = [batch, samples] if samples.out and not is_tiled else [batch]
    loose = [axis for axis in axes if not any(axis is each for each in (*units, rows, columns))]
    depth, passes = [axis for axis in loose if not axis.out] or [_SINGLE], []
    deepest = _MAX_POSITIONS if task.name == "correlate" else MAX_DEPTH
    while 2 * prod(axis.size for axis in depth[1:]) > deepest:
        passes.append(depth.pop(0))
    steps = prod(axis.size for axis in depth)
    blocks = ceil(steps / deepest)

    lanes = target.lanes(task.dtypes[0])
    cycles, height, width = _best_tile(task, target, int(rows.size), int(columns.size))
    # The rows that lie closest together share the most cache lines.
    are_far_apart = any(0 < axis.left < rows.left for axis in axes if axis.out and not axis.right)
    cycles *= (1.25 if are_far_apart else 1) * steps
    stalls = rows.out < columns.size and rows.out % lanes
    cycles += blocks * rows.size * ceil(columns.size / lanes) * (_STALL_CYCLES if stalls else 1)
    outer = [axis for axis in loose if axis.out]
    cycles *= prod(axis.size for axis in (*units, *passes, *outer))
    across, down = [a for a in outer if a.right], [a for a in outer if not a.right]
    loops = units, passes, blocks, across, columns, down, rows, depth
    return Plan(swapped, *loops, height, width, overlaps, cycles)
