"""Brent's method: interpolation inside a bracket, with bisection whenever that is too slow."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import scipy.optimize

import fastad as fa
from fastad import Tensor, func
from fastad.autograd.implicit import implicitly
from fastad.core.arguments import ArrayTensor
from fastad.core.read import require
from fastad.scipy._solvers import doubles, on_tensors, solver
from fastad.scipy.optimize._results import RootResults

_LEAST_RTOL = 4 * math.ulp(1)


class _Sample(NamedTuple):
    x: Tensor
    f: Tensor

    def unless(self, holds: Tensor, other: "_Sample") -> "_Sample":
        return _Sample(fa.where(holds, other.x, self.x), fa.where(holds, other.f, self.f))


class _Bracket(NamedTuple):
    """The root lies between `best` and `opposite`. The last two steps show how fast it closes."""

    best: _Sample
    opposite: _Sample
    previous: _Sample
    step: Tensor
    older_step: Tensor


@solver(scipy.optimize.brentq)
def brentq(
    f: Callable[..., Any],
    a: Any,
    b: Any,
    args: Any = (),
    xtol: Any = 2e-12,
    rtol: Any = _LEAST_RTOL,
    maxiter: int = 100,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    """A root of `f(x, *args)` between `a` and `b`, at which `f` must have different signs."""
    users, maxiter = (
        on_tensors(f, args if isinstance(args, tuple) else (args,)),
        operator.index(maxiter),
    )

    def function(x: Tensor) -> Tensor:
        if (value := users(x)).numel() != 1:
            raise TypeError(f"brentq: the function must give one number, not shape {value.shape}")
        require(
            ~value.isnan(), lambda: ValueError("The function value is NaN; solver cannot continue.")
        )
        return value.reshape(())

    with fa.no_grad():
        xtol, rtol = doubles(xtol), doubles(rtol)
        require((xtol > 0) & (rtol >= _LEAST_RTOL), lambda: ValueError("xtol or rtol is too small"))
        low, high = (_Sample(x := doubles(end).reshape(()), function(x)) for end in (a, b))
        message = "f(a) and f(b) must have different signs"
        require(low.f.sign() * high.f.sign() <= 0, lambda: ValueError(message))

        def tolerance(now: _Bracket) -> Tensor:
            return (xtol + rtol * abs(now.best.x)) / 2

        def is_open(now: _Bracket) -> Tensor:
            return (now.best.f != 0) & ~(abs(now.opposite.x - now.best.x) / 2 < tolerance(now))

        width = high.x - low.x
        now, count = fa.while_loop(
            lambda now, count: is_open(now) & (count < maxiter),
            lambda now, count: (_narrowed(function, now, tolerance(now)), count + 1),
            (
                _best_first(_Bracket(high, low, low, width, width)),
                width.new_zeros((), dtype=fa.int64),
            ),
        )
        has_failed = is_open(now) & (count >= maxiter)
    if disp:
        require(
            ~has_failed, lambda: RuntimeError(f"Failed to converge after {maxiter} iterations.")
        )
    is_root = partial(_is_no_jump, function, now, low, high)
    x = implicitly(function, now.best.x, lambda: ~has_failed & is_root())
    if full_output:
        iterations = count + ~has_failed
        return ArrayTensor(x), RootResults.of("brentq", x, iterations, count + 2, has_failed)
    return ArrayTensor(x)


def _narrowed(function: Callable[[Tensor], Tensor], now: _Bracket, least: Tensor) -> _Bracket:
    best, opposite, previous, step, older_step = now
    half = (opposite.x - best.x) / 2
    near, far = ((each.f - best.f) / (each.x - best.x) for each in (previous, opposite))
    inverse_quadratic = (opposite.f * far - previous.f * near) / (far * (opposite.f - previous.f))
    proposal = -best.f / near * fa.where(previous.x == opposite.x, 1, inverse_quadratic)
    is_gaining = (abs(older_step) > least) & (abs(best.f) < abs(previous.f))
    is_good = is_gaining & (2 * abs(proposal) < fa.minimum(abs(older_step), 3 * abs(half) - least))
    step, older_step = fa.where(is_good, proposal, half), fa.where(is_good, step, half)
    x = best.x + fa.where(abs(step) > least, step, least * half.sign())
    new = _Sample(x, function(x))
    has_crossed = new.f.sign() != best.f.sign()
    step, older_step = (fa.where(has_crossed, x - best.x, each) for each in (step, older_step))
    return _best_first(_Bracket(new, opposite.unless(has_crossed, best), best, step, older_step))


def _best_first(now: _Bracket) -> _Bracket:
    best, opposite, previous, *steps = now
    swaps = abs(opposite.f) < abs(best.f)
    samples = (
        best.unless(swaps, opposite),
        opposite.unless(swaps, best),
        previous.unless(swaps, best),
    )
    return _Bracket(*samples, *steps)


def _is_no_jump(
    function: Callable[[Tensor], Tensor], now: _Bracket, a: _Sample, b: _Sample
) -> Tensor:
    """A bracket also closes on a jump across zero, of which the slope says nothing."""
    (x, f), width = now.best, now.opposite.x - now.best.x
    slope = func.grad(function)(x)
    # Rounding makes small jumps too, but beside them the function is flat, whatever its slope.
    distance = abs(f / slope).nan_to_num(0, 0) / 1000
    beside = (x - width.sign() * distance).clamp(fa.minimum(a.x, b.x), fa.maximum(a.x, b.x))
    expected = slope * (beside - x)
    is_sloped = abs(function(beside) - f - expected) < abs(expected) / 100
    noise = fa.where(is_sloped, 0, 1e-6 * fa.maximum(abs(a.f), abs(b.f)))
    return abs(f) <= 4 * abs(slope * width).nan_to_num(0) + noise
