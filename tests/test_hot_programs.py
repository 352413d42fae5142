"""A program that has been compiled further gives the bits that the interpreter gave."""

import numpy as np
import pytest

import fastad
from fastad.graph.program import Opcode
from fastad.kernels.executable import HOT_REPLAYS


def recurrence(p, seen):
    u, v, error = p[0], p[1], 0
    for row in seen:
        u, v = u + 0.1 * fastad.sin(v) / (1 + u * u), -v * p[2] + abs(u - row[0])
        error = error + (u - row[1]) ** 2 + (row * v).sum()
    return error


def is_promoted(compiled):
    return Opcode.STRETCH in compiled._tapes[0].executable._code[:, 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_bits_stay_the_same(dtype):
    rng = np.random.default_rng(0)
    inputs = [(rng.random(3, dtype), rng.random((60, 2), dtype)) for _ in range(3)]
    inputs.append((np.array([np.inf, -0.0, 0], dtype), inputs[0][1]))
    step = fastad.compile(fastad.value_and_grad(recurrence, (0, 1)))

    def results():
        outcomes = (step(*arguments) for arguments in inputs)
        return [np.hstack([value, p, seen.ravel()]) for value, (p, seen) in outcomes]

    cold = results()
    assert not is_promoted(step)
    for _ in range(HOT_REPLAYS):
        step(*inputs[0])
    assert is_promoted(step)
    np.testing.assert_array_equal(results(), cold)
    assert step.recordings == 1


def test_guards_and_writes_hold_in_a_hot_program():
    total = fastad.zeros((), dtype=fastad.float64)

    @fastad.compile
    def step(x):
        for _ in range(20):
            x = x * 1.0625 - 0.0625 * x
        total.add_(1)
        y = x if x > 0 else -x
        for _ in range(20):
            y = y + x
        return y

    assert [step(2.0) for _ in range(2 * HOT_REPLAYS)] == [42] * 2 * HOT_REPLAYS
    assert is_promoted(step)
    assert step(-2.0) == -38
    assert (total.item(), step.recordings) == (2 * HOT_REPLAYS + 1, 2)
