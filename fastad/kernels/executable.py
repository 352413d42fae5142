"""What a back end makes of a tape, as the rest of the package sees it."""

from collections import Counter
from collections.abc import Callable, Sequence
from enum import IntEnum
from itertools import compress
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fastad.graph.program import Program
from fastad.graph.tasks import Routine

# How far a kernel's result may lie from NumPy's, in units of the dtype's epsilon.
_ROUNDING = 1000


class Status(IntEnum):
    DONE = 0
    BAD_LAYOUT = -1  # an array is not contiguous, or is read-only and would be written
    OVERLAP = -2  # an input that would be written shares memory with another
    MISMATCH = -3  # an array has another shape or dtype than its port
    BUSY = -4  # another call is using the frame's arena
    HOT = -5  # the frame has counted its replays down to zero
    NO_MEMORY = -6  # for the copy of a strided array


class Shortcut(NamedTuple):
    """A faster way to say `run(arrays)`, for generated code: it enters no Python unless it fails.

    Call `interpret(frame, id(arrays), 0)`, and pass any status but zero to `recover`.
    """

    interpret: Callable[[int, int, int], int]
    frame: int
    recover: Callable[[int, tuple[Any, ...]], int]


class Executable(Protocol):
    """A program with its kernels loaded, ready to run on an array for each of its ports."""

    program: Program
    is_on_gpu: bool
    through_cpu: Sequence[Routine] = ()  # the tasks for which a GPU hands its data to the CPU

    @property
    def shortcut(self) -> Shortcut | None:
        return None

    def run(self, arrays: tuple[Any, ...]) -> int:
        """A `Status`, or the position plus one of the guard that failed.

        `arrays` are the inputs and then the outputs. No input changes unless the status is zero.
        """

    def scratch_arrays(self, inputs: list[Any]) -> tuple[Any, ...]:
        """Arrays for `run` with the values of `inputs`, none of which the run can then change."""

    def calibrate(self, inputs: list[Any]) -> None:
        """Make the guards on floats expect the bits that the kernels give for `inputs`.

        Python saw eager values, which may round differently from fused ones. Without this, a guard
        could fail on the very inputs that it was recorded with.
        """


def can_be_written(array: Any) -> bool:
    """Whether the array is writeable, and no stride of zero makes two of its elements one."""
    if (flags := array.flags).c_contiguous or not flags.writeable:
        return flags.writeable
    return all(step or size == 1 for size, step in zip(array.shape, array.strides, strict=True))


def overlap(arrays: Sequence[np.ndarray], written: Sequence[bool]) -> bool:
    """Whether the bounds of an array that is written meet those of another."""
    # Bounds are slow to find, and needless if no other array has the owner of a written one.
    owners = [array if array.base is None else array.base for array in arrays]
    if all(type(owner) is np.ndarray and owner.flags.owndata for owner in owners):
        counts = Counter(ids := list(map(id, owners)))
        if max(map(counts.__getitem__, compress(ids, written)), default=1) == 1:
            return False
    spans = sorted((*byte_bounds(a), w) for a, w in zip(arrays, written, strict=True) if a.size)
    any_end = written_end = 0
    for start, end, is_written in spans:
        if start < (any_end if is_written else written_end):
            return True
        any_end = max(any_end, end)
        written_end = end if is_written else written_end
    return False


def equal_to_rounding(found: np.ndarray, expected: np.ndarray) -> bool:
    """Whether these are floats that differ only as a kernel's rounding and NumPy's may."""
    if found.dtype.kind != "f":
        return False
    tolerance = min(_ROUNDING * float(np.finfo(found.dtype).eps), 1e-3)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    # Different whole numbers come from a step, such as `floor`, which magnified the rounding.
    stepped = (found != expected) & (found == np.trunc(found)) & (expected == np.trunc(expected))
    close = np.allclose(found, expected, tolerance, tolerance * scale, equal_nan=True)
    return close and not (stepped.any() and scale * tolerance < 1)
