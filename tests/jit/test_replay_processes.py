"""Threads, fork, pickle and the kernel cache."""

import copy
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from replay_checks import assert_close, parameter, tensor, vector

import fastad


def loss(x):
    return (x.tanh() * x).sum()


@fastad.compile
@fastad.grad
def decorated(x):
    return (x * x).sum()


class Model:
    def __init__(self):
        self.weight, self.step = tensor(), fastad.compile(self.forward)

    def forward(self, x):
        return x * self.weight


def test_the_same_inputs_give_the_same_bits_at_any_alignment():
    f, values = fastad.compile(fastad.value_and_grad(loss)), vector(0, 1001).astype(np.float32)
    bits = set()
    for offset in range(17):
        x = np.empty(1020, np.float32)[offset:][:1001]
        x[:] = values
        bits.add(tuple(result.tobytes() for result in f(x)))
    assert (len(bits), f.recordings) == (1, 1)


def test_threads_share_one_recording_in_both_directions():
    f = fastad.compile(loss)

    def work(seed):
        x = parameter(seed, 5000)
        assert_close(fastad.autograd.grad(f(x), x), fastad.autograd.grad(loss(x), x))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(100)))
    assert f.recordings == 1


def test_threads_lose_no_writes_and_repeat_no_draws():
    total = fastad.zeros(5000)
    f = fastad.compile(lambda _: (total.add_(1), fastad.rand((), dtype=fastad.float64))[1])
    with ThreadPoolExecutor(4) as pool:
        draws = {draw.item() for draw in pool.map(f, [None] * 400)}
    assert (set(total.tolist()), len(draws), f.recordings) == ({400}, 400, 1)


def test_grad_mode_and_recording_are_per_thread():
    inner = fastad.compile(loss)

    def elsewhere():
        assert inner(parameter()).requires_grad

    def function(x):
        with fastad.no_grad(), ThreadPoolExecutor(1) as pool:
            pool.submit(elsewhere).result()
        return x + 1

    outer = fastad.compile(function)
    assert outer(1.0) == 2
    assert inner.recordings == 1
    assert "tanh" not in outer.explain()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_replays_and_records_though_forked_during_a_recording():
    started, forked = threading.Event(), threading.Event()

    @fastad.compile
    def f(x, waits=False):
        if waits:
            started.set()
            forked.wait()
        return x * 2

    def child():
        assert_close([f(vector(1)), f(vector(1, 7))], [2 * vector(1), 2 * vector(1, 7)])
        assert f.recordings == 2

    f(vector())
    threading.Thread(target=f, args=(vector(), True)).start()
    started.wait()
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    forked.set()
    process.join(60)
    assert process.exitcode == 0


def test_compiled_functions_pickle():
    f = fastad.compile(fastad.grad(loss), strict=True)
    expected = f(vector())
    twin = pickle.loads(pickle.dumps(f))
    assert_close([twin(vector()), twin(vector())], [expected] * 2)
    assert twin.recordings == 1
    assert pickle.loads(pickle.dumps(decorated)) is decorated


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_the_copy_of_an_object_replays_with_its_own_tensors(duplicate):
    model = Model()
    model.step(1.0)
    twin = duplicate(model)
    twin.weight.zero_()
    assert_close([twin.step(1.0), model.step(1.0)], [np.zeros(3), vector()])


PROGRAM = """
import numpy as np, fastad
f = fastad.compile(lambda x: (x * x).sum())
print(f(np.ones(40)), f(np.full(40, 2.0)), f.recordings)
"""


def assert_processes_work(cache, count=1):
    environment = {**os.environ, "FASTAD_CACHE_DIR": str(cache)}
    command = [sys.executable, "-W", "error", "-c", PROGRAM]
    started = [subprocess.Popen(command, env=environment, stdout=-1) for _ in range(count)]
    assert [each.communicate()[0].split() for each in started] == [
        [b"40.0", b"160.0", b"1"]
    ] * count


def test_a_shared_and_then_damaged_cache_costs_only_time(tmp_path):
    assert_processes_work(tmp_path, count=2)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert files
    for path in files:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert_processes_work(tmp_path)


def test_an_unwritable_cache_costs_only_time(tmp_path):
    (tmp_path / "file").touch()  # not even root can make a folder inside a file
    assert_processes_work(tmp_path / "file" / "cache")
