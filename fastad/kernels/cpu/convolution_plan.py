"""How to cut up a product with an image's patches.

It is a matrix product whose rows, columns and depth each consist of several strided axes. One
axis of rows and one of columns are tiled. The plan depends on the task and the target alone.
"""

from dataclasses import dataclass
from math import ceil, prod
from typing import NamedTuple

from fastad.graph.primitives.convolution import ROLES
from fastad.graph.statements import contiguous_strides
from fastad.graph.tasks import Routine
from fastad.kernels.cpu.product_plan import MAX_DEPTH, step_cycles, tile_sizes
from fastad.kernels.cpu.target import Target

_MAX_ROWS = 14  # Neighbouring patches overlap, so more of them fit in the cache than other rows.
_MAX_POSITIONS = 128  # in a block of the depth, where each has cache lines of its own
_STALL_CYCLES = 12  # to load a vector that straddles one which was just stored
_ENOUGH_UNITS = 8  # for threads to divide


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
        return self.overlaps or prod(axis.size for axis in self.units) >= _ENOUGH_UNITS


def plan_convolution(task: Routine, target: Target) -> Plan:
    batch, samples, others = _axes(task)
    plans = []
    for swapped in False, True:
        axes = [samples, *others]
        for columns in [axis for axis in axes if axis[1:] == (1, 0, 1)] or [_SINGLE]:
            for rows in [axis for axis in axes if axis.out and not axis.right] or [_SINGLE]:
                plans.append(_plan(task, target, swapped, [batch, *axes], rows, columns))
        batch, samples, *others = (
            Axis(size, out, right, left) for size, out, left, right in (batch, samples, *others)
        )
    return min(plans, key=lambda plan: plan.cycles)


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
    cycles, height, width = min(
        (step_cycles(rows.size, columns.size, *tile, lanes, vector_load=1.5), *tile)
        for tile in tile_sizes(rows.size, columns.size, lanes, target.registers, _MAX_ROWS)
    )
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
