"""`compiled.native`: tapes called from Numba's code."""

import gc
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastad
from fastad import GuardError, ReplayError

rng = np.random.default_rng(0)
random = rng.normal


def loss(x, scale):
    return (x.sin() * scale).sum()


@pytest.fixture(scope="module")
def step():
    return fastad.compile(fastad.value_and_grad(loss)).native(random(size=(3, 4)), 1.0)


@numba.njit
def apply(function, x, scale):
    return function(x, scale)


def assert_right(results, x, scale):
    assert type(results[0]) is float
    assert_allclose(results[0], np.sin(x).sum() * scale)
    assert_allclose(results[1], np.cos(x) * scale)


def test_it_is_called_from_python_as_a_closure_and_as_an_argument(step):
    x, enclosed = random(size=(3, 4)), numba.njit(lambda x, scale: step(x, scale))
    for results in step(x, 2.0), enclosed(x, 2.0), apply(step, x, 2.0):
        assert_right(results, x, 2.0)
    assert_right(step(fastad.from_numpy(x), np.array(3.0)), x, 3.0)
    assert_right(pickle.loads(pickle.dumps(step))(x, 2.0), x, 2.0)


def test_any_layout_gives_the_same_answer(step):
    big = random(size=(6, 8))
    fortran, spread = np.asfortranarray(big[:3, :4]), np.broadcast_to(big[0, :4], (3, 4))
    for x in big[::2, ::2], big[::-2, 1:5], big.T[2:5, ::-1][:, :4], fortran, spread:
        assert_right(step(x, 2.0), x, 2.0)
    assert_right(step(fortran.astype(">f8"), 2.0), fortran, 2.0)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ((np.ones((4, 3)), 1.0), r"argument 0 must be float64\[3, 4\]"),
        ((np.ones((3, 4), "f"), 1.0), "but is array.float32"),
        ((np.ones(12), 1.0), "argument 0"),
        ((np.ones((3, 4)),), "a tuple of 2"),
        ((np.ones((3, 4)), "1"), "str"),
    ],
)
def test_other_arguments_raise(step, args, cause):
    with pytest.raises(GuardError, match=cause):
        step(*args)


def test_a_failed_guard_names_its_line_and_writes_nothing():
    @fastad.compile
    def double_if_positive(x, times):
        x.mul_(times)
        if x.sum() > 0:
            return x.sum(), (x > 1, None, times)

    x = np.ones(3)
    native = double_if_positive.native(x, 2)
    assert_array_equal(x, 1)
    total, (large, nothing, times) = apply(native, x, 2)
    assert (total, large.tolist(), nothing, times) == (6, [True] * 3, None, 2)
    line = double_if_positive.__wrapped__.__code__.co_firstlineno + 3
    with pytest.raises(GuardError, match=f"test_native.py:{line} changed"):
        apply(native, x := -x, 2)
    with pytest.raises(GuardError, match="argument 1 must be 2"):
        apply(native, x, 3)
    assert (x.tolist(), double_if_positive.recordings) == ([-2] * 3, 1)


def test_strided_arguments_are_written_unless_they_overlap():
    native = fastad.compile(lambda pair: pair[0].add_(pair[1]).sum()).native([np.ones(3)] * 2)
    memory = np.arange(12.0)
    assert native((memory[4::-2], memory[6::2])) == 30
    assert memory[:6].tolist() == [10, 1, 10, 3, 10, 5]
    with pytest.raises(GuardError, match="overlaps"):
        native((memory[4::-2], memory[2:8:2]))
    with pytest.raises(GuardError, match="read-only"):
        native((np.broadcast_to(1.0, 3), memory[6::2]))
    assert memory[:6].tolist() == [10, 1, 10, 3, 10, 5]


def test_captured_memory_is_live_and_outlives_everything_else():
    def make():
        data, weight = np.ones((50, 3), order="F"), fastad.ones(3, dtype=fastad.float64)
        compiled = fastad.compile(lambda x: (data @ (weight * x)).sum())
        native = compiled.native(1.0)
        data[0], weight[0] = 2, 3
        caller = numba.njit(lambda x: native(x))
        assert caller(1.0) == 51 * 5
        native = None
        return caller

    caller = make()
    gc.collect()
    litter = [np.full(150, np.nan) for _ in range(100)]
    assert (caller(2.0), len(litter)) == (51 * 10, 100)


def test_threads_draw_what_eager_does_and_lose_no_writes():
    count = fastad.zeros(2000)

    def draw():
        count.add_(1)
        return fastad.rand((), dtype=fastad.float64)

    fastad.manual_seed(3)
    expected = {draw().item() for _ in range(400)}
    fastad.manual_seed(3)
    native = fastad.compile(draw).native()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: native(), range(400))) == expected
    assert set(count.tolist()) == {800}


def test_prange_shares_it():
    """In a process of its own, since Numba's threads do not survive the forks of other tests."""
    program = """if True:
        import numba, numpy as np, fastad
        xs = np.random.default_rng(0).normal(size=(20000, 30))
        native = fastad.compile(lambda x: (x - x.mean()).square().mean()).native(xs[0])

        @numba.njit(parallel=True)
        def variances(xs, out):
            for i in numba.prange(len(xs)):
                out[i] = native(xs[i])

        variances(xs, out := np.empty(len(xs)))
        np.testing.assert_allclose(out, xs.var(1))
    """
    subprocess.run([sys.executable, "-c", program], check=True, timeout=200)


class ViaNumPy(fastad.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return np.sin(x.numpy())


WEIGHT = fastad.ones(2, dtype=fastad.float64, requires_grad=True)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: ViaNumPy.apply(x), "Function"),
        (lambda x: x * WEIGHT, "requires grad"),
        (lambda x: (x * WEIGHT).sum().backward(), "sets `.grad`"),
        (lambda x: {"x": x}, "a result is a dict"),
        (lambda x: x * np.random.rand(), "random"),
    ],
)
def test_what_needs_python_is_refused(function, cause):
    with pytest.raises(ReplayError, match=cause):
        fastad.compile(function, strict=True).native(np.ones(2))
