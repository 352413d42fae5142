"""What the tests of the CPU's kernels share."""

import dataclasses

import numpy as np
from fences import call, fenced

from fastad.common.dtypes import BOOL
from fastad.graph.statements import contiguous_strides
from fastad.graph.tasks import Loop, Routine
from fastad.kernels.cpu.loading import load, load_kernel
from fastad.kernels.cpu.native import assemble
from fastad.kernels.cpu.target import host

TARGETS = {
    f"{bits}x{registers}": dataclasses.replace(host(), vector_bits=bits, registers=registers)
    for bits, registers in [(128, 16), (128, 32), (256, 16), (512, 32)]
}


def kernel_of(source, target):
    """Through the cache, so that a later run assembles only what has changed."""
    return load(f"{target} {source}", lambda: assemble(source, target))


def whole_numbers(rng, shape, dtype):
    """Values whose sums are exact in any order."""
    return rng.integers(0 if dtype == BOOL else -9, 2 if dtype == BOOL else 10, shape).astype(dtype)


def fenced_copy(array, at_end, strides=None):
    copy = fenced(array.shape, strides or contiguous_strides(array.shape), array.dtype, at_end)
    copy[...] = array
    return copy


def routine_for(primitive, param, *operands):
    shapes, dtypes = zip(*((each.shape, each.dtype) for each in operands), strict=True)
    return Routine(primitive.name, param, shapes, dtypes)


def run(task, *operands):
    """The operands after the task has run, which must not depend on where they lie."""
    strides = task.strides if isinstance(task, Loop) else [None] * len(operands)
    outcomes = []
    for at_end in False, True:
        placed = [fenced_copy(a, at_end, each) for a, each in zip(operands, strides, strict=True)]
        call(load_kernel(task), *placed)
        outcomes.append([array.tobytes() for array in placed])
    assert outcomes[0] == outcomes[1], f"{task} depends on alignment"
    return placed


def assert_same(found, expected, task):
    np.testing.assert_array_equal(found, expected, err_msg=str(task), strict=True)


def assert_computes(primitive, param, expected, *inputs):
    task = routine_for(primitive, param, expected, *inputs)
    assert_same(run(task, np.zeros_like(expected), *inputs)[0], expected, task)
