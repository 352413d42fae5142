"""The incomplete gamma and beta functions and `betaln`, through SciPy's own ufuncs."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest
from exact_derivatives import assert_exact, beta_sides, gamma_sides, log_side
from scipy import special

import fastad
from fastad.ops.incomplete import beta_tail, gamma_tail

INF, NAN = math.inf, math.nan
GAMMA = [
    *itertools.product([1e-12, 0.3, 1, 2.5, 40], [1e-9, 0.7, 1, 1.01, 2.5, 45, 2000]),
    *((a, a + z * a**0.5) for a in (150, 3000, 1e6, 1e10, 1e20) for z in (-12, 12, 300)),
    (150, 150), (1e6, 3), (1e6, 0.5), (3, 1e12),
]  # fmt: skip
BETA = [
    *itertools.product([1e-10, 0.5, 3], [1e-3, 1, 30], [1e-8, 0.5, 0.97]),
    (2, 1e8, 2e-8), (0.5, 1e12, 1e-13), (1e9, 0.5, 1 - 2.0**-25), (150, 200, 0.43),
    (1e6, 3e6, 0.246), (1e12, 1e12, 0.50002), (300, 5, 0.01), (1.7, 1e-3, 0.52),
]  # fmt: skip


@pytest.mark.parametrize("is_lower", [True, False])
@pytest.mark.parametrize(
    ("tail", "sides", "points"),
    [(gamma_tail, gamma_sides, GAMMA), (beta_tail, beta_sides, BETA)],
    ids=["gamma", "beta"],
)
def test_the_logarithm_of_a_side_has_two_derivatives_in_every_argument(
    tail, sides, points, is_lower
):
    assert_exact(
        lambda *point: tail(*point).log_side(is_lower),
        lambda *point: log_side(sides(*point), is_lower),
        points,
        is_replayed=is_lower,
    )


def on_tensors(ufunc, *arrays):
    return ufunc(*(fastad.tensor(each, requires_grad=True) for each in arrays)).detach().numpy()


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 3e-12), ("float32", 2e-7)])
def test_random_arguments_give_scipys_values(dtype, tolerance):
    rng = np.random.default_rng(0)
    a, b = 10 ** rng.uniform(-4, 3.5, (2, 2000))
    x, u = abs(a + (a + 1) ** 0.5 * rng.normal(0, 3, 2000)), rng.beta(a / 4 + 0.5, b / 4 + 0.5)
    for ufunc, *arguments in [
        (special.gammainc, a, x),
        (special.gammaincc, a, x),
        (special.betainc, a, b, u),
        (special.betaincc, a, b, u),
    ]:
        arguments = [each.astype(dtype) for each in arguments]
        expected = ufunc(*(each.astype(float) for each in arguments)).astype(dtype)
        tiny = np.finfo(dtype).tiny * 1e6
        actual = on_tensors(ufunc, *arguments)
        np.testing.assert_allclose(actual, expected, tolerance, tiny, strict=True)


def test_limits_and_bad_arguments():
    shapes, points = [-1, 0, 0.5, 1, 300, INF, NAN], [-1, 0, 1e-320, 1, 2, 1e308, INF, NAN]
    a, b, x = np.array([*itertools.product(shapes, shapes, points)]).T
    for ufunc in special.gammainc, special.gammaincc:
        expected = np.where(np.isnan(a + x) & (a != -x), NAN, ufunc(a, x))
        np.testing.assert_allclose(on_tensors(ufunc, a, x), expected, 1e-12, 1e-150)
    is_plain = ~np.isin(a, [0, INF]) & ~np.isin(b, [0, INF])  # SciPy's limits depend on its version
    for ufunc in special.betainc, special.betaincc:
        actual = on_tensors(ufunc, a, b, x)
        np.testing.assert_allclose(actual[is_plain], ufunc(a, b, x)[is_plain], 1e-12, 1e-150)
    limits = np.array([(0, 2), (2, INF), (2, 0), (INF, 2), (0, 0), (INF, INF)]).T
    np.testing.assert_equal(on_tensors(special.betainc, *limits, 0.5), [1, 1, 0, 0, NAN, NAN])


def test_enormous_shapes_have_half_their_mass_below_the_peak():
    a = 10.0 ** np.arange(34, 300, 19)
    np.testing.assert_allclose(on_tensors(special.gammainc, a, a), 0.5, 1e-12)
    np.testing.assert_allclose(on_tensors(special.betainc, a, 3 * a, np.array(0.25)), 0.5, 1e-12)


@pytest.mark.parametrize(
    ("ufunc", "point", "gradient"),
    [
        (special.gammainc, (1, 0), (0, 1)),
        (special.gammaincc, (1, 0), (0, -1)),
        (special.gammainc, (3, 0), (0, 0)),
        (special.gammainc, (0.5, 0), (0, INF)),
        (special.gammainc, (3, INF), (0, 0)),
        (special.betainc, (1, 3, 0), (0, 0, 3)),
        (special.betainc, (0.5, 3, 0), (0, 0, INF)),
        (special.betaincc, (4, 1, 1), (0, 0, -4)),
    ],
)
def test_gradients_at_the_ends(ufunc, point, gradient):
    np.testing.assert_allclose(fastad.grad(lambda v: ufunc(*v))(np.array(point, float)), gradient)


def test_betaln_does_not_cancel():
    sizes = [1e-9, 0.5, 3, 99, 101, 1e4, 1e15, 1e20]
    points = [*itertools.product(sizes, sizes), (1e15, -0.5), (-2.5, 1.2), (101, -100.5)]
    assert_exact(
        special.betaln,
        lambda a, b: (mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)).real,
        points,
    )
    assert on_tensors(special.betaln, np.ones(1), np.array([1, INF])).tolist() == [0, -INF]
