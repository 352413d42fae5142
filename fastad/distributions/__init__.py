"""Probability distributions, as in `torch.distributions`."""

from fastad.common.lazy import answer_other_names
from fastad.common.pickles import publish
from fastad.distributions import constraints, kl, transforms, utils
from fastad.distributions.bernoulli import Bernoulli
from fastad.distributions.beta import Beta
from fastad.distributions.categorical import Categorical
from fastad.distributions.cauchy import Cauchy
from fastad.distributions.dirichlet import Dirichlet
from fastad.distributions.distribution import Distribution
from fastad.distributions.exponential import Exponential
from fastad.distributions.gamma import Gamma
from fastad.distributions.half_cauchy import HalfCauchy
from fastad.distributions.half_normal import HalfNormal
from fastad.distributions.independent import Independent
from fastad.distributions.kl import kl_divergence, register_kl
from fastad.distributions.laplace import Laplace
from fastad.distributions.log_normal import LogNormal
from fastad.distributions.multivariate_normal import MultivariateNormal
from fastad.distributions.normal import Normal
from fastad.distributions.one_hot_categorical import (
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
)
from fastad.distributions.poisson import Poisson
from fastad.distributions.studentT import StudentT
from fastad.distributions.transformed_distribution import TransformedDistribution
from fastad.distributions.transforms import (
    AbsTransform,
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    SigmoidTransform,
    TanhTransform,
    Transform,
    identity_transform,
)
from fastad.distributions.uniform import Uniform

__all__ = [
    "AbsTransform", "AffineTransform", "Bernoulli", "Beta", "Categorical", "Cauchy",
    "ComposeTransform", "Dirichlet", "Distribution", "ExpTransform", "Exponential", "Gamma",
    "HalfCauchy", "HalfNormal", "Independent", "Laplace", "LogNormal", "MultivariateNormal",
    "Normal", "OneHotCategorical", "OneHotCategoricalStraightThrough", "Poisson",
    "SigmoidTransform", "StudentT", "TanhTransform", "Transform", "TransformedDistribution",
    "Uniform", "constraints", "identity_transform", "kl", "kl_divergence", "register_kl",
    "transforms", "utils",
]  # fmt: skip
answer_other_names(__name__)
publish(__name__)
