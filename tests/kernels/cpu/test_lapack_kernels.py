"""Each factorising kernel against its SciPy function, with operands next to pages that fault."""

import dataclasses

import numpy as np
import pytest
from fences import call, fenced
from kernel_checks import routine_for
from table.linalg import conditioned

import fastad
from fastad.graph.primitives import solving as f
from fastad.graph.primitives import spectral as d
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
    task = routine_for(primitive, param, expected, *arrays)
    kernel = Kernel(assemble(emit(task, target), target))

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


@pytest.mark.parametrize(
    ("n", "width", "dtype", "bits", "triangle"),
    [
        (401, 37, "float64", 512, f.Triangle(upper=True)),
        (401, 9, "float32", 256, f.Triangle(upper=True, transposed=True)),
        (790, 5, "float64", 128, f.Triangle(upper=False, transposed=True, unit=True)),
        (390, 2, "float64", 256, f.Triangle(upper=False)),
    ],
)
def test_substitution_in_several_blocks(n, width, dtype, bits, triangle, rng):
    target = dataclasses.replace(host(), vector_bits=bits, registers=32 if bits == 512 else 16)
    a = (rng.standard_normal((n, n)) / n + 2 * np.eye(n)).astype(dtype)
    is_unread = np.tri(n, k=triangle.unit - 1, dtype=bool)
    a[is_unread if triangle.upper else is_unread.T] = np.nan
    arrays = [a, rng.standard_normal((n, width)).astype(dtype)]
    run, expected = compiled(f.solve_triangular, arrays, triangle, target)
    for at_end in (False, True):
        found = run(arrays, at_end)
        np.testing.assert_allclose(found, expected, 0, 50 * np.finfo(dtype).eps, equal_nan=False)


@pytest.mark.parametrize("full", [False, True])
def test_qr_in_blocks_has_numpys_signs(full, rng):
    a = rng.standard_normal((2, 230, 37))
    run, expected = compiled(d.qr, [a], full, host())
    np.testing.assert_allclose(run([a], True), expected, 0, 1e-13)
    q, r = d.unpacked("qr", fastad.tensor(expected), a.shape, full)
    wanted = np.linalg.qr(a, "complete" if full else "reduced")
    np.testing.assert_allclose(q.numpy(), wanted.Q, 0, 1e-13)
    np.testing.assert_allclose(r.triu()[:, :37].numpy(), wanted.R[:, :37], 0, 1e-13)


def hard_matrices(rng, m, n, dtype):
    """Ordinary ones, and then those whose values repeat, vanish or lie far from 1."""
    a, huge = rng.standard_normal((21, m, n)), float(np.finfo(dtype).max) ** 0.9
    grades = 10.0 ** -np.linspace(0, 3, n)
    odd = 0 * a[0], np.eye(m, n), np.ones((m, n)), a[0] * huge, a[1] / huge, a[2] * grades
    return np.concatenate([a, odd, [np.eye(m, n) * grades]]).astype(dtype)


@pytest.mark.parametrize(
    ("name", "m", "n", "dtype", "bits", "upper"),
    [
        ("eigh", 2, 2, "float32", 128, True),
        ("eigh", 3, 3, "float64", 256, False),
        ("eigh", 16, 16, "float64", 512, True),
        ("svd", 3, 3, "float64", 512, False),
        ("svd", 2, 5, "float64", 128, False),
        ("svd", 16, 7, "float32", 256, False),
    ],
)
def test_rotations_give_lapacks_parts_but_for_signs(name, m, n, dtype, bits, upper, rng):
    a, target = hard_matrices(rng, m, n, dtype), dataclasses.replace(host(), vector_bits=bits)
    run, expected = compiled(d.with_any_signs(getattr(d, name), a.shape), [a], upper, target)
    found, eps = run([a], True), np.finfo(dtype).eps
    np.testing.assert_array_equal(run([a[::-1]], False)[::-1], found)  # whatever lies beside each
    (*vectors, values), (*wanted_vectors, wanted) = (
        [part.numpy() for part in d.unpacked(name, fastad.tensor(each), a.shape)]
        for each in (found, expected)
    )
    error = 2 * (m + n) * eps * abs(wanted).max(-1, keepdims=True)
    assert (abs(values - wanted) <= error).all()
    # A vector is known to that error over the gap between values. At a tie it must be LAPACK's.
    gaps = abs(np.diff(wanted, append=0 if name == "svd" else np.inf)).min(-1, keepdims=True)
    bounds = np.divide(error, gaps, np.zeros(gaps.shape), where=gaps > error)[..., None]
    signs = np.sign((vectors[0] * wanted_vectors[0]).sum(-2))
    sides = signs[:, None], signs[..., None]
    for side, ours, theirs in zip(sides, vectors, wanted_vectors, strict=False):
        assert (abs(ours * side - theirs) <= bounds + 4 * eps).all()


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
