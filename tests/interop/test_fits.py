"""Nonlinear regressions of the kinds that test a gradient's digits, fitted through SciPy."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize

import fastad

# Each model, with the parameters that make its data.
MODELS = {
    "decays": (lambda t, b, x: b[0] * t.exp(-b[1] * x) + b[2] * t.exp(-b[3] * x), [2, 0.3, 5, 3]),
    "rational": (
        lambda t, b, x: (b[0] + b[1] * x**2) / (1 + b[2] * x + b[3] * x**3),
        [3, 2, 1, 0.1],
    ),
    "powers": (lambda t, b, x: b[0] * (b[1] + x) ** (-1 / b[2]), [9, 2, 0.8]),
    "peak": (lambda t, b, x: b[0] / b[1] * t.exp(-0.5 * ((x - b[2]) / b[1]) ** 2), [4, 0.7, 2.5]),
    "cycle": (lambda t, b, x: b[0] * t.cos(2 * t.pi * x / b[1]) + t.atan(b[2] / x), [2, 4, 1]),
}


@pytest.mark.parametrize("name", MODELS)
def test_one_recording_gives_torchs_gradient_and_finds_the_parameters(name):
    model, truth = MODELS[name][0], np.array(MODELS[name][1], float)
    x = np.linspace(0.1, 5, 53)
    y = model(torch, torch.tensor(truth), torch.tensor(x)).numpy()

    def squares(t, b, x, y):
        return ((y - model(t, b, x)) ** 2).sum()

    step = fastad.compile(fastad.value_and_grad(lambda *a: squares(fastad, *a)), strict=True)
    for start in 0.5 * truth, 1.1 * truth:
        b = torch.tensor(start, requires_grad=True)
        (wanted,) = torch.autograd.grad(squares(torch, b, torch.tensor(x), torch.tensor(y)), b)
        np.testing.assert_allclose(step(start, x, y)[1], wanted, rtol=1e-11)
    fit = minimize(step, 1.1 * truth, args=(x, y), jac=True, method="BFGS", tol=1e-12)
    np.testing.assert_allclose(fit.x, truth, rtol=1e-6)
    assert step.recordings == 1
