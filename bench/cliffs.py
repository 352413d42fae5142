"""Work that is many times slower if one pass or kernel misses it. Each case names the danger."""

from functools import partial

import numpy as np
from workloads import F32, Workload, normal, rosenbrock, workload

CLIFFS: dict[str, Workload] = {}
cliff = partial(workload, "jax", into=CLIFFS)


def fitted(*shapes, **options):
    return lambda rng: (normal(rng, *shapes, **options), [])


def definite(*shape):
    def inputs(rng):
        a = rng.standard_normal(shape)
        return [a @ a.mT + shape[-1] * np.eye(shape[-1])], []

    return inputs


@cliff(fitted((64, 10_000), dtype=F32))
def topk(m, x):
    """Sorting the whole of each row."""
    return (m.top(x, 10) ** 2).sum()


@cliff(fitted((100, 5001)))
def median(m, x):
    """The same for one rank."""
    return (m.median(x) ** 2).sum()


@cliff(lambda rng: ([np.sort(rng.standard_normal((4, 100_001)))], []))
def median_of_sorted(m, x):
    """Bad pivots."""
    return (m.median(x) ** 2).sum()


@cliff(definite(10_000, 3, 3))
def small_eigenvalues(m, a):
    """A call of LAPACK for each matrix."""
    return m.log(m.linalg.eigh((a + a.mT) / 2)[0]).sum()


@cliff(fitted((10_000, 3, 3)))
def small_singular_values(m, a):
    """The same for `svd`."""
    return m.log1p(m.linalg.svdvals(a)).sum()


@cliff(definite(300, 300))
def inverse(m, a):
    """Solving for many right sides at less than a product's speed."""
    return (m.linalg.inv(a) ** 2).sum()


@cliff(definite(300, 300))
def logdet(m, a):
    """Factorising again for the gradient."""
    return m.linalg.slogdet(a)[1]


@cliff(fitted((500, 100)))
def tall_qr(m, a):
    """Reflecting one column at a time."""
    return (m.linalg.qr(a)[1] ** 4).sum()


@cliff(lambda rng: ([], normal(rng, (1024, 1024), (1024, 1024), dtype=F32)))
def large_product(m, a, b):
    """Operands that overflow the caches, at a power-of-two stride."""
    return (a @ b,)


@cliff(fitted((4096, 64), dtype=F32))
def scan_of_rows(m, x):
    """Waiting for each step of each row in turn."""
    return m.cumprod(m.sigmoid(x), 1).sum()


@cliff(fitted((512, 64), (512, 64), (512, 64), dtype=F32))
def sharp_softmax(m, q, k, v):
    """Multiplying subnormal weights, on a processor that is slow at it."""
    return ((m.softmax(4 * q @ k.T, 1) @ v) ** 2).sum()


@cliff(lambda rng: ([], normal(rng, 300)))
def hessian_of_slices(m, x):
    """A loop for each fill with zeros, and for each slice that is added."""
    return (m.hessian(partial(rosenbrock, m))(x),)


@cliff(fitted((1024, 1024), (1024, 1024), (1, 1024), scale=0.1, dtype=F32))
def one_sample(m, first, second, x):
    """Copying a weight's gradient to transpose it."""
    return ((m.tanh(x @ first.T) @ second.T) ** 2).sum()


@cliff(fitted(*[(1, 4, 1024, 64)] * 3, dtype=F32))
def long_attention(m, q, k, v):
    """Storing every score, and computing the masked half."""
    return (m.attend_causally(q, k, v) ** 2).sum()
