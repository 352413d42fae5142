"""`solve_ivp` and `odeint`: SciPy's arguments and results around the loop of steps."""

import math
import operator
from collections.abc import Callable
from typing import Any

import scipy.integrate

import fastad as fa
from fastad import Tensor
from fastad.autograd.warning import warn_unless
from fastad.core.arguments import ArrayTensor
from fastad.core.read import peek, require
from fastad.interop.numpy.table import Unsupported, only
from fastad.scipy._solvers import doubles, on_tensors, solver
from fastad.scipy.integrate._problem import Problem
from fastad.scipy.integrate._results import OdeResult, Report, all_steps, dense_solution, nan_unless
from fastad.scipy.integrate._stepping import MOST_STEPS, Failure, Progress, integrate

_FIRST_SLOTS = 256
_LEAST_RTOL = 100 * math.ulp(1)
_ODEINT_TOLERANCE = 1.49012e-8


@solver(scipy.integrate.solve_ivp)
def solve_ivp(
    fun: Callable[..., Any],
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    vectorized: bool = False,
    args: Any = None,
    *,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    first_step: Any = None,
    max_step: Any = math.inf,
    jac: Any = None,
    jac_sparsity: Any = None,
) -> Any:
    """Solve `y' = fun(t, y, *args)` from `y0`, by the method "RK45", "Radau" or "LSODA".

    Jacobians are exact, so `jac` is not used. After a failure, `y` is NaN at the times of `t_eval`
    that were not reached, where SciPy leaves them out.
    """
    method = getattr(method, "__name__", method)
    if method not in ("RK45", "Radau", "LSODA"):
        raise Unsupported(f"is not supported with method={method!r}", "Use 'RK45' or 'Radau'")
    if (y0 := doubles(y0)).ndim != 1:
        raise ValueError("`y0` must be 1-dimensional.")
    users = on_tensors(fun, () if args is None else args)
    start, end = map(doubles, t_span)
    slope = (lambda t, y: users(t, y[:, None]).flatten()) if vectorized else users
    problem = _problem(slope, y0, start, end, rtol, atol, max_step)
    times = None if t_eval is None else _times(problem, t_eval)
    if first_step is not None:
        first_step = doubles(first_step)
        message = "`first_step` must be positive, and within the span."
        require((first_step > 0) & (first_step <= abs(end - start)), lambda: ValueError(message))

    def run(slots: Tensor | int) -> Progress:
        return integrate(problem, y0, method, slots, first_step, MOST_STEPS)

    if times is not None and not dense_output:
        done = run(times)
        return OdeResult.of(done, times, _reached(problem, done, times).T, None)
    done = run(_FIRST_SLOTS)
    if 2 * (steps := int(peek(done.history.steps).max())) > _FIRST_SLOTS:
        done = run(1 << (2 * steps).bit_length())
    solution = dense_solution(problem, done) if dense_output else None
    if times is None or solution is None:
        return OdeResult.of(done, *all_steps(problem, done), solution)
    return OdeResult.of(done, times, solution(times), solution)


@solver(scipy.integrate.odeint)
def odeint(
    func: Callable[..., Any],
    y0: Any,
    t: Any,
    args: Any = (),
    Dfun: Any = None,
    col_deriv: Any = 0,
    full_output: Any = 0,
    ml: Any = None,
    mu: Any = None,
    rtol: Any = None,
    atol: Any = None,
    h0: Any = 0.0,
    hmax: Any = 0.0,
    mxstep: int = 0,
    tfirst: bool = False,
) -> Any:
    """The solution of `y' = func(y, t, *args)` at the times `t`, from `y0` at the first of them.

    It takes RK45's steps, and Radau's once the problem is stiff. Jacobians are exact, so `Dfun` is
    not used. After a failure it warns, and the times that were not reached are NaN.
    """
    y0, times, hmax = fa.atleast_1d(doubles(y0)), fa.atleast_1d(doubles(t)), doubles(hmax)
    if y0.ndim != 1 or times.ndim != 1:
        raise ValueError("Initial condition y0 and output times t must be one-dimensional.")
    if not isinstance(args, tuple):
        raise TypeError("odeint: extra arguments must be in a tuple")
    only("full_output", full_output, False, True)
    if not len(times):
        return ArrayTensor(y0.expand(0, -1))
    users = on_tensors(func, args)
    slope = users if tfirst else lambda t, y: users(y, t)
    tolerances = (_ODEINT_TOLERANCE if each is None else each for each in (rtol, atol))
    max_step = fa.where(hmax == 0, math.inf, hmax)
    problem = _problem(slope, y0, times[0], times[-1], *tolerances, max_step)
    message = "The values in t must be monotonically increasing or monotonically decreasing."
    require(problem.direction * times.diff() >= 0, lambda: ValueError(message))
    first_step = abs(doubles(h0)) if h0 else None
    done = integrate(problem, y0, "LSODA", times, first_step, operator.index(mxstep) or MOST_STEPS)
    message = "odeint: the solve failed, since its steps became too small or too many"
    warn_unless(done.failure == Failure.NONE, message, scipy.integrate.ODEintWarning)
    states = ArrayTensor(_reached(problem, done, times))
    return (states, Report.of(done)) if full_output else states


def _problem(
    users: Callable[..., Tensor], y0: Tensor, start: Tensor, end: Tensor, *options: Any
) -> Problem:
    def slope(t: Tensor, y: Tensor) -> Tensor:
        if (found := users(t, y)).numel() != len(y) or found.ndim > 1:
            raise ValueError(f"the function gives shape {found.shape} for a state of {y.shape}")
        return found.reshape(y.shape)

    rtol, atol, max_step = (doubles(each).detach() for each in options)
    if not len(y0):
        raise Unsupported("is not supported with an empty state")
    if start.ndim or end.ndim or max_step.ndim or {rtol.shape, atol.shape} - {(), y0.shape}:
        raise ValueError("times must be numbers, and tolerances numbers or one for each component")
    require(start.isfinite() & end.isfinite(), lambda: ValueError("The times must be finite."))
    require(y0.isfinite(), lambda: ValueError("All components of `y0` must be finite."))
    require(
        (atol >= 0) & (max_step > 0), lambda: ValueError("`atol` and `max_step` must be positive.")
    )
    return Problem(slope, start, end, rtol.clamp(min=_LEAST_RTOL), atol, max_step)


def _times(problem: Problem, t_eval: Any) -> Tensor:
    if (times := doubles(t_eval)).ndim != 1:
        raise ValueError("`t_eval` must be 1-dimensional.")
    sign = problem.direction
    is_within = (sign * (times - problem.start) >= 0) & (sign * (problem.end - times) >= 0)
    require(is_within, lambda: ValueError("Values in `t_eval` are not within `t_span`."))
    require(sign * times.diff() > 0, lambda: ValueError("Values in `t_eval` are not sorted."))
    return times


def _reached(problem: Problem, done: Progress, times: Tensor) -> Tensor:
    """A row for each time, which is NaN, derivatives and all, if the solve did not get there."""
    is_reached = problem.direction * (times - done.at.t) <= 0
    return nan_unless(is_reached, done.history.at_own_times(times), done)
