"""Runs CUDA plans over NumPy arrays, and compiles them in a process of their own."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from unittest import mock

import numpy as np

from fastad.common.dtypes import BOOL, COMPLEX, SUPPORTED
from fastad.graph.primitives import basic as primitives
from fastad.graph.primitives.primitive import PRIMITIVES, Family
from fastad.graph.statements import contiguous_strides
from fastad.graph.tasks import Loop, Result, Term
from fastad.kernels.cuda.array import DeviceArray
from fastad.kernels.cuda.gpu import gpu
from fastad.kernels.cuda.language.compiler import compile_ptx, numba_cuda
from fastad.kernels.cuda.loading import Loaded

STORED = sorted(SUPPORTED - COMPLEX, key=str)  # kernels see only real pairs

_MARGIN, _POISON = 40, 0xFF  # elements on either side of an operand, and their bytes


def _stop_simulating():
    os.environ["NUMBA_ENABLE_CUDASIM"] = "0"


@cache
def _compiler():
    """Numba chooses between its simulator and its compiler once, when it is imported."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _stop_simulating)


def with_compiler(function, *arguments):
    return _compiler().submit(function, *arguments).result()


def ptx_for_each(launch, capabilities):
    """Numba's own half of the work, which is the slow half, is the same for all and done once."""
    numba_cuda()
    from numba.cuda import compiler

    to_llvm, done = compiler._compile_pyfunc_with_fixup, []

    def once(*arguments, **options):
        done[:] = done or [to_llvm(*arguments, **options)]
        return done[0]

    with mock.patch.object(compiler, "_compile_pyfunc_with_fixup", once):
        return [compile_ptx(launch, capability) for capability in capabilities]


def launch(plan, memories, operands):
    """The memories afterwards."""
    on_device = [DeviceArray.from_host(memory) for memory in memories]
    table = DeviceArray.from_host(np.array([each.address for each in on_device]))
    scratch, loaded = DeviceArray.empty((plan.scratch_bytes + 1,), np.uint8), Loaded(plan)
    gpu().launch(loaded.bound(table.address, operands, scratch.address))
    return [each.to_host() for each in on_device]


def run(plan, *arrays, strides=None):
    """The arrays after the plan has run on them, and has left the memory around them alone."""
    strides = strides or [contiguous_strides(array.shape) for array in arrays]
    memories, starts = [], []
    for array, steps in zip(arrays, strides, strict=True):
        reaches = [(size - 1) * step for size, step in zip(array.shape, steps, strict=True)]
        size = sum(map(abs, reaches)) + 2 * _MARGIN
        memories.append(np.full(size * array.itemsize, _POISON, np.uint8))
        starts.append((_MARGIN - sum(min(reach, 0) for reach in reaches)) * array.itemsize)

    def views(memories):
        return [
            np.ndarray(a.shape, a.dtype, memory, start, [step * a.itemsize for step in steps])
            for a, memory, start, steps in zip(arrays, memories, starts, strides, strict=True)
        ]

    for view, array in zip(views(memories), arrays, strict=True):
        view[...] = array
    after = launch(plan, memories, list(enumerate(starts)))
    for before, result in zip(views(memories), views(after), strict=True):
        before[...] = result
    assert all(map(np.array_equal, memories, after)), "memory outside an operand was written"
    return views(after)


def applications(dtype):
    """Each elementwise primitive that takes `dtype`: (primitive, its operands, its result)."""
    for primitive in PRIMITIVES:
        if primitive.family is not Family.ELEMENTWISE:
            continue
        if primitive is primitives.cast:
            yield from ((primitive, [dtype], target) for target in STORED if target != dtype)
        elif primitive is primitives.where:
            yield primitive, [BOOL, dtype, dtype], dtype
        elif dtype in (primitive.dtypes or ()) or primitive is primitives.add:
            count = len(primitive.rules) or 2 - (primitive is primitives.invert)
            is_comparison = primitive.name in ("eq", "ne", "lt", "le", "gt", "ge")
            yield primitive, [dtype] * count, BOOL if is_comparison else dtype


def loop_of(chosen, size):
    """One loop with the operands (mask, a, b, *results), for applications of one dtype."""
    dtype = chosen[0][1][-1]
    terms = [Term("load", kind, (i,)) for i, kind in enumerate((BOOL, dtype, dtype))]
    for primitive, operands, result in chosen:
        arguments = {1: (1,), 2: (1, 2), 3: (0, 1, 2)}[len(operands)]
        terms.append(Term(primitive.name, result, arguments))
    results = tuple(Result(i, i, None) for i in range(3, len(terms)))
    return Loop((size,), ((1,),) * len(terms), tuple(terms), results)
