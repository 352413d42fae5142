"""Time sparse derivatives as the variables grow, and sparse products beside SciPy's."""

import argparse
import time
import tracemalloc
from functools import partial

from timing import medians, use_cores

use_cores(1)

import numpy as np  # noqa: E402
import scipy.sparse  # noqa: E402

import fastad  # noqa: E402
from fastad import func  # noqa: E402
from fastad.scipy import sparse  # noqa: E402


def defects(z):
    """Of a cart-pole's collocation. The duration is the last variable, and so a dense column."""
    x, step = z[:-1].reshape(-1, 5), z[-1] / len(z)
    _, angle, speed, spin, force = x.T
    s, c = np.sin(angle), np.cos(angle)
    push, mass = force + 0.15 * s * spin**2, 1 + 0.3 * s * s
    f = np.stack([speed, spin, (push + 2.9 * s * c) / mass, -2 * (push * c + 12.8 * s) / mass], 1)
    return (x[1:, :4] - x[:-1, :4] - step * (f[1:] + f[:-1])).reshape(-1)


def first_call(make, z):
    """The seconds and the peak bytes that it takes to find a pattern and colour it."""
    seconds = []
    for _ in range(3):
        start = time.process_time()
        make().sparsity(z)
        seconds.append(time.process_time() - start)
    tracemalloc.start()
    make().sparsity(z)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(seconds), peak


def derivatives(rng):
    print("| Derivative | Variables | Entries | Pattern, s | Peak, MB | Replay, ms |")
    print("|---" + "|--:" * 5 + "|")
    for name, make in [
        ("Jacobian", partial(func.sparse_jacobian, defects)),
        ("Hessian", partial(func.sparse_hessian, lambda z: np.sum(np.sin(defects(z))))),
    ]:
        for size in 10_001, 100_001:
            z, compiled = rng.normal(size=size), fastad.compile(make())
            entries, (seconds, peak) = compiled(z).nnz, first_call(make, z)
            (replay,) = medians({"": partial(compiled, z)}).values()
            figures = f"{seconds:.2f} | {peak / 1e6:.0f} | {replay * 1e3:.2f}"
            print(f"| {name} | {size:,} | {entries:,} | {figures} |")


def laplacian(side):
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return scipy.sparse.kronsum(line, line, "csr")


def products(rng):
    print("| Matrix | Entries | Product | fastad, us | SciPy, us | Ratio |")
    print("|---|--:|---" + "|--:" * 3 + "|")
    for name, plain in [
        ("Laplacian", laplacian(10)),
        ("Laplacian", laplacian(32)),
        ("Laplacian", laplacian(316)),
        ("Random", scipy.sparse.random_array((20_000,) * 2, density=1e-3, format="csr", rng=rng)),
    ]:
        matrix, vector = sparse.csr_array(plain), rng.normal(size=plain.shape[0])
        for text, x, theirs, ours in [
            ("`A @ x`", vector, plain, matrix),
            ("`A.T @ x`", vector, plain.T, matrix.T),
            ("`A @ X`, 8 columns", rng.normal(size=(len(vector), 8)), plain, matrix),
        ]:
            compiled = fastad.compile(lambda x, ours=ours: ours @ x)
            np.testing.assert_allclose(compiled(x), theirs @ x, atol=1e-12)
            calls = {"ours": partial(compiled, x), "theirs": partial(theirs.__matmul__, x)}
            first, second = medians(calls).values()
            figures = f"{first * 1e6:,.1f} | {second * 1e6:,.1f} | {second / first:.2f}x"
            print(f"| {name} | {plain.nnz:,} | {text} | {figures} |")


if __name__ == "__main__":
    parts = {"derivatives": derivatives, "products": products}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name in [only] if only else parts:
        parts[name](np.random.default_rng(0))
