"""The solvers of ODEs, against SciPy's and against closed forms."""

import numba
import numpy as np
import pytest
import scipy.integrate
from numpy.testing import assert_allclose

import fastad
from fastad import func
from fastad.scipy.integrate import ODEintWarning, odeint, solve_ivp

TIGHT = {"rtol": 1e-9, "atol": 1e-11}
TIMES = np.linspace(0, 2, 5)
METHODS = ["RK45", "Radau"]


def predation(t, y, p):
    return [y[0] * (1.1 * p[0] - 0.4 * y[1]), y[1] * (0.2 * y[0] - 0.9 * p[1]) + np.sin(t) / 9]


def robertson(t, y, p):
    slow, fast = 0.04 * p[0] * y[0] - 1e4 * y[1] * y[2], 3e7 * p[1] * y[1] ** 2
    return -slow, slow - fast, fast


def van_der_pol(t, y, p):
    return np.stack([y[1], 1000 * p[0] * (1 - y[0] ** 2) * y[1] - p[1] * y[0]])


def differences(function, p, step=1e-4):
    moves = step * np.eye(len(p))
    return np.array([(function(p + each) - function(p - each)) / (2 * step) for each in moves])


def decay(p, method="RK45", **options):
    """Is p[1] * exp(-p[0] * TIMES)."""
    return solve_ivp(lambda t, y: -p[0] * y, (0, 2), p[1:], method, TIMES, **options).y[0]


@pytest.mark.parametrize("span", [(0, 10), (3, -1)])
def test_rk45_takes_scipys_steps(span):
    def solved(p):
        return solve_ivp(predation, span, [8, 2], args=(p,))

    expected = solved(np.ones(2))
    assert type(expected).__module__.startswith("scipy")
    compiled = fastad.compile(solved)
    for found in compiled(np.ones(2)), compiled(np.ones(2)), solved(fastad.ones(2).double()):
        assert_allclose(found.t, expected.t, 1e-10)
        assert_allclose(found["y"], expected.y, 1e-10)
        assert (found.nfev, found.status, found.success) == (expected.nfev, 0, True)
        assert found.message == expected.message
    assert compiled.recordings == 1


@pytest.mark.parametrize(
    ("slope", "start", "end", "method"),
    [
        (predation, [8, 2], 10, "RK45"),
        (robertson, [1, 0, 0], 1e4, "Radau"),
        (robertson, [1, 0, 0], 1e4, "odeint"),
        (van_der_pol, [2, 0], 1000, "odeint"),
    ],
)
def test_values_and_gradients_are_scipys(slope, start, end, method):
    times = np.linspace(0, end, 4)

    def ours(p):
        y0 = [start[0] * p[2], *start[1:]]
        if method == "odeint":
            return np.sum(odeint(slope, y0, times, (p,), tfirst=True, **TIGHT) ** 2)
        return np.sum(solve_ivp(slope, (0, end), y0, method, times, args=(p,), **TIGHT).y ** 2)

    def theirs(p):
        y0, options = [start[0] * p[2], *start[1:]], {"rtol": 1e-12, "atol": 1e-14, "mxstep": 10**5}
        return np.sum(scipy.integrate.odeint(slope, y0, times, (p,), tfirst=True, **options) ** 2)

    compiled = fastad.compile(fastad.value_and_grad(ours))
    for p in 1 + 0.02 * np.random.default_rng(0).normal(size=(3, 3)):
        value, gradient = compiled(p)
        assert_allclose(value, theirs(p), 1e-7)
    expected = differences(theirs, p)
    assert_allclose(gradient, expected, atol=1e-5 * abs(expected).max())
    assert compiled.recordings == 1


@pytest.mark.parametrize("method", METHODS)
def test_second_derivatives_of_each_example(method):
    compiled = fastad.compile(func.vmap(func.hessian(lambda p: decay(p, method, **TIGHT)[3])))
    for points in np.random.default_rng(0).uniform(0.1, 3, (2, 3, 2)):
        for (rate, start), found in zip(points, compiled(points), strict=True):
            expected = np.exp(-1.5 * rate) * np.array([[2.25 * start, -1.5], [-1.5, 0]])
            assert_allclose(found, expected, atol=1e-6)
    assert compiled.recordings == 1


@pytest.mark.parametrize("method", METHODS)
def test_a_captured_tensor_gets_its_gradient_eagerly(method):
    rate = fastad.tensor(0.7, requires_grad=True)
    solve_ivp(lambda t, y: -rate * y, (0, 2), [1], method, rtol=1e-5).y[0, -1].backward()
    assert_allclose(rate.grad, -2 * np.exp(-1.4), 1e-4)


def test_the_last_state_needs_no_tape_for_each_number_of_steps():
    def last(p):
        solution = solve_ivp(lambda t, y: -p[0] * y, (p[1], p[2]), [1], **TIGHT)
        (y,) = solution.y
        return solution.y[0][-1] + (solution.y.T[-1, 0] + y[..., -1]) / 2 + solution.t[-1]

    compiled = fastad.compile(fastad.grad(last))
    for rate, start, end in [0.3, 0, 1], [2, -1, 1.5], [1, 1, 0.5], [1, 2, 2.001]:
        y = 2 * np.exp(-rate * (end - start))
        expected = [(start - end) * y, rate * y, 1 - rate * y]
        assert_allclose(compiled(np.array([rate, start, end])), expected, atol=1e-7)
    assert compiled.recordings == 1


def test_dense_output_and_the_gradient_in_its_times():
    def total(rate, times):
        solution = solve_ivp(lambda t, y: rate * y, (0, 2), [1], dense_output=True, **TIGHT)
        return solution.sol(times).sum() + solution.sol(1.0)[0]

    compiled, times = fastad.compile(fastad.grad(total, (0, 1))), np.array([1.7, 0, 2, 0.2])
    for rate in 0.5, -3.0:
        by_rate, by_times = compiled(rate, times)
        assert_allclose(by_rate, times @ np.exp(rate * times) + np.exp(rate), 1e-6)
        assert_allclose(by_times, rate * np.exp(rate * times), 1e-6)


@pytest.mark.parametrize("times", [[0.0], [0, 0, 1, 1, 1.001, 1.002, 3], [2, 1, -1]])
def test_the_times_of_odeint(times):
    found = fastad.compile(lambda rate: odeint(lambda y, t: rate * y[0], 2, times))(-0.5)
    assert_allclose(found, 2 * np.exp(-0.5 * (np.array(times)[:, None] - times[0])), 1e-6)


@pytest.mark.parametrize(("method", "rate"), [("RK45", 5), ("Radau", 5), ("LSODA", 1e6)])
def test_derivatives_of_a_solution_at_rest(method, rate):
    def dosed(dose):
        return solve_ivp(lambda t, y: dose - rate * y, (0, 50), [0], method, [0.1, 50], rtol=1e-7).y

    found = fastad.compile(func.jacfwd(dosed))(0.0)
    assert_allclose(found[0], (1 - np.exp(-rate * np.array([0.1, 50]))) / rate, 1e-5)


@pytest.mark.parametrize("speed", [0, 1])
def test_derivatives_of_a_spring_at_rest_beside_a_clock(speed):
    def last(start):
        def slope(t, y):
            return y[1], -2500 * y[0], speed

        return solve_ivp(slope, (0, 2), [start, 0, 0], **TIGHT).y[0, -1]

    assert_allclose(fastad.compile(fastad.grad(last))(0.0), np.cos(100), 1e-6)


WAVE = (np.cos(20) + 20 * np.sin(20) - np.exp(-1)) / 401  # y(1), if y' = cos(20 t) - y from 0


def forced(amplitude, wave=lambda t, amplitude: amplitude * np.cos(20 * t), method="RK45"):
    return solve_ivp(lambda t, y: wave(t, amplitude) - y, (0, 1), [1], method, rtol=1e-5).y[0, -1]


@pytest.mark.parametrize("method", [*METHODS, "LSODA"])
def test_the_gradient_in_a_term_that_is_switched_off(method):
    gradient = func.vmap(fastad.grad(lambda amplitude: forced(amplitude, method=method)))
    compiled = fastad.compile(gradient)
    for amplitudes in [0, 1e-7, 1], [1e-3, 0, 0]:
        assert_allclose(compiled(np.array(amplitudes, float)), WAVE, 1e-4)
    assert compiled.recordings == 1 and "unrolled" not in compiled.explain()


def test_a_replay_resolves_hidden_terms_by_the_same_steps():
    def both(amplitudes):
        doubled = 2 * amplitudes  # captured beside what it was computed from
        return forced(0, lambda t, _: doubled[0] * np.cos(20 * t) + amplitudes[1] * t)

    amplitudes, compiled = fastad.zeros(2, dtype=fastad.float64), fastad.compile(both)
    amplitudes.requires_grad_().register_hook((seen := []).append)
    for function in both, compiled, compiled:
        function(amplitudes).backward()
    assert_allclose(seen[0], [2 * WAVE, np.exp(-1)], 1e-4)
    assert_allclose(fastad.stack(seen[1:]), [seen[0].numpy()] * 2, 1e-10)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("start", [0, 1.8e9])
def test_the_gradient_in_a_table_of_equal_controls(method, start):
    def distance(controls):
        def slope(t, y):
            return y[1], controls[np.minimum(t - start, 11).astype(int)]

        return solve_ivp(slope, (start, start + 12), [0, 1], method, rtol=1e-6).y[0, -1]

    compiled = fastad.compile(fastad.grad(distance))
    for control in 0.0, 2.0:
        assert_allclose(compiled(np.full(12, control)), 11.5 - np.arange(12), atol=2e-3)


def test_the_gradient_in_a_term_that_the_state_switches_off():
    def last(amplitude):
        def slope(y, t):
            return y[1] * np.cos(20 * t) - y[0], 0

        return odeint(slope, [1, amplitude], [0, 1], rtol=1e-6)[-1, 0]

    assert_allclose(fastad.compile(func.jacfwd(last))(0.0), WAVE, 1e-4)


def test_a_hidden_term_that_is_differentiable_once():
    class Same(fastad.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(fastad.autograd.function.once_differentiable(lambda ctx, g: g * 1))

    found = fastad.grad(forced)(0.0, lambda t, amplitude: Same.apply(amplitude * np.cos(20 * t)))
    assert_allclose(found, WAVE, 1e-4)


@pytest.mark.parametrize(("layer", "drift"), [("ReLU", lambda t: 0), ("Dropout", np.cos)])
def test_kinks_in_the_state_and_noise_cost_a_gradient_few_steps(layer, drift):
    fastad.manual_seed(0)
    nn = fastad.nn
    model = nn.Sequential(nn.Linear(2, 32), getattr(nn, layer)(), nn.Linear(32, 2)).double()

    @fastad.compile
    def evaluations(start):
        return solve_ivp(lambda t, y: model(y) + drift(t), (0, 2), start).nfev

    start = fastad.ones(2).double()
    with fastad.no_grad():
        usual = int(evaluations(start))
    assert evaluations(start) < 2 * usual


def test_a_hidden_term_without_forward_mode():
    class Wave(fastad.autograd.Function):
        @staticmethod
        def forward(ctx, t, amplitude):
            ctx.wave = np.cos(20 * float(t))
            return amplitude * ctx.wave

        @staticmethod
        def backward(ctx, g):
            return None, fastad.from_numpy(np.asarray(g.numpy() * ctx.wave))

    assert_allclose(fastad.grad(forced)(0.0, Wave.apply), WAVE, 1e-4)


def test_a_hidden_term_in_a_scan_of_solves():
    def days(amplitude):
        def day(level, _):
            return forced(amplitude, lambda t, a: a * np.cos(20 * t) + 0 * level), None

        return fastad.scan(day, np.ones(()), np.zeros(3))[0]

    compiled = fastad.compile(fastad.grad(days))
    assert_allclose(compiled(0.0), WAVE, 1e-4)
    assert "unrolled" not in compiled.explain()


def test_a_gradient_costs_a_smooth_problem_no_steps():
    def energy(angle, t, p):
        return -p[0] * np.cos(angle) + p[1] * np.sin(t) * angle

    def last(p):
        def slope(t, y):  # with variables of its own, which are not for the solver to nudge
            force, power = fastad.grad(energy, (0, 1))(y[0], t, p)
            return y[1], power / 10 - force

        solution = solve_ivp(slope, (0, 5), [2, 1], rtol=1e-6)
        return solution.y[0, -1], solution.nfev

    p = np.array([3, 0.5])
    assert fastad.compile(fastad.grad(last, has_aux=True))(p)[1] == fastad.compile(last)(p)[1]


def test_a_nan_in_the_search_for_hidden_terms_is_no_anomaly():
    rate = fastad.ones((), dtype=fastad.float64, requires_grad=True)
    with fastad.autograd.detect_anomaly():
        solve_ivp(lambda t, y: rate - np.sqrt(y) + t / 9, (0, 1), [0]).y[0, -1].backward()
    assert 0 < rate.grad < 1


def test_the_ends_of_an_empty_span_have_gradients():
    def last(span):
        found = solve_ivp(lambda t, y: -y, span, [2])
        return np.stack([found.t[-1], found.y[0, -1]])

    assert_allclose(func.jacrev(last)(np.ones(2)), [[0, 1], [2, -2]])


def test_times_and_states_from_pandas():
    series = pytest.importorskip("pandas").Series

    def total(rate):
        return odeint(lambda y, t: -rate * y, series([1, 2]), series(TIMES)).sum()

    assert_allclose(fastad.grad(total)(1.0), -3 * TIMES @ np.exp(-TIMES), 1e-6)


def test_a_gradient_where_stability_bounds_the_steps():
    def last(rate):
        return solve_ivp(lambda t, y: rate * (np.cos(t) - y), (0, 10), [0], t_eval=[10]).y[0, 0]

    assert_allclose(fastad.compile(fastad.grad(last))(1e3), -np.sin(10) / 1e6, 1e-2)


def test_a_step_costs_nothing_for_each_time_to_read():
    times = np.linspace(0, 1, 5000)
    compiled = fastad.compile(fastad.grad(lambda k: odeint(lambda y, t: -k * y, 1, times).sum()))
    assert_allclose(compiled(1.0), -times @ np.exp(-times), 1e-6)
    loops = [task for task in compiled._tapes[0].executable.program.tasks if hasattr(task, "body")]
    sizes = [np.prod(getattr(task, "shape", 1)) for each in loops for task in each.program.tasks]
    assert len(loops) == 2 and max(sizes) < 100


def test_a_rejected_step_that_overflows_leaves_no_nan():
    def last(w):
        options = {"first_step": 1.0, "t_eval": [1], **TIGHT}
        return solve_ivp(lambda t, y: w @ np.exp(-y), (0, 1), [-1, -1], **options).y[0, 0]

    weights = np.array([[-0.0, 1e3], [1e3, 0]])
    found = fastad.compile(fastad.grad(last))(weights)
    assert_allclose(found.sum(), 2 / (1e3 + np.exp(-1)), 1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_a_failure_is_reported_in_a_replay(method):
    def blow_up(start):
        solution = solve_ivp(lambda t, y: y**2, (0, 2), [start], method, [0.5, 2])
        return solution.y[0], solution

    compiled = fastad.compile(func.jacrev(blow_up, has_aux=True))
    assert compiled(0.1)[1].success
    slopes, solution = compiled(1.0)
    assert (solution.success, solution.status, compiled.recordings) == (False, -1, 1)
    assert "step size" in solution.message
    assert_allclose([solution.y[0], slopes], [[2, np.nan], [4, np.nan]], 1e-2)


def test_the_last_state_of_a_failure_has_no_gradient():
    last = fastad.grad(
        lambda x: solve_ivp(lambda t, y: np.sqrt(x - t) + 0 * y, (0, 2), [0]).y[0, -1]
    )
    compiled = fastad.compile(last)
    assert_allclose([compiled(x) for x in (4.0, 1.0)], [2 - 2**0.5, np.nan], 1e-2)


@pytest.mark.parametrize("method", METHODS)
def test_a_slope_of_nan_at_the_start(method):
    def last(x):
        return solve_ivp(lambda t, y: np.sqrt(x) * y, (0, 2), [1], method, [2]).y[0, 0]

    assert np.isnan(fastad.compile(fastad.value_and_grad(last))(-1.0)).all()


def test_odeint_warns_in_each_call_that_fails():
    compiled = fastad.compile(lambda rate: odeint(lambda y, t: rate * y, 1, [0, 1], mxstep=10))
    for _ in range(3):
        assert_allclose(compiled(0.01), [[1], [np.exp(0.01)]])
        with pytest.warns(ODEintWarning):
            assert np.isnan(compiled(30.0)[1])
    assert compiled.recordings == 2


def test_native_code_meets_stiffness_and_failure_without_python():
    def settled(p):
        return odeint(lambda y, t: p[0] * (np.cos(t) - y), 0, [0, 1], mxstep=2000)[1, 0]

    native = fastad.compile(fastad.value_and_grad(settled)).native(np.ones(1))
    call = numba.njit(lambda rate: native(np.array([rate]))[0])
    assert_allclose([call(1e8), call(np.nan)], [np.cos(1), np.nan], 1e-6)


def test_a_solve_inside_a_scan():
    def dosed(rate):
        def day(y, dose):
            return solve_ivp(lambda t, y: -rate * y, (0, 1), y + dose, **TIGHT).y[:, -1], None

        return fastad.scan(day, np.zeros(1), np.array([1.0, 0, 2]))[0][0]

    compiled = fastad.compile(fastad.grad(dosed))
    for rate in 0.3, 2.0:
        assert_allclose(compiled(rate), -3 * np.exp(-3 * rate) - 2 * np.exp(-rate), 1e-7)
    assert compiled.recordings == 1 and "unrolled" not in compiled.explain()


def test_a_function_may_branch_and_write_to_its_arrays():
    def last(rate):
        buffer = np.zeros(1, like=rate)

        def slope(t, y):
            y *= -rate
            buffer[:] = y if t < 1 else 0
            return buffer

        return solve_ivp(slope, (0, 2), [1], rtol=1e-6).y[0, -1]

    assert_allclose(fastad.compile(fastad.grad(last))(0.5), -np.exp(-0.5), 1e-3)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"method": "BDF"}, NotImplementedError, "method='BDF'"),
        ({"events": abs}, NotImplementedError, "events="),
        ({"t_eval": [0, 3]}, ValueError, "not within"),
        ({"t_eval": [1, 0.5]}, ValueError, "not sorted"),
        ({"y0": [[1.0]]}, ValueError, "1-dimensional"),
        ({"y0": [np.nan]}, ValueError, "finite"),
        ({"atol": [1, 1]}, ValueError, "one for each"),
        ({"max_step": 0}, ValueError, "positive"),
        ({"fun": lambda t, y, rate: [rate, rate]}, ValueError, r"gives shape \(2,\)"),
    ],
)
def test_bad_arguments(options, error, message):
    usual = {"fun": lambda t, y, rate: rate * y, "t_span": (0, 2), "y0": [1]}
    with pytest.raises(error, match=message):
        fastad.grad(lambda rate: solve_ivp(**usual | options, args=(rate,)).y.sum())(1.0)
