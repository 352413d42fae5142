"""Standard gamma draws, whose derivatives come from an integral over the tail beyond them.

A tail is integrated over the logarithm of the variable, where the density is smooth, by a fixed
Gauss-Legendre rule. So every parameter takes the same steps, and one tape serves them all.
"""

from typing import Any

import numpy as np

from fastad.autograd.function import Function
from fastad.core.tensor import Tensor, constant
from fastad.distributions.utils import expanded
from fastad.ops.incomplete import gauss_legendre
from fastad.ops.random import open_uniform
from fastad.ops.sampling import log_gamma_draws

_NODES = 32
_DEPTH = 36.0  # a tail is followed until its density has fallen by e to this power


def _tail(shape: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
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
    nodes, weights = (constant(np.array(each)) for each in gauss_legendre(_NODES))
    steps = distance * nodes
    return steps, distance * weights * (shape * steps - x * steps.expm1()).exp()


def _slope(shape: Tensor, log_x: Tensor) -> Tensor:
    """How the logarithm of a quantile moves with the shape."""
    steps, masses = _tail(shape, log_x.exp())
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
