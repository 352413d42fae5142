"""What recording and replaying cost in memory, and that it grows in step with the work."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from replay_checks import traced_peak

import fastad
from fastad.kernels.runtime import result_pool as pool

SMALL_CHANGE = 4096  # bytes, for array headers and tuples


def program_of(compiled):
    (recording,) = compiled._tapes
    return recording.executable.program


def chain(x, y):
    return ((x * y + 1).tanh().exp() * x.sin() / (1 + y * y)).sum()


def network(x, w):
    return ((x @ w).tanh() @ w.T).logsumexp(1).sum()


@pytest.mark.parametrize(
    ("loss", "shapes"),
    [(chain, [(2000,), (2000,)]), (chain, [(50_000,), (50_000,)]), (network, [(90, 30), (30, 70)])],
    ids=["small", "pooled", "products"],
)
def test_a_replay_allocates_only_its_results(loss, shapes, monkeypatch):
    step = fastad.compile(fastad.value_and_grad(loss, (0, 1)), strict=True)
    arrays = [np.full(shape, 0.1) for shape in shapes]
    step(*arrays), step(*arrays)
    monkeypatch.setattr(pool, "_blocks", {})
    results = sum(array.nbytes for array in arrays)
    assert results <= traced_peak(step, *arrays) <= results + SMALL_CHANGE
    unpooled = sum(array.nbytes for array in arrays if array.nbytes < pool.POOLED_BYTES)
    assert traced_peak(step, *arrays) <= unpooled + SMALL_CHANGE
    assert step.recordings == 1


def test_the_arena_of_an_elementwise_chain_is_under_a_tenth_of_its_inputs():
    step = fastad.compile(fastad.value_and_grad(chain, (0, 1)), strict=True)
    x, y = np.ones((2, 1_000_000), np.float32)
    step(x, y)
    assert program_of(step).arena_bytes < (x.nbytes + y.nbytes) / 10


def recurrence(x):
    level, total = x[0], 0
    for y in x:
        level = (0.5 * level + y).tanh()
        total = total + (1 + level * level).log()
    return total


def fill_a_buffer(x):
    y = fastad.zeros_like(x)
    for i in range(1, len(x)):
        y[i] = y[i - 1] * 0.5 + x[i]
    return (y * y).sum()


def fill_a_constant(x):
    weights = fastad.tensor(np.zeros(100 * len(x)))
    for i in range(len(x)):
        weights[100 * i] = i
    return (weights.reshape(len(x), -1).T * x).sum()


def stencil(x):
    return (x[1:] - x[:-1].sin()).softmax(0).amax()


def costs(loss, size):
    """The instructions, the arena, and the most memory that recording and compiling took."""
    step = fastad.compile(fastad.grad(loss), strict=True)
    peak = traced_peak(step, np.linspace(0, 1, size))
    return len(program_of(step).instructions), program_of(step).arena_bytes, peak


@pytest.mark.parametrize(
    ("loss", "size"),
    [(recurrence, 30), (fill_a_buffer, 30), (stencil, 100_000)],
    ids=["scalars", "writes", "elements"],
)
def test_ten_times_the_work_costs_at_most_twelve_times_as_much(loss, size):
    # Kept alive, so that imports and the compiling of kernels are not measured.
    warm = fastad.compile(fastad.grad(loss))
    for each in size, 10 * size:
        warm(np.linspace(0, 1, each))
    for small, large in zip(costs(loss, size), costs(loss, 10 * size), strict=True):
        assert large <= 12 * small


def test_writes_to_a_constant_do_not_each_keep_a_copy_of_it():
    compiled, x = fastad.compile(fill_a_constant, strict=True), np.ones(500)
    fastad.compile(fill_a_constant)(x[:2])  # imports the compiler
    assert traced_peak(compiled, x) < 100 * (100 * x.nbytes)
    assert (compiled(2 * x), compiled.recordings) == (2 * sum(range(500)), 1)


def test_a_second_process_compiles_nothing(tmp_path):
    program = """
        import numpy as np, fastad
        import sys
        from fastad.kernels.cpu import native
        from fastad.kernels.runtime.executable import HOT_REPLAYS

        assembled, assemble = [], native.assemble
        native.assemble = lambda *arguments: assembled.append(1) or assemble(*arguments)

        def loss(w, x):
            scale = w[0, 0]
            for _ in range(20):
                scale = scale * 0.5 + 1
            return (x @ w).tanh().sum() * scale

        step = fastad.compile(fastad.grad(loss))
        for _ in range(HOT_REPLAYS + 5):
            step(np.ones((5, 7)), np.ones((9, 5)))
        print(len(assembled), int("numba" in sys.modules))
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    environment = {**os.environ, "FASTAD_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.check_output(command, env=environment, timeout=120).split() for _ in range(2)
    )
    assert int(first[0]) > 0
    assert second == [b"0", b"0"]
