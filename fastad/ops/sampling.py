"""Draws that take a search, a sort or rejection.

Rejection runs a fixed number of rounds side by side, so that one tape serves all parameters. For
fewer than one element in 10**9 every round is rejected, and that element gets the centre.
"""

import math
from typing import Any

import numpy as np

from fastad.common.dtypes import FLOAT64, INT64
from fastad.core.apply import cast
from fastad.core.devices import settled
from fastad.core.recipes import with_recipes
from fastad.core.tensor import Tensor, constant, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.ops.arguments import to_int, to_shape
from fastad.ops.conversion import chosen_dtype
from fastad.ops.generator import Source, low_bits
from fastad.ops.random import (
    check_range,
    expect,
    floating,
    open_uniform,
    standard_normal,
    with_zero_gradient,
)

__all__ = ["poisson", "randperm"]

_GAMMA_ROUNDS = 7  # each accepts at least 95%
_POISSON_ROUNDS = 16  # each accepts at least 74%
_SMALL_RATE, _SMALL_COUNTS = 10.0, 48  # below that rate, a higher count has a chance of 1e-17
_FEW_CATEGORIES = 32


def randperm(
    n: int,
    *,
    generator: Source = None,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """The integers below `n` in a random order, which is not torch's."""
    (n,), dtype = to_shape("randperm", (n,)), chosen_dtype("randperm", dtype, INT64)
    check_range("randperm", 0, max(n, 1), dtype)
    order = cast(low_bits(64, (n,), generator).argsort(), dtype)
    return settled("randperm", order, device).requires_grad_(requires_grad)


def bins(edges: Tensor, points: Tensor) -> Tensor:
    """How many of a row's rising edges are at or below each point. The last edge never is."""
    count = edges.shape[-1]
    if count <= _FEW_CATEGORIES or points.shape[-1] == 1:
        return (edges.unsqueeze(-2) <= points.unsqueeze(-1)).sum(-1)
    found = points.new_zeros(points.shape, dtype=INT64)
    for bit in reversed(range((count - 1).bit_length())):
        further = p.minimum(found + 2**bit, count)
        found = p.where(edges.gather(-1, further - 1) <= points, further, found)
    return found


@method
@with_recipes
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Source = None
) -> Tensor:
    """Positions in each row, drawn in proportion to its weights."""
    input, count = to_tensor("multinomial", input), to_int("multinomial", num_samples)
    floating("multinomial", input.dtype)
    if input.ndim not in (1, 2):
        raise RuntimeError(f"multinomial: the weights must be 1 or 2 dim, not {input.shape}")
    if count <= 0 or not input.shape[-1] or (count > input.shape[-1] and not replacement):
        raise RuntimeError(
            f"multinomial: cannot sample {count} of {input.shape[-1]} categories "
            f"{'with' if replacement else 'without'} replacement"
        )
    weights = cast(input.detach(), FLOAT64)
    is_valid = (weights >= 0) & (weights < math.inf)
    expect("multinomial", is_valid, "probabilities without inf, nan or an element < 0", weights)
    largest = weights.amax(-1, keepdim=True)
    expect("multinomial", largest > 0, "a sum of probabilities > 0", largest)
    if replacement or count == 1:
        edges = (weights / largest).cumsum(-1)
        return bins(edges, edges[..., -1:] * open_uniform((*input.shape[:-1], count), generator))
    # Adding Gumbel noise to the log weights ranks them as successive draws would.
    scores = p.log(weights) - p.log(-p.log(open_uniform(input.shape, generator)))
    return scores.topk(count).indices


def first_accepted(candidates: Tensor, accepted: Tensor, otherwise: Any) -> Tensor:
    for candidate, is_accepted in reversed(
        [*zip(candidates.unbind(), accepted.unbind(), strict=True)]
    ):
        otherwise = p.where(is_accepted, candidate, otherwise)
    return otherwise


def log_gamma_draws(concentration: Tensor) -> Tensor:
    """Logarithms of draws for float64 concentrations of 1 or more (Marsaglia and Tsang, 2000)."""
    centre, shape = concentration - 1 / 3, (_GAMMA_ROUNDS, *concentration.shape)
    normal = standard_normal(shape)
    log_ratio = 3 * p.log1p(normal / p.sqrt(9 * centre))  # NaN, and so rejected, below -1
    log_chance = normal * normal / 2 + centre * (log_ratio - p.expm1(log_ratio))
    return p.log(centre) + first_accepted(log_ratio, p.log(open_uniform(shape)) < log_chance, 0.0)


def _poisson_by_inversion(rate: Tensor, generator: Source) -> Tensor:
    counts = np.arange(float(_SMALL_COUNTS))
    inverse_factorials = 1 / np.cumprod(np.maximum(counts, 1))
    column = rate.unsqueeze(-1)
    edges = (p.power(column, constant(counts)) * constant(inverse_factorials)).cumsum(-1)
    points = edges[..., -1:] * open_uniform(column.shape, generator)
    return cast(bins(edges, points).squeeze(-1), FLOAT64)


def _poisson_log_mass(count: Tensor, rate: Tensor) -> Tensor:
    """By Stirling's series, arranged so that nothing large cancels at a huge rate."""
    n = count + 1
    excess, square = n - rate, n * n
    series = (1 / 12 - (1 / 360 - 1 / (1260 * square)) / square) / n
    return excess - count * p.log1p(excess / rate) - p.log(2 * math.pi * n) / 2 - series


def _poisson_by_rejection(rate: Tensor, generator: Source) -> Tensor:
    """Transformed rejection (Hörmann, 1993), in the paper's letters. For rates of 10 or more."""
    b = 0.931 + 2.53 * p.sqrt(rate)
    a, inverse_alpha = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4)
    u, v = open_uniform((2, _POISSON_ROUNDS, *rate.shape), generator).unbind()
    margin = 0.5 - p.absolute(u - 0.5)
    counts = p.floor((2 * a / margin + b) * (u - 0.5) + rate + 0.43)
    log_height = p.log(v * inverse_alpha / (a / (margin * margin) + b))
    accepted = (counts >= 0) & (log_height <= _poisson_log_mass(counts, rate))
    return first_accepted(counts, accepted, p.floor(rate))


def poisson(input: Tensor, generator: Source = None) -> Tensor:
    """A Poisson draw for each rate in `input`. They are not torch's numbers."""
    input = to_tensor("poisson", input)
    dtype, rate = floating("poisson", input.dtype), cast(input.detach(), FLOAT64)
    expect("poisson", rate >= 0, "a non-negative rate", rate)
    small = _poisson_by_inversion(p.minimum(rate, _SMALL_RATE), generator)
    large = _poisson_by_rejection(p.maximum(rate, _SMALL_RATE), generator)
    return with_zero_gradient(cast(p.where(rate < _SMALL_RATE, small, large), dtype), input)
