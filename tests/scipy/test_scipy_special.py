"""The functions of `fastad.scipy.special` that are no ufuncs."""

import numpy as np
import pytest
import scipy.special

import fastad
from fastad.scipy import special

X, WEIGHTS = np.random.default_rng(0).normal(size=(2, 2, 3, 4))
EDGES = np.array([[0, -40], [-np.inf, -np.inf], [np.inf, 1], [np.nan, 1], [1e300, 1e300]])
CALLS = {
    "all axes": (X, lambda m, x: (m.logsumexp(x), m.softmax(x), m.log_softmax(x))),
    "two axes": (X, lambda m, x: (m.logsumexp(x, (2, 0), keepdims=True), m.softmax(x, (2, 0)))),
    "no axes": (X, lambda m, x: (m.logsumexp(x, ()), m.logsumexp(x[0, 0, 0]), m.softmax(x, ()))),
    "weights": (X, lambda m, x: m.logsumexp(x, 1, WEIGHTS, return_sign=True)),
    "negative sums": (X, lambda m, x: (m.logsumexp(WEIGHTS, -1, x),)),
    "lists": (X, lambda m, x: (m.logsumexp([x[0], x[1]], axis=0),)),
    "edges": (EDGES, lambda m, x: (m.logsumexp(x, 1), m.logsumexp(x, 1, np.array([0, 2])))),
    "gamma": (X, lambda m, x: (m.multigammaln(x**2 + 1, 3), m.polygamma([0, 1, 2, 5], x**2))),
    "empty": (X[:, :0], lambda m, x: (m.logsumexp(x, 1),)),
    "integers": (np.arange(3), lambda m, x: (m.logsumexp(x), m.log_softmax(x))),
}


@pytest.mark.parametrize("name", CALLS)
def test_values_are_scipys(name):
    x, call = CALLS[name]
    compiled = fastad.compile(lambda x: call(special, x), strict=True)
    for results in (compiled(x), compiled(x)):
        for got, want in zip(results, call(scipy.special, x), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-13, strict=True)


def test_logsumexp_has_two_derivatives_in_terms_and_weights():
    a = fastad.tensor(np.array([1.0, 1.0, -2.0, 3.0]), requires_grad=True)
    b = fastad.tensor(np.array([0.5, 2.0, -1.0, 0.0]), requires_grad=True)
    assert fastad.autograd.gradcheck(lambda a, b: special.logsumexp(a, b=b), (a, b))
    assert fastad.autograd.gradgradcheck(lambda a, b: special.logsumexp(a, b=b), (a, b))
    assert not fastad.grad(special.logsumexp)(np.full(2, -np.inf)).any()


def test_rel_entr_keeps_its_digits():
    x, y = np.array([(1 + 1e-12, 1), (1e-300, 1e300), (0, 0), (0, np.nan), (1, 0), (-1, 1)]).T
    actual = fastad.compile(lambda x, y: special.rel_entr(x, y), strict=True)(x, y)
    expected = [(x[0] - 1) * (1 + 5e-13), -6e-298 * np.log(10), 0, np.nan, np.inf, np.inf]
    np.testing.assert_allclose(actual, expected, 1e-14)
