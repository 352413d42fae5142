"""Newton's, Halley's and the secant method, for one root or for one in each element."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import scipy.optimize

import fastad as fa
from fastad import Tensor
from fastad.autograd.implicit import implicitly
from fastad.autograd.warning import warn_unless
from fastad.core.arguments import ArrayTensor
from fastad.core.read import require
from fastad.func import grad_and_value
from fastad.scipy._solvers import doubles, on_tensors, solver
from fastad.scipy.optimize._results import RootResults


class _Search(NamedTuple):
    """`before` and its `value` are for the secant. An element that `is_flat` cannot go on."""

    x: Tensor
    before: Tensor
    value: Tensor
    has_converged: Tensor
    is_flat: Tensor
    count: Tensor  # type: ignore[assignment]


class Roots(NamedTuple):
    """The roots of `newton` for an array, which have converged, and which met a slope of zero."""

    root: Any
    converged: Any
    zero_der: Any


@solver(scipy.optimize.newton)
def newton(
    func: Callable[..., Any],
    x0: Any,
    fprime: Any = None,
    args: Any = (),
    tol: Any = 1.48e-8,
    maxiter: int = 50,
    fprime2: Any = None,
    x1: Any = None,
    rtol: Any = 0.0,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    """A root of `func(x, *args)` near `x0`, or if that is an array, one for each element.

    It takes secants, or with `fprime` Newton's steps, or with `fprime2` too, Halley's.
    """
    if (maxiter := operator.index(maxiter)) < 1:
        raise ValueError("maxiter must be greater than 0")
    function, *derivatives = (
        _elementwise(each, args) for each in (func, fprime, fprime and fprime2) if each
    )
    with fa.no_grad():
        x0, tol, rtol = doubles(x0), doubles(tol), doubles(rtol)
        require(tol > 0, lambda: ValueError("tol must be positive"))
        x0, value = fa.broadcast_tensors(x0, function(x0))
        x = x0 if derivatives else _second_point(x0, x1)
        no = fa.zeros_like(x0, dtype=fa.bool)
        (now,) = fa.while_loop(
            lambda now: ~(now.has_converged | now.is_flat).all() & (now.count < maxiter),
            lambda now: (_improved(function, derivatives, now, tol + rtol * abs(now.x)),),
            (_Search(x, x0, value, no, no, no.sum()),),
        )
    failed = ~now.has_converged & (now.is_flat | (now.count >= maxiter))
    message = f"Failed to converge after {maxiter} iterations, or the derivative was zero."
    if x0.numel() > 1:
        require(~(failed & ~now.is_flat).all(), lambda: RuntimeError(f"all: {message}"))
        warn_unless(~failed, f"some: {message}", RuntimeWarning)
    elif disp:
        require(~failed, lambda: RuntimeError(message))
    else:
        warn_unless(~now.is_flat, "Derivative was zero.", RuntimeWarning)
    reach = 100 * tol + (100 * rtol + 1e-6) * abs(now.x)
    x = implicitly(function, now.x, lambda: ~failed & _is_near_root(function, now.x, reach))
    if not full_output:
        return ArrayTensor(x)
    if x0.numel() > 1:
        return Roots(*map(ArrayTensor, (x, ~failed, now.is_flat)))
    method, calls = ("secant", "newton", "halley")[len(derivatives)], 1 + len(derivatives)
    return ArrayTensor(x), RootResults.of(method, x, now.count, calls * now.count + 1, failed.any())


def _elementwise(function: Callable[..., Any], args: Any) -> Callable[[Tensor], Tensor]:
    users = on_tensors(function, args)
    return lambda x: fa.broadcast_tensors(users(x), x)[0]


def _second_point(x0: Tensor, x1: Any) -> Tensor:
    if x1 is None:
        return x0 * (1 + 1e-4) + fa.where(x0 >= 0, 1e-4, x0.new_tensor(-1e-4))
    require((x1 := doubles(x1)) != x0, lambda: ValueError("x1 and x0 must be different"))
    return x1.expand(x0.shape)


def _improved(function: Any, derivatives: list[Any], now: _Search, tolerance: Tensor) -> _Search:
    value = function(now.x)
    slope = derivatives[0](now.x) if derivatives else (value - now.value) / (now.x - now.before)
    step = value / slope
    if derivatives[1:]:
        bend = step * derivatives[1](now.x) / slope / 2
        step = fa.where(abs(bend) < 1, step / (1 - bend), step)
    is_done = now.has_converged | now.is_flat
    is_flat = now.is_flat | (~is_done & (slope == 0) & (value != 0))
    step = fa.where(is_done | is_flat | (value == 0), 0, step)
    has_converged = now.has_converged | (~is_flat & (abs(step) <= tolerance))
    return _Search(now.x - step, now.x, value, has_converged, is_flat, now.count + 1)


def _is_near_root(function: Callable[[Tensor], Tensor], x: Tensor, reach: Tensor) -> Tensor:
    """Steps also become small far from any root, after a secant through a huge value."""
    slope, (_, value) = grad_and_value(lambda x: ((y := function(x)).sum(), y), has_aux=True)(x)
    return abs(value) <= reach * abs(slope).nan_to_num(0, 0)
