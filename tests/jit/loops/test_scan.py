"""`scan` is the plain Python loop, recorded once."""

import threading
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from replay_checks import assert_close, parameter, tensor, vector, watched_files

import fastad
from fastad import func, scan


def smooth(rate, xs, **options):
    def step(level, x):
        level = level + rate * fastad.tanh(x - level)
        return level, level * x

    last, ys = scan(step, xs[0] * 0.5, xs, **options)
    return last + (ys * fastad.arange(len(xs))).sum()


def smooth_by_hand(rate, xs, reverse=False):
    level, total = xs[0] * 0.5, 0
    for t in range(len(xs))[:: -1 if reverse else 1]:
        level = level + rate * fastad.tanh(xs[t] - level)
        total = total + level * xs[t] * t
    return level + total


def rows(function, *args):
    compiled = fastad.compile(function)
    compiled(*args)
    return len(compiled._tapes[0].tape)


def assert_rolled(compiled):
    assert compiled.recordings == 1
    assert "unrolled" not in compiled.explain()


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("length", "checkpoint"), [(1, None), (2, None), (7, None), (7, 3)])
def test_the_gradient_is_that_of_the_python_loop(length, reverse, checkpoint):
    def ours(rate, xs):
        return smooth(rate, xs, reverse=reverse, checkpoint=checkpoint)

    compiled = fastad.compile(fastad.value_and_grad(ours, (0, 1)))
    for seed in range(3):
        args = tensor(seed, ()), tensor(seed, length)
        expected = fastad.value_and_grad(smooth_by_hand, (0, 1))(*args, reverse)
        assert_close(compiled(*args), expected)
        assert_close(fastad.value_and_grad(ours, (0, 1))(*args), expected)
    assert_rolled(compiled)


def test_a_third_derivative():
    def third(f):
        return fastad.grad(fastad.grad(fastad.grad(f)))

    compiled = fastad.compile(third(smooth))
    for seed in range(2):
        args = tensor(seed, ()), tensor(seed, 5)
        assert_close(compiled(*args), third(smooth_by_hand)(*args))
    assert_rolled(compiled)


@pytest.mark.parametrize("transform", [lambda f: f, fastad.grad, func.hessian])
def test_rows_do_not_grow_with_the_steps(transform):
    short, long = (rows(transform(smooth), tensor(0, ()), tensor(1, n)) for n in (10, 10_000))
    assert short == long


def test_numpy_code_gives_numpys_answer():
    def filtered(decay, ys):
        def step(state, y):
            count, variance = state
            variance = 0.1 + decay * variance + 0.2 * y**2
            return (count + 1, variance), np.log(variance) / (count + 1)

        (count, _), terms = scan(step, (0, 1.0), ys)
        return terms.sum() / count, terms

    compiled = fastad.compile(filtered)
    for seed in range(3):
        found = compiled(0.1 * seed, vector(seed, 20))
        assert_close(found, filtered(0.1 * seed, vector(seed, 20)))
        assert type(found[1]) is np.ndarray
    assert_rolled(compiled)


def test_carries_and_slices_may_be_nested():
    class Moments(NamedTuple):
        first: object
        second: object

    @dataclass
    class State:
        moments: Moments
        label: str

    def moments(xs):
        def step(state, x):
            first, second = state.moments
            new = Moments(first + x["value"], second + x["weight"][0] * x["value"] ** 2)
            return State(new, state.label), {"sum": new.first, "nothing": None}

        start = State(Moments(0.0, 0.0), "kept")
        return scan(step, start, {"value": xs, "weight": [xs.cos(), None]})

    compiled = fastad.compile(moments)
    for xs in tensor(0, 6), tensor(1, 6):
        state, ys = compiled(xs)
        assert_close(state.moments, (xs.sum(), (xs.cos() * xs**2).sum()))
        assert_close(ys, {"sum": xs.cumsum(0), "nothing": None})
        assert state.label == "kept" and type(state.moments) is Moments
    assert_rolled(compiled)


def test_no_steps_give_the_start_and_empty_stacks():
    def nothing(start, xs):
        return scan(lambda carry, x: (carry * x, fastad.outer(carry, x)), start, xs)

    for function in nothing, fastad.compile(nothing):
        last, ys = function(tensor(), tensor(0, (0, 3)))
        assert_close(last, tensor())
        assert ys.shape == (0, 3, 3)


def test_draws_in_a_step_are_those_of_eager():
    def walk(scale):
        def step(position, _):
            position = position + scale * fastad.randn(2, dtype=fastad.float64)
            return position, position

        return (scan(step, scale.new_zeros(2), length=6)[1] ** 2).sum() + fastad.rand(())

    outcomes, compiled = [], fastad.compile(fastad.value_and_grad(walk))
    for function in compiled, fastad.value_and_grad(walk):
        fastad.manual_seed(3)
        outcomes.append([function(tensor(0, ())) for _ in range(3)])
    assert_close(*outcomes)
    assert_rolled(compiled)


def test_a_step_may_write_to_a_captured_tensor():
    counts = fastad.zeros(3, dtype=fastad.int64)

    @fastad.compile
    def tally(indices):
        def step(_, index):
            counts[index] += 1
            return None, counts.sum()

        return scan(step, None, indices)[1]

    assert tally(fastad.tensor([0, 2, 2, 1])).tolist() == [1, 2, 3, 4]
    assert tally(fastad.tensor([1, 1, 1, 1])).tolist() == [5, 6, 7, 8]
    assert counts.tolist() == [1, 5, 2]
    assert_rolled(tally)


def test_a_late_check_raises_after_the_writes_that_python_makes():
    def lookup(total, table, indices):
        def step(_, index):
            total.add_(table[index])
            return None, None

        scan(step, None, indices)

    compiled, table = fastad.compile(lookup), fastad.tensor([1.0, 10.0, 100.0])
    compiled(fastad.zeros(()), table, fastad.tensor([0, 1, 2, 0]))
    for function in compiled, fastad.compile(lookup), lookup:
        total = fastad.zeros(())
        with pytest.raises(IndexError, match="7"):
            function(total, table, fastad.tensor([2, 1, 7, 0]))
        assert total == 110


def test_a_failed_replay_has_written_nothing():
    def lookup(total, table, indices):
        return scan(lambda _, index: (None, total.add_(table[index]) * 1), None, indices)[1]

    total, table = fastad.zeros(()), fastad.tensor([1.0, 10.0])
    tape = fastad.record(lookup, total, table, fastad.tensor([0, 1, 1]))
    before = total.item()
    with pytest.raises(fastad.GuardError):
        tape.forward(total, table, fastad.tensor([0, 1, 2]))
    assert total == before


def test_state_that_a_step_reads_is_watched():
    settings = {"power": 2}

    def total(xs):
        return scan(lambda carry, x: (carry + x ** settings["power"], None), 0.0, xs)[0]

    compiled = fastad.compile(total)
    for settings["power"] in 2, 3, 3:
        assert_close(compiled(tensor()), (tensor() ** settings["power"]).sum())
    assert compiled.recordings == 2


def test_a_step_that_changes_python_state_runs_each_time():
    def numbered(xs):
        seen = []

        def step(carry, x):
            seen.append(None)
            return carry + len(seen) * x, None

        return scan(step, 0.0, xs)[0]

    compiled = fastad.compile(numbered)
    for seed in range(2):
        assert_close(compiled(vector(seed)), vector(seed) @ [1, 2, 3])
    assert "unrolled, since it changes `" in compiled.explain()


def test_a_step_that_branches_in_python_follows_each_branch():
    def clipped(xs):
        return scan(lambda carry, x: (carry + x if x > 1 else carry * x, None), 1.0, xs)[0]

    compiled = fastad.compile(clipped)
    for xs in [2.0, 3.0, 4.0], [2.0, 0.5, 4.0], [0.5, 0.5, 0.25], [2.0, 3.0, 5.0]:
        assert compiled(np.array(xs)) == clipped(np.array(xs))


def test_an_integer_carry_grows_as_pythons_does():
    def power(x):
        count, _ = scan(lambda count, _: (count * 1000, None), 1, length=9)
        return x * float(count)

    assert fastad.compile(power)(1.0) == 1e27


def test_a_counter_has_negative_powers():
    def halves(xs):
        return scan(lambda count, x: (count + 1, x * 2**-count), 0, xs)[1]

    assert_close(fastad.compile(halves)(vector()), vector() * [1, 0.5, 0.25])


@pytest.mark.parametrize("formula", [lambda n: 2**-n, lambda n: 10 ** (10 * n)])
def test_a_count_that_outgrows_an_int_after_its_loop_raises(formula):
    def scaled(xs):
        return xs * formula(scan(lambda count, _: (count + 1, None), 0, xs)[0])

    with pytest.raises(OverflowError, match=r"write 2.0 \*\* n"):
        fastad.compile(scaled)(vector())


def test_a_step_may_take_a_gradient():
    def descend(target):
        slope = fastad.grad(lambda w: ((w - target) ** 4).sum())
        return scan(lambda w, _: (w - 0.02 * slope(w), None), target * 0, length=8)[0].sum()

    compiled = fastad.compile(fastad.grad(descend))
    for seed in range(2):
        assert_close(compiled(tensor(seed)), fastad.grad(descend)(tensor(seed)))
    assert_rolled(compiled)


def test_backward_through_a_compiled_loop():
    compiled = fastad.compile(smooth)
    for seed in range(3):
        ours, theirs = ((parameter(seed, ()), parameter(seed, 6)) for _ in range(2))
        compiled(*ours).backward()
        smooth_by_hand(*theirs).backward()
        assert_close([each.grad for each in ours], [each.grad for each in theirs])
    assert_rolled(compiled)


def test_a_recorded_tape_runs_both_ways():
    tape = fastad.record(smooth, parameter(0, ()), parameter(0, 6))
    args = parameter(1, ()), parameter(1, 6)
    value, gradients = fastad.value_and_grad(smooth_by_hand, (0, 1))(*args)
    assert_close(tape.forward(*args), value)
    assert_close(tape.backward(), gradients)


def test_threads_share_a_loop():
    compiled, found = fastad.compile(fastad.grad(smooth)), {}
    compiled(tensor(0, ()), tensor(0, 200))

    def work(seed):
        found[seed] = [compiled(tensor(seed, ()), tensor(seed, 200)) for _ in range(150)]

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(3)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    for seed in range(3):
        expected = fastad.grad(smooth_by_hand)(tensor(seed, ()), tensor(seed, 200))
        np.testing.assert_allclose([each.item() for each in found[seed]], expected.item(), 1e-10)


def test_a_checkpoint_keeps_few_steps():
    def arena(checkpoint):
        def loss(start):
            step = lambda h, _: (fastad.sin(h) * 1.01, None)  # noqa: E731
            return scan(step, start, length=2500, checkpoint=checkpoint)[0].sum()

        compiled = fastad.compile(fastad.grad(loss))
        gradient = compiled(tensor(0, 100))
        return gradient, compiled._tapes[0].executable.program.arena_bytes

    (expected, whole), (found, blocked) = arena(None), arena(50)
    assert_close(found, expected)
    assert whole >= 2500 * 800 and blocked <= 3 * (50 + 50) * 800


def test_a_checkpoint_does_not_write_twice():
    def loss(rate, xs, checkpoint):
        average = fastad.zeros((), dtype=fastad.float64)

        def step(level, x):
            average.mul_(0.9).add_(x)
            return (level * rate + average).sin(), None

        return scan(step, rate, xs, checkpoint=checkpoint)[0], average

    slope = fastad.grad(loss, has_aux=True)
    assert_close(slope(tensor(0, ()), tensor(1, 7), 3), slope(tensor(0, ()), tensor(1, 7), None))


def test_a_checkpoint_refuses_steps_that_it_cannot_repeat():
    rng = np.random.default_rng(0)
    last, _ = scan(lambda x, _: (x * rng.random(), None), parameter(0, ()), length=4, checkpoint=2)
    with pytest.raises(RuntimeError, match="gave other values"):
        last.backward()


@pytest.mark.parametrize("wrap", [lambda f: f, fastad.compile])
@pytest.mark.parametrize(
    ("following", "error", "message"),
    [
        (lambda c: {"h": c["h"][:2], "n": c["n"]}, ValueError, r"carry\['h'\] went from shape"),
        (lambda c: {"h": c["h"], "n": (1, 2)}, TypeError, r"carry\['n'\] went from shape"),
        (lambda c: {"h": c["h"]}, TypeError, "carry went from a dict of 'h', 'n' to a dict of 'h'"),
    ],
)
def test_a_carry_that_changes_is_named(wrap, following, error, message):
    def run(h):
        return scan(lambda carry, _: (following(carry), None), {"h": h, "n": 0}, length=3)

    with pytest.raises(error, match=message):
        wrap(run)(tensor())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, TypeError, "pass xs, or a length"),
        ({"xs": (vector(), vector(0, 4))}, ValueError, "must agree"),
        ({"xs": vector(), "length": 2}, ValueError, "must agree"),
        ({"length": -1}, ValueError, "must agree"),
        ({"xs": [1.0, 2.0]}, TypeError, "not float"),
        ({"length": 3, "checkpoint": 0}, ValueError, "at least 1"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        scan(lambda carry, x: (carry, None), 0.0, **options)


def test_a_step_must_give_a_pair():
    with pytest.raises(TypeError, match="must return a pair"):
        scan(lambda carry, x: carry + x, 0.0, vector())


def test_compiling_a_loop_is_not_watched_as_the_users_code(monkeypatch, empty_cache):
    files = watched_files(monkeypatch)
    fastad.compile(lambda xs: scan(lambda c, x: (c * 0.123 + x, None), 0.0, xs))(vector(0, 13))
    assert __file__ in files and not any("llvmlite" in each for each in files)
