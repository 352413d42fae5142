"""Runs a function of vectors over NumPy arrays, and makes values to try it on."""

import ctypes
import dataclasses

import numpy as np
from kernel_checks import kernel_of

from fastad.kernels.cpu.emitter import Emitter
from fastad.kernels.cpu.target import host

FLOATS = [np.float32, np.float64]


def run(function, *arrays, lanes=16, vector_bits=256):
    """`function` of equally long arrays, `lanes` elements at a time."""
    size = len(arrays[0])
    steps = -(-size // lanes)
    emitter = Emitter(dataclasses.replace(host(), vector_bits=vector_bits))
    pointers = [emitter.operand(i, array.dtype) for i, array in enumerate(arrays)]
    with emitter.loop(steps) as step:
        result = function(*(pointer.step(step, lanes).load(lanes) for pointer in pointers))
        emitter.operand(len(arrays), result.dtype).step(step, lanes).store(result)
    kernel = kernel_of(emitter.finish(), emitter.target)

    operands = [np.resize(array, steps * lanes) for array in arrays]
    operands.append(np.empty(steps * lanes, result.dtype))
    addresses = (ctypes.c_void_p * len(operands))(*(operand.ctypes.data for operand in operands))
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(kernel.address)(addresses)
    return operands[-1][:size]


def special_values(dtype):
    info = np.finfo(dtype)
    ends = [0, info.smallest_subnormal, info.smallest_normal, info.max, np.inf, np.nan]
    values = np.array([*ends, 0.5, 1, 1 - info.epsneg, 1 + info.eps, 2, 2.5, 3, 1e10], dtype)
    return np.concatenate([values, -values])


def pairs(values):
    return [grid.ravel() for grid in np.meshgrid(values, values)]


def any_bits(rng, dtype, count):
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)


def assert_identical(actual, expected):
    """Equal, in dtype and in the signs of zeros too."""
    np.testing.assert_array_equal(actual, expected, strict=True)
    np.testing.assert_array_equal(
        np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0])
    )
