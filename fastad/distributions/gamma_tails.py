"""The standard gamma distribution's tails, which give its cdf and the derivative of its draws.

A tail is integrated over the logarithm of the variable, where the density is smooth, by a fixed
Gauss-Legendre rule. So every parameter takes the same steps, and one tape serves them all.
"""

import functools
import math
from typing import Any

import numpy as np

from fastad.autograd.function import Function
from fastad.core.tensor import Tensor, constant
from fastad.distributions.utils import expanded
from fastad.ops.environment import result_type
from fastad.ops.random import open_uniform
from fastad.ops.sampling import log_gamma_draws

_CDF_NODES, _SLOPE_NODES = 64, 32
_DEPTH = 36.0  # a tail is followed until its density has fallen by e to this power


@functools.cache
def _gauss_legendre(count: int) -> tuple[list[float], list[float]]:
    """Nodes and weights on the unit interval."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return ((nodes + 1) / 2).tolist(), (weights / 2).tolist()


def _tail(shape: Tensor, x: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Steps from log(x) away from the mode, and their signed masses over the density at log(x).

    The shape must be at least 1. The rule runs along a new last axis.
    """
    shape, x = shape.unsqueeze(-1), x.unsqueeze(-1)
    gap = (x - shape).detach()
    # A bound on the fall in density makes the distance that suffices the root of a quadratic.
    linear = 2 * gap.where(gap > 0, -gap - _DEPTH / 2)
    root = (linear**2 + 8 * _DEPTH * x.maximum(shape).detach()).sqrt()
    distance = 4 * _DEPTH / (linear + root)
    distance = distance.where(gap > 0, -distance)
    nodes, weights = (constant(np.array(each)) for each in _gauss_legendre(count))
    steps = distance * nodes
    return steps, distance * weights * (shape * steps - x * steps.expm1()).exp()


def gamma_cdf(concentration: Tensor, value: Tensor) -> Tensor:
    """The regularised lower incomplete gamma function, by its recurrence from the next shape."""
    shape, x = concentration.double() + 1, value.double()
    recurrence = ((shape - 1).xlogy(x) - x - shape.lgamma()).exp()
    tail = x * _tail(shape, x, _CDF_NODES)[1].sum(-1)
    result = (x > shape) + recurrence * (1 - tail)
    return result.masked_fill(x == math.inf, 1).to(result_type(concentration, value))


def _slope(shape: Tensor, log_x: Tensor) -> Tensor:
    """How the logarithm of a quantile moves with the shape."""
    steps, masses = _tail(shape, log_x.exp(), _SLOPE_NODES)
    return (masses * ((log_x - shape.digamma()).unsqueeze(-1) + steps)).sum(-1)


class _Remainder(Function):
    """What a Taylor polynomial leaves out: zero up to a derivative of `order`, and then unknown."""

    @staticmethod
    def forward(x: Tensor, order: int) -> Tensor:
        return x.new_zeros(x.shape)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, int], output: Tensor) -> None:
        x, ctx.order = inputs
        ctx.save_for_backward(x)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor, None]:
        if not ctx.order:
            raise NotImplementedError(
                "rsample: a draw has only two derivatives in a concentration or degrees of freedom"
            )
        return g * _Remainder.apply(*ctx.saved_tensors, ctx.order - 1), None


def log_standard_gamma(concentration: Tensor, size: tuple[int, ...]) -> Tensor:
    """The logarithms of draws, in float64, with their first two derivatives."""
    concentration = concentration.double()
    # A small shape's draw is the next shape's, times a power of a uniform draw.
    is_small = concentration < 1
    shape = concentration + is_small
    fixed = shape.detach()
    logs = log_gamma_draws(expanded(fixed, size))
    if shape.requires_grad:
        # One step of the midpoint rule along the quantile. It has length zero, but derivatives.
        change = shape - fixed
        midpoint = logs + change / 2 * _slope(fixed, logs)
        logs = logs + change * _slope(fixed + change / 2, midpoint) + _Remainder.apply(change, 2)
    return logs + (open_uniform(size).log() / concentration).where(is_small, 0)
