"""The distributions of one variable in `fastad.scipy.stats`, against SciPy and mpmath."""

import itertools
import math
import pickle
import warnings

import mpmath as mp
import numpy as np
import pytest
import scipy.stats
from exact_derivatives import assert_exact, beta_sides, gamma_sides, log_side

import fastad
from fastad.scipy import stats

INF, NAN = math.inf, math.nan
POSITIVE, CHANCES = [-1, 0, 0.5, 1, 2, 7.5, NAN], [-0.1, 0, 0.3, 1, 1.1, NAN]
SHAPES = {
    **{name: [] for name in ("norm", "laplace", "logistic", "cauchy", "uniform", "expon")},
    **{name: [POSITIVE] for name in ("gamma", "invgamma", "chi2", "lognorm", "weibull_min")},
    "t": [[*POSITIVE, INF]],
    "beta": [POSITIVE, POSITIVE],
    "truncnorm": [[-INF, -1, 0, 0.25, 30, NAN], [-20, 0.26, 1, 31, INF]],
    "poisson": [POSITIVE],
    "bernoulli": [CHANCES],
    "binom": [[-1, 0, 1, 2.5, 6, NAN], CHANCES],
    "nbinom": [POSITIVE, CHANCES],
}
DISCRETE = {"poisson", "bernoulli", "binom", "nbinom"}
WITHOUT_QUANTILES = {"t", "gamma", "invgamma", "chi2", "beta", "poisson", "binom", "nbinom"}
POINTS = [-INF, -25, -1, -1e-3, 0, 0.125, 0.255, 0.5, 0.75, 1, 2, 6, 30.5, INF, NAN]


def methods(name):
    density = "pmf" if name in DISCRETE else "pdf"
    quantiles = [] if name in WITHOUT_QUANTILES else ["ppf", "isf"]
    return [density, f"log{density}", "cdf", "logcdf", "sf", "logsf", *quantiles]


def grid(name):
    places = [(0,), (-1,), (NAN,)] if name in DISCRETE else [(0, 1), (-1, 2), (0, 0), (1, -1)]
    rows = itertools.product(POINTS, *SHAPES[name], places)
    return np.array([(*row, *place) for *row, place in rows], float).T


def scipys(name, method, *columns):
    with warnings.catch_warnings(action="ignore"):
        return getattr(getattr(scipy.stats, name), method)(*columns)


@pytest.mark.parametrize("name", SHAPES)
def test_values_are_scipys_everywhere_and_finite_ones_have_finite_gradients(name):
    columns = grid(name)
    tensors = [fastad.tensor(each, requires_grad=True) for each in columns]
    for method in methods(name):
        result = getattr(getattr(stats, name), method)(*tensors)
        actual, expected = result.detach().numpy(), scipys(name, method, *columns)
        # SciPy takes some logarithms of values that have underflowed, and has NaN for some limits.
        is_lost = (np.isinf(expected) & (actual < -700)) | (np.isinf(columns[0]) & ("f" in method))
        is_lost &= ~np.isnan(actual) & ~np.isfinite(expected)
        wrong = ~np.isclose(actual, expected, 1e-10, 1e-15, equal_nan=True) & ~is_lost
        assert not wrong.any(), (method, columns.T[wrong], actual[wrong], expected[wrong])
        if result.requires_grad:
            slopes = fastad.autograd.grad(result.sum(), tensors, materialize_grads=True)
            wrong = np.isfinite(actual) & ~fastad.stack(slopes).isfinite().all(0).numpy()
            assert not wrong.any(), (method, columns.T[wrong])


def symmetric(beyond):
    return lambda z, *shapes: (tail := beyond(abs(z), *shapes), 1 - tail)[:: 1 if z < 0 else -1]


def from_hazard(hazard):
    return -mp.expm1(-hazard), mp.exp(-hazard)


def normal_mass(a, b):
    return mp.ncdf(b) - mp.ncdf(a) if a + b < 0 else mp.ncdf(-a) - mp.ncdf(-b)


def t_beyond(z, df):
    return beta_sides(df / 2, mp.mpf(0.5), df / (df + z * z))[0] / 2


def truncated_sides(z, a, b):
    return normal_mass(a, z) / normal_mass(a, b), normal_mass(z, b) / normal_mass(a, b)


normal_sides, REAL = symmetric(lambda z: mp.ncdf(-z)), [-600, -30, -2, 0.004, 0.5, 9, 45]
SIZED = [(1e-30, 2), (0.5, 0.3), (3, 2), (900, 2), (1.02e6, 1e6)]
# The masses on either side of a point, and where to try them
SIDES = {
    "norm": (normal_sides, [*REAL, 0, -1e6]),
    "laplace": (symmetric(lambda z: mp.exp(-z) / 2), REAL),
    "logistic": (symmetric(lambda z: 1 / (1 + mp.exp(z))), [*REAL, 0]),
    "cauchy": (symmetric(lambda z: mp.acot(z) / mp.pi), [*REAL, 0, 1e30]),
    "t": (symmetric(t_beyond), [(0.005, 3), (-0.02, 0.5), (1.5, 4), (-1e130, 20), (40, 1e9)]),
    "uniform": (lambda z: (z, 1 - z), [1e-30, 0.5, 1 - 1e-12]),
    "expon": (from_hazard, [1e-30, 0.5, 3, 900]),
    "weibull_min": (lambda z, c: from_hazard(z**c), [*SIZED[:4], (1e-20, 30)]),
    "lognorm": (lambda z, s: normal_sides(mp.log(z) / s), SIZED),
    "gamma": (lambda z, a: gamma_sides(a, z), SIZED),
    "chi2": (lambda z, df: gamma_sides(df / 2, z / 2), SIZED),
    "invgamma": (lambda z, a: gamma_sides(a, 1 / z)[::-1], [(1 / z, a) for z, a in SIZED]),
    "beta": (lambda z, a, b: beta_sides(a, b, z), [(1e-30, 20, 3), (0.7, 0.5, 2), (0.9, 2, 900)]),
    "truncnorm": (
        truncated_sides,
        [(0.3, -1, 2), (40.1, 40, 45), (-50, -60, -40), (1 + 2e-9, 1, 1 + 8e-9), (-7, -9, 30)],
    ),
    "poisson": (
        lambda k, rate: gamma_sides(k + 1, rate)[::-1],
        [(0, 1e-20), (3, 2), (500, 2), (2, 2000), (1e8, 1.002e8)],
    ),
    "bernoulli": (lambda k, chance: (1 - chance, chance), [(0, 1e-20), (0, 0.7)]),
    "binom": (
        lambda k, n, chance: beta_sides(k + 1, n - k, chance)[::-1],
        [(0, 5, 1e-20), (3, 9, 0.4), (2, 3000, 0.5), (5, 1e12, 1e-12)],
    ),
    "nbinom": (
        lambda k, n, chance: beta_sides(n, k + 1, chance),
        [(0, 0.5, 0.3), (4, 3, 0.4), (3000, 2, 0.5), (7, 1e-6, 0.1)],
    ),
}


@pytest.mark.parametrize("name", SIDES)
@pytest.mark.parametrize("method", ["logcdf", "logsf"])
def test_tails_and_two_derivatives(name, method):
    sides, points = SIDES[name]
    assert_exact(
        getattr(getattr(stats, name), method),
        lambda *point: log_side(sides(*point), method == "logcdf"),
        points,
        fixed=(name in DISCRETE) + (name == "binom"),
        tolerance=1e-9,
        is_replayed=method == "logcdf" and name not in WITHOUT_QUANTILES,
    )


@pytest.mark.parametrize("name", SIDES)
def test_the_density_is_the_slope_of_the_distribution_function(name):
    """Which holds densities and their derivatives to those above. It is replayed, with a scale."""
    distribution, (_, points) = getattr(stats, name), SIDES[name]
    z, *shapes = np.array(points, float).reshape(len(points), -1).T

    def both(x, shapes, place):
        frozen = distribution(*shapes, *place)
        if name in DISCRETE:
            return frozen.pmf(x), frozen.sf(x - 1) - frozen.sf(x)
        return frozen.pdf(x), -fastad.grad(lambda x: frozen.sf(x).sum())(x)

    compiled = fastad.compile(both, strict=True)
    for scale in 1.0, 4.0:
        x, place = (z + scale, [scale]) if name in DISCRETE else (z * scale, [0.0, scale])
        density, slope = compiled(x, shapes, place)
        np.testing.assert_allclose(density, slope, 1e-9, 1e-14 * (name in DISCRETE) + 1e-300)
    assert compiled.recordings == 1


@pytest.mark.parametrize("name", sorted(SIDES.keys() - WITHOUT_QUANTILES - DISCRETE))
def test_a_quantile_undoes_its_side_with_two_derivatives(name):
    distribution, (_, points) = getattr(stats, name), SIDES[name]
    z, *shapes = np.array(points, float).reshape(len(points), -1).T
    for side, quantile in (distribution.cdf, distribution.ppf), (distribution.sf, distribution.isf):
        is_held = ((mass := side(z, *shapes)) > 1e-100) & (mass < 0.9) & (z != 1 + 2e-9)
        assert_exact(
            lambda z, *shapes: quantile(side(z, *shapes), *shapes) + z * sum(shapes),  # noqa: B023
            lambda z, *shapes: z + z * sum(shapes),
            np.array([z, *shapes]).T[is_held],
            tolerance=1e-8,
            is_replayed=side == distribution.cdf
            and name != "truncnorm",  # which is slow to compile
        )


@pytest.mark.parametrize(
    ("function", "x", "derivatives"),
    [
        (lambda x: stats.t.cdf(x, 1), 0, [1 / math.pi, 0]),
        (lambda x: stats.laplace.cdf(x), 0, [0.5]),
        (lambda x: stats.poisson.pmf(1, x), 0, [1, -2]),
        (lambda x: stats.binom.pmf(1, 5, x), 0, [5, -40]),
        (lambda x: stats.binom.pmf(5, 5, x), 1, [5, 20]),
        (lambda x: stats.nbinom.pmf(1, 3, x), 1, [-3, -18]),
        (lambda x: stats.norm.cdf([-INF, INF], x, x).sum(), 2, [0, 0]),
        (lambda x: stats.truncnorm.logpdf(0, 0, INF / x, scale=x), 2, [-1 / 2, 1 / 4]),
        (lambda x: stats.uniform.logpdf(0.5, x), 0, [0, 0]),
    ],
)
def test_derivatives_at_awkward_points(function, x, derivatives):
    for expected in derivatives:
        function = fastad.grad(function)
        assert function(float(x)) == pytest.approx(expected, 1e-12)


def test_the_rest_of_a_distribution_is_scipys():
    frozen = pickle.loads(pickle.dumps(stats.gamma(3, scale=2)))
    assert isinstance(stats.gamma, scipy.stats.rv_continuous)
    assert frozen.mean() == 6
    assert frozen.rvs(random_state=0) == scipy.stats.gamma(3, scale=2).rvs(random_state=0)
    assert type(frozen.pdf(1)) is np.float64
    assert fastad.grad(frozen.logpdf)(1.0) == pytest.approx(1.5)
    assert stats.gumbel_r is scipy.stats.gumbel_r
    with pytest.raises(NotImplementedError, match=r"gamma\.ppf has no closed form"):
        fastad.grad(frozen.ppf)(0.5)


def test_a_replay_follows_the_parameters_of_a_captured_distribution():
    mean, scale = np.zeros(2), fastad.ones(2)
    prior = stats.norm(mean, scale=scale)
    compiled = fastad.compile(lambda x: prior.logpdf(x=x), strict=True)
    for _ in range(3):
        mean += 1
        scale += 1
        expected = scipy.stats.norm.logpdf(0.5, mean, scale.numpy())
        np.testing.assert_allclose(compiled(0.5), expected)


def test_a_batch_and_other_dtypes():
    x = np.array([1, 2, 5], np.float32)
    slopes = fastad.vmap(fastad.grad(lambda x: stats.gamma.cdf(x, a=2)))(x)
    np.testing.assert_allclose(slopes, scipy.stats.gamma.pdf(x, 2), 1e-6)
    result = fastad.compile(stats.poisson.logpmf)(x.astype(np.uint16), np.float32(2))
    np.testing.assert_allclose(result, scipy.stats.poisson.logpmf([1, 2, 5], 2), strict=True)
