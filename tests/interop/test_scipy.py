"""Compiled functions go into SciPy's solvers as they are, and the examples that show it."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, linalg, optimize

import fastad
from fastad.func import jacfwd, jacrev

EXAMPLES = Path(__file__).parents[2] / "examples"


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def curvature(x, direction):
    return fastad.grad(lambda x: np.dot(fastad.grad(rosenbrock)(x), direction))(x)


def test_minimize():
    objective = fastad.compile(fastad.value_and_grad(rosenbrock), strict=True)
    hessp = fastad.compile(curvature, strict=True)
    second_order = ["Newton-CG", "trust-ncg", "trust-krylov", "trust-constr"]
    for method in ["BFGS", "L-BFGS-B", "CG", "TNC", "SLSQP", *second_order]:
        options = {"hessp": hessp} if method in second_order else {}
        found = optimize.minimize(
            objective, [0, 1, 0], method=method, jac=True, tol=1e-10, **options
        )
        np.testing.assert_allclose(found.x, 1, rtol=1e-3, err_msg=method)
    assert objective.recordings == 1 and hessp.recordings <= 2  # SciPy also probes with integers


def test_least_squares_and_curve_fit():
    def model(t, height, rate):
        return height * np.exp(-rate * t)

    def residuals(p, t, y):
        return model(t, *p) - y

    t = np.linspace(0, 2, 9)
    y = model(t, 2, 0.7)
    functions = [
        fastad.compile(f) for f in (residuals, jacfwd(residuals), jacrev(residuals), model)
    ]
    for method in ("trf", "dogbox", "lm"):
        for jac in functions[1:3]:
            found = optimize.least_squares(functions[0], [1, 1], jac, method=method, args=(t, y))
            np.testing.assert_allclose(found.x, [2, 0.7])
        np.testing.assert_allclose(
            optimize.curve_fit(functions[3], t, y, method=method)[0], [2, 0.7]
        )
    assert [each.recordings for each in functions] == [1, 1, 1, 1]


def test_solve_ivp():
    matrix = np.array([[-0.5, 1], [-2, -0.1]])

    def slope(t, y, scale):
        return scale * np.dot(matrix, y) * np.cos(t)

    rhs, jac = fastad.compile(slope), fastad.compile(jacfwd(slope, argnums=1))
    exact = linalg.expm(0.5 * matrix * np.sin(2)) @ [1, 0]
    for method in ("RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"):
        options = {"jac": jac} if method in ("Radau", "BDF", "LSODA") else {}
        found = integrate.solve_ivp(
            rhs, (0, 2), [1, 0], method, args=(0.5,), rtol=1e-8, atol=1e-10, **options
        )
        np.testing.assert_allclose(found.y[:, -1], exact, rtol=1e-6, err_msg=method)
    assert rhs.recordings == jac.recordings == 1


def test_the_curve_fit_agrees_with_scipys_own(tmp_path):
    example = runpy.run_path(str(EXAMPLES / "curve_fit.py"))
    t, y = example["measure"]()
    best, errors = example["fit"](t, y)
    expected, covariance = optimize.curve_fit(lambda t, *p: example["model"](p, t), t, y, best)
    np.testing.assert_allclose([best, errors], [expected, np.sqrt(np.diag(covariance))], rtol=1e-4)
    assert np.all(abs(best - example["TRUTH"]) < 3 * errors)
    example["plot"](t, y, best, path := tmp_path / "fit.png")
    assert path.read_bytes().startswith(b"\x89PNG")


def test_the_ode_fit_finds_its_rates(tmp_path):
    example = runpy.run_path(str(EXAMPLES / "ode_fit.py"))
    rates = example["fit"](counts := example["measure"]())
    assert rates == pytest.approx(example["TRUTH"], rel=0.05)
    example["plot"](counts, rates, path := tmp_path / "fit.png")
    assert path.read_bytes().startswith(b"\x89PNG")


def test_a_compiled_event_stays_terminal():
    def half(t, y):
        return y[0] - 0.5

    half.terminal = True
    found = integrate.solve_ivp(lambda t, y: -np.ones(1), (0, 9), [1], events=fastad.compile(half))
    assert found.t[-1] == pytest.approx(0.5)
