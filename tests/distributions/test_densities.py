"""Log-densities and two of their derivatives against mpmath, at large counts and in the tails."""

import math

import mpmath as mp
import numpy as np
import pytest
from digits import assert_digits

import fastad
from fastad.distributions import densities

INF = math.inf
lgamma, log = mp.loggamma, mp.log


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def ways(k, j):
    return lgamma(k + j + 1) - lgamma(k + 1) - lgamma(j + 1)


def binomial(k, n, p, q):
    return ways(k, n - k) + k * log(p) + (n - k) * log(q)


def negative_binomial(k, r, p, q):
    return ways(k, r - 1) + k * log(p) + r * log(q)


def student_t(z, df):
    peak = lgamma((df + 1) / 2) - lgamma(df / 2) - log(mp.pi * df) / 2
    return peak - (df + 1) / 2 * mp.log1p(z * z / df)


def dirichlet(x, y, *shapes):
    terms = ((a - 1) * log(s) - lgamma(a) for s, a in zip((x, y, 1 - x - y), shapes, strict=True))
    return lgamma(sum(shapes)) + sum(terms)


def multinomial(i, j, k, p, q):
    return ways(i, j) + ways(i + j, k) + i * log(p) + j * log(q) + k * log(1 - p - q)


def shares(x, y):
    x, y = x.double(), y.double()
    return fastad.stack([x, y, 1 - x - y], -1)


SIZES = [3, 99, 101, 1e4, 1e7, 2.0**40, 2.0**60]
AROUND = [(n, n * f) for n in SIZES for f in (1, 1 + n**-0.5, 0.83, 1.19, 1e-9, 30)]
TRIALS = [
    *((round(n * f), n, 0.25) for n in SIZES for f in (0, 0.25, 0.25 + 0.5 * n**-0.5, 0.3, 1)),
    *((k, n, 2 / n) for n in SIZES for k in (0, 1, 3)),
    (0, 1e6, 1e-20),
    (150, 2.0**40, 2.0**-33),
]
STOPS = [(k, n - k, p) for k, n, p in TRIALS[:-2] if k < n] + [(500, 1e-8, 0.99), (2, 0.5, 0.5)]
FAR = [(z,) for z in (0, 0.3, -2, 30, -80, 1e4, -1e25)]

# Each has its formula, its points, and how many of the first arguments are counts.
CASES = {
    "logistic": (lambda z: -z - 2 * mp.log1p(mp.exp(-z)), FAR[:-2], 0),
    "cauchy": (lambda z: -log(mp.pi * (1 + z * z)), FAR, 0),
    "student_t": (
        student_t,
        [(z, df) for (z,) in FAR for df in (1e-3, 1, 99, 101, 1e4, 1e9, 1e16)],
        0,
    ),
    "weibull": (
        lambda z, k: log(k) + (k - 1) * log(z) - z**k,
        [(1e-9, 0.1), (1e-9, 1), (1, 1e6), (30, 4)],
        0,
    ),
    "poisson": (lambda k, r: k * log(r) - r - lgamma(k + 1), [*AROUND, (0, 1e-9), (0, 1e9)], 1),
    "gamma": (
        lambda x, a, r: a * log(r) + (a - 1) * log(x) - r * x - lgamma(a),
        [*((x / 4, a, 4) for a, x in AROUND), (1e-12, 1, 2), (2, 1e-12, 1)],
        0,
    ),
    "inverse_gamma": (
        lambda x, a, r: a * log(r) - (a + 1) * log(x) - r / x - lgamma(a),
        [(0.5, a, r / 2) for a, r in AROUND],
        0,
    ),
    "beta": (
        lambda x, a, b: (a - 1) * log(x) + (b - 1) * log(1 - x) - log(mp.beta(a, b)),
        [
            *((p, k + 1, n - k + 1) for k, n, p in TRIALS if k < 2**53),
            (2e-19, 2, 1e19), (1e-9, 1e-9, 1e9), (0.5, 1e-9, 1e-9), (1 - 2.0**-20, 1e6, 0.5),
        ],
        0,
    ),
    "binomial": (lambda k, n, p: binomial(k, n, p, 1 - p), TRIALS, 2),
    "binomial_logits": (
        lambda k, n, x: binomial(k, n, sigmoid(x), sigmoid(-x)),
        [(k, n, x) for n in (8, 2.0**22) for k in (0, n / 2, n) for x in (0, 1e-3, -14, 40, -900)],
        2,
    ),
    "negative_binomial": (lambda k, r, p: negative_binomial(k, r, p, 1 - p), STOPS, 1),
    "negative_binomial_stopping": (
        lambda k, r, p: negative_binomial(k, r, 1 - p, p),
        [(3, 2, 0.5), (1e18, 2, 1e-18), (3e6, 1e6, 0.25)],
        1,
    ),
    "dirichlet": (
        dirichlet,
        [(0.25, 0.5, n, 2 * n + n**0.5, n) for n in (0.01, *SIZES[:-1])]
        + [(2.0**-22, 2.0**-21, 0.5, 3, 1e7), (2.0**-60, 2.0**-61, 2, 3, 2.0**61)],
        0,
    ),
    "multinomial": (
        multinomial,
        [(n, 2 * n + 2, n, 0.25, 0.5) for n in SIZES[:-1]] + [(0, 3, 1e7, 2.0**-22, 2.0**-21)],
        3,
    ),
}  # fmt: skip
OURS = {
    "dirichlet": lambda x, y, *shapes: densities.dirichlet(shares(x, y), fastad.stack(shapes, -1)),
    "multinomial": lambda *a: densities.multinomial(fastad.stack(a[:3], -1), shares(*a[3:])),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 2e-6)])
def test_values_and_two_derivatives(name, dtype, tolerance):
    formula, points, counts = CASES[name]
    density = OURS.get(name) or getattr(densities, name)

    def function(*columns):
        result = density(*columns)
        return result.to(columns[0].dtype) if name in OURS else result  # their shares are float64

    options = {"is_relative": counts > 0, "replays": dtype == "float64"}
    assert_digits(function, formula, points, dtype, tolerance, counts, **options)


@pytest.mark.parametrize(
    ("name", "points", "expected"),
    [
        ("student_t", [(1, INF), (INF, INF), (INF, 3)], [-0.5 - log(math.tau) / 2, -INF, -INF]),
        ("gamma", [(0, 1, 2), (0, 0.5, 2), (0, 500, 2), (INF, 3, 2)], [log(2), INF, -INF, -INF]),
        ("inverse_gamma", [(0, 2, 1), (INF, 2, 1)], [-INF, -INF]),
        ("weibull", [(0, 1), (0, 0.5), (0, 2), (INF, 2)], [0, INF, -INF, -INF]),
        ("log_normal", [(0, 0, 1), (INF, 0, 1)], [-INF, -INF]),
        ("gumbel", [(INF,), (-INF,)], [-INF, -INF]),
        ("logistic", [(INF,), (-INF,)], [-INF, -INF]),
        ("poisson", [(0, 0), (500, 0), (2, INF)], [0, -INF, -INF]),
        ("beta", [(0, 1, 500), (1, 3, 1), (0, 0.5, 500), (1, 2, 500)],
         [math.log(500), math.log(3), INF, -INF]),
        ("bernoulli", [(0, 0), (1, 1), (1, 0)], [0, 0, -INF]),
        ("binomial", [(0, 0, 0.5), (0, 500, 0), (500, 500, 1), (1, 500, 0)], [0, 0, 0, -INF]),
        ("binomial_logits", [(0, 500, -INF), (5, 5, INF), (1, 500, INF)], [0, 0, -INF]),
        ("negative_binomial", [(0, 0, 0.5), (1, 0, 0.5), (0, 500, 0)], [0, -INF, 0]),
    ],
)  # fmt: skip
def test_the_ends_of_the_support(name, points, expected):
    result = getattr(densities, name)(*fastad.tensor(np.array(points, float).T))
    np.testing.assert_allclose(result.numpy(), np.array(expected, float), rtol=1e-13)
