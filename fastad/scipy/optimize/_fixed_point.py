"""Iteration to a fixed point, plain or with Aitken's acceleration."""

import operator
from collections.abc import Callable
from typing import Any

import scipy.optimize

import fastad as fa
from fastad import Tensor
from fastad.autograd.implicit import implicitly
from fastad.core.arguments import ArrayTensor
from fastad.core.read import require
from fastad.scipy._solvers import doubles, on_tensors, solver


@solver(scipy.optimize.fixed_point)
def fixed_point(
    func: Callable[..., Any],
    x0: Any,
    args: Any = (),
    xtol: Any = 1e-8,
    maxiter: int = 500,
    method: str = "del2",
) -> Any:
    """The `x` with `func(x, *args) == x`, by the method "del2" or "iteration" from `x0`."""
    if method not in ("del2", "iteration"):
        raise ValueError(f"fixed_point: the method must be 'del2' or 'iteration', not {method!r}")
    function, maxiter = on_tensors(func, args), operator.index(maxiter)

    def improve(x: Tensor, is_far: Tensor, count: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        new = function(x)
        if method == "del2":
            bend = (second := function(new)) - 2 * new + x
            new = fa.where(bend != 0, x - (new - x) ** 2 / bend, second)
        change = fa.where(x != 0, (new - x) / x, new)
        return new, ~(abs(change) < doubles(xtol)).all(), count + 1

    with fa.no_grad():
        require((x := doubles(x0)).isfinite(), lambda: ValueError("x0 must be finite"))
        # The first step may broadcast, as from a number to an array.
        start = improve(x, x.new_ones((), dtype=fa.bool), x.new_zeros((), dtype=fa.int64))
        x, is_far, count = fa.while_loop(
            lambda _, is_far, n: is_far & (n < maxiter), improve, start
        )
    has_failed = is_far & (count >= maxiter)
    require(~has_failed, lambda: RuntimeError(f"Failed to converge after {maxiter} iterations"))

    def is_fixed() -> Tensor:
        """Aitken's steps also become small far from a fixed point, where `func` bends sharply."""
        return abs(function(x) - x).max() <= (1 + abs(x).max()) * doubles(xtol).max() ** 0.25

    return ArrayTensor(implicitly(lambda x: x - function(x), x, lambda: ~has_failed & is_fixed()))
