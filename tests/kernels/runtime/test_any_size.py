"""Once a function has seen a few sizes, another costs no compiling, and has the same bits."""

import numpy as np
import pytest

import fastad
from fastad.kernels.cpu import loading
from fastad.kernels.runtime import executable
from fastad.nn import functional as F

rng = np.random.default_rng(0)
TABLE, FILTERS = rng.normal(size=(11, 6)), rng.normal(size=(5, 6, 3))


def poisson(w, x):
    z = x @ w[0]
    return (z.exp() - x[:, 0] * z).mean()


def network(w, x):
    return F.cross_entropy((x @ w.T).tanh() @ w, (x[:, 0] > 0).long())


def sequence(w, x):
    steps = w[(x[:, 0] * 3).long() % 11].cumsum(0) / 9
    return ((steps @ steps.T).softmax(1) @ steps).sort(0).values[::2].square().sum()


def process(w, x):
    covariance = (x * w[0]) @ (x * w[0]).T + fastad.eye(len(x))
    factor = fastad.linalg.cholesky(covariance)
    return fastad.linalg.solve_triangular(factor, x, upper=False).square().sum()


def convolution(w, x):
    return F.conv1d((x * w[0]).T[None], fastad.tensor(FILTERS), padding=1).square().sum()


@pytest.fixture
def loaded(monkeypatch):
    """The kernels that had to be compiled or read from the cache."""
    names, stored = [], loading.stored
    monkeypatch.setattr(
        loading, "stored", lambda name, make: names.append(name) or stored(name, make)
    )
    return names


def arguments(n):
    return TABLE, np.random.default_rng(n).normal(size=(n, 6)) / 3


@pytest.mark.parametrize("loss", [poisson, network, sequence, process, convolution])
def test_a_new_size_compiles_nothing_and_has_the_bits_of_a_first_size(loss, loaded):
    eager = fastad.value_and_grad(loss)
    compiled = fastad.compile(eager, strict=True)
    for n in 37, 41, 47, 53:
        compiled(*arguments(n))
    loaded.clear()
    for n in range(38, 60, 3):
        found = compiled(*arguments(n))
        np.testing.assert_allclose(found[1], eager(*arguments(n))[1], atol=1e-9)
    assert not loaded
    alone = fastad.compile(eager)(*arguments(n))
    assert (found[0], found[1].tobytes()) == (alone[0], alone[1].tobytes())


def test_the_backward_pass_of_a_new_size_compiles_nothing(loaded):
    compiled, w = fastad.compile(network, strict=True), fastad.tensor(TABLE, requires_grad=True)
    for n in 37, 41, 47, 53, 59, 43:
        loaded.clear()
        (found,) = fastad.autograd.grad(compiled(w, fastad.tensor(arguments(n)[1])), w)
    assert not loaded
    np.testing.assert_allclose(found, fastad.grad(network)(*arguments(n)), atol=1e-12)


def test_hot_tapes_get_kernels_of_their_own_one_after_another(monkeypatch):
    tasks, load = [], executable.load_kernel
    monkeypatch.setattr(executable, "load_kernel", lambda task: tasks.append(task) or load(task))
    compiled = fastad.compile(fastad.grad(poisson), strict=True)
    compiled(*arguments(37))
    for turn, n in enumerate([41, 59], 1):
        given = arguments(n)
        outcomes = {compiled(*given).tobytes()}
        tasks.clear()
        outcomes |= {compiled(*given).tobytes() for _ in range(turn * executable.HOT_REPLAYS - 5)}
        assert not tasks
        outcomes |= {compiled(*given).tobytes() for _ in range(10)}
        assert {task.shape[0] for task in tasks} == {n}
        assert len(outcomes) == 1
