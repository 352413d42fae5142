"""Draws that several distributions share, in float64.

As in `ops/sampling.py`, rejection runs a fixed number of rounds side by side.
"""

import numpy as np

from fastad.core.tensor import Tensor, constant
from fastad.distributions import densities
from fastad.distributions.gamma_draws import log_standard_gamma
from fastad.ops.joining import cat, stack
from fastad.ops.random import open_uniform, standard_normal
from fastad.ops.sampling import bins, first_accepted

_BINOMIAL_ROUNDS = 18  # each accepts at least 70%
_SMALL_MEAN, _SMALL_COUNTS = 10.0, 48  # below that mean, a higher count has a chance of 1e-17


def _binomial_by_inversion(total: Tensor, p: Tensor) -> Tensor:
    counts, odds = constant(np.arange(float(_SMALL_COUNTS))), (p / (1 - p)).unsqueeze(-1)
    ratios = (total.unsqueeze(-1) - counts + 1).clamp(min=0) * odds / counts
    edges = ratios.where(counts > 0, 1).cumprod(-1).cumsum(-1)
    return bins(edges, edges[..., -1:] * open_uniform(odds.shape)).squeeze(-1).double()


def _binomial_by_rejection(total: Tensor, p: Tensor) -> Tensor:
    """Transformed rejection (Hörmann, 1993), in the paper's letters. For means of 10 or more."""
    spread, mode = (total * p * (1 - p)).sqrt(), ((total + 1) * p).floor()
    b = 1.15 + 2.53 * spread
    a, alpha = 0.0248 * b + 0.01 * p - 0.0873, (2.83 + 5.1 / b) * spread
    u, v = open_uniform((2, _BINOMIAL_ROUNDS, *p.shape)).unbind()
    margin = 0.5 - (u - 0.5).abs()
    counts = ((2 * a / margin + b) * (u - 0.5) + total * p + 0.5).floor()
    log_height = (v * alpha / (a / (margin * margin) + b)).log()
    fall = densities.binomial(counts, total, p) - densities.binomial(mode, total, p)
    return first_accepted(counts, (counts >= 0) & (counts <= total) & (log_height <= fall), mode)


def binomial(total: Tensor, p: Tensor, q: Tensor) -> Tensor:
    """Successes in `total` trials, for a probability and its complement of the draws' shape."""
    rarer = p.minimum(q)
    few, many = _binomial_by_inversion(total, rarer), _binomial_by_rejection(total, rarer)
    counts = few.where(total * rarer < _SMALL_MEAN, many)
    return counts.where(p <= q, total - counts)


def multinomial(total: int, probs: Tensor) -> Tensor:
    """Counts along the last axis, at a cost that does not grow with `total`.

    Neighbouring classes are paired, and a binomial draw divides each pair's count.
    """
    size = probs.shape[-1]
    if size == 1:
        return probs.new_full(probs.shape, total)
    even = cat([probs, probs.new_zeros((*probs.shape[:-1], 1))], -1) if size % 2 else probs
    left, right = even[..., ::2], even[..., 1::2]
    both = left + right
    counts, divisor = multinomial(total, both), both.masked_fill(both == 0, 1)
    first = binomial(counts, left / divisor, right / divisor)
    return stack([first, counts - first], -1).flatten(-2)[..., :size]


def row_freedoms(df: Tensor, size: int) -> Tensor:
    """The degrees of freedom of each squared element on the diagonal of `bartlett`."""
    return df.double().unsqueeze(-1) - constant(np.arange(float(size)))


def bartlett(df: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Cholesky factors of Wishart draws about the identity, differentiable in `df`."""
    logs = log_standard_gamma(row_freedoms(df, shape[-1]) / 2, shape[:-1])
    return standard_normal(shape).tril(-1) + (2**0.5 * (logs / 2).exp()).diag_embed()
