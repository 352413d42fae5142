"""The standard forms of the continuous distributions."""

import math

from fastad.core.tensor import Tensor
from fastad.distributions import densities
from fastad.graph.primitives import basic as p
from fastad.ops import special
from fastad.ops.incomplete import Tail, beta_tail, gamma_tail
from fastad.scipy.stats._standard import Standard, distribution


class _Symmetric(Standard):
    def beyond(self, size: Tensor) -> tuple[Tensor, Tensor]:
        """The mass above a point that is not negative, and its logarithm."""
        raise NotImplementedError

    def tail(self, z: Tensor) -> Tail:
        is_lower = z < 0
        return Tail(*self.beyond(p.where(is_lower, -z, z)), is_lower)  # `abs` is flat at zero

    def below(self, mass: Tensor) -> Tensor:
        """The point with this mass below it."""
        return super().quantile(mass, True)

    def quantile(self, mass: Tensor, is_lower: bool) -> Tensor:
        return self.below(mass) if is_lower else -self.below(mass)


class Normal(_Symmetric):
    def log_density(self, z: Tensor) -> Tensor:
        return densities.normal(z)

    def side(self, z: Tensor, is_lower: bool) -> Tensor:
        return special.ndtr(z if is_lower else -z)

    def log_side(self, z: Tensor, is_lower: bool) -> Tensor:
        return special.log_ndtr(z if is_lower else -z)

    def below(self, mass: Tensor) -> Tensor:
        return p.ndtri(mass)


class StudentT(_Symmetric):
    def log_density(self, z: Tensor) -> Tensor:
        return densities.student_t(z, *self.shapes)

    def beyond(self, size: Tensor) -> tuple[Tensor, Tensor]:
        df = p.minimum(self.shapes[0], 1e60)  # which is as good as infinite
        # Before the square overflows, the tail has become a plain power.
        bound = p.sqrt(df.detach()) * 1e50
        is_far = size > bound
        log_decay = p.where(is_far, -df * p.log(size / bound), 0)
        square = p.where(is_far, bound, size) ** 2
        ratio = square / df
        share = 1 / (1 + ratio)
        rest = p.where(ratio < 1, ratio * share, 1 - share)
        both = beta_tail(df / 2, df.new_full((), 0.5), share, rest)
        # That is a function of the square, whose derivatives fail near zero. Here is its series.
        series = 1 - (square + 5 * ratio) * (5 / 42)
        series = 1 - (square + ratio) / 6 * (1 - (square + 3 * ratio) * (3 / 20) * series)
        central = 0.5 - p.exp(densities.student_t_peak(df)) * size * series
        is_central = square + ratio < 1e-4
        return (
            p.where(is_central, central, both.side(True) * p.exp(log_decay) / 2),
            p.where(is_central, p.log(central), both.log_side(True) + log_decay - math.log(2)),
        )


class Laplace(_Symmetric):
    def log_density(self, z: Tensor) -> Tensor:
        return densities.laplace(z)

    def beyond(self, size: Tensor) -> tuple[Tensor, Tensor]:
        return p.exp(-size) / 2, -size - math.log(2)

    def below(self, mass: Tensor) -> Tensor:
        return p.where(mass < 0.5, p.log(2 * mass), -p.log(2 * (1 - mass)))


class Logistic(_Symmetric):
    def log_density(self, z: Tensor) -> Tensor:
        return densities.logistic(z)

    def beyond(self, size: Tensor) -> tuple[Tensor, Tensor]:
        return p.sigmoid(-size), -size - p.softplus(-size)

    def below(self, mass: Tensor) -> Tensor:
        return p.logit(mass)


class Cauchy(_Symmetric):
    def log_density(self, z: Tensor) -> Tensor:
        return densities.cauchy(z)

    def beyond(self, size: Tensor) -> tuple[Tensor, Tensor]:
        mass = p.atan2(1.0, size) / math.pi
        return mass, p.log(mass)

    def below(self, mass: Tensor) -> Tensor:
        centred = mass - 0.5
        outer = -1 / p.tan(math.pi * p.where(centred < 0, mass, mass - 1))
        return p.where(p.absolute(centred) < 0.25, p.tan(math.pi * centred), outer)


class Gamma(Standard):
    low = 0

    def log_density(self, z: Tensor) -> Tensor:
        return densities.gamma(z, *self.shapes, 1.0)

    def tail(self, z: Tensor) -> Tail:
        return gamma_tail(self.shapes[0], z)


class InverseGamma(Standard):
    low, is_open = 0, True

    def log_density(self, z: Tensor) -> Tensor:
        return densities.inverse_gamma(z, *self.shapes, 1.0)

    def tail(self, z: Tensor) -> Tail:
        return gamma_tail(self.shapes[0], 1 / z).mirrored()


class ChiSquared(Standard):
    low = 0

    def log_density(self, z: Tensor) -> Tensor:
        return densities.chi2(z, *self.shapes)

    def tail(self, z: Tensor) -> Tail:
        return gamma_tail(self.shapes[0] / 2, z / 2)


class Beta(Standard):
    low, high = 0, 1

    def log_density(self, z: Tensor) -> Tensor:
        return densities.beta(z, *self.shapes)

    def tail(self, z: Tensor) -> Tail:
        a, b = self.shapes
        return beta_tail(a, b, z)


class Exponential(Standard):
    low = 0

    def log_density(self, z: Tensor) -> Tensor:
        return -z

    def tail(self, z: Tensor) -> Tail:
        return Tail(p.exp(-z), -z, z.new_zeros((), dtype="bool"))

    def quantile(self, mass: Tensor, is_lower: bool) -> Tensor:
        return -(p.log1p(-mass) if is_lower else p.log(mass))


class Weibull(Exponential):
    def log_density(self, z: Tensor) -> Tensor:
        return densities.weibull(z, *self.shapes)

    def tail(self, z: Tensor) -> Tail:
        hazard = z ** self.shapes[0]
        is_tiny = hazard < 1e-30  # it may even have underflowed
        lower = Tail(hazard, self.shapes[0] * p.log(z), is_tiny)
        return super().tail(hazard).replaced(is_tiny, lower)

    def quantile(self, mass: Tensor, is_lower: bool) -> Tensor:
        return super().quantile(mass, is_lower) ** (1 / self.shapes[0])


class LogNormal(Normal):
    low, is_open = 0, True

    def log_density(self, z: Tensor) -> Tensor:
        return densities.log_normal(z, 0.0, *self.shapes)

    def side(self, z: Tensor, is_lower: bool) -> Tensor:
        return super().side(p.log(z) / self.shapes[0], is_lower)

    def log_side(self, z: Tensor, is_lower: bool) -> Tensor:
        return super().log_side(p.log(z) / self.shapes[0], is_lower)

    def quantile(self, mass: Tensor, is_lower: bool) -> Tensor:
        return p.exp(self.shapes[0] * super().quantile(mass, is_lower))


class Uniform(Standard):
    low, high = 0, 1

    def log_density(self, z: Tensor) -> Tensor:
        return p.zero_wins(0.0, z)  # which, unlike a constant, gives `loc` its gradient of zero

    def tail(self, z: Tensor) -> Tail:
        is_lower = z < 0.5
        mass = p.where(is_lower, z, 1 - z)
        return Tail(mass, p.log(mass), is_lower)

    def quantile(self, mass: Tensor, is_lower: bool) -> Tensor:
        return mass if is_lower else 1 - mass


beta = distribution("beta", Beta)
cauchy = distribution("cauchy", Cauchy)
chi2 = distribution("chi2", ChiSquared)
expon = distribution("expon", Exponential)
gamma = distribution("gamma", Gamma)
invgamma = distribution("invgamma", InverseGamma)
laplace = distribution("laplace", Laplace)
logistic = distribution("logistic", Logistic)
lognorm = distribution("lognorm", LogNormal)
norm = distribution("norm", Normal)
t = distribution("t", StudentT)
uniform = distribution("uniform", Uniform)
weibull_min = distribution("weibull_min", Weibull)
