"""Time the gradient of a solve, beside SciPy's value alone, and JAX's gradient where it has one."""

import argparse
from functools import partial

import numpy as np
from timing import medians, use_cores

TOLERANCES = {"rtol": 1e-7, "atol": 1e-9}


def predation(solvers, stack, p):
    def slope(y, t):
        return stack([y[0] * (1.1 * p[0] - 0.4 * y[1]), y[1] * (0.2 * y[0] - 0.9 * p[1])])

    return solvers.odeint(slope, np.array([8.0, 2]), np.linspace(0, 10, 11), **TOLERANCES).sum()


def robertson(solvers, stack, p):
    def slope(y, t):
        slow, fast = 0.04 * p[0] * y[0] - 1e4 * y[1] * y[2], 3e7 * p[1] * y[1] ** 2
        return stack([-slow, slow - fast, fast])

    return solvers.odeint(slope, [1, 0, 0], [0, *np.logspace(-2, 5, 8)], **TOLERANCES)[:, 0].sum()


def kepler(solvers, stack, p):
    return solvers.brentq(lambda x: x - 0.5 * p[0] * np.sin(x) - p[1], 0, 4)


def boundary(solvers, stack, p):
    """Bratu's boundary value problem on 50 points."""
    laplacian = 51**2 * (np.eye(50, k=1) + np.eye(50, k=-1) - 2 * np.eye(50))
    return solvers.root(lambda u: laplacian @ u + p[0] * np.exp(p[1] * u), np.zeros(50)).x.sum()


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    use_cores(1)
    from jax.experimental import ode
    from peers import configured_jax

    import fastad
    from fastad.scipy import integrate, optimize

    jax = configured_jax()
    print("| Workload | Solver | fastad's gradient, us | SciPy's value, us | JAX's gradient, us |")
    print("|---|---|--:|--:|--:|")
    p = np.ones(2)
    for workload, name in (
        (predation, "odeint"),
        (robertson, "odeint"),
        (kepler, "brentq"),
        (boundary, "root"),
    ):
        plain = partial(workload, integrate if name == "odeint" else optimize, np.stack)
        calls = {
            "fastad": partial(fastad.compile(fastad.value_and_grad(plain)), p),
            "scipy": partial(plain, p),
        }
        np.testing.assert_allclose(calls["fastad"]()[0], plain(p), 1e-5)
        if workload is predation:
            theirs = jax.jit(jax.grad(partial(workload, ode, jax.numpy.stack)))
            calls["jax"] = lambda theirs=theirs: np.asarray(theirs(p))
            np.testing.assert_allclose(calls["fastad"]()[1], calls["jax"](), 1e-4)
        times = [f"{each * 1e6:,.1f}" for each in medians(calls).values()]
        print(f"| {workload.__name__} | `{name}` |", " | ".join([*times, ""][:3]), "|")


if __name__ == "__main__":
    main()
