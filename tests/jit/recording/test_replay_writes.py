"""Writes are part of the tape, and happen exactly once per call."""

import numpy as np
import pytest
from replay_checks import assert_close, parameter, tensor, vector

import fastad


@pytest.mark.parametrize("make", [vector, tensor])
def test_arguments_and_captured_tensors_are_written_once(make):
    total, x = fastad.zeros(2, 3, dtype=fastad.float64), make()
    row = total[1]

    @fastad.compile
    def f(x):
        x[1:] += 1
        row.add_(x)
        return total.sum()

    sums = [f(x) for _ in range(3)]
    assert_close((x, total[1]), (vector() + [0, 3, 3], 3 * vector() + [0, 6, 6]))  # noqa: RUF005
    assert_close(sums[-1], total.sum())
    assert f.recordings == 1


def test_a_captured_numpy_array_is_written_through_a_tensor():
    data = np.zeros(3)
    f = fastad.compile(lambda x: fastad.from_numpy(data).add_(x))
    for _ in range(3):
        f(1.0)
    assert (data.tolist(), f.recordings) == ([3, 3, 3], 1)


def test_a_tensor_over_a_temporary_array_starts_afresh():
    f = fastad.compile(lambda x: fastad.from_numpy(np.zeros(3)).add_(x))
    for seed in range(4):
        assert_close(f(vector(seed)), vector(seed))


def test_a_swap_reads_the_old_values():
    @fastad.compile
    def swap(a, b):
        old = a.clone()
        a.copy_(b)
        b.copy_(old)
        return old

    a, b = vector(0), vector(1)
    assert_close([swap(a, b) for _ in range(3)], [vector(0), vector(1), vector(0)])
    assert_close((a, b), (vector(1), vector(0)))
    assert swap.recordings == 1


def test_a_guard_that_fails_after_a_write_does_not_repeat_it():
    count = fastad.tensor(0)

    @fastad.compile
    def f(x):
        count.add_(1)
        x += 1
        return x * 2 if count % 2 else x * 3

    x = np.zeros(1)
    assert [f(x).item() for _ in range(6)] == [2, 6, 6, 12, 10, 18]
    assert (count.item(), f.recordings) == (6, 2)


PAIRS = {
    "apart": lambda m: (m[:3], m[3:]),
    "same": lambda m: (m[:3],) * 2,
    "overlapping": lambda m: (m[:3], m[1:4]),
    "interleaved": lambda m: (m[::2], m[1::2]),
    "strided overlap": lambda m: (m[::2], m[:3]),
}


@pytest.mark.parametrize("make", [vector, tensor])
@pytest.mark.parametrize("first", PAIRS)
def test_arguments_that_share_memory_give_the_right_answer(first, make):
    def function(a, b):
        a *= 2
        b += 1
        return a + b

    f = fastad.compile(function)
    for name in (first, *PAIRS):
        found, expected = make(0, 6), vector(0, 6)
        assert_close(f(*PAIRS[name](found)), function(*PAIRS[name](expected)))
        assert_close(found, expected)
    assert f.recordings <= 2


def test_a_written_argument_may_overlap_a_captured_tensor():
    captured = fastad.ones(4)
    f = fastad.compile(lambda x: x.add_(1).sum() + captured.sum())
    assert [f(x).item() for x in (fastad.ones(2), captured[:2], fastad.ones(2))] == [8, 10, 10]


def test_strided_arguments_are_written_and_read_only_ones_raise():
    f, matrix = fastad.compile(lambda x: x.add_(1)), np.zeros((2, 2))
    for x in (matrix[0], matrix[:, 0], matrix[1, ::-1]):
        f(x)
    assert (matrix.tolist(), f.recordings) == ([[2, 1], [2, 1]], 1)
    matrix.flags.writeable = False
    with pytest.raises(RuntimeError, match="read-only"):
        f(matrix[0])


def test_a_write_to_a_reshape_depends_on_the_layout():
    f = fastad.compile(lambda x: x.reshape(-1).add_(1))
    for _ in range(2):
        viewed, copied = np.zeros((2, 3)), np.zeros((3, 2)).T
        f(viewed), f(copied)
        assert (viewed.sum(), copied.sum()) == (6, 0)
    assert f.recordings == 2


def test_a_replayed_write_spoils_a_saved_value():
    f, x = fastad.compile(lambda x: x.add_(1)), tensor()
    f(x)
    loss = (parameter() * x).sum()
    f(x)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_a_write_to_a_leaf_raises_although_another_tensor_was_written():
    f = fastad.compile(lambda x: x.add_(1))
    f(tensor())
    with pytest.raises(RuntimeError, match="leaf"):
        f(parameter())


class Adam:
    def __init__(self, parameters, clear):
        self.parameters, self.clear = parameters, clear
        self.count = fastad.zeros((), dtype=fastad.float64)
        self.moments = {p: (fastad.zeros_like(p), fastad.zeros_like(p)) for p in parameters}

    def step(self, x, rate):
        for p in self.parameters:
            if self.clear == "none":
                p.grad = None
            elif self.clear == "zero" and p.grad is not None:
                p.grad.zero_()
        weight, bias = self.parameters
        loss = ((x @ weight + bias).tanh() ** 2).mean()
        loss.backward()
        with fastad.no_grad():
            self.count.add_(1)
            for p, (mean, square) in self.moments.items():
                mean.mul_(0.9).add_(p.grad, alpha=0.1)
                square.mul_(0.99).add_(0.01 * p.grad**2)
                p -= rate * mean / (1 - 0.9**self.count) / (square.sqrt() + 1e-8)
        return loss.detach()


@pytest.mark.parametrize(("clear", "recordings"), [("none", 1), ("zero", 2), ("never", 2)])
def test_a_training_step_matches_eager(clear, recordings):
    def train(wrap):
        shapes = [(3, 2), 2]
        parameters = [fastad.tensor(vector(0, s) - 1, requires_grad=True) for s in shapes]
        step = wrap(Adam(parameters, clear).step)
        losses = [step(fastad.tensor(vector(i, (4, 3))), 0.01 / (i + 1)) for i in range(5)]
        return step, (losses, parameters, [p.grad for p in parameters])

    step, found = train(fastad.compile)
    assert_close(found, train(lambda f: f)[1])
    assert step.recordings == recordings


def test_an_update_alone_follows_new_gradients_and_parameters():
    @fastad.compile
    @fastad.no_grad()
    def update(p, rate):
        p -= rate * p.grad
        p.grad = None

    for seed in range(3):
        p = parameter(seed)
        (p * p).sum().backward()
        update(p, 0.25)
        assert_close((p, p.grad), (vector(seed) / 2, None))
    assert update.recordings == 1


def test_gradients_of_earlier_calls_are_left_alone():
    w = parameter()

    @fastad.compile
    def gradient(x):
        w.grad = None
        (w * x).sum().backward()

    grads = [gradient(vector(seed)) or w.grad for seed in range(3)]
    assert_close(grads, [vector(seed) for seed in range(3)])
    assert gradient.recordings == 1


def test_an_assigned_grad_is_that_very_tensor():
    w, buffer = parameter(), tensor()

    @fastad.compile
    def gradient(x):
        w.grad = buffer.zero_()
        (w * x).sum().backward()

    for seed in range(3):
        gradient(vector(seed))
        assert w.grad is buffer
        assert_close(buffer, vector(seed))
    assert gradient.recordings == 1


def test_grads_that_share_memory_keep_sharing_it():
    a, b, flat = parameter(), parameter(), tensor(0, 6)

    def share(x):
        a.grad = b.grad = x * 2

    def view(x):
        a.grad, b.grad = flat[:3], x * 2

    for function, other in ((share, lambda: b.grad), (view, lambda: flat[:3])):
        f = fastad.compile(function)
        for value in range(3):
            f(tensor())
            a.grad.fill_(value)
            assert other().tolist() == [value] * 3


def test_one_leaf_in_two_positions_collects_both_gradients():
    f = fastad.compile(lambda a, b: (a * 2 + b * 3).sum().backward())
    f(parameter(), parameter())
    f(w := parameter(), w)
    assert w.grad.tolist() == [5, 5, 5]


def test_requires_grad_is_switched_on_every_call():
    f = fastad.compile(lambda x: (x.requires_grad_() ** 2).sum().backward())
    for seed in range(3):
        f(x := tensor(seed))
        assert x.requires_grad
        assert_close(x.grad, 2 * vector(seed))
    assert f.recordings == 1


def test_draws_are_fresh_and_the_same_as_in_eager():
    def function(x):
        noise = fastad.randn(3, dtype=fastad.float64)
        return x + noise if fastad.rand(()) < 0.5 else x * fastad.randint(9, (3,))

    def draws(f):
        fastad.manual_seed(3)
        return [*(f(tensor()) for _ in range(12)), fastad.rand(2)]

    f = fastad.compile(function)
    assert_close(draws(f), draws(function))
    assert_close(draws(f), draws(function))
    assert f.recordings == 2


def test_seeding_inside_repeats_the_draws():
    f = fastad.compile(lambda: fastad.manual_seed(1) and fastad.rand(3))
    first, following = f(), fastad.rand(3)
    assert_close((f(), fastad.rand(3)), (first, following))
    assert f.recordings == 1
