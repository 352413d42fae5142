"""Evaluates a row and its gradient at chosen values, eagerly or replayed."""

import numpy as np
import pytest
from operations import function_of

import fastad

both_ways = pytest.mark.parametrize("replay", [False, True], ids=["eager", "replayed"])


def float32(values):
    return np.array(values, np.float32)


def slope(expression):
    return f"t.autograd.grad(({expression}).sum(), x, create_graph=True)[0]"


def evaluate(row, library, values, replay=False, with_gradient=True):
    function = function_of(row, library)  # a call that fills its cache is recorded again

    def run(x):
        y = function(x)
        return y.detach(), *(library.autograd.grad(y.sum(), x) if with_gradient else ())

    if replay:
        run = fastad.compile(run, strict=True)
        run(fastad.tensor(np.ones_like(values), requires_grad=True))
    results = run(library.tensor(np.array(values), requires_grad=True))
    assert not replay or run.recordings == 1
    return [result.numpy() for result in results]


def assert_close(actual, expected):
    tolerance = 1e-12 if actual.dtype == np.float64 else 1e-5
    np.testing.assert_allclose(actual, np.asarray(expected, actual.dtype), tolerance, strict=True)
