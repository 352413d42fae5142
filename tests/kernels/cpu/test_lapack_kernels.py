"""Each factorising kernel against its SciPy function, with operands next to pages that fault."""

import dataclasses

import numpy as np
import pytest
from fences import call, fenced
from table.linalg import conditioned

import fastad
from fastad.graph.primitives import solving as f
from fastad.graph.primitives import spectral as d
from fastad.graph.tasks import Routine
from fastad.kernels.cpu.emit import emit
from fastad.kernels.cpu.native import Kernel, assemble
from fastad.kernels.cpu.target import host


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
    tolerance = 2e-5 if dtype == "float32" else 1e-11
    for primitive, arrays, param in [
        (f.cholesky, [definite], None),
        (f.lu, [a], None),
        (f.lu, [a[..., 1:]], None),
        (f.swap_rows, [b, factors[..., -1:, :]], True),
        (f.square, [a / 2, np.array([[[0]], [[3]]], dtype)], None),
        (f.solve, [a, factors, b], True),
        (f.solve_triangular, [definite, b], f.Triangle(upper=False)),
        (f.determinant, [a, factors], "value"),
        (d.eigh, [definite], False),
        (d.eigh_evr, [definite], True),
        (d.svd, [b], True),
        (d.qr, [a[..., 1:]], True),
    ]:
        run, expected = compiled(primitive, arrays, param, target)
        for at_end in (False, True):
            found = run(arrays, at_end)
            np.testing.assert_allclose(found, expected, tolerance, tolerance, strict=True)
            if primitive not in (d.eigh, d.eigh_evr, d.svd):
                wild = [np.nan, np.inf, -1e9, 1e9, 0]
                run([rng.choice(wild, each.shape).astype(dtype) for each in arrays], at_end)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["qr", "svd"])
def test_a_tall_matrix_needs_no_more_workspace_than_a_short_one(name):
    assert d.work_size(name, (34_000_000, 3), False) == d.work_size(name, (30, 3), False)


@pytest.mark.parametrize(("name", "largest"), [("eigh", 32_766), ("svd", 23_169)])
def test_a_workspace_fits_lapacks_integers_or_is_refused(name, largest):
    assert d.work_size(name, (largest, largest), False) == 2**31 - 1
    with pytest.raises(RuntimeError, match=rf"linalg.{name}: .* too large for LAPACK's 32-bit"):
        d.work_size(name, (largest + 1, largest + 1), False)


def test_qr_of_34_million_rows():
    column = fastad.zeros(34_000_000, 1)
    column[0], column[-1] = 3, 4
    assert abs(fastad.linalg.qr(column)[1].item()) == 5
