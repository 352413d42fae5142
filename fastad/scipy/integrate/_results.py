"""What a solve gives. Its parts stay tensors, so a replay reads only those that Python does."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import fastad as fa
from fastad import Tensor
from fastad.autograd.implicit import doubted
from fastad.core.arguments import ArrayTensor
from fastad.core.read import require
from fastad.scipy._solvers import Result, doubles
from fastad.scipy.integrate._each_step import EachStep
from fastad.scipy.integrate._history import History
from fastad.scipy.integrate._problem import Problem
from fastad.scipy.integrate._stepping import Failure, Progress

_MESSAGES = {
    Failure.NONE: "The solver successfully reached the end of the integration interval.",
    Failure.TINY_STEP: "Required step size is less than spacing between numbers.",
    Failure.MANY_STEPS: "The solver took too many steps. The problem may be stiff.",
}


@dataclass
class OdeResult(Result):
    """The result of `solve_ivp`, with SciPy's fields. It does not count Jacobians or factors."""

    t: Any
    y: Any
    sol: Any
    nfev: Any
    status: Any
    success: Any
    _failure: Any
    t_events = y_events = None

    @staticmethod
    def of(done: Progress, t: Tensor, y: Tensor, sol: Any) -> "OdeResult":
        success = done.failure == Failure.NONE
        t, y = (each if isinstance(each, ArrayTensor) else ArrayTensor(each) for each in (t, y))
        counts = done.evaluations, success.long() - 1, success, done.failure
        return OdeResult(t, y, sol, *map(ArrayTensor, counts))

    @property
    def message(self) -> str:
        """Why the solve ended."""
        return _MESSAGES[Failure(int(self._failure))]


@dataclass
class Report(Result):
    """What `odeint` tells with `full_output`: totals, where SciPy has a count for each time."""

    nst: Any
    nfe: Any
    _failure: Any

    @staticmethod
    def of(done: Progress) -> "Report":
        counts = done.history.steps[None], done.evaluations[None], done.failure
        return Report(*map(ArrayTensor, counts))

    @property
    def message(self) -> str:
        """Why the solve ended."""
        failure = Failure(int(self._failure))
        return _MESSAGES[failure] if failure else "Integration successful."


def all_steps(problem: Problem, done: Progress) -> tuple[Tensor, Tensor]:
    """The times and the states at which the steps began, and at which the last one ended."""
    history, is_solved = done.history, done.failure == Failure.NONE
    keeps_graph = fa.is_grad_enabled()

    def each(column: Tensor, last: Tensor) -> Tensor:
        def whole() -> Tensor:
            with fa.set_grad_enabled(keeps_graph):
                _require_room(history)
                return fa.cat([column[: int(history.steps)], last[None]]).movedim(0, -1)

        column, last = doubted(column, is_solved), doubted(last, is_solved)
        return EachStep.of(last, whole)

    # An empty span takes no step, and yet its ends have gradients.
    span = fa.where(problem.end == problem.start, problem.end - problem.start, 0)
    y = done.at.y + span * done.at.slope.detach().nan_to_num(0, 0, 0)
    return each(history.starts, done.at.t + span), each(history.pieces[:, 0], y)


def dense_solution(problem: Problem, done: Progress) -> Callable[[Any], Tensor]:
    history, sign = done.history, problem.direction
    _require_room(history)

    def solution(t: Any) -> Tensor:
        """The state at a time, or a column for each of a vector of times."""
        times = doubles(t)
        is_known = (done.failure == Failure.NONE) | (sign * (times - done.at.t) <= 0)
        return ArrayTensor(
            nan_unless(is_known, history.at_any_times(times, sign), done).movedim(-1, 0)
        )

    return solution


def _require_room(history: History) -> None:
    """A replay that has run out of it hands over to Python, which makes more."""
    message = "solve_ivp: there was no room for all steps"
    require(history.steps < len(history.sizes), lambda: RuntimeError(message))


def nan_unless(is_reached: Tensor, states: Tensor, done: Progress) -> Tensor:
    """The other rows are NaN. So are their derivatives, even if no step at all was accepted."""
    is_reached = is_reached[..., None]
    states = doubted(fa.where(is_reached, states, done.at.y + done.at.slope), is_reached)
    return states + fa.where(is_reached, 0, states.new_tensor(math.nan))
