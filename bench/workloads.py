"""The losses that are timed, each written once for every library.

A loss takes `m`, a library's maths (see peers.py), then its parameters, then its data. The job is
the loss and its gradient in every parameter.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

Arrays = list[np.ndarray]
F32 = np.float32


class Workload(NamedTuple):
    loss: Callable[..., Any]
    inputs: Callable[[np.random.Generator], tuple[Arrays, Arrays]]  # parameters, data
    peers: tuple[str, ...]  # JAX, and those whose own ground this is


WORKLOADS: dict[str, Workload] = {}


def workload(peers, inputs, into=WORKLOADS):
    def register(loss):
        into[loss.__name__] = Workload(loss, inputs, tuple(peers.split()))
        return loss

    return register


def normal(rng, *shapes, scale=1.0, dtype=np.float64):
    return [(scale * rng.standard_normal(shape)).astype(dtype) for shape in shapes]


def layers(rng, *widths):
    shapes = [s for a, b in pairwise(widths) for s in ((a, b), (b,))]
    return normal(rng, *shapes, scale=0.1, dtype=F32)


@workload(
    "casadi pytensor jax",
    lambda rng: (normal(rng, 10), [*normal(rng, 8, scale=10), rng.uniform(9, 18, 8)]),
)
def schools(m, q, y, sigma):
    """A hierarchical log density in 10 unknowns: nearly all call overhead."""
    mu, log_tau, eta = q[0], q[1], q[2:]
    tau = m.exp(log_tau)
    z = (y - mu - tau * eta) / sigma
    prior = 0.5 * (mu / 5) ** 2 + m.log1p((tau / 5) ** 2) - log_tau
    return prior + 0.5 * m.sum(eta**2) + 0.5 * m.sum(z**2)


@workload("pytensor jax", lambda rng: (normal(rng, 1000), []))
def rosenbrock(m, x):
    """Overlapping slices of one vector."""
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


@workload(
    "jax pytensor",
    lambda rng: (normal(rng, 25, scale=0.3), [*normal(rng, (1000, 25)), rng.random(1000).round()]),
)
def logistic(m, w, x, y):
    """Logistic regression: matrix-vector products, and float64 exp and log."""
    z = x @ w
    return (m.softplus(z) - y * z).sum() + 0.5 * (w**2).sum()


@workload("casadi jax", lambda rng: ([rng.uniform(0.8, 1.4, 6)], [rng.uniform(0.5, 2, (200, 2))]))
def ode(m, p, seen):
    """A predator-prey model through 200 Runge-Kutta steps of scalar arithmetic."""
    a, b, c, d, h = p[0], p[1], p[2], p[3], 0.05

    def rate(u, v):
        return a * u - b * u * v, d * u * v - c * v

    def step(state, row):
        u, v, error = state
        u1, v1 = rate(u, v)
        u2, v2 = rate(u + h / 2 * u1, v + h / 2 * v1)
        u3, v3 = rate(u + h / 2 * u2, v + h / 2 * v2)
        u4, v4 = rate(u + h * u3, v + h * v3)
        u = u + h / 6 * (u1 + 2 * u2 + 2 * u3 + u4)
        v = v + h / 6 * (v1 + 2 * v2 + 2 * v3 + v4)
        return u, v, error + (u - row[0]) ** 2 + (v - row[1]) ** 2

    return m.fold(step, (p[4], p[5], 0 * a), seen)[2]


@workload(
    "jax torch.compile",
    lambda rng: (
        normal(rng, 25, (25, 10), (25, 10), (25, 10, 10), scale=0.3),
        normal(rng, (1000, 10)),
    ),
)
def mixture(m, logits, means, log_diag, lower, x):
    """A full-covariance Gaussian mixture: batched products and logsumexp."""
    centred = x[None, :, :] - means[:, None, :]
    white = centred * m.exp(log_diag)[:, None, :] + centred @ lower
    each = (logits + log_diag.sum(axis=1))[:, None] - 0.5 * (white**2).sum(axis=2)
    return m.logsumexp(logits, 0) - m.logsumexp(each, 0).mean()


@workload(
    "jax", lambda rng: (layers(rng, 17, 64, 64, 6), normal(rng, (64, 17), (64, 6), dtype=F32))
)
def policy(m, w1, b1, w2, b2, w3, b3, x, y):
    """The small tanh network of a reinforcement-learning policy."""
    h = m.tanh(m.tanh(x @ w1 + b1) @ w2 + b2)
    return ((h @ w3 + b3 - y) ** 2).mean()


@workload(
    "torch.compile jax",
    lambda rng: (
        normal(rng, (32, 64), dtype=F32),
        [*normal(rng, (32, 64), dtype=F32), rng.random((32, 64), dtype=F32)],
    ),
)
def quantile(m, y, target, tau):
    """A quantile Huber loss: a large broadcast that never needs to be stored."""
    gap = y[:, :, None] - target[:, None, :]
    huber = m.where(abs(gap) < 1, 0.5 * gap**2, abs(gap) - 0.5)
    return (m.where(gap > 0, 1 - tau[:, :, None], tau[:, :, None]) * huber).mean()


@workload(
    "jax",
    lambda rng: (
        normal(rng, (32, 256), (64, 256), 256, (16, 64), (16, 64), scale=0.1, dtype=F32),
        normal(rng, (32, 16, 32), dtype=F32),
    ),
)
def lstm(m, wx, wh, b, h0, c0, xs):
    """An LSTM over 32 steps: many small products with elementwise work between."""
    n = 64

    def step(state, x):
        h, c = state
        z = x @ wx + h @ wh + b
        i, f, o = (m.sigmoid(z[:, k * n : (k + 1) * n]) for k in range(3))
        c = f * c + i * m.tanh(z[:, 3 * n :])
        return o * m.tanh(c), c

    return (m.fold(step, (h0, c0), xs)[0] ** 2).sum()


@workload("jax torch.compile", lambda rng: (normal(rng, 1 << 20, 1 << 20, dtype=F32), []))
def chain(m, x, y):
    """One long elementwise chain over a million float32 values."""
    gelu = 0.5 * x * (1 + m.tanh(0.7978845608 * (x + 0.044715 * x**3)))
    return (gelu * m.sigmoid(y) + m.exp(-((x * y) ** 2))).mean()


@workload(
    "jax torch.compile",
    lambda rng: (
        layers(rng, 784, 512, 512, 10),
        [*normal(rng, (256, 784), dtype=F32), np.eye(10, dtype=F32)[rng.integers(0, 10, 256)]],
    ),
)
def classifier(m, w1, b1, w2, b2, w3, b3, x, onehot):
    """A 784-512-512-10 classifier at batch 256: bound by the matrix product."""
    z = m.relu(m.relu(x @ w1 + b1) @ w2 + b2) @ w3 + b3
    return (m.logsumexp(z, 1) - (z * onehot).sum(axis=1)).mean()


@workload("jax casadi", lambda rng: ([rng.uniform(0.5, 1, 5)], normal(rng, (400, 2))))
def pendulum(m, p, seen):
    """A driven pendulum over 400 steps: a scalar recurrence through sin, tanh and exp."""

    def step(state, row):
        angle, speed, error = state
        speed = speed + 0.05 * (row[0] - p[0] * m.sin(angle) - p[1] * m.tanh(speed))
        angle = angle + 0.05 * speed
        return angle, speed, error + m.log1p(m.exp(p[2] * (angle - row[1])))

    return m.fold(step, (p[3], p[4], 0 * p[0]), seen)[2]


@workload(
    "jax casadi",
    lambda rng: (normal(rng, (4, 4), (4, 2), 4, (4, 4), scale=0.3), normal(rng, (100, 2))),
)
def kalman(m, a, gain, start, noise, seen):
    """A mean and covariance through 100 steps: a chain of 4 x 4 products."""

    def step(state, row):
        mean, covariance, cost = state
        mean = a @ mean
        miss = row - mean[:2]
        covariance = a @ covariance @ a.T + noise
        return mean + gain @ miss, covariance, cost + m.sum(miss**2) + m.sum(covariance**2)

    return m.fold(step, (start, noise @ noise.T, 0 * start[0]), seen)[2]


@workload("jax", lambda rng: (normal(rng, (7, 7), 7), normal(rng, 300)))
def markov(m, moves, levels, seen):
    """The forward algorithm of a hidden Markov model: 300 tiny reductions in a row."""

    def step(state, value):
        return (m.logsumexp(state[0][:, None] + moves, 0) - 0.5 * (value - levels) ** 2,)

    return -m.logsumexp(m.fold(step, (0 * levels,), seen)[0], 0)


@workload(
    "jax",
    lambda rng: (
        normal(rng, (600, 12), (900, 12), 600, scale=0.3),
        [rng.integers(0, 600, 5000), rng.integers(0, 900, 5000), *normal(rng, 5000)],
    ),
)
def ratings(m, users, items, bias, who, what, score):
    """Matrix factorisation on 5,000 ratings: gathers, whose derivatives are scatters."""
    return (((users[who] * items[what]).sum(axis=1) + bias[who] - score) ** 2).mean()


@workload("jax", lambda rng: (normal(rng, (130, 130)), normal(rng, (124, 124))))
def stencil(m, u, seen):
    """Three steps of reaction and diffusion on a grid, with a five-point stencil."""
    for _ in range(3):
        centre = u[1:-1, 1:-1]
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u = centre + 0.1 * (around - 4 * centre) + 0.01 * centre * (1 - centre)
    return ((u - seen) ** 2).mean()


@workload("jax", lambda rng: (normal(rng, (150, 3), scale=3), [rng.random(150)]))
def particles(m, positions, charge):
    """The energy of 150 particles in three dimensions: every pair, with a short inner axis."""
    squared = ((positions[:, None, :] - positions[None, :, :]) ** 2).sum(axis=2) + 0.1
    coulomb = charge[:, None] * charge[None, :] / m.sqrt(squared)
    return (coulomb + m.exp(-squared)).sum()


@workload(
    "jax",
    lambda rng: (
        normal(rng, *[(4, 48, 24)] * 3, scale=0.2, dtype=F32),
        normal(rng, (50, 48), (4, 50, 24), dtype=F32),
    ),
)
def attention(m, wq, wk, wv, x, wanted):
    """Four heads of self-attention over 50 tokens."""
    weights = m.softmax((x @ wq) @ (x @ wk).mT / 24**0.5, -1)
    return ((weights @ (x @ wv) - wanted) ** 2).mean()


@workload(
    "jax", lambda rng: (layers(rng, 23, 51, 37, 3), normal(rng, (101, 23), (101, 3), dtype=F32))
)
def ragged(m, w1, b1, w2, b2, w3, b3, x, y):
    """A network in which no size is a multiple of any vector width."""
    h = m.sigmoid(m.tanh(x @ w1 + b1) @ w2 + b2)
    return ((h @ w3 + b3 - y) ** 2).mean()


@workload("jax", lambda rng: ([rng.uniform(0.1, 0.4, 4)], normal(rng, 1000)))
def switching(m, p, seen):
    """A scalar recurrence in which every step waits for a branch and a softplus."""

    def step(state, value):
        level, cost = state
        drive = p[0] * level + value
        level = m.where(drive > 0, drive * p[1], m.softplus(drive))
        return level, cost + abs(level - p[2]) + m.sqrt(1 + level**2) * m.sigmoid(p[3] * level)

    return m.fold(step, (p[0], 0 * p[0]), seen)[1]


@workload("jax", lambda rng: (normal(rng, 1000, dtype=F32), normal(rng, (2000, 1000), dtype=F32)))
def matvec(m, w, x):
    """Two passes over an 8 MB matrix: bound by memory."""
    return m.tanh(x @ w / 30).sum()
