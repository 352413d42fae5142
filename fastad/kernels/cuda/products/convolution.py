"""Convolutions and their derivatives, as products that read an image's patches in place."""

from collections.abc import Hashable
from math import ceil, gcd, prod
from typing import NamedTuple

from fastad.graph.primitives.convolution import ROLES, Sliding
from fastad.graph.statements import contiguous_strides
from fastad.graph.tasks import Routine
from fastad.kernels.cuda.language.source import Plan
from fastad.kernels.cuda.products.choice import plan_contraction
from fastad.kernels.cuda.products.contraction import (
    Bounds,
    Contraction,
    Epilogue,
    Factor,
    Index,
    walks,
)

Named = dict[Hashable, int]  # sizes or strides, by the name of the axis


class _Axes(NamedTuple):
    """The sizes of the axes behind each coordinate."""

    batch: Named
    rows: Named
    columns: Named
    depth: Named

    def place(self, strides: Named) -> Index:
        return Index(
            *(tuple((size, strides.get(name, 0)) for name, size in each.items()) for each in self)
        )

    def contraction(
        self, task: Routine, left: Factor, right: Factor, epilogue: Epilogue
    ) -> Contraction:
        batch, m, n, k = (prod(each.values()) for each in self)
        return Contraction(task.dtypes[0], batch, m, n, k, (left, right), epilogue, operands=3)


def plan_convolution(task: Routine) -> Plan:
    plan = plan_contraction(as_contraction(task))
    if task.name != "spread" or all(_Phases.of(each).cover(each) for each in task.param):
        return plan
    # Some pixels are in no patch. An empty sum clears them all first.
    size, operands = prod(task.shapes[0]), 4 if plan.scratch_bytes else 3
    epilogue = Epilogue.storing(task.dtypes[0], 0, Index(*walks((size,))))
    clearing = plan_contraction(Contraction(task.dtypes[0], size, 1, 1, 0, (), epilogue, operands))
    return Plan(clearing.launches + plan.launches, plan.scratch_bytes)


def as_contraction(task: Routine) -> Contraction:
    return _spread(task) if task.name == "spread" else _patch_product(task)


def _sizes(task: Routine) -> tuple[Named, Named, Named, Named]:
    """The sizes of the groups, the samples, the image's channels and the responses' outputs."""
    image, _, responses = (task.shapes[role] for role in ROLES[task.name])
    first = len(image) - len(task.param) - 2
    groups, samples = prod(image[:first]), image[first]
    return {"group": groups}, {"sample": samples}, {"channel": image[-1]}, {"output": responses[-1]}


def _along(name: str, values: list[int]) -> Named:
    """The values under `name`, with one axis for each axis of pixels."""
    return {(name, axis): value for axis, value in enumerate(values)}


def _contiguous(sizes: Named) -> Named:
    return dict(zip(sizes, contiguous_strides(tuple(sizes.values())), strict=True))


def _moved(strides: Named, name: str, **steps: list[int]) -> Named:
    """The strides with further axes, each of which moves by `steps` along those called `name`."""
    return strides | {
        (new, axis): step * strides[name, axis]
        for new in steps
        for axis, step in enumerate(steps[new])
    }


def _patch_product(task: Routine) -> Contraction:
    groups, samples, channels, outputs = _sizes(task)
    pixels, taps, strides, dilations = map(list, zip(*task.param, strict=True))
    positions = samples | _along("position", [each.positions for each in task.param])
    patch = _along("tap", taps) | channels
    image = _contiguous(groups | samples | _along("pixel", pixels) | channels)
    image = _moved(image, "pixel", position=strides, tap=dilations)
    filters = _contiguous(groups | patch | outputs)
    responses = _contiguous(groups | positions | outputs)
    if task.name == "convolve":
        axes, right, out = _Axes(groups, positions, outputs, patch), filters, responses
    else:
        axes, right, out = _Axes(groups, patch, outputs, positions), responses, filters
    epilogue = Epilogue.storing(task.dtypes[0], 0, axes.place(out))
    return axes.contraction(
        task, Factor(1, axes.place(image)), Factor(2, axes.place(right)), epilogue
    )


class _Phases(NamedTuple):
    """A sliding, seen from the pixels, so that each pixel can gather its own sum.

    The taps `phase + turn * period` all reach the pixel `cell * stride + phase * dilation`, from
    the positions `cell - turn * shift`. No other pair of a phase and a cell has that pixel.
    """

    phases: int
    turns: int
    cells: int
    period: int
    shift: int

    @staticmethod
    def of(sliding: Sliding) -> "_Phases":
        common = gcd(sliding.stride, sliding.dilation)
        period, shift = sliding.stride // common, sliding.dilation // common
        turns = ceil(sliding.taps / period)
        cells = sliding.positions + (turns - 1) * shift
        return _Phases(min(period, sliding.taps), turns, cells, period, shift)

    def cover(self, sliding: Sliding) -> bool:
        starts = range(0, self.phases * sliding.dilation, sliding.dilation)
        reached = (len(range(start, sliding.size, sliding.stride)) for start in starts)
        return sum(min(count, self.cells) for count in reached) == sliding.size


def _spread(task: Routine) -> Contraction:
    groups, samples, channels, outputs = _sizes(task)
    pixels, taps, strides, dilations = map(list, zip(*task.param, strict=True))
    positions, ones = [each.positions for each in task.param], [1] * len(taps)
    seen = map(_Phases.of, task.param)
    phases, turns, cells, periods, shifts = map(list, zip(*seen, strict=True))
    batch, rows = groups | _along("phase", phases), samples | _along("cell", cells)
    axes = _Axes(batch, rows, channels, _along("turn", turns) | outputs)

    def placed(
        outer: Named, sizes: list[int], inner: Named, **steps: list[int]
    ) -> tuple[Index, Bounds]:
        """The place in a contiguous array, and the bounds that `steps` must keep within."""
        middle = _along("middle", sizes)
        place = axes.place(_moved(_contiguous(outer | middle | inner), "middle", **steps))
        return place, tuple(
            (axes.place({(name, axis): steps[name][axis] for name in steps}), size)
            for axis, size in enumerate(sizes)
        )

    back = [-shift for shift in shifts]
    image, is_pixel = placed(groups | samples, pixels, channels, cell=strides, phase=dilations)
    responses, is_position = placed(groups | samples, positions, outputs, cell=ones, turn=back)
    filters, is_tap = placed(groups | outputs, taps, channels, phase=ones, turn=periods)
    # A response is masked at a missing tap too, since it may be infinite.
    left, right = Factor(1, responses, is_position + is_tap), Factor(2, filters, is_tap)
    return axes.contraction(task, left, right, Epilogue.storing(task.dtypes[0], 0, image, is_pixel))
