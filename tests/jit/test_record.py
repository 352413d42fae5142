"""`record` and the `Tape` that it returns."""

import pickle

import numpy as np
import pytest
from replay_checks import assert_close, tensor, vector

import fastad


def test_forward_and_backward_follow_new_values():
    tape = fastad.record(lambda a, b, n: (a.sin() * b).sum() * n, vector(), 1.0, 2)
    for seed in (1, 2):
        a = vector(seed)
        assert_close(tape.forward(a, 0.5, 2), np.sin(a).sum())
        assert_close(tape.backward(), (np.cos(a), 2 * np.sin(a).sum(), None))


def test_backward_takes_a_cotangent_per_result_and_can_be_repeated():
    tape = fastad.record(lambda a, unused: (a * a, {"sum": a.sum()}), tensor(), [tensor()])
    a = tensor(1)
    square, _ = tape.forward(a, [a])
    assert type(square) is fastad.Tensor
    assert not square.requires_grad
    for g in (vector(2), vector(3)):
        assert_close(tape.backward(g, 3.0), (2 * a * g + 3, [np.zeros(3)]))
    with pytest.raises(RuntimeError, match="0 cotangents for 2 results"):
        tape.backward()


def test_backward_is_not_changed_by_writes_after_forward():
    tape, a = fastad.record(lambda a: (a * a).sum(), vector()), vector(1)
    tape.forward(a)
    a[:] = 0
    assert_close(tape.backward(), (2 * vector(1),))


@pytest.mark.parametrize(
    "args", [[vector(0, 4)], [-vector()], [vector().astype("f4")], [vector(), 1], [[vector()]]]
)
def test_a_call_that_does_not_fit_raises(args):
    tape = fastad.record(lambda a: a.sum() if a[0] > 0 else a.prod(), vector())
    with pytest.raises(fastad.GuardError):
        tape.forward(*args)
    with pytest.raises(RuntimeError, match="no successful forward"):
        tape.backward()


def test_changed_python_state_raises():
    scale = 2
    tape = fastad.record(lambda a: a * scale, vector())
    scale = 3
    with pytest.raises(fastad.GuardError, match="scale"):
        tape.forward(vector())


def test_writes_happen_once_per_forward():
    count, a = fastad.zeros(()), np.ones(3)

    def f(a):
        count.add_(1)
        return a.mul_(2).sum()

    tape = fastad.record(f, a)
    assert_close((tape.forward(a), tape.backward()), (12, (np.full(3, 2),)))
    assert (count.item(), a.tolist()) == (2, [4, 4, 4])


def test_a_tape_prints_and_shows_its_flat_arrays():
    tape = fastad.record(lambda a: a.tanh().sum(), vector())
    row = [tape.primitives[opcode] for opcode in tape.opcodes].index("tanh")
    (operand,) = tape.operands[tape.operand_starts[row] : tape.operand_starts[row + 1]]
    assert tape.primitives[tape.opcodes[operand]] == "input"
    assert (tape.shapes[row], tape.lines[row].file) == ((3,), __file__)
    assert len(tape) == len(tape.dtypes)
    assert "tanh" in str(tape)


def test_a_function_that_cannot_be_replayed_raises():
    with pytest.raises(fastad.ReplayError, match="random"):
        fastad.record(lambda a: a * np.random.rand(), vector())


def loss(w, x):
    return (x @ w).tanh().sum()


def test_a_tape_pickles():
    w, x = np.full((8, 6), 0.1), np.ones((7, 8))
    twin = pickle.loads(pickle.dumps(fastad.record(loss, w, x)))
    assert_close(twin.forward(2 * w, x), np.tanh(2 * x @ w).sum())
    assert_close(twin.backward()[0], x.T @ (1 - np.tanh(2 * x @ w) ** 2))
