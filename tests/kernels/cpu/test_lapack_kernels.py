"""Each factorising kernel against its SciPy function, with operands next to pages that fault."""

import dataclasses

import numpy as np
import pytest
from fences import call, fenced, needs_fences
from operations import assert_same
from table.linalg import conditioned

from fastad.graph.primitives import solving as f
from fastad.graph.primitives import spectral as d
from fastad.graph.tasks import Routine
from fastad.kernels.cpu.emit import emit
from fastad.kernels.cpu.native import Kernel, assemble
from fastad.kernels.cpu.target import host

pytestmark = needs_fences


def beside_a_fence(array, at_end):
    array = np.ascontiguousarray(array)
    placed = fenced(array.shape, [s // array.itemsize for s in array.strides], array.dtype, at_end)
    placed[...] = array
    return placed


def compiled(primitive, arrays, param, target):
    """A function that runs the kernel, and the result that it should give for `arrays`."""
    expected = primitive.compute(*arrays, *([] if param is None else [param]))
    shapes, dtypes = zip(*((each.shape, each.dtype) for each in (expected, *arrays)), strict=True)
    kernel = Kernel(assemble(emit(Routine(primitive.name, param, shapes, dtypes), target), target))

    def run(arrays, at_end):
        operands = [beside_a_fence(each, at_end) for each in (expected * np.nan, *arrays)]
        call(kernel, *operands)
        return operands[0]

    return run, expected


@pytest.mark.parametrize(
    ("n", "width", "dtype", "bits"),
    [
        (2, 5, "float64", 128),
        (7, 21, "float32", 512),
        (12, 1, "float32", 256),
        (13, 3, "float64", 256),
    ],
)
def test_kernels_stay_within_their_operands(n, width, dtype, bits, capfd):
    rng, target = np.random.default_rng(0), dataclasses.replace(host(), vector_bits=bits)
    a, b = conditioned((2, n, n))(rng, dtype), conditioned((2, n, width))(rng, dtype)
    definite, factors = conditioned((2, n, n), definite=True)(rng, dtype), f.lu.compute(a)
    for primitive, arrays, param in [
        (f.cholesky, [definite], None),
        (f.lu, [a], None),
        (f.solve, [a, factors, b], True),
        (f.solve_triangular, [definite, b], f.Triangle(upper=False)),
        (f.determinant, [a, factors], "value"),
        (d.eigh, [definite], False),
        (d.svd, [b], True),
        (d.qr, [a[..., 1:]], True),
    ]:
        run, expected = compiled(primitive, arrays, param, target)
        for at_end in (False, True):
            assert_same(run(arrays, at_end), expected)
            if primitive not in (d.eigh, d.svd):
                wild = [np.nan, np.inf, -1e9, 1e9, 0]
                run([rng.choice(wild, each.shape).astype(dtype) for each in arrays], at_end)
    assert capfd.readouterr() == ("", "")
