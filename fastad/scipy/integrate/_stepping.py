"""The loop of adaptive steps. Their sizes count as constants, but for that of the last."""

import math
from enum import IntEnum
from types import ModuleType
from typing import NamedTuple

import fastad as fa
from fastad import Tensor
from fastad.core.read import may_happen
from fastad.scipy.integrate import _dormand_prince, _radau
from fastad.scipy.integrate._hidden_terms import hidden_error, reads_time
from fastad.scipy.integrate._history import History
from fastad.scipy.integrate._problem import Attempt, Point, Problem
from fastad.scipy.integrate._starting import Rest, first_size

MOST_STEPS = 1_000_000
# An explicit method has met stiffness if its stability has bounded this many steps, of many to go.
_STIFF_STEPS, _NEARLY_UNSTABLE, _MANY_STEPS = 15, 2.0, 1000
# At the edge of stability, errors stay in bounds but their derivatives add up.
_WELL_DAMPED = 2.5


class Failure(IntEnum):
    NONE, TINY_STEP, MANY_STEPS = range(3)


class Progress(NamedTuple):
    """What a step hands to the next. `size` is the one to try, and `tries` counts for one slot."""

    at: Point
    history: History
    size: Tensor
    is_retry: Tensor
    is_still: Tensor
    stiff_steps: Tensor
    failure: Tensor
    attempts: Tensor
    tries: Tensor
    evaluations: Tensor


def integrate(
    problem: Problem,
    y0: Tensor,
    method: str,
    times: Tensor | int,
    first_step: Tensor | None,
    most_tries: int,
) -> Progress:
    """Solve by RK45, by Radau, or as LSODA does, with the second once the first meets stiffness.

    The history keeps what `times` need, or if that is a number, so many steps.
    """
    slope, zero = problem.slope(problem.start, y0), problem.start.new_zeros(())
    at = Point(problem.start, y0, slope, zero, fa.stack([y0, slope, *[fa.zeros_like(y0)] * 3]))
    stepper = _radau if method == "Radau" else _dormand_prince
    with fa.no_grad():
        size = first_size(problem, at, stepper.ERROR_ORDER) if first_step is None else first_step
    rest, no, count = Rest.of(problem, at), zero.bool(), zero.long()
    progress = Progress(
        at, History.empty(at, times), size.detach(), no, rest.is_still if rest else no,
        count, count, count, count, count + 1 + (first_step is None),
    )  # fmt: skip
    run = _Run(problem, rest, times, most_tries)
    progress = run.until_done(stepper, progress, yields_to_stiffness=method == "LSODA")
    if method == "LSODA" and may_happen(run.goes_on(progress)):
        progress = run.until_done(_radau, progress, yields_to_stiffness=False)
    return progress


class _Run(NamedTuple):
    problem: Problem
    rest: Rest | None
    times: Tensor | int
    most_tries: int

    def goes_on(self, now: Progress) -> Tensor:
        return (now.at.t != self.problem.end) & (now.failure == Failure.NONE)

    def until_done(self, stepper: ModuleType, now: Progress, yields_to_stiffness: bool) -> Progress:
        def goes_on(now: Progress) -> Tensor:
            is_far = abs(self.problem.end - now.at.t) > _MANY_STEPS * now.size
            is_stiff = is_far & (now.stiff_steps >= _STIFF_STEPS) & yields_to_stiffness
            return self.goes_on(now) & ~is_stiff

        return fa.while_loop(goes_on, lambda now: (self.step(stepper, now),), (now,))[0]

    def step(self, stepper: ModuleType, now: Progress) -> Progress:
        problem, at = self.problem, now.at
        size = wanted = fa.minimum(now.size, problem.max_step.detach())
        is_still = now.is_still
        if self.rest:
            size, is_still = self.rest.limited(wanted, is_still, at, stepper is _radau)
        is_resting = size < wanted
        least = 10 * math.ulp(1) * abs(at.t.detach()) + math.ulp(0) / math.ulp(1)
        t = at.t + problem.direction * fa.maximum(size, least)
        t = fa.where(problem.direction * (t - problem.end) >= 0, problem.end, t)
        h = t - at.t
        tried: Attempt = stepper.attempt(problem, at, h, now.is_retry)
        is_accepted, growth = tried.is_accepted, tried.growth.nan_to_num(0)
        reached = Point(t, tried.y, tried.slope, h, tried.piece)
        if tried.y.requires_grad and reads_time(problem, at):
            error = hidden_error(problem, at, reached, is_still)
            is_accepted = is_accepted & (error < 1)
            growth = fa.minimum(growth, 0.9 / error.sqrt().sqrt())
        history, is_new = now.history.extended(at.t, reached, is_accepted, self.times, problem)

        if self.rest and tried.stiffness is not None:
            growth = fa.fmin(growth, _WELL_DAMPED / tried.stiffness)
        growth = growth.clamp(0.2, 10)
        size = abs(h.detach()) * fa.where(now.is_retry, growth.clamp(max=1), growth)
        attempts, tries = now.attempts + 1, fa.where(is_new, 1, now.tries + 1)
        is_late = (attempts >= MOST_STEPS) | (tries >= self.most_tries)
        failure = (is_late & ~(is_accepted & (t == problem.end))) * Failure.MANY_STEPS.value
        failure = fa.where(is_accepted | (size >= least), failure, Failure.TINY_STEP.value)
        stiff_steps = now.stiff_steps
        if tried.stiffness is not None:
            is_bound = (tried.stiffness > _NEARLY_UNSTABLE) | is_resting
            stiff_steps = (stiff_steps + fa.where(is_bound, 1, -1)).clamp(0, 2 * _STIFF_STEPS)
        at = Point(*(fa.where(is_accepted, *pair) for pair in zip(reached, at, strict=True)))
        evaluations = now.evaluations + tried.evaluations
        return Progress(
            at, history, size, ~is_accepted, is_still, stiff_steps, failure, attempts, tries,
            evaluations,
        )  # fmt: skip
