"""Runs a function of vectors over NumPy arrays."""

import ctypes
import dataclasses

import numpy as np

from fastad.kernels.cpu.emitter import Emitter
from fastad.kernels.cpu.native import Kernel, assemble
from fastad.kernels.cpu.target import host


def run(function, *arrays, lanes=16, vector_bits=256):
    """`function` of equally long arrays, `lanes` elements at a time."""
    size = len(arrays[0])
    steps = -(-size // lanes)
    emitter = Emitter(dataclasses.replace(host(), vector_bits=vector_bits))
    pointers = [emitter.operand(i, array.dtype) for i, array in enumerate(arrays)]
    with emitter.loop(steps) as step:
        result = function(*(pointer.step(step, lanes).load(lanes) for pointer in pointers))
        emitter.operand(len(arrays), result.dtype).step(step, lanes).store(result)
    kernel = Kernel(assemble(emitter.finish(), emitter.target))

    operands = [np.resize(array, steps * lanes) for array in arrays]
    operands.append(np.empty(steps * lanes, result.dtype))
    addresses = (ctypes.c_void_p * len(operands))(*(operand.ctypes.data for operand in operands))
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(kernel.address)(addresses)
    return operands[-1][:size]
