"""The Kullback-Leibler divergence, for the pairs of distributions that have a formula."""

import math
from collections.abc import Callable
from typing import Any

from fastad import linalg
from fastad.core.apply import broadcast_shapes
from fastad.core.tensor import Tensor
from fastad.distributions.bernoulli import Bernoulli
from fastad.distributions.beta import Beta
from fastad.distributions.categorical import Categorical
from fastad.distributions.cauchy import Cauchy
from fastad.distributions.densities import half_log_det, mahalanobis
from fastad.distributions.dirichlet import Dirichlet, log_beta, mean_logs
from fastad.distributions.distribution import Distribution
from fastad.distributions.exponential import Exponential
from fastad.distributions.gamma import Gamma
from fastad.distributions.independent import Independent
from fastad.distributions.laplace import Laplace
from fastad.distributions.multivariate_normal import MultivariateNormal
from fastad.distributions.normal import Normal
from fastad.distributions.one_hot_categorical import OneHotCategorical
from fastad.distributions.poisson import Poisson
from fastad.distributions.transformed_distribution import TransformedDistribution
from fastad.distributions.uniform import Uniform
from fastad.distributions.utils import sum_last
from fastad.nn.functional import logsigmoid
from fastad.ops.conversion import as_tensor

__all__ = ["kl_divergence", "register_kl"]

Formula = Callable[[Any, Any], Tensor]
_formulas: dict[tuple[type, type], Formula] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Formula], Formula]:
    """A decorator that makes a function of `p` and `q` the `kl_divergence` of these classes."""
    for kind in (type_p, type_q):
        if not (isinstance(kind, type) and issubclass(kind, Distribution)):
            raise TypeError(f"register_kl: expected a subclass of Distribution, not {kind}")

    def register(formula: Formula) -> Formula:
        _formulas[type_p, type_q] = formula
        return formula

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The Kullback-Leibler divergence KL(p || q), for each pair in the broadcast batches.

    It uses the formula registered for the nearest classes, those of `p` counting first, and raises
    `NotImplementedError` without one. Torch has formulas for more pairs.
    """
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


def _outcome(chance: Tensor, other_chance: Tensor, log_ratio: Tensor) -> Tensor:
    """One outcome's term in a divergence between discrete distributions."""
    return (chance * log_ratio).masked_fill(other_chance == 0, math.inf).masked_fill(chance == 0, 0)


@register_kl(Bernoulli, Bernoulli)
def _bernoulli(p: Bernoulli, q: Bernoulli) -> Tensor:
    heads = _outcome(p.probs, q.probs, logsigmoid(p.logits) - logsigmoid(q.logits))
    return heads + _outcome(1 - p.probs, 1 - q.probs, logsigmoid(-p.logits) - logsigmoid(-q.logits))


@register_kl(Categorical, Categorical)
def _categorical(p: Categorical, q: Categorical) -> Tensor:
    return _outcome(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(OneHotCategorical, OneHotCategorical)
def _one_hot_categorical(p: OneHotCategorical, q: OneHotCategorical) -> Tensor:
    return _categorical(p.base_dist, q.base_dist)


@register_kl(Poisson, Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    return _outcome(p.rate, q.rate, p.rate.log() - q.rate.log()) - (p.rate - q.rate)


@register_kl(Bernoulli, Poisson)
def _bernoulli_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - p.probs.xlogy(q.rate) - p.entropy()


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    own, other = p.concentration, q.concentration
    return log_beta(other) - log_beta(own) + ((own - other) * mean_logs(own)).sum(-1)


@register_kl(Beta, Beta)
def _beta(p: Beta, q: Beta) -> Tensor:
    return _dirichlet(p._dirichlet, q._dirichlet)


@register_kl(Exponential, Exponential)
def _exponential(p: Exponential, q: Exponential) -> Tensor:
    ratio = q.rate / p.rate
    return ratio - 1 - ratio.log()


@register_kl(Gamma, Gamma)
def _gamma(p: Gamma, q: Gamma) -> Tensor:
    own, other, ratio = p.concentration, q.concentration, q.rate / p.rate
    shapes = other.lgamma() - own.lgamma() + (own - other) * own.digamma()
    return shapes + own * (ratio - 1) - other * ratio.log()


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
    gap = (p.loc - q.loc).abs()
    mean_distance = gap + p.scale * (-gap / p.scale).exp()  # from the centre of q
    return mean_distance / q.scale - 1 + (q.scale / p.scale).log()


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normal(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: event shapes {p.event_shape} and {q.event_shape} differ")
    own, other = p._unbroadcasted_scale_tril, q._unbroadcasted_scale_tril
    trace = (linalg.solve_triangular(other, own, upper=False) ** 2).sum((-2, -1))
    distance = mahalanobis(other, q.loc - p.loc)
    return half_log_det(other) - half_log_det(own) + 0.5 * (trace + distance - p.event_shape[0])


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


# Against these three, the mean of log q needs only the moments and the support of p.


def _to_normal(p: Distribution, q: Normal) -> Tensor:
    mean_square = (p.variance + (p.mean - q.loc) ** 2) / q.variance
    return q.entropy() - p.entropy() + 0.5 * (mean_square - 1)


def _to_exponential(p: Distribution, q: Exponential) -> Tensor:
    return _unless_beyond(p, q, q.rate * p.mean - q.rate.log() - p.entropy())


def _to_uniform(p: Distribution, q: Uniform) -> Tensor:
    return _unless_beyond(p, q, q.entropy() - p.entropy())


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


for _formula, _type_q, _types_p in (
    (_to_normal, Normal, (Beta, Exponential, Gamma, Laplace, Uniform)),
    (_to_exponential, Exponential, (Beta, Gamma, Normal, Uniform)),
    (_to_uniform, Uniform, (Beta, Exponential, Gamma, Normal, Uniform)),
    (_infinite, Beta, (Exponential, Gamma, Normal)),
    (_infinite, Gamma, (Normal,)),
    (_infinite, Bernoulli, (Poisson,)),
):
    for _type_p in _types_p:
        register_kl(_type_p, _type_q)(_formula)
