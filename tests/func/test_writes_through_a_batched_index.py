"""Under `vmap`, a write to `t[i]` reaches `t`, as it does for each example alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastad
from fastad import func


def chained(t, i, v):
    t[i][1] = v
    t[i][i][0] *= v


def augmented(t, i, v):
    t[i] += v
    t[:, i][2] *= t[0, 0, 0] + 1


def kept(t, i, v):
    row = t[i]
    row[0] = v
    row[1:] *= v
    row.T[0, 2] = row[1, 1] * 2


def copied(t, i, v):
    t[i.reshape(1)][0] = v
    t[i].reshape(-1)[3] = v


def counted(t, i, v):
    def step(k, u):
        u[k][k] = u[k - 1][0].clone() * v
        t[k][2] = v
        return k + 1, u

    t += fastad.while_loop(lambda k, u: k <= i, step, (0, t * 2))[1]


@pytest.mark.parametrize("change", [chained, augmented, kept, copied, counted])
@pytest.mark.parametrize("kind", [np.asarray, fastad.tensor])
def test_values_and_gradients_are_those_of_each_example(change, kind):
    def loss(t, v, i):
        change(t := t * 1, i, v)
        return (t**2).sum()

    def both(t, v, i):
        gradients, value = func.grad_and_value(loss, (0, 1))(t, v, i)
        return value, *gradients

    rng, compiled = np.random.default_rng(0), fastad.compile(func.vmap(both))
    for positions in [0, 2, 1], [2, 2, 0]:
        args = [*map(kind, (rng.random((3, 3, 3, 2)), rng.random(3), np.array(positions)))]
        expected = [both(*(each[k, ...] for each in args)) for k in range(3)]
        for found in compiled(*args), func.vmap(both)(*args):
            for ours, theirs in zip(found, zip(*expected, strict=True), strict=True):
                assert_allclose(ours, np.array(theirs), 1e-12)
    assert compiled.recordings == 1


def test_a_detached_row_writes_without_history():
    def loss(t, i):
        (t := t * 1)[i].detach()[0] = 5
        return t.sum()

    gradient, value = func.vmap(func.grad_and_value(loss))(fastad.ones(2, 2, 2), fastad.arange(2))
    assert value.tolist() == [8, 8] and (gradient == 1).all()


def test_a_write_that_cannot_be_passed_on_raises():
    def late(t, i):
        row = t[i]
        t[0] = 1
        row[0] = 2

    with pytest.raises(RuntimeError, match=r"x\[i, j\] = v"):
        func.vmap(late)(fastad.zeros(2, 2, 2), fastad.arange(2))
    with pytest.raises(RuntimeError, match="examples share"):
        func.vmap(lambda i: fastad.zeros(2, 2)[i].add_(1))(fastad.arange(2))
