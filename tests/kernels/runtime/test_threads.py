"""Threads change how long a replay takes, and nothing else."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastad
from fastad.kernels.runtime import threads


@pytest.fixture(autouse=True)
def restore_the_default(monkeypatch):
    monkeypatch.setattr(threads, "_chosen", None)


CASES = {
    "long vector": (lambda t, x, y: (t.tanh(x) * y).sum(), (300_007,), (300_007,)),
    "rows": (lambda t, x, y: t.logsumexp(x * y, 1).sum(), (3001, 77), (77,)),
    "columns": (lambda t, x, y: (t.exp(x * y).sum(0) ** 2).sum(), (5, 60_001), (5, 1)),
    "short rows": (lambda t, x, y: t.sin(x - y).amax(0).sum(), (70_001, 3), (3,)),
    "pairs": (lambda t, x, y: t.exp(-((x - y) ** 2).sum(2)).sum(), (401, 1, 3), (503, 3)),
    "tall product": (lambda t, x, y: t.tanh(x @ y / 8).sum(), (1003, 67), (67, 45)),
    "wide product": (lambda t, x, y: t.tanh(x @ y.T / 32).sum(), (13, 601), (1003, 601)),
    "batch": (lambda t, x, y: t.tanh(x @ y / 8).sum(), (3, 1, 99, 50), (5, 50, 70)),
    "summed products": (lambda t, x, y: ((x @ y + x.sin() @ y) ** 2).sum(), (301, 99), (99, 203)),
}


def arguments(name, dtype):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in CASES[name][1:]]


def compiled_gradient(name):
    loss = CASES[name][0]
    return fastad.compile(fastad.value_and_grad(lambda x, y: loss(fastad, x, y), (0, 1)))


def bits(results):
    value, gradients = results
    return [array.tobytes() for array in (value, *gradients)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
def test_a_shared_replay_gives_torchs_answer(name, dtype):
    torch = pytest.importorskip("torch")
    step, arrays = compiled_gradient(name), arguments(name, dtype)
    value, gradients = step(*arrays)
    variables = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]
    loss = CASES[name][0](torch, *variables)
    wanted = [loss.detach(), *torch.autograd.grad(loss, variables)]
    if name != "short rows" or dtype is np.float64:  # float32 has ties where float64 has none
        for got, expected in zip([value, *gradients], wanted, strict=True):
            error = np.linalg.norm(got - expected.numpy()) / np.linalg.norm(expected.numpy())
            assert error < 200 * np.finfo(dtype).eps


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
def test_any_number_of_threads_gives_the_same_bits(name, dtype):
    step, arrays = compiled_gradient(name), arguments(name, dtype)
    fastad.set_num_threads(1)
    alone = step(*arrays)
    assert step._tapes[0].executable.wants_threads
    for count in 2, 3, 7, 100:
        fastad.set_num_threads(count)
        assert bits(step(*arrays)) == bits(alone)
    assert step.recordings == 1


def test_callers_on_several_threads_share_the_workers():
    fastad.set_num_threads(3)
    step, (x, y) = compiled_gradient("rows"), arguments("rows", np.float32)
    expected = [bits(step(x + i, y)) for i in range(4)]
    with ThreadPoolExecutor(4) as callers:
        found = list(callers.map(lambda i: bits(step(x + i % 4, y)), range(60)))
    assert found == expected * 15


def test_the_default_is_the_cores_that_the_process_may_use():
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    assert fastad.get_num_threads() == cores
    fastad.set_num_threads(5)
    assert fastad.get_num_threads() == 5


@pytest.mark.parametrize(("count", "error"), [(0, RuntimeError), (1.5, TypeError)])
def test_a_bad_number_of_threads_is_refused(count, error):
    with pytest.raises(error):
        fastad.set_num_threads(count)


def test_workers_start_for_large_tapes_alone_sleep_when_idle_and_survive_fork():
    program = """
        import os, sys, threading, time
        import numpy as np, fastad

        fastad.set_num_threads(3)
        f = fastad.compile(lambda x: fastad.tanh(x).sum())
        f(np.ones(1000)), f(np.ones(1000))
        assert threading.active_count() == 1
        x = np.linspace(0, 1, 1_000_000)
        expected = f(x)
        workers = [each.ident for each in threading.enumerate() if each.name == "fastad"]
        assert len(workers) == 2
        while any(sys._current_frames()[each].f_code.co_name != "wait" for each in workers):
            time.sleep(0.01)
        if not hasattr(os, "fork"):
            sys.exit()
        if os.fork() == 0:
            sys.exit(0 if f(x) == expected and threading.active_count() == 3 else 1)
        assert os.wait()[1] == 0 and f(x) == expected
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], timeout=120)
    assert done.returncode == 0
