"""Powell's dogleg for a system of equations: Newton's step, bent downhill to fit a trust region."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import scipy.optimize

import fastad as fa
from fastad import Tensor, func, linalg
from fastad.autograd.implicit import implicitly
from fastad.core.arguments import ArrayTensor
from fastad.interop.numpy.table import Unsupported, only
from fastad.scipy._solvers import Result, doubles, on_tensors, solver

# MINPACK's numbers.
_RUNNING, _CONVERGED, _EXHAUSTED, _STALLED = 0, 1, 2, 5
_MESSAGES = {
    _CONVERGED: "The solution converged.",
    _EXHAUSTED: "The number of calls to function has reached its limit.",
    _STALLED: "The iteration is not making good progress.",
}
_SLOW_GAIN, _MOST_SLOW_STEPS = 1e-3, 25  # of the sum of squares
_IGNORED = {"band", "col_deriv", "eps"}  # they are about Jacobians that are not exact


@dataclass
class OptimizeResult(Result):
    """The result of `root`, with the fields that all of SciPy's methods give."""

    method: str
    x: Any
    fun: Any
    success: Any
    status: Any
    nfev: Any

    @property
    def message(self) -> str:
        """Why the search ended."""
        return _MESSAGES[int(self.status)]


class _Search(NamedTuple):
    """Lengths are measured with `scale`, the largest norm that each column has had."""

    x: Tensor
    value: Tensor
    scale: Tensor
    radius: Tensor
    status: Tensor
    calls: Tensor
    slow_steps: Tensor  # in a row


@solver(scipy.optimize.root)
def root(
    fun: Callable[..., Any],
    x0: Any,
    args: Any = (),
    method: str = "hybr",
    jac: Any = None,
    tol: Any = None,
    options: Any = None,
) -> Any:
    """A root near `x0` of as many equations `fun(x, *args)` as there are unknowns.

    The methods "hybr" and "lm" are both Powell's dogleg, with exact Jacobians: `jac` is not used.
    """
    only("method", method.lower(), "hybr", "lm")
    x0, options = doubles(x0).detach().flatten(), dict(options or {})
    xtol = doubles(options.pop("xtol", 1.49012e-8 if tol is None else tol))
    most_calls = options.pop("maxfev", 0) or options.pop("maxiter", 0) or 100 * (len(x0) + 1)
    factor = options.pop("factor", 100)
    if others := options.keys() - _IGNORED:
        raise Unsupported(f"is not supported with the options {sorted(others)}")
    values = (lambda *given: fun(*given)[0]) if jac and not callable(jac) else fun
    users = on_tensors(values, args if isinstance(args, tuple) else (args,))

    def function(x: Tensor) -> Tensor:
        if (value := users(x).flatten()).shape != x.shape:
            raise TypeError(f"root: there are {len(value)} equations for {len(x)} unknowns")
        return value

    with fa.no_grad():
        zero = x0.new_zeros(())
        start = _Search(x0, function(x0), x0 * 0, zero, zero.long(), zero.long() + 1, zero.long())
        (now,) = fa.while_loop(
            lambda now: now.status == _RUNNING,
            lambda now: (_improved(function, now, xtol, factor, most_calls),),
            (start,),
        )
    success = now.status == _CONVERGED
    x = implicitly(function, now.x, lambda: success)
    parts: Any = map(ArrayTensor, (x, now.value, success, now.status, now.calls))
    return OptimizeResult(method, *parts)


def _improved(
    function: Callable[[Tensor], Tensor], now: _Search, xtol: Tensor, factor: float, most_calls: int
) -> _Search:
    jacobian = func.jacrev(function)(now.x)
    # An infinite slope says that a small step will do, which a large one says too.
    jacobian = jacobian.nan_to_num(0, 1e8, -1e8)
    scale = fa.maximum(now.scale, jacobian.norm(dim=0))
    unit = fa.where(scale > 0, scale, 1)
    jacobian, length = jacobian / unit, (unit * now.x).norm()
    radius = fa.where(now.calls > 1, now.radius, factor * fa.where(length > 0, length, 1))
    newton = linalg.solve_ex(jacobian, -now.value)[0]
    step = _dogleg(jacobian, now.value, newton, radius)
    value = function(x := now.x + step / unit)

    before = now.value.norm()
    promised = 1 - ((now.value + jacobian @ step).norm() / before) ** 2
    ratio = (gained := 1 - (value.norm() / before) ** 2) / promised
    is_better, size = (promised > 0) & (ratio > 1e-4), step.norm()
    radius = fa.where(ratio > 0.5, fa.maximum(radius, 2 * size), radius)
    radius = fa.where(is_better & (ratio > 0.1), radius, fa.fmin(radius, size) / 2)
    is_close = newton.norm() <= xtol * (length + xtol * unit.norm())
    status = fa.where(now.calls + 1 >= most_calls, _EXHAUSTED, now.status)
    slow_steps = fa.where(gained > _SLOW_GAIN, 0, now.slow_steps + 1)
    status = fa.where(slow_steps < _MOST_SLOW_STEPS, status, _STALLED)
    # A norm hides small unknowns, so go on while any of them moves and that still helps.
    is_refining = is_better & (status == _RUNNING) & (abs(newton) > xtol * abs(unit * x)).any()
    status = fa.where((is_close & ~is_refining) | (before == 0), _CONVERGED, status)
    x, value = fa.where(is_better, x, now.x), fa.where(is_better, value, now.value)
    return _Search(x, value, scale, radius, status, now.calls + 1, slow_steps)


def _dogleg(jacobian: Tensor, value: Tensor, newton: Tensor, radius: Tensor) -> Tensor:
    """The point at `radius` on the path to the least along the gradient, and on to `newton`."""
    gradient = value @ jacobian
    cauchy = -gradient * (gradient.norm() / (jacobian @ gradient).norm()) ** 2
    leg = (newton - cauchy) / (newton - cauchy).norm()
    along = cauchy @ leg
    bent = cauchy + leg * ((along**2 + radius**2 - cauchy @ cauchy).sqrt() - along)
    downhill = cauchy * (radius / cauchy.norm()).clamp(max=1)
    step = fa.where((cauchy.norm() < radius) & bent.isfinite().all(), bent, downhill)
    return fa.where(newton.norm() <= radius, newton, step.nan_to_num(0, 0, 0))
