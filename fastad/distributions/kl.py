"""The Kullback-Leibler divergence, for the pairs of distributions that have a formula."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastad.core.apply import broadcast_shapes
from fastad.core.read import require
from fastad.core.tensor import Tensor
from fastad.distributions import densities
from fastad.distributions.bernoulli import Bernoulli
from fastad.distributions.beta import Beta
from fastad.distributions.binomial import Binomial
from fastad.distributions.categorical import Categorical
from fastad.distributions.cauchy import Cauchy
from fastad.distributions.dirichlet import Dirichlet
from fastad.distributions.distribution import Distribution
from fastad.distributions.exponential import Exponential
from fastad.distributions.gamma import Gamma
from fastad.distributions.geometric import Geometric
from fastad.distributions.gumbel import Gumbel
from fastad.distributions.independent import Independent
from fastad.distributions.laplace import Laplace
from fastad.distributions.lowrank_multivariate_normal import LowRankMultivariateNormal
from fastad.distributions.multivariate_normal import MultivariateNormal
from fastad.distributions.normal import Normal
from fastad.distributions.one_hot_categorical import OneHotCategorical
from fastad.distributions.pareto import Pareto
from fastad.distributions.poisson import Poisson
from fastad.distributions.transformed_distribution import TransformedDistribution
from fastad.distributions.trials import Trials
from fastad.distributions.uniform import Uniform
from fastad.distributions.utils import Revision, sum_last
from fastad.distributions.weibull import Weibull
from fastad.ops.conversion import as_tensor
from fastad.ops.environment import promote_types, result_type
from fastad.ops.stirling import deviance, digamma_minus_log, in_float64, is_near

__all__ = ["kl_divergence", "register_kl"]

Formula = Callable[[Any, Any], Tensor]
_formulas: dict[tuple[type, type], Formula] = {}
_revision = Revision()


def register_kl(type_p: type, type_q: type) -> Callable[[Formula], Formula]:
    """A decorator that makes a function of `p` and `q` the `kl_divergence` of these classes."""
    for kind in (type_p, type_q):
        if not (isinstance(kind, type) and issubclass(kind, Distribution)):
            raise TypeError(f"register_kl: expected a subclass of Distribution, not {kind}")

    def register(formula: Formula) -> Formula:
        _formulas[type_p, type_q] = formula
        _revision.advance()
        return formula

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The Kullback-Leibler divergence KL(p || q), for each pair in the broadcast batches.

    It uses the formula registered for the nearest classes, those of `p` counting first, and raises
    `NotImplementedError` without one.
    """
    _revision.guard()
    for type_p in type(p).__mro__:
        for type_q in type(q).__mro__:
            if formula := _formulas.get((type_p, type_q)):
                return formula(p, q)
    raise _no_formula(p, q)


kl_divergence.registry = _formulas  # type: ignore[attr-defined]  # where a replay looks for code


def _no_formula(p: Distribution, q: Distribution, detail: str = "") -> NotImplementedError:
    return NotImplementedError(
        f"No KL(p || q) is implemented for p type {type(p).__name__} and q type "
        f"{type(q).__name__}{detail}"
    )


def _outcome(chance: Tensor, log_ratio: Tensor, is_never: Tensor, other_never: Tensor) -> Tensor:
    """One outcome's term. A chance that has merely underflowed does not make it infinite."""
    log_ratio = log_ratio.masked_fill(is_never | other_never, 0)
    return (chance * log_ratio).masked_fill(other_never & ~is_never, math.inf)


def _outcomes(law: Bernoulli) -> list[tuple[Tensor, Tensor, Tensor]]:
    """For 1 and 0: the chance, its logarithm as `log_prob` has it, and whether it is ruled out."""
    exact, (log_p, log_q) = law._chance(), densities.log_chances(law.logits)
    return [(exact.p, log_p, exact.log_p == -math.inf), (exact.q, log_q, exact.log_q == -math.inf)]


@register_kl(Bernoulli, Bernoulli)
def _bernoulli(p: Bernoulli, q: Bernoulli) -> Tensor:
    heads, tails = (
        _outcome(chance, log - other_log, is_never, other_never)
        for (chance, log, is_never), (_, other_log, other_never) in zip(
            _outcomes(p), _outcomes(q), strict=True
        )
    )
    return heads + tails


@register_kl(Categorical, Categorical)
def _categorical(p: Categorical, q: Categorical) -> Tensor:
    is_never, other_never = (
        each.logits == -math.inf if each._was_given("logits") else each.probs == 0
        for each in (p, q)
    )
    return _outcome(p.probs, p._sharp_logits() - q._sharp_logits(), is_never, other_never).sum(-1)


@register_kl(OneHotCategorical, OneHotCategorical)
def _one_hot_categorical(p: OneHotCategorical, q: OneHotCategorical) -> Tensor:
    return _categorical(p.base_dist, q.base_dist)


def _of_rates(rate: Tensor, gap: Tensor, log: Tensor, other_log: Tensor) -> Tensor:
    """Between Poisson rates that are `gap` apart, with all its digits where they are close."""
    far = _outcome(rate, log - other_log, log == -math.inf, other_log == -math.inf) + gap
    return deviance(rate, gap).where(is_near(rate, gap), far)


@in_float64
def _poisson_rates(own: Tensor, other: Tensor) -> Tensor:
    return _of_rates(own, other - own, own.log(), other.log())


@register_kl(Poisson, Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    return _poisson_rates(p.rate, q.rate)


def _of_one_trial(p: Trials, q: Trials) -> Tensor:
    """In float64, since the number of trials multiplies its error."""
    own, other = p._chance(is_wide=True), q._chance(is_wide=True)
    gap = (other.p - own.p).where(own.p < 0.5, own.q - other.q)
    ones = _of_rates(own.p, gap, own.log_p, other.log_p)
    return ones + _of_rates(own.q, -gap, own.log_q, other.log_q)


@register_kl(Binomial, Binomial)
def _binomial(p: Binomial, q: Binomial) -> Tensor:
    own, other = p.total_count, q.total_count
    require(own >= other, lambda: _no_formula(p, q, " with a larger total_count"))
    divergence = (own * _of_one_trial(p, q)).masked_fill(own == 0, 0)
    return divergence.masked_fill(own > other, math.inf).to(result_type(p._given, q._given))


@register_kl(Geometric, Geometric)
def _geometric(p: Geometric, q: Geometric) -> Tensor:
    trials = (-p._chance(is_wide=True).log_p).exp()
    return (trials * _of_one_trial(p, q)).to(result_type(p._given, q._given))


@register_kl(Bernoulli, Poisson)
def _bernoulli_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - p.probs.xlogy(q.rate) - p.entropy()


@in_float64
def _dirichlet_shapes(own: Tensor, other: Tensor) -> Tensor:
    """The gamma draws' divergence less their totals'. Equal means keep both small."""
    total, other_total = own.sum(-1, keepdim=True), other.sum(-1, keepdim=True)
    rate = (other_total / total).detach()
    of_total = _gamma_shapes(total, 1.0, other_total, rate).squeeze(-1)
    return _gamma_shapes(own, 1.0, other, rate).sum(-1) - of_total


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    return _dirichlet_shapes(p.concentration, q.concentration)


@register_kl(Beta, Beta)
def _beta(p: Beta, q: Beta) -> Tensor:
    return _dirichlet(p._dirichlet, q._dirichlet)


@register_kl(Exponential, Exponential)
def _exponential(p: Exponential, q: Exponential) -> Tensor:
    ratio = q.rate / p.rate
    return ratio - 1 - ratio.log()


@in_float64
def _gamma_shapes(own: Tensor, rate: Tensor, other: Tensor, other_rate: Tensor) -> Tensor:
    """From the densities at the mean of the first, so that nothing large cancels."""
    at_mean = densities.gamma(own, own, 1.0) - densities.gamma(own, other, other_rate / rate)
    return at_mean + (own - other) * digamma_minus_log(own)


@register_kl(Gamma, Gamma)
def _gamma(p: Gamma, q: Gamma) -> Tensor:
    return _gamma_shapes(p.concentration, p.rate, q.concentration, q.rate)


@register_kl(Pareto, Pareto)
def _pareto(p: Pareto, q: Pareto) -> Tensor:
    ratio = q.alpha / p.alpha
    return _unless_beyond(p, q, q._hazard(p.scale) + ratio - 1 - ratio.log())


@register_kl(Weibull, Weibull)
def _weibull(p: Weibull, q: Weibull) -> Tensor:
    ratio = q.concentration / p.concentration
    shift = q.concentration * densities.log_ratio(p.scale, q.scale)
    mean_hazard = (shift + (1 + ratio).lgamma()).expm1()
    return mean_hazard - shift - ratio.log() + np.euler_gamma * (ratio - 1)


@register_kl(Exponential, Gamma)
def _exponential_gamma(p: Exponential, q: Gamma) -> Tensor:
    return _gamma(Gamma(1.0, p.rate, validate_args=False), q)


@register_kl(Normal, Normal)
def _normal(p: Normal, q: Normal) -> Tensor:
    ratio, shift = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return 0.5 * (ratio**2 + shift**2 - 1) - ratio.log()


@register_kl(Cauchy, Cauchy)
def _cauchy(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale - q.scale) ** 2 + (p.loc - q.loc) ** 2) / (4 * p.scale * q.scale)).log1p()


@register_kl(Laplace, Laplace)
def _laplace(p: Laplace, q: Laplace) -> Tensor:
    gap = p.loc - q.loc
    gap = gap.where(gap > 0, -gap)  # `abs` would lose the curvature at zero
    mean_distance = gap + p.scale * (-gap / p.scale).exp()  # from the centre of q
    return mean_distance / q.scale - 1 + (q.scale / p.scale).log()


@register_kl(Normal, Laplace)
def _normal_laplace(p: Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / p.scale
    mean_distance = p.scale * (2 * densities.normal(z).exp() + z * (z * math.sqrt(0.5)).erf())
    return mean_distance / q.scale + (2 * q.scale).log() - p.entropy()


AnyNormal = MultivariateNormal | LowRankMultivariateNormal


def _trace(p: AnyNormal, q: AnyNormal) -> Tensor:
    """Of the covariance of `p` over that of `q`. Two of low rank make no full matrix."""
    if isinstance(p, MultivariateNormal):
        return (q._whitened(p._unbroadcasted_scale_tril) ** 2).sum((-2, -1))
    if isinstance(q, MultivariateNormal):
        precisions = q.precision_matrix.diagonal(0, -2, -1)
    else:
        diagonal, factor = q._precision_parts()
        precisions = diagonal - (factor**2).sum(-2)
    shared = (q._whitened(p._unbroadcasted_cov_factor) ** 2).sum((-2, -1))
    return shared + (precisions * p._unbroadcasted_cov_diag).sum(-1)


def _multivariate_normal(p: AnyNormal, q: AnyNormal) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: event shapes {p.event_shape} and {q.event_shape} differ")
    squares = _trace(p, q) + q._mahalanobis(q.loc - p.loc) - p.event_shape[0]
    divergence = q._half_log_det() - p._half_log_det() + 0.5 * squares
    return divergence.to(promote_types(p.variance.dtype, q.variance.dtype))


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _no_formula(p, q, " with different reinterpreted_batch_ndims")
    return sum_last(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise _no_formula(p, q, " with different transforms or event shapes")
    return kl_divergence(p.base_dist, q.base_dist)


# Against these, the mean of log q needs only a few means under p, and its support.


def _to_normal(p: Distribution, q: Normal) -> Tensor:
    mean_square = (p.variance + (p.mean - q.loc) ** 2) / q.variance
    return q.entropy() - p.entropy() + 0.5 * (mean_square - 1)


def _to_exponential(p: Distribution, q: Exponential) -> Tensor:
    return _unless_beyond(p, q, q.rate * p.mean - q.rate.log() - p.entropy())


def _to_uniform(p: Distribution, q: Uniform) -> Tensor:
    return _unless_beyond(p, q, q.entropy() - p.entropy())


def _mean_log_between(low: Tensor, high: Tensor) -> Tensor:
    """Of a uniform draw."""
    share = low / (high - low)
    return high.log() - 1 + (share * densities.log_ratio(high, low)).masked_fill(low == 0, 0)


def _mean_log(p: Beta | Pareto | Uniform) -> Tensor:
    if isinstance(p, Beta):
        a, total = p.concentration1, p.concentration1 + p.concentration0
        return a.digamma() - total.digamma()
    if isinstance(p, Pareto):
        return p.scale.log() + p.alpha.reciprocal()
    return _mean_log_between(p.low, p.high)


def _to_gamma(p: Beta | Pareto | Uniform, q: Gamma) -> Tensor:
    """The mean of log q is its value at 1, and the means of the two terms that vary."""
    at_one = densities.gamma(1.0, q.concentration, q.rate)
    mean_log_q = at_one + (q.concentration - 1) * _mean_log(p) - q.rate * (p.mean - 1)
    return _unless_beyond(p, q, -mean_log_q - p.entropy())


@register_kl(Uniform, Beta)
def _uniform_beta(p: Uniform, q: Beta) -> Tensor:
    a, b = q.concentration1, q.concentration0
    ones, zeros = _mean_log_between(p.low, p.high), _mean_log_between(1 - p.high, 1 - p.low)
    varying = (a - 1) * (ones + math.log(2)) + (b - 1) * (zeros + math.log(2))
    return _unless_beyond(p, q, -densities.beta(0.5, a, b) - varying - p.entropy())


@register_kl(Uniform, Pareto)
def _uniform_pareto(p: Uniform, q: Pareto) -> Tensor:
    mean_log_q = q.alpha.log() + q.alpha * q.scale.log() - (q.alpha + 1) * _mean_log(p)
    return _unless_beyond(p, q, -mean_log_q - p.entropy())


def _log_mean_decay(p: Any, scale: Tensor) -> Tensor:
    """The logarithm of the mean of `exp((p.mean - x) / scale)`."""
    if isinstance(p, Normal):
        return (p.scale / scale) ** 2 / 2
    if isinstance(p, Gumbel):
        return (1 + p.scale / scale).lgamma() + np.euler_gamma * p.scale / scale
    if isinstance(p, Uniform):
        width = (p.high - p.low) / scale
        return width / 2 + (-(-width).expm1() / width).log()
    ratio = (p.rate * scale).reciprocal()
    return getattr(p, "concentration", 1) * (ratio - ratio.log1p())


def _to_gumbel(p: Distribution, q: Gumbel) -> Tensor:
    z = (p.mean - q.loc) / q.scale
    return q.scale.log() + z + (_log_mean_decay(p, q.scale) - z).exp() - p.entropy()


def _unless_beyond(p: Distribution, q: Distribution, divergence: Tensor) -> Tensor:
    """It is infinite where the support of `p` reaches beyond that of `q`."""
    (low, high), (other_low, other_high) = (
        (getattr(each, "lower_bound", -math.inf), getattr(each, "upper_bound", math.inf))
        for each in (p.support, q.support)
    )
    is_beyond = (low < other_low) | (high > other_high)
    return divergence.masked_fill(as_tensor(is_beyond), math.inf)


def _infinite(p: Distribution, q: Distribution) -> Tensor:
    shape = broadcast_shapes("kl_divergence", p.batch_shape, q.batch_shape)
    return p.mean.new_full(shape, math.inf)


_NORMALS, _UNBOUNDED = (MultivariateNormal, LowRankMultivariateNormal), (Gumbel, Laplace, Normal)
for _formula, _type_q, _types_p in (
    (_multivariate_normal, MultivariateNormal, _NORMALS),
    (_multivariate_normal, LowRankMultivariateNormal, _NORMALS),
    (_to_normal, Normal, (Beta, Exponential, Gamma, Gumbel, Laplace, Pareto, Uniform)),
    (_to_exponential, Exponential, (Beta, Gamma, Pareto, Uniform, *_UNBOUNDED)),
    (_to_uniform, Uniform, (Beta, Exponential, Gamma, Pareto, Uniform, *_UNBOUNDED)),
    (_to_gamma, Gamma, (Beta, Pareto, Uniform)),
    (_to_gumbel, Gumbel, (Exponential, Gamma, Gumbel, Normal, Uniform)),
    (_infinite, Beta, (Exponential, Gamma, Pareto, *_UNBOUNDED)),
    (_infinite, Gamma, _UNBOUNDED),
    (_infinite, Pareto, (Beta, Exponential, Gamma, *_UNBOUNDED)),
    (_infinite, Bernoulli, (Poisson,)),
    (_infinite, Binomial, (Poisson,)),
):
    for _type_p in _types_p:
        register_kl(_type_p, _type_q)(_formula)
