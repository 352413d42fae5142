"""GradBench's kinds of problem, written from their mathematical definitions, on random data.

One without parameters takes its own derivatives, and returns a tuple of arrays.
"""

from functools import partial

import numpy as np
from workloads import Workload, normal, workload

PROBLEMS: dict[str, Workload] = {}
problem = partial(workload, "jax", into=PROBLEMS)


@problem(
    lambda rng: (
        normal(rng, 25, (25, 20), (25, 20), (25, 20, 20), scale=0.3),
        normal(rng, (1000, 20)),
    )
)
def gmm(m, logits, means, log_diag, full, x):
    """A mixture of 25 Gaussians in 20 dimensions, with a Wishart prior on their precisions."""
    roots = m.tril(full, -1) + m.exp(log_diag)[:, None] * m.constant(np.eye(x.shape[1]))
    white = (x[None] - means[:, None]) @ roots.mT
    each = (logits + log_diag.sum(axis=1))[:, None] - 0.5 * (white**2).sum(axis=2)
    return m.logsumexp(each, 0).sum() - len(x) * m.logsumexp(logits, 0) - 0.5 * (roots**2).sum()


def turned(m, turn, points):
    """Points, turned about an axis by its length."""
    angle = m.sqrt((turn**2).sum())
    axis = turn / angle + m.zeros_like(points)
    along = axis * (axis * points).sum(axis=-1)[..., None]
    return along + (points - along) * m.cos(angle) + m.linalg.cross(axis, points) * m.sin(angle)


def sightings(rng, count=30_000):
    lens = [0.7, -1.0, 0.8, 30, 40, 50, 400, 5, -8, 0.09, 0.003]
    cameras, points = lens * rng.uniform(0.95, 1.05, (count, 11)), rng.uniform(0, 5, (count, 3))
    return [], [cameras, points, rng.random(count), rng.uniform(0, 800, (count, 2))]


@problem(sightings)
def ba(m, cameras, points, weights, seen):
    """Bundle adjustment: the blocks of the Jacobian of each sighting's error."""

    def error(camera, point, weight, feature):
        local = turned(m, camera[:3], point - camera[3:6])
        flat = local[:2] / local[2]
        r2 = (flat**2).sum()
        image = flat * (1 + camera[9] * r2 + camera[10] * r2**2) * camera[6] + camera[7:9]
        return weight * (image - feature)

    return m.vmap(m.jacrev(error, (0, 1, 2)))(cameras, points, weights, seen)


def hand(rng, bones=20, vertices=2000, points=3200):
    pose, rest, joints, seen = normal(rng, 6 + bones, (vertices, 3), (bones, 3), (points, 3))
    corners, mix = rng.integers(vertices, size=(points, 3)), rng.dirichlet(np.ones(3), points)
    return [], [pose, rest, joints, rng.dirichlet(np.ones(bones), vertices), corners, mix, seen]


@problem(hand)
def ht(m, pose, rest, joints, skin, corners, mix, seen):
    """Hand tracking: the Jacobian of points on a skinned mesh, in the angles of five fingers."""

    def errors(pose):
        c, s, (x, y, z) = m.cos(pose[6:]), m.sin(pose[6:]), joints.T
        o, i = m.zeros_like(c), m.ones_like(c)
        local = m.stack([c, -s, o, x, s, c, o, y, o, o, i, z, o, o, o, i], 1).reshape(-1, 4, 4)
        placed = []
        for bone, move in enumerate(local):
            placed.append(placed[-1] @ move if bone % 4 else move)
        blended = (skin @ m.stack(placed)[:, :3].reshape(-1, 12)).reshape(-1, 3, 4)
        mesh = (blended[..., :3] * rest[:, None]).sum(axis=2) + blended[..., 3]
        mesh = turned(m, pose[:3], mesh) + pose[3:6]
        return seen - (mesh[corners] * mix[..., None]).sum(axis=1)

    return (m.jacfwd(errors)(pose),)


@problem(lambda rng: ([rng.random((2, 2, 4, 14))], [rng.integers(2, size=(128, 14)) * 1.0]))
def diagonal_lstm(m, layers, text):
    """Two layers with diagonal weights, which predict the bits of the next character."""

    def step(carry, pair):
        (*states, cost), x, after = carry, pair[0], []
        for (w, b), (hidden, cell) in zip(layers, states, strict=True):
            keep, write = m.sigmoid(x * w[0] + b[0]), m.sigmoid(hidden * w[1] + b[1])
            cell = cell * keep + write * m.tanh(hidden * w[3] + b[3])
            x = m.sigmoid(x * w[2] + b[2]) * m.tanh(cell)
            after.append((x, cell))
        return *after, cost - (pair[1] * (x - m.logsumexp(x, 0))).sum()

    zeros = m.zeros_like(text[0])
    start = *[(zeros, zeros)] * len(layers), zeros.sum()
    return m.fold(step, start, m.stack([text[:-1], text[1:]], 1))[-1]


@problem(lambda rng: ([rng.random(128)], [np.linspace(-1, 1, 1024)]))
def llsq(m, x, t):
    """Least squares between a polynomial and the sign function, with the powers as a scan."""
    powers = m.cumprod(t[:, None] * m.ones_like(x[1:]), 1)
    return 0.5 * ((m.sign(t) - x[0] - powers @ x[1:]) ** 2).sum()


@problem(lambda rng: ([rng.random(80_000)], []))
def lse(m, x):
    """Log-sum-exp, from its parts."""
    top = m.amax(x)
    return top + m.log(m.exp(x - top).sum())


@problem(lambda rng: ([rng.random((7, 7))], []))
def det(m, a):
    """A determinant by every product in its expansion by minors, a level at a time."""
    minors, products = a[None], m.ones_like(a[0, :1])
    for n in range(len(a), 1, -1):
        others = np.array([np.delete(np.arange(n), j) for j in range(n)])
        signs = m.constant((-1.0) ** np.arange(n))
        products = (products[:, None] * signs * minors[:, 0]).reshape(-1)
        minors = minors[:, 1:][:, :, others].swapaxes(1, 2).reshape(-1, n - 1, n - 1)
    return (products * minors[:, 0, 0]).sum()


@problem(lambda rng: ([rng.random(10_000)], []))
def cascade(m, x):
    """Ten Runge-Kutta steps of an ODE in which each component drives the next."""

    def rate(y):
        return m.concatenate([x[:1], x[1:] * y[:-1]])

    y, h = m.zeros_like(x), 0.2
    for _ in range(10):
        k1 = rate(y)
        k2 = rate(y + h / 2 * k1)
        k3 = rate(y + h / 2 * k2)
        y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + rate(y + h * k3))
    return y.sum()


@problem(lambda rng: ([], [rng.random((10_000, 8))]))
def kmeans(m, points):
    """A Newton step for 100 centres, whose Hessian is diagonal."""

    def cost(c):
        squares = (points**2).sum(axis=1)[:, None] + (c**2).sum(axis=1) - 2 * points @ c.T
        return m.amin(squares, 1).sum()

    centres = points[:100] + 0.001
    slope, curvature = m.jvp(m.grad(cost), (centres,), (m.ones_like(centres),))
    return (slope / curvature,)
