"""Under a transform, each way from a tensor to a plain value is explicit or loud."""

import cmath
import copy
import math
import pickle
import struct

import numpy as np
import pytest
from scipy import optimize, special, stats

import fastad
from fastad.func import hessian, jacfwd, jacrev

X = np.array([0.9, 0.3, 0.6])


@pytest.mark.parametrize("start", [X, fastad.tensor(X)], ids=["array", "tensor"])
@pytest.mark.parametrize(
    "leave",
    [
        lambda x: list(map(float, x)),
        lambda x: [*map(math.exp, x)],
        lambda x: cmath.exp(x[0]),
        lambda x: complex(x[0], x[1]),
        lambda x: math.fsum(x),
        lambda x: struct.pack("d", x[0]),
        lambda x: x.tolist(),
        lambda x: pickle.dumps(x),
        lambda x: fastad.tensor([x[0], x[1]]),
    ],
)
def test_a_plain_number_or_copy_warns(leave, start, monkeypatch):
    monkeypatch.setitem(fastad.core.lines._warned, __file__, {})
    with pytest.warns(UserWarning, match="no gradient"):
        jacrev(lambda x: (leave(x), x)[1])(start)


@pytest.mark.parametrize(
    ("leave", "name"),
    [
        (lambda x: stats.norm.logpdf(x), "scipy.stats.norm.logpdf"),
        (lambda x: optimize.brentq(lambda s: s**3 - x[0], 0, 2), "scipy.optimize.brentq"),
        (lambda x: np.array([x[0], x[1]]), "numpy.array"),
        (lambda x: X.dot(x), "X.dot"),
    ],
)
def test_a_refusal_names_the_users_call(leave, name):
    with pytest.raises(RuntimeError, match=f"^{name} .* would lose its gradient"):
        fastad.grad(lambda x: (leave(x), x.sum())[1])(X)


def forget_any_error():
    """A failed lookup overwrites the error that C code has left pending."""
    try:
        return {}["absent"]
    except KeyError:
        return 0.0


@pytest.mark.parametrize("start", [X, fastad.tensor(X)], ids=["array", "tensor"])
@pytest.mark.parametrize("wrap", [lambda f: f, fastad.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("solver", ["brentq", "brenth", "bisect", "ridder"])
def test_a_refusal_that_c_code_drops_is_raised_in_place_of_what_follows(solver, wrap, start):
    def root(x):
        return getattr(optimize, solver)(lambda s: forget_any_error() or s**3 - x[0], 0, 2) * x[1]

    with pytest.raises(RuntimeError, match=f"{solver}.* would lose its gradient"):
        wrap(fastad.grad(root))(start)


@pytest.mark.filterwarnings("error")
def test_a_refusal_that_c_code_drops_is_told_even_if_that_code_succeeds():
    def root(x):
        return optimize.brentq(lambda s: forget_any_error() if s else x[0], 0, 2) * x[1]

    # Whether Python trips over the pending error first depends on the state of its caches.
    with pytest.raises((UserWarning, RuntimeError), match=r"brentq.* would lose its gradient"):
        fastad.grad(root)(X)


def test_a_refusal_that_python_handles_hides_no_later_error():
    def function(x):
        with pytest.raises(RuntimeError, match="would lose its gradient"):
            np.asarray(x)
        return x[3]

    with pytest.raises(IndexError):
        fastad.grad(function)(X)


@pytest.mark.parametrize("start", [X, fastad.tensor(X)], ids=["array", "tensor"])
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_keeps_the_graph(duplicate, start):
    np.testing.assert_allclose(fastad.grad(lambda x: (duplicate(x) * x).sum())(start), 2 * X)


class Bessel(fastad.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return special.j0(x.detach().numpy())

    @staticmethod
    def backward(ctx, gradient):
        return -gradient * special.j1(ctx.saved_tensors[0].detach().numpy())


class KeepsItsSlope(fastad.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.slope = -special.j1(x.detach().numpy())
        return special.j0(x.detach().numpy())

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.slope


@pytest.mark.parametrize("function", [Bessel, KeepsItsSlope])
def test_a_backward_that_left_tensors_has_no_second_derivative(function):
    for jacobian in jacrev, jacfwd:
        np.testing.assert_allclose(jacobian(function.apply)(X), np.diag(-special.j1(X)))
    for second in hessian, lambda f: jacrev(jacrev(f)):
        with pytest.raises(RuntimeError, match="left tensors"):
            second(lambda x: function.apply(x).sum())(X)


@pytest.mark.parametrize(
    "bend", [lambda g: g.clamp(-0.5, 0.5), fastad.abs, lambda g: g + 1, lambda g: g * (g * g > 1)]
)
def test_forward_mode_refuses_a_backward_that_is_not_linear(bend):
    class Bent(fastad.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, gradient: bend(gradient))

    with pytest.raises(NotImplementedError, match="linear in its gradients"):
        jacfwd(Bent.apply)(X)
