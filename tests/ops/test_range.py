"""Results that are in range, though the obvious steps to them overflow, underflow or cancel."""

import math

import mpmath as mp
import numpy as np
import pytest
from edge_checks import both_ways
from scipy.spatial import distance

import fastad
from fastad import grad, linalg

every_float = pytest.mark.parametrize("dtype", ["float32", "float64"])


def run(f, replay, *arrays):
    if replay:
        f = fastad.compile(f, strict=True)
        f(*(fastad.tensor(np.flip(each).copy()) for each in arrays))
    results = f(*map(fastad.tensor, arrays))
    assert not replay or f.recordings == 1
    return [each.numpy() for each in results]


@both_ways
@every_float
@pytest.mark.parametrize("order", [2, 20, -3, 0.5])
def test_norms(order, dtype, replay):
    limits, point = np.finfo(dtype), np.array([3.0, -4.0])
    scales = np.array(
        [limits.tiny * 2**30, limits.tiny**0.55, 100, limits.max**0.5, limits.max / 64]
    )

    def norms(x):
        return linalg.vector_norm(x, order, 1)

    x = np.outer(scales, point).astype(dtype)
    values, slopes = run(lambda x: (norms(x), grad(lambda x: norms(x).sum())(x)), replay, x)
    length = np.linalg.norm(point, order)
    slope = np.sign(point) * (abs(point) / length) ** (order - 1)
    np.testing.assert_allclose(values, scales * length, 40 * limits.eps)
    np.testing.assert_allclose(slopes, np.tile(slope, (len(x), 1)), 100 * limits.eps)


@both_ways
@every_float
@pytest.mark.parametrize("size", [4, 12])
def test_determinants(size, dtype, replay):
    large = float(np.finfo(dtype).max) ** 0.75
    rising = np.repeat([1 / large, large], size // 2)
    pivots = np.stack([rising, -rising[::-1], rising * large**0.25, rising / large**0.25]).astype(
        dtype
    )
    matrices = np.stack([np.diag(each) for each in pivots])
    exact = [float(mp.fprod(map(float, each))) for each in pivots]
    (values,) = run(lambda a: [a.det()], replay, matrices)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(values, np.array(exact, dtype), 20 * np.finfo(dtype).eps)


def test_cofactors_outlast_a_determinant_that_underflows():
    slope = grad(fastad.det)(fastad.eye(4) * 1e-12)
    np.testing.assert_allclose(slope, np.eye(4) * 1e-36, 1e-5)


@both_ways
@pytest.mark.parametrize("width", [2, 40])
@pytest.mark.parametrize(
    ("dtype", "far", "tolerance"), [("float32", 1e4, 1e-5), ("float64", 1e6, 1e-9)]
)
def test_distances_within_clusters_that_are_far_apart(dtype, far, tolerance, width, replay):
    rng = np.random.default_rng(0)
    points = (rng.normal(size=(30, width)) + far * rng.integers(-1, 3, (30, 1))).astype(dtype)

    def both(x):
        return fastad.cdist(x, x), grad(lambda x: fastad.cdist(x, x).sum())(x)

    values, slopes = run(both, replay, points)
    exact, gaps = distance.cdist(points, points), points[:, None].astype(float) - points
    np.testing.assert_allclose(values, exact, tolerance)
    expected = 2 * (gaps / (exact + np.eye(30))[..., None]).sum(1)
    np.testing.assert_allclose(slopes, expected, 0, 30 * tolerance)


@both_ways
def test_distances_whose_squares_are_out_of_range(replay):
    points, scales = np.random.default_rng(0).normal(size=(30, 6)), np.array([1e-200, 1, 1e200])
    (values,) = run(lambda x: [fastad.cdist(x, x)], replay, np.multiply.outer(scales, points))
    np.testing.assert_allclose(values, np.multiply.outer(scales, distance.cdist(points, points)))


def test_the_full_poisson_loss_of_a_large_count():
    count = fastad.tensor(1e7)
    loss = fastad.nn.functional.poisson_nll_loss(count, count, log_input=False, full=True)
    np.testing.assert_allclose(loss, np.float32(math.log(math.tau * 1e7) / 2), 1e-6, strict=True)


@both_ways
def test_least_squares_fits_an_ill_conditioned_design(replay):
    design = np.vander(np.linspace(0, 1, 40), 14)
    y = design @ np.random.default_rng(0).normal(size=(14, 2))
    (x,) = run(lambda a, y: linalg.lstsq(a, y)[:1], replay, design, y)
    np.testing.assert_allclose(design @ x, y, 0, 1e-13)


@both_ways
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_parts_and_neighbours_of_floats_are_numpys(dtype, replay):
    limits = np.finfo(dtype)
    powers = np.ldexp(limits.dtype.type(1), np.arange(limits.minexp - limits.nmant, limits.maxexp))
    ends = np.array([0, limits.max, math.inf, math.nan], dtype)
    x = np.concatenate([powers, np.nextafter(powers, 0), np.nextafter(powers, math.inf), ends])
    x = np.concatenate([x, -x])
    shifts = np.random.default_rng(0).integers(-2 * limits.maxexp, 2 * limits.maxexp, len(x))
    goals = np.array([[-math.inf], [0], [math.inf], [math.nan]], dtype)

    def parts(library, x, shifts, goals):
        return *library.frexp(x), library.ldexp(x, shifts), library.nextafter(x, goals)

    with np.errstate(all="ignore"):
        *expected, neighbours = parts(np, x, shifts, goals)
    expected.append(np.where(x == goals, goals, neighbours))  # in float16, NumPy gives `x`
    found = run(lambda *tensors: parts(fastad, *tensors), replay, x, shifts, goals)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
        assert (np.signbit(ours) == np.signbit(theirs))[ours == 0].all()
