"""`fastad.scipy` is SciPy, but where a tensor needs more."""

import inspect
import pickle
import sys

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse.csgraph
import scipy.special

import fastad
from fastad.scipy import special
from fastad.scipy._overriding import overrides


def test_other_names_and_modules_are_scipys_own():
    import fastad.scipy.sparse.csgraph

    from fastad.scipy.optimize import minimize
    from fastad.scipy.special import cython_special, gammaln

    assert minimize is scipy.optimize.minimize
    assert gammaln is scipy.special.gammaln
    assert cython_special is sys.modules["scipy.special.cython_special"]
    assert fastad.scipy.sparse.csgraph is sys.modules["scipy.sparse.csgraph"]
    assert fastad.scipy.__version__ == scipy.__version__
    assert set(scipy.special.__all__) <= set(special.__all__)
    with pytest.raises(ModuleNotFoundError, match=r"fastad\.scipy\.nothing"):
        import fastad.scipy.nothing
    assert not hasattr(special, "nothing")


def test_a_distribution_can_be_imported_as_a_module():
    import fastad.scipy.stats.multivariate_normal as normal
    from fastad.scipy.stats.norm import logpdf

    assert normal is fastad.scipy.stats.multivariate_normal
    assert fastad.grad(normal.logpdf)(2.0) == fastad.grad(logpdf)(2.0) == -2


def test_without_a_tensor_a_function_is_scipys():
    assert inspect.signature(special.logsumexp) == inspect.signature(scipy.special.logsumexp)
    assert special.logsumexp([1j, 2]) == scipy.special.logsumexp([1j, 2])
    assert pickle.loads(pickle.dumps(special.softmax)) is special.softmax


def test_a_replay_follows_an_array_that_scipy_itself_read():
    data = np.zeros(2)
    f = fastad.compile(lambda x: (x * data).sum() + special.logsumexp(data))
    f(1.0), f(1.0)
    data += 1
    assert f(1.0) == pytest.approx(3 + np.log(2))


def test_an_option_that_is_not_covered_raises():
    @overrides(scipy.special.logsumexp)
    def logsumexp(a):
        return a.logsumexp(0)

    x = fastad.zeros(1, requires_grad=True)
    assert logsumexp(x, None, keepdims=False) == 0
    with pytest.raises(NotImplementedError, match=r"scipy\.special\.logsumexp .* keepdims=True"):
        logsumexp(x, keepdims=True)
