"""`set_flush_denormal` holds inside replays, and nowhere else."""

import numba
import numpy as np
import pytest

import fastad
from fastad.jit.inspect import profile
from fastad.kernels.runtime import threads, timing

TINY = 1e-300


@pytest.fixture
def flushing():
    assert fastad.set_flush_denormal(True)
    yield
    fastad.set_flush_denormal(False)


def is_zero(x):
    return not np.ravel(x).view(np.int64).any()


def test_every_thread_of_a_replay_flushes_and_then_stops(flushing, monkeypatch):
    monkeypatch.setattr(threads, "_chosen", 3)
    f, x = fastad.compile(lambda x: np.sin(x) * 1e-10), np.full(1 << 20, TINY)
    assert all(is_zero(f(x)) for _ in range(8))
    assert not is_zero(x * 1e-10)
    fastad.set_flush_denormal(False)
    assert all((f(x) == TINY * 1e-10).all() for _ in range(8))
    assert f.recordings == 1


def test_native_code_flushes_but_its_caller_does_not(flushing):
    native = fastad.compile(lambda x: x * 1e-10).native(1.0)
    assert numba.njit(lambda x: (native(x), x * 1e-10))(TINY) == (0, TINY * 1e-10)


def test_a_function_in_numpy_keeps_its_arithmetic(flushing):
    class ThroughSubnormals(fastad.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return fastad.from_numpy(x.numpy() * 1e-10 * 1e20)

    f = fastad.compile(lambda x: (ThroughSubnormals.apply(x), x * 1e-10))
    for _ in range(2):
        kept, flushed = f(np.full(2, TINY))
    assert (kept > 0).all() and is_zero(flushed) and f.recordings == 1


@pytest.mark.skipif(not fastad.common.system.float_control().met, reason="it has no flag for them")
@pytest.mark.parametrize("value", [1.0, TINY])
def test_a_profile_marks_what_they_slow(value, monkeypatch):
    monkeypatch.setattr(profile, "time_parts", lambda *given: np.ones(len(given[2])))
    monkeypatch.setattr(timing, "time_parts", lambda *given: np.zeros(len(given[2])))
    rows = fastad.compile(lambda x: np.sin(x * 1e-10)).profile(np.full(9999, value)).rows
    assert ("subnormal" in rows[0].kernel) == (value == TINY)
