"""The CPU's special functions and their NumPy twins, against mpmath, SciPy and torch."""

import mpmath as mp
import numpy as np
import pytest
import scipy.special
import torch
from vector_harness import FLOATS, any_bits, assert_identical, pairs, run, special_values

from fastad.graph.primitives import basic as p
from fastad.kernels.cpu.elementwise import ELEMENTWISE

every_float = pytest.mark.parametrize("dtype", FLOATS)
both_ways = pytest.mark.parametrize("way", ["eager", "kernel"])


@pytest.fixture(autouse=True)
def quiet_and_precise():
    with np.errstate(all="ignore"), mp.workprec(160):
        yield


def compute(way, name, *arrays):
    return getattr(p, name).compute(*arrays) if way == "eager" else run(ELEMENTWISE[name], *arrays)


def exact_ndtri(probability):
    """One of Newton's steps doubles the digits of SciPy's answer."""
    x = mp.mpf(scipy.special.ndtri(float(probability)))
    return x - (mp.ncdf(x) - probability) / mp.npdf(x)


def exact_erfcx(x):
    return mp.exp(x * x) * mp.erfc(x) if x < 1e9 else 1 / (x * mp.sqrt(mp.pi))


# An exact function, the ends of where it is tested, and the points near which it is hard.
EXACT = {
    "logit": (lambda x: mp.log(x / (1 - x)), 0, 1, [0, 0.5, 1]),
    "erfc": (mp.erfc, -7, 28, [0]),
    "erfcx": (exact_erfcx, -27, np.inf, [0]),
    "erfinv": (mp.erfinv, -1, 1, [-1, 0, 1]),
    "ndtri": (exact_ndtri, 0, 1, [0, 0.5, 1]),
    "lgamma": (mp.loggamma, 0, np.inf, [0, 1, 2, 3]),
    "digamma": (mp.digamma, 0, np.inf, [0, 1, 1.4616321449683622, 3]),
    "trigamma": (lambda x: mp.psi(1, x), 0, np.inf, [0, 3]),
}


def arguments(name, dtype, count):
    rng, (_, low, high, hard) = np.random.default_rng(0), EXACT[name]
    parts = [
        any_bits(rng, dtype, count),
        rng.uniform(0, np.finfo(dtype).smallest_normal, count // 10),
        *(rng.uniform(max(low, -end), min(high, end), count) for end in (1, 4, 30)),
        rng.choice(hard, count) + rng.normal(size=count) * 2 ** rng.uniform(-55, 0, count),
    ]
    x = np.concatenate([part.astype(dtype) for part in parts])
    return x[(x > low) & (x < high)]


def ulp_errors(actual, exact, floor=0):
    """In units of the last place of the exact value, or of `floor` if that is larger."""
    expected = np.array([float(each) for each in exact]).astype(actual.dtype)
    finite = np.isfinite(expected)
    assert_identical(actual[~finite], expected[~finite])
    ulp = np.spacing(np.maximum(abs(expected), floor).astype(actual.dtype))
    errors = [abs(float(actual[i]) - exact[i]) / float(ulp[i]) for i in np.flatnonzero(finite)]
    return np.array(errors, float)


def exact_values(function, *arrays):
    return [
        function(*map(mp.mpf, values)) for values in zip(*(a.tolist() for a in arrays), strict=True)
    ]


@every_float
@pytest.mark.parametrize("name", EXACT)
def test_within_four_ulp(name, dtype):
    x = arguments(name, dtype, 100)
    assert ulp_errors(compute("kernel", name, x), exact_values(EXACT[name][0], x)).max() <= 4


@every_float
@pytest.mark.parametrize(
    ("name", "zero"), [("lgamma", 1), ("lgamma", 2), ("digamma", 1.4616321449683622)]
)
def test_eager_keeps_its_digits_near_the_zeros(name, zero, dtype):
    x = (zero + np.outer([-1, 1], 0.5 ** np.arange(3, 53)).ravel()).astype(dtype)
    assert ulp_errors(compute("eager", name, x), exact_values(EXACT[name][0], x)).max() <= 8


@both_ways
@every_float
@pytest.mark.parametrize("name", ["lgamma", "digamma", "trigamma"])
def test_negative_arguments(name, dtype, way):
    """In float64 the reflection's terms, of about 4, limit the digits near a zero."""
    rng = np.random.default_rng(0)
    poles = rng.integers(-9, 1, 60) + rng.normal(size=60) * 2 ** rng.uniform(-40, 0, 60)
    x = np.concatenate([rng.uniform(-9, 0, 60), -(2 ** rng.uniform(-100, 8, 60)), poles])
    x = np.append(x, [-2.4570247, -2.7476826, -0.504083, -1.5734985]).astype(dtype)
    x = x[(x < 0) & (x != np.floor(x))]
    exact = [mp.re(each) for each in exact_values(EXACT[name][0], x)]
    floor = 4 if dtype is np.float64 else 0
    assert ulp_errors(compute(way, name, x), exact, floor).max() <= 8


@both_ways
@every_float
def test_zeta(dtype, way):
    """The error may grow with the order, which magnifies the rounding of each term's base."""
    rng = np.random.default_rng(0)
    q = np.concatenate([2 ** rng.uniform(-12, 14, 70), rng.uniform(-30, 0, 30)]).astype(dtype)
    s = np.concatenate([rng.uniform(1, 6, 20), rng.choice([2, 3, 4, 7, 20], 80)]).astype(dtype)
    with mp.workprec(400):  # mpmath's error here is absolute
        errors = ulp_errors(compute(way, "zeta", s, q), exact_values(mp.zeta, s, q), floor=q < 0)
    assert (errors <= 8 + 8 * s[: len(errors)]).all()


TORCH_NAMES = {"lgamma": "gammaln"}


@both_ways
@every_float
@pytest.mark.parametrize("name", [name for name in EXACT if name != "trigamma"])
def test_special_values_are_torchs(name, dtype, way):
    x = special_values(dtype)
    expected = getattr(torch.special, TORCH_NAMES.get(name, name))(torch.tensor(x)).numpy()
    actual, special = compute(way, name, x), ~np.isfinite(expected) | (x == 0) | np.isinf(x)
    assert_identical(actual[special], expected[special])


@both_ways
@every_float
def test_poles_and_limits_of_trigamma_and_zeta(dtype, way):
    x = np.array([0.0, -0.0, -1, -2, -1e30, np.inf, np.nan], dtype)
    expected = np.array([*[np.inf] * 5, 0, np.nan], dtype)
    assert_identical(compute(way, "trigamma", x), expected)
    assert_identical(compute(way, "zeta", np.full_like(x, 3), x), expected)
    s, q = pairs(np.array([-2.5, -1, 0, 0.5, 1, 2, 2.5, 3, 50], dtype))
    expected = torch.special.zeta(torch.tensor(s), torch.tensor(q)).numpy()
    np.testing.assert_allclose(compute(way, "zeta", s, q), expected, 500 * np.finfo(dtype).eps)


@every_float
@pytest.mark.parametrize("name", ["erfinv", "lgamma", "digamma", "trigamma"])
def test_a_rare_lane_leaves_the_others_alone(name, dtype):
    x = arguments(name, dtype, 100)
    x = np.random.default_rng(1).permutation(np.concatenate([x, -x[::9]]))
    alone = run(ELEMENTWISE[name], x, lanes=1)
    assert_identical(run(ELEMENTWISE[name], x, lanes=7, vector_bits=128), alone)
