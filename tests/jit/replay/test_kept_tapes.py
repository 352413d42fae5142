"""A function that meets many sizes keeps their tapes, finds each at once, and stays small."""

import dataclasses
import threading
import tracemalloc

import numpy as np
import pytest

import fastad
from fastad.jit import compiled
from fastad.jit.replay import tapes
from fastad.kernels.runtime import result_pool


@dataclasses.dataclass
class Batch:
    x: np.ndarray


@pytest.mark.parametrize(
    ("function", "argument", "count"),
    [
        (lambda x: x[-1], np.arange, 1000),
        (lambda batch: batch["x"][0][-1], lambda n: {"x": [fastad.arange(n)]}, 80),
        (lambda batch: batch.x[-1], lambda n: Batch(np.arange(n)), 80),
        (lambda n, x=fastad.arange(100): x[:n][-1], int, 80),  # noqa: B008
        (lambda steps: sum(steps) - 1, lambda n: [np.ones(())] * n, 80),
    ],
    ids=["array", "nested tensor", "dataclass", "length", "list"],
)
def test_a_cycle_of_sizes_records_each_once_and_tries_no_other_tape(function, argument, count):
    f, sizes, tried = fastad.compile(function, strict=True), range(1, count + 1), []
    assert [f(argument(n)) for n in sizes] == [n - 1 for n in sizes]
    for tape in f._tapes:
        tape.replay = lambda *args, replay=tape.replay: tried.append(1) or replay(*args)
    assert [f(argument(n)) for n in sizes] == [n - 1 for n in sizes]
    assert f.recordings == count
    assert len(tried) < 2 * count  # the one used last, and then the right one


def test_sizes_that_never_recur_end_in_a_warning(monkeypatch):
    monkeypatch.setattr(compiled, "NEW_SIZE", 1 / 2)
    f = fastad.compile(lambda x: x[-1])
    with pytest.warns(fastad.ReplayWarning, match="shape of argument `x`"):
        assert [f(np.arange(n + 1)) for n in range(70)] == list(range(70))
    assert f.recordings == 63


def test_new_sizes_after_a_first_pass_end_in_a_warning():
    f = fastad.compile(lambda x: x[-1])
    with pytest.warns(fastad.ReplayWarning, match="records so often"):
        for call in range(130):
            f(np.ones(call if call % 4 else 1))


def test_each_size_may_be_recorded_in_a_few_modes():
    f = fastad.compile(lambda x, doubles: x[-1] * 2 if doubles else x[-1], strict=True)
    for n in range(40):
        assert [f(np.arange(n + 1), doubles) for doubles in (False, True)] == [n, 2 * n]
    assert f.explain().endswith("and 16 more tapes")


def test_a_counter_beside_a_few_sizes_is_no_size():
    f = fastad.compile(lambda x, step: x[-1])
    with pytest.warns(fastad.ReplayWarning):
        for step in range(40):
            f(np.ones(1 + step % 3), step)


def test_the_tapes_used_longest_ago_make_room(monkeypatch):
    monkeypatch.setattr(tapes, "MAX_BYTES", 4_000_000)
    f = fastad.compile(lambda x: x[-1] + fastad.tensor(np.arange(len(x) * 1.0))[-1])
    for n in range(30_000, 30_020):
        assert (f(np.ones(n)), f(np.ones(30_000))) == (n, 30_000)
    assert f.recordings == 20
    assert tapes.FEWEST <= len(f._tapes) < 16
    assert (f(np.ones(30_019)), f(np.ones(30_001)), f.recordings) == (30_019, 30_001, 21)


def test_sizes_share_their_arenas_and_the_memory_of_their_results(monkeypatch):
    f, x = fastad.compile(lambda x: x.cumsum(0).cumsum(0), strict=True), np.ones(1 << 17)
    f(x[:2])
    monkeypatch.setattr(result_pool, "_blocks", {})
    tracemalloc.start()
    try:
        for n in range(len(x) - 40_000, len(x), 1000):
            assert f(x[:n])[-1] == n * (n + 1) / 2
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 10 * x.nbytes


def test_threads_run_different_sizes_at_once():
    f = fastad.compile(lambda x: x.cumsum(0).cumsum(0)[-1], strict=True)
    found = {n: [f(np.full(n, n))] for n in (20_000, 20_001, 30_000)}

    def work(n):
        found[n] += [f(np.full(n, n)) for _ in range(90)]

    threads = [threading.Thread(target=work, args=(n,)) for n in found]
    for action in threading.Thread.start, threading.Thread.join:
        list(map(action, threads))
    assert found == {n: [n * n * (n + 1) // 2] * 91 for n in found}
