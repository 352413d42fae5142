"""`while_loop` and `cond` are Python's `while` and `if`, recorded once."""

import sys

import numba
import numpy as np
import pytest
from processes import run_program
from replay_checks import assert_close, tensor

import fastad
from fastad import cond, func, while_loop


def root(a, **options):
    def body(x, steps):
        return (x + a / x) / 2, steps + 1

    return while_loop(lambda x, _: abs(x * x - a) > 1e-13 * a, body, (a, 0), **options)


def halvings(x):
    return while_loop(lambda y: y > 1, lambda y: (y / 2,), (x,))[0] ** 3


def huber(x):
    return cond(abs(x) < 1, lambda: x * x / 2, lambda: abs(x) - 0.5)


def test_one_recording_serves_any_number_of_steps():
    compiled = fastad.compile(root)
    for a in 2.0, 1.0, 1e12, 1e-9:
        assert compiled(a) == root(a)
    assert compiled.recordings == 1


@pytest.mark.parametrize("first", [0.5, 3.0])
def test_derivatives_through_any_number_of_steps(first):
    slope, curvature = (
        fastad.compile(f) for f in (fastad.grad(halvings), fastad.grad(fastad.grad(halvings)))
    )
    for x in first, 0.7, 1.5, 1e30:
        scale = 0.5 ** max(np.ceil(np.log2(x)), 0)
        assert_close((slope(x), curvature(x)), (3 * x * x * scale**3, 6 * x * scale**3))
    assert slope.recordings == curvature.recordings == 1


def test_a_loop_that_outgrows_its_room_records_again():
    def decayed(rate, steps):
        body = lambda i, y: (i + 1, fastad.sin(y) * rate)  # noqa: E731
        return while_loop(lambda i, _: i < steps, body, (0, rate.new_ones(2000)))[1].sum()

    compiled, rate = fastad.compile(fastad.grad(decayed)), fastad.tensor(1.1, dtype=fastad.float64)
    for steps in map(fastad.tensor, (3, 400, 300)):
        assert_close(compiled(rate, steps), fastad.grad(decayed)(rate, steps))
    assert compiled.recordings == 2


def test_each_example_stops_by_itself():
    compiled = fastad.compile(func.vmap(root))
    for seed in range(2):
        squares = tensor(seed, 4) ** 20
        roots, steps = compiled(squares)
        assert_close(roots, squares.sqrt())
        assert steps.tolist() == [root(each)[1] for each in squares]
    assert compiled.recordings == 1


def test_a_check_counts_only_for_examples_that_go_on():
    table = fastad.tensor([1.0, 2.0, 4.0])

    def tail_sum(start):
        body = lambda i, total: (i + 1, total + table[i])  # noqa: E731
        return while_loop(lambda i, _: i < 3, body, (start, 0.0))[1]

    for function in func.vmap(tail_sum), fastad.compile(func.vmap(tail_sum)):
        assert function(fastad.tensor([0, 2, 3, 9])).tolist() == [7, 4, 0, 0]


def test_max_steps():
    compiled = fastad.compile(lambda a: root(a, max_steps=8)[0])
    assert_close(compiled(4.0), 2)
    for function in compiled, lambda a: root(a, max_steps=8):
        with pytest.raises(RuntimeError, match="max_steps=8"):
            function(1e12)
    assert_close(compiled(9.0), 3)


def test_loops_run_inside_numba():
    compiled = fastad.compile(fastad.grad(lambda a: huber(root(a.sum(), max_steps=50)[0])))
    native = compiled.native(np.ones(1))

    @numba.njit
    def slope(a):
        return native(np.array([a]))[0]

    assert_close([slope(0.25), slope(1e4)], [0.5, 0.005])


@pytest.mark.skipif(sys.platform == "win32", reason="it has no interval timers")
@pytest.mark.parametrize("warm_up", ["", "spin(9.0)"])
def test_ctrl_c_stops_an_endless_loop(warm_up):
    output = run_program(f"""
        import signal, fastad

        @fastad.compile
        def spin(x):
            return fastad.while_loop(lambda y: y < 5, lambda y: (y * x,), (x,))[0]

        fastad.compile(spin.__wrapped__)(2.0)
        {warm_up}
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            spin(1.0)
        except KeyboardInterrupt:
            print(spin(2.0))
    """)
    assert output == "8.0\n"


def test_saved_values_that_outgrow_memory(monkeypatch):
    monkeypatch.setattr("fastad.jit.loops.cutting.memory_bytes", lambda: 1 << 26)

    def endless(x):
        return while_loop(lambda y: y.sum() < 1e9, lambda y: (y.sin(),), (x,))[0].sum()

    with pytest.raises(MemoryError, match="outgrow memory"):
        fastad.compile(fastad.grad(endless))(tensor(0, 100))


@pytest.mark.parametrize("first", [0.5, 3.0])
def test_one_recording_serves_both_branches(first):
    compiled = fastad.compile(fastad.value_and_grad(huber))
    compiled(first)
    assert [compiled(x) for x in (0.5, -3.0)] == [(0.125, 0.5), (2.5, -1)]
    assert compiled.recordings == 1


def test_the_untaken_branch_leaves_no_nan():
    def safe_root(x):
        return cond(x > 0, fastad.sqrt, lambda x: 2 * x, (x,))

    xs = fastad.tensor([4.0, 0.0, -1.0])
    compiled = fastad.compile(fastad.grad(safe_root))
    assert [compiled(x).item() for x in xs] == [0.25, 2, 2]
    assert func.vmap(fastad.grad(safe_root))(xs).tolist() == [0.25, 2, 2]


@pytest.mark.parametrize("first", [1, 5])
def test_the_untaken_branch_may_be_invalid(first):
    table = fastad.tensor([1.0, 2.0, 4.0])
    compiled = fastad.compile(lambda i: cond(i < 3, lambda: table[i], lambda: -table[0]))
    assert [compiled(fastad.tensor(i)).item() for i in (first, 2, 7)][1:] == [4, -1]


def test_only_the_taken_branch_writes_and_draws():
    def run(wrap):
        counts = fastad.zeros(2)

        def count(x):
            cond(x > 0, lambda: counts[0].add_(fastad.rand(())), lambda: counts[1].add_(1))

        fastad.manual_seed(0)
        function = wrap(count)
        for x in -1.0, 1.0, 1.0, -1.0, -1.0:
            function(fastad.tensor(x))
        return counts, fastad.rand(())

    assert_close(run(fastad.compile), run(lambda f: f))


def test_the_untaken_branch_leaves_python_state_alone():
    log = []
    compiled = fastad.compile(lambda x: cond(x > 0, lambda: x, lambda: log.append(1) or -x))
    assert compiled(2.0) == compiled(2.0) == 2 and log == []
    assert compiled(-3.0) == 3 and log == [1]


def test_branches_may_differ_in_shape():
    compiled = fastad.compile(lambda x: cond(x[0] > 0, lambda: x[:1], lambda: x))
    assert compiled(np.array([1.0, 2.0])).tolist() == [1]
    assert compiled(np.array([-1.0, 2.0])).tolist() == [-1, 2]
    assert "its branches differ" in compiled.explain()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: cond(tensor() > 0, int, int), RuntimeError, "pred must be one truth value"),
        (lambda: cond(True, abs, abs, tensor()), TypeError, "operands must be a tuple"),
        (lambda: while_loop(bool, abs, tensor()), TypeError, "carried_inputs must be a tuple"),
        (lambda: while_loop(bool, abs, (1,), max_steps=-1), ValueError, "must not be negative"),
        (
            lambda: while_loop(lambda x: True, lambda x: (x[1:],), (tensor(),)),
            ValueError,
            r"carried_inputs\[0\] went from shape \(3,\) to shape \(2,\)",
        ),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_branch_may_change_a_dict_that_it_is_given():
    def doubled(state):
        state["x"] = state["x"] * 2
        return state

    def double_positive(x):
        return cond(x > 0, doubled, lambda state: state, ({"x": x},))["x"]

    compiled, xs = fastad.compile(double_positive), fastad.tensor([-1.0, 3.0])
    assert [compiled(x).item() for x in xs] == func.vmap(double_positive)(xs).tolist() == [-1, 6]


def test_a_cheap_branch_needs_no_jump():
    compiled = fastad.compile(fastad.value_and_grad(huber))
    assert [compiled(x) for x in (0.5, -3.0)] == [(0.125, 0.5), (2.5, -1.0)]
    assert compiled.recordings == 1 and "rolled loop" not in compiled.explain()
