"""`scipy.stats`, with distributions whose densities and distribution functions take tensors."""

from fastad.common.aliases import otherwise_theirs
from fastad.scipy.stats._continuous import (
    beta,
    cauchy,
    chi2,
    expon,
    gamma,
    invgamma,
    laplace,
    logistic,
    lognorm,
    norm,
    t,
    uniform,
    weibull_min,
)
from fastad.scipy.stats._discrete import bernoulli, binom, nbinom, poisson
from fastad.scipy.stats._truncated import truncnorm
from fastad.scipy.stats._vectors import dirichlet, multinomial, multivariate_normal

__all__ = [
    "bernoulli", "beta", "binom", "cauchy", "chi2", "dirichlet", "expon", "gamma", "invgamma",
    "laplace", "logistic", "lognorm", "multinomial", "multivariate_normal", "nbinom", "norm",
    "poisson", "t", "truncnorm", "uniform", "weibull_min",
]  # fmt: skip

otherwise_theirs(__name__)
