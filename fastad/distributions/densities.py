"""The logarithms of densities and probabilities, for `distributions` and `scipy.stats`.

They hold at the ends of the support, and for counts and shapes of any size. They check nothing:
outside the support the caller masks or raises. `z` is a floating tensor, already shifted and
scaled. Those marked `in_float64` take numbers and integer tensors too, by position.

Near the peak of a large count, the textbook's terms cancel. There each count is written as a
Poisson probability, from its distance to its mean (the saddle point form of Loader, 2000).
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastad import linalg
from fastad.core.apply import broadcast_shapes
from fastad.core.tensor import Tensor, constant
from fastad.distributions.utils import excess_over_one, expanded, rounding_of_sum, weighted_log
from fastad.graph.primitives.basic import polynomial
from fastad.nn.functional import logsigmoid
from fastad.ops.environment import finfo, promote_types, result_type
from fastad.ops.stirling import (
    LARGE,
    at_least_large,
    deviance,
    in_float64,
    is_near,
    log_peak,
    patched,
)

LOG_SQRT_2PI = math.log(math.tau) / 2
_LOG1P_SERIES = [(-1) ** k / (k + 1) for k in range(7)]


def normal(z: Tensor) -> Tensor:
    return -0.5 * z * z - LOG_SQRT_2PI


def laplace(z: Tensor) -> Tensor:
    return -z.abs() - math.log(2)


def logistic(z: Tensor) -> Tensor:
    log_p, log_q = log_chances(z)
    return log_p + log_q


def gumbel(z: Tensor) -> Tensor:
    return (-z - (-z).exp()).masked_fill(z == -math.inf, -math.inf)


def log1p_square(z: Tensor) -> Tensor:
    """`log(1 + z**2)`, also where the square would overflow."""
    size = z.abs()
    is_far = size > finfo(z.dtype).eps ** -0.5
    logarithm = (size - 1).where(is_far, z * z).log1p()
    return (2 * logarithm).where(is_far, logarithm)


def cauchy(z: Tensor) -> Tensor:
    return -log1p_square(z) - math.log(math.pi)


@in_float64
def student_t_peak(df: Tensor) -> Tensor:
    """The value of `student_t` at zero."""

    def series() -> Tensor:
        inverse = at_least_large(df).reciprocal()
        terms = polynomial(inverse * inverse, (-1 / 4, 1 / 24, -1 / 20, 17 / 112))
        return inverse * terms - LOG_SQRT_2PI

    usual = ((df + 1) / 2).lgamma() - (df / 2).lgamma() - 0.5 * (math.pi * df).log()
    return patched(usual, df > LARGE, series)


@in_float64
def student_t(z: Tensor, df: Tensor) -> Tensor:
    """`df` may be infinite."""
    scaled = z * df.rsqrt()

    def nearly_normal() -> Tensor:
        square, inverse = z.where(is_nearly_normal, 0) ** 2, at_least_large(df).reciprocal()
        ratio = (square * inverse).masked_fill(df == math.inf, 0)
        return (1 + inverse) * square * polynomial(ratio, _LOG1P_SERIES)

    is_nearly_normal = (df > LARGE) & ~(scaled.abs() > 0.05)
    fall = patched((df + 1) * log1p_square(scaled), is_nearly_normal, nearly_normal)
    return student_t_peak(df) - 0.5 * fall


def uniform(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Both ends are inside."""
    return (-(high - low).log()).where((x >= low) & (x <= high), -math.inf)


def exponential(x: Tensor, rate: Tensor) -> Tensor:
    return rate.log() - rate * x


def log_normal(x: Tensor, loc: Tensor | float, scale: Tensor) -> Tensor:
    """`loc` and `scale` are those of the logarithm."""
    log_x = x.log()
    return (normal((log_x - loc) / scale) - scale.log() - log_x).masked_fill(x == 0, -math.inf)


def weibull(z: Tensor, shape: Tensor) -> Tensor:
    return (shape.log() + (shape - 1).xlogy(z) - z**shape).masked_fill(z == math.inf, -math.inf)


def pareto(x: Tensor, scale: Tensor, alpha: Tensor) -> Tensor:
    return alpha.log() - x.log() - alpha * log_ratio(x, scale)


def log_ratio(x: Tensor, y: Tensor) -> Tensor:
    """`log(x / y)`, also where they are nearly equal or the ratio would overflow."""
    return ((x - y) / y).log1p().where((x < 2 * y) & (y < 2 * x), x.log() - y.log())


def _at_peak(usual: Tensor, count: Tensor, rate: Tensor, rest: Callable[[], Any]) -> Tensor:
    """`usual`, which is `rest()` more than the Poisson log-probability of `count` at `rate`."""
    gap = rate - count
    is_rare = (count > LARGE) & is_near(count, gap)
    result = patched(usual, is_rare, lambda: log_peak(count) + rest() - deviance(count, gap))
    return result.masked_fill(rate == math.inf, -math.inf)


@in_float64
def poisson(count: Tensor, rate: Tensor) -> Tensor:
    return _at_peak(count.xlogy(rate) - rate - (count + 1).lgamma(), count, rate, lambda: 0.0)


@in_float64
def gamma(x: Tensor, shape: Tensor, rate: Tensor) -> Tensor:
    scaled = rate * x
    usual = (shape - 1).xlogy(x) - scaled + (shape * rate.log() - shape.lgamma())
    return _at_peak(usual, shape, scaled, lambda: shape.log() - x.log())


@in_float64
def inverse_gamma(x: Tensor, shape: Tensor, rate: Tensor) -> Tensor:
    """`rate` is that of `1 / x`, and so the scale of `x`."""
    scaled = rate / x
    usual = shape * rate.log() - shape.lgamma() - (shape + 1) * x.log() - scaled
    return _at_peak(usual, shape, scaled, lambda: shape.log() - x.log())


def chi2(x: Tensor, df: Tensor) -> Tensor:
    return gamma(x, df / 2, 0.5)


class Chance(NamedTuple):
    """A probability and its complement, each with all its digits."""

    p: Tensor
    q: Tensor
    log_p: Tensor
    log_q: Tensor


def chance_of_probs(probs: Tensor) -> Chance:
    return Chance(probs, 1 - probs, probs.log(), (-probs).log1p())


def log_chances(logits: Tensor) -> tuple[Tensor, Tensor]:
    """`logsigmoid` of the logits and of their negatives, from the side that keeps its curvature."""
    is_likely = logits > 0
    above, below = logits.where(is_likely, 0), logits.masked_fill(is_likely, 0)
    of_likelier = logsigmoid(above - below)
    return of_likelier + below, of_likelier - above


def chance_of_logits(logits: Tensor) -> Chance:
    log_p, log_q = log_chances(logits)
    return Chance(log_p.exp(), log_q.exp(), log_p, log_q)


def bernoulli(outcome: Tensor, probs: Tensor) -> Tensor:
    return weighted_log(outcome, probs.log()) + weighted_log(1 - outcome, (-probs).log1p())


def bernoulli_logits(outcome: Tensor, logits: Tensor) -> Tensor:
    log_p, log_q = log_chances(logits)
    return weighted_log(outcome, log_p) + weighted_log(1 - outcome, log_q)


def _share(
    count: Tensor, term: Tensor, total: Tensor, chance: Tensor, gap: Tensor
) -> tuple[Tensor, Tensor]:
    """The Poisson log-probability of one class's count, at its share of `total`, in two parts.

    `term` is `log(chance**count / count!)`. The second part may cancel the total's own peak.
    """
    near = (count > LARGE) & is_near(count, gap)
    far = term + count * at_least_large(total).log() - total * chance
    return (-deviance(count, gap)).where(near, far), log_peak(count).where(near, 0)


def _of_large_total(ones: Tensor, zeros: Tensor, chance: Chance, *factorials: Tensor) -> Tensor:
    """A binomial log-probability, given the logarithms of the two counts' factorials."""
    total, gap = ones + zeros, zeros * chance.p - ones * chance.q
    of_ones = weighted_log(ones, chance.log_p) - factorials[0]
    of_zeros = weighted_log(zeros, chance.log_q) - factorials[1]
    first, first_peak = _share(ones, of_ones, total, chance.p, gap)
    second, second_peak = _share(zeros, of_zeros, total, chance.q, -gap)
    return first + second + (first_peak + second_peak - log_peak(total))


def _binomial(ones: Tensor, zeros: Tensor, total: Tensor, chance: Chance) -> Tensor:
    first, second = (ones + 1).lgamma(), (zeros + 1).lgamma()
    logs = weighted_log(ones, chance.log_p) + weighted_log(zeros, chance.log_q)
    usual = (total + 1).lgamma() - first - second + logs
    return patched(
        usual, total > LARGE, lambda: _of_large_total(ones, zeros, chance, first, second)
    )


def binomial_of(count: Tensor, total: Tensor, chance: Chance) -> Tensor:
    return _binomial(count, total - count, total, chance)


@in_float64
def binomial(count: Tensor, total: Tensor, probs: Tensor) -> Tensor:
    return binomial_of(count, total, chance_of_probs(probs))


@in_float64
def binomial_logits(count: Tensor, total: Tensor, logits: Tensor) -> Tensor:
    return binomial_of(count, total, chance_of_logits(logits))


def _negative_binomial(count: Tensor, stops: Tensor, chance: Chance) -> Tensor:
    """Of all the orders of the trials, only those count that end in a stop."""
    orders = (count / stops).log1p().masked_fill((count == 0) & (stops == 0), 0)
    return _binomial(count, stops, count + stops, chance) - orders


@in_float64
def negative_binomial(count: Tensor, stops: Tensor, probs: Tensor) -> Tensor:
    """Of `count` events, each with the chance `probs`, before `stops` others. This is torch's."""
    return _negative_binomial(count, stops, chance_of_probs(probs))


@in_float64
def negative_binomial_logits(count: Tensor, stops: Tensor, logits: Tensor) -> Tensor:
    return _negative_binomial(count, stops, chance_of_logits(logits))


@in_float64
def negative_binomial_stopping(count: Tensor, stops: Tensor, probs: Tensor) -> Tensor:
    """Where `probs` is the chance of a stop. This is SciPy's."""
    p, q, log_p, log_q = chance_of_probs(probs)
    return _negative_binomial(count, stops, Chance(q, p, log_q, log_p))


@in_float64
def beta(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    chance, first, second, total = chance_of_probs(x), a.lgamma(), b.lgamma(), a + b
    logs = weighted_log(a - 1, chance.log_p) + weighted_log(b - 1, chance.log_q)

    def large() -> Tensor:
        of_counts = _of_large_total(a - 1, b - 1, chance, first, second)
        return of_counts + at_least_large(total - 1).log()

    return patched(total.lgamma() - first - second + logs, total > LARGE + 2, large)


def sharpened(logs: Tensor) -> Tensor:
    """Logarithms of shares, in which that of one near 1 gets its digits back from the others."""
    is_most = logs > -0.25
    others = logs.exp().masked_fill(is_most, 0).sum(-1, keepdim=True)
    return (-others.clamp(max=0.5)).log1p().where(is_most, logs)


def _of_large_totals(counts: Tensor, chances: Tensor, terms: Tensor, slack: Tensor) -> Tensor:
    """A multinomial log-probability. Chances that sum to within `slack` of 1 count as exact."""
    total = counts.sum(-1, keepdim=True)
    surplus = total * excess_over_one(chances.sum(-1, keepdim=True), slack)
    # The gaps add up to the surplus, which gives the largest count's without cancellation.
    gaps = total * chances - counts
    is_most = counts > 0.75 * total
    gaps = (surplus - gaps.masked_fill(is_most, 0).sum(-1, keepdim=True)).where(is_most, gaps)
    parts, peaks = _share(counts, terms, total, chances, gaps)
    return parts.sum(-1) + surplus.squeeze(-1) + (peaks.sum(-1) - log_peak(total.squeeze(-1)))


@in_float64
def _multinomial(counts: Tensor, probs: Tensor, logs: Tensor, slack: Tensor) -> Tensor:
    total, logs, factorials = counts.sum(-1), weighted_log(counts, logs), (counts + 1).lgamma()
    usual = (total + 1).lgamma() - factorials.sum(-1) + logs.sum(-1)
    return patched(
        usual, total > LARGE, lambda: _of_large_totals(counts, probs, logs - factorials, slack)
    )


def multinomial(counts: Tensor, probs: Tensor) -> Tensor:
    """Along the last axis, for as many trials as `counts` sum to."""
    wide = probs.double()
    result = _multinomial(counts, wide, wide.log(), rounding_of_sum(probs))
    return result.to(result_type(counts, probs))


def multinomial_logits(counts: Tensor, logits: Tensor) -> Tensor:
    logs = sharpened(logits.double().log_softmax(-1))
    result = _multinomial(counts, logs.exp(), logs, rounding_of_sum(logs))
    return result.to(result_type(counts, logits))


@in_float64
def _dirichlet(x: Tensor, shapes: Tensor, slack: Tensor) -> Tensor:
    total, size = shapes.sum(-1), shapes.shape[-1]
    terms = (shapes - 1).xlogy(x) - shapes.lgamma()

    def large() -> Tensor:
        # The counts are the shapes less 1, so their total's factorial lacks these factors.
        factors = (total.unsqueeze(-1) - constant(np.arange(1.0, size))).log().sum(-1)
        return _of_large_totals(shapes - 1, x, terms, slack) + factors

    return patched(terms.sum(-1) + total.lgamma(), total > LARGE + size, large)


def dirichlet(x: Tensor, shapes: Tensor) -> Tensor:
    """Along the last axis."""
    return _dirichlet(x, shapes, rounding_of_sum(x))


def half_log_det(factor: Tensor) -> Tensor:
    """Half the log-determinant of the covariance that has this Cholesky factor."""
    return factor.diagonal(0, -2, -1).log().sum(-1)


def mahalanobis(factor: Tensor, offsets: Tensor) -> Tensor:
    """Squared distances. Offsets that share a factor become the columns of one system."""
    batch_shape = broadcast_shapes("MultivariateNormal", factor.shape[:-2], offsets.shape[:-1])
    shared, size = len(batch_shape) - (factor.ndim - 2), factor.shape[-1]
    offsets = expanded(offsets, (*batch_shape, size))
    rows = offsets.reshape(math.prod(batch_shape[:shared]), *offsets.shape[shared:])
    dtype = promote_types(factor.dtype, rows.dtype)
    whitened = linalg.solve_triangular(factor.to(dtype), rows.movedim(0, -1).to(dtype), upper=False)
    return (whitened**2).sum(-2).movedim(-1, 0).reshape(batch_shape)


def multivariate_normal(offsets: Tensor, factor: Tensor) -> Tensor:
    """Of offsets from the mean, given the lower Cholesky factor of the covariance."""
    normaliser = half_log_det(factor) + factor.shape[-1] * LOG_SQRT_2PI
    return -0.5 * mahalanobis(factor, offsets) - normaliser
