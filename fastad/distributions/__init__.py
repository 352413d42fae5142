"""Probability distributions, as in `torch.distributions`."""

from fastad.common.lazy import answer_other_names
from fastad.common.pickles import publish
from fastad.distributions import constraint_registry, constraints, kl, transforms, utils
from fastad.distributions.bernoulli import Bernoulli
from fastad.distributions.beta import Beta
from fastad.distributions.binomial import Binomial
from fastad.distributions.categorical import Categorical
from fastad.distributions.cauchy import Cauchy
from fastad.distributions.chi2 import Chi2
from fastad.distributions.constraint_registry import biject_to, transform_to
from fastad.distributions.dirichlet import Dirichlet
from fastad.distributions.distribution import Distribution
from fastad.distributions.exponential import Exponential
from fastad.distributions.gamma import Gamma
from fastad.distributions.geometric import Geometric
from fastad.distributions.gumbel import Gumbel
from fastad.distributions.half_cauchy import HalfCauchy
from fastad.distributions.half_normal import HalfNormal
from fastad.distributions.independent import Independent
from fastad.distributions.inverse_gamma import InverseGamma
from fastad.distributions.kl import kl_divergence, register_kl
from fastad.distributions.laplace import Laplace
from fastad.distributions.lkj_cholesky import LKJCholesky
from fastad.distributions.log_normal import LogNormal
from fastad.distributions.lowrank_multivariate_normal import LowRankMultivariateNormal
from fastad.distributions.mixture_same_family import MixtureSameFamily
from fastad.distributions.multinomial import Multinomial
from fastad.distributions.multivariate_normal import MultivariateNormal
from fastad.distributions.negative_binomial import NegativeBinomial
from fastad.distributions.normal import Normal
from fastad.distributions.one_hot_categorical import (
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
)
from fastad.distributions.pareto import Pareto
from fastad.distributions.poisson import Poisson
from fastad.distributions.relaxed_bernoulli import RelaxedBernoulli
from fastad.distributions.relaxed_categorical import RelaxedOneHotCategorical
from fastad.distributions.studentT import StudentT
from fastad.distributions.transformed_distribution import TransformedDistribution
from fastad.distributions.transforms import *  # noqa: F403
from fastad.distributions.uniform import Uniform
from fastad.distributions.von_mises import VonMises
from fastad.distributions.weibull import Weibull
from fastad.distributions.wishart import Wishart

__all__ = [
    "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy", "Chi2", "Dirichlet", "Distribution",
    "Exponential", "Gamma", "Geometric", "Gumbel", "HalfCauchy", "HalfNormal", "Independent",
    "InverseGamma", "LKJCholesky", "Laplace", "LogNormal", "LowRankMultivariateNormal",
    "MixtureSameFamily", "Multinomial", "MultivariateNormal", "NegativeBinomial", "Normal",
    "OneHotCategorical", "OneHotCategoricalStraightThrough", "Pareto", "Poisson",
    "RelaxedBernoulli", "RelaxedOneHotCategorical", "StudentT", "TransformedDistribution",
    "Uniform", "VonMises", "Weibull", "Wishart", "biject_to", "constraint_registry", "constraints",
    "kl", "kl_divergence", "register_kl", "transform_to", "transforms", "utils",
]  # fmt: skip
__all__ += transforms.__all__
answer_other_names(__name__)
publish(__name__)
