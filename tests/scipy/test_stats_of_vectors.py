"""The distributions of vectors in `fastad.scipy.stats`."""

import numpy as np
import pytest
import scipy.stats

import fastad
from fastad.scipy import stats

RNG = np.random.default_rng(0)
X, ROOT = RNG.normal(size=(4, 1, 3)), RNG.normal(size=(3, 3))
COV, SHARES = ROOT @ ROOT.T + np.eye(3), RNG.dirichlet([1, 2, 3], 4)
COUNTS = np.array([[1, 2, 3], [0, 0, 6], [7, -1, 0], [1, 1, 1]])
NORMAL = "multivariate_normal"
CALLS = [
    (NORMAL, "logpdf", X, X[0, 0], COV),
    (NORMAL, "pdf", X[0, 0], None, COV, True),
    (NORMAL, "logpdf", X, X[0, 0], COV[0, 0]),
    (NORMAL, "logpdf", X, X[0, 0], COV.diagonal()),
    (NORMAL, "logpdf", X[0, 0], 0.5, 2.0),
    (NORMAL, "logpdf", 0.5, X[0, 0], scipy.stats.Covariance.from_diagonal([1, 2, 3])),
    (NORMAL, "entropy", X[0, 0], COV),
    ("dirichlet", "logpdf", SHARES.T, np.array([0.5, 2, 300])),
    ("dirichlet", "pdf", SHARES[0, :2], np.array([1, 2, 3])),
    ("dirichlet", "pdf", np.array([[0, 0.5, 0.5]]).T, np.array([1.0, 2, 3])),
    ("multinomial", "logpmf", COUNTS, 6, SHARES[0]),
    ("multinomial", "pmf", COUNTS[0], np.array([[6], [5], [-1]]), SHARES),
    (
        "multinomial",
        "logpmf",
        COUNTS,
        6,
        np.array([[[0, 0, 1]], [[-0.5, 1, 0.5]], [[1, 0, 1e-30]]]),
    ),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning:scipy")
@pytest.mark.parametrize("call", CALLS, ids=lambda call: f"{call[0]}.{call[1]}")
def test_values_and_shapes_are_scipys_frozen_or_not(call):
    name, method, *arguments = call
    expected = getattr(getattr(scipy.stats, name), method)(*arguments)

    def both(*arguments):
        points, distribution = int(method != "entropy"), getattr(stats, name)
        frozen = distribution(*arguments[points:])
        return getattr(distribution, method)(*arguments), getattr(frozen, method)(
            *arguments[:points]
        )

    compiled = fastad.compile(both, strict=True)
    for result in (*both(*arguments), *compiled(*arguments), *compiled(*arguments)):
        np.testing.assert_allclose(result, expected, 1e-12, strict=True)


@pytest.mark.parametrize(
    "density",
    [
        lambda x, root: stats.multivariate_normal.logpdf(X, x, root @ root.T),
        lambda x, root: stats.dirichlet.logpdf(root.softmax(0), x.exp()),
        lambda x, root: stats.multinomial.logpmf([1, 0, 3], 4, (x + root).softmax(-1)),
    ],
)
def test_two_derivatives(density):
    point = tuple(fastad.tensor(each, requires_grad=True) for each in (X[0, 0], ROOT))
    assert fastad.autograd.gradcheck(density, point)
    assert fastad.autograd.gradgradcheck(density, point)


@pytest.mark.parametrize(
    ("density", "expected"),
    [
        (lambda x: stats.dirichlet.logpdf([x, 1 - x], [2, 3]), -np.inf),
        (lambda x: stats.dirichlet.logpdf([-x, -x], [2, 3]), -np.inf),
        (lambda x: stats.dirichlet.logpdf([0.5, 0.5], [2, x]), np.nan),
        (lambda x: stats.multivariate_normal.logpdf([0, 1], None, x * np.eye(2)), np.nan),
        (lambda x: stats.multivariate_normal.logpdf([0, 1], [0, 0], x), np.nan),
    ],
)
def test_a_sampler_can_reject_a_point_where_scipy_would_raise(density, expected):
    np.testing.assert_equal(fastad.value_and_grad(density)(-1.0), (expected, 0))


def test_what_cannot_be_computed_says_why():
    normal = stats.multivariate_normal
    with pytest.raises(NotImplementedError, match="singular covariance"):
        fastad.grad(normal.logpdf)(np.zeros(2), None, np.ones((2, 2)), allow_singular=True)
    with pytest.raises(ValueError, match="do not belong together"):
        fastad.grad(normal.logpdf)(np.zeros(2), np.zeros(2), COV)
    with pytest.raises(ValueError, match="last axis of 3"):
        fastad.grad(normal(cov=COV).logpdf)(np.zeros(2))


def test_a_frozen_distribution_has_scipys_other_methods():
    draws = [each.dirichlet([1, 2], seed=0).rvs() for each in (stats, scipy.stats)]
    np.testing.assert_equal(*draws)
    with pytest.raises(AttributeError, match="freeze it again"):
        stats.multivariate_normal(0).mean = 1
