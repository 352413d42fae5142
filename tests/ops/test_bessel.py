"""The Bessel functions, through SciPy's own ufuncs."""

import numpy as np
import pytest
from exact_derivatives import with_derivatives
from scipy import special

import fastad

NAMES = ["j0", "j1", "i0", "i1", "i0e", "i1e", "k0", "k1", "k0e", "k1e"]
SEAMS = np.outer([1, 8, 12], [0.999, 1, 1.001]).ravel()
POINTS = np.concatenate([np.geomspace(1e-3, 80, 60), SEAMS]).astype(np.float32).astype(float)


def expected(name, x):
    """The value and two derivatives, from SciPy's functions of any order."""
    derivative = getattr(special, f"{name[0]}vp")
    y, slope, curvature = (derivative(int(name[1]), x, order) for order in range(3))
    rate = {"i": -np.sign(x), "k": 1}[name[0]] if name.endswith("e") else 0
    rows = [y, slope + rate * y, curvature + 2 * rate * slope + rate**2 * y]
    return np.stack(rows, -1) * np.exp(rate * x)[:, None]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-13), ("float32", 2e-5)])
def test_values_and_two_derivatives(name, dtype, tolerance):
    x = POINTS if name[0] == "k" else np.concatenate([POINTS, -POINTS])
    run, wanted = with_derivatives(getattr(special, name)), expected(name, x)
    runs = [run, *[fastad.compile(run, strict=True)] * 2 * (dtype == "float64")]
    for each in runs:
        actual = each(fastad.tensor(x.astype(dtype))).numpy()
        assert actual.dtype == dtype
        assert (abs(actual - wanted) <= tolerance * abs(wanted).max(-1, keepdims=True)).all()


@pytest.mark.parametrize("name", NAMES)
def test_limits_and_large_arguments(name):
    x = np.array([0, -0.0, 1e-300, -1, 700, -700, 1e4, np.nan, *[1e300] * (name[0] != "j")])
    actual = getattr(special, name)(fastad.tensor(x, requires_grad=True)).detach().numpy()
    np.testing.assert_allclose(actual, getattr(special, name)(x), 1e-11)


def test_derivatives_where_the_recurrences_fail():
    assert fastad.grad(special.j1)(0.0) == pytest.approx(0.5, 1e-14)
    assert fastad.grad(fastad.grad(special.i0))(0.0) == pytest.approx(0.5, 1e-14)
    slope = -0.5 * special.i0e(1e20) / 1e20
    assert fastad.grad(special.i0e)(1e20) == pytest.approx(slope, rel=1e-14, abs=0)
    assert fastad.i0(np.array([713, np.inf])).isinf().tolist() == [False, True]
