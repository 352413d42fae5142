"""The standard forms of the discrete distributions."""

from fastad.core.tensor import Tensor
from fastad.distributions import densities
from fastad.graph.primitives import basic as p
from fastad.ops.incomplete import Tail, beta_tail, gamma_tail, log_rising
from fastad.ops.stirling import patched
from fastad.scipy.stats._standard import Discrete, distribution


def _of_trials(usual: Tensor, ones: Tensor, zeros: Tensor, chance: Tensor, last: int) -> Tensor:
    """The probability of these counts, in any order but that the `last` trials are ones.

    At a chance of 0 or 1, its logarithm has lost the derivatives. Those of the powers are right.
    """

    def plain() -> Tensor:
        orders = log_rising(ones - last + 1, zeros) - p.lgamma(zeros + 1)
        return p.exp(p.minimum(orders, 700.0)) * chance**ones * (1 - chance) ** zeros

    return patched(usual, p.eq(chance, 0) | p.eq(chance, 1), plain)


class Poisson(Discrete):
    def conditions(self) -> list[Tensor]:
        return [self.shapes[0] >= 0]

    def log_density(self, z: Tensor) -> Tensor:
        return densities.poisson(z, *self.shapes)

    def density(self, z: Tensor) -> Tensor:
        (rate,) = self.shapes
        return patched(
            super().density(z), p.eq(rate, 0), lambda: rate**z * p.exp(-rate - p.lgamma(z + 1))
        )

    def tail(self, z: Tensor) -> Tail:
        return gamma_tail(z + 1, *self.shapes).mirrored()


class Bernoulli(Discrete):
    high = 1

    def conditions(self) -> list[Tensor]:
        return [self.shapes[0] >= 0, self.shapes[0] <= 1]

    def log_density(self, z: Tensor) -> Tensor:
        return densities.bernoulli(z, *self.shapes)

    def density(self, z: Tensor) -> Tensor:
        return p.where(z > 0, self.shapes[0], 1 - self.shapes[0])

    def side(self, z: Tensor, is_lower: bool) -> Tensor:
        return 1 - self.shapes[0] if is_lower else self.shapes[0]

    def log_side(self, z: Tensor, is_lower: bool) -> Tensor:
        return p.log1p(-self.shapes[0]) if is_lower else p.log(self.shapes[0])

    def quantile(self, mass: Tensor, is_lower: bool) -> Tensor:
        return (mass > 1 - self.shapes[0] if is_lower else mass < self.shapes[0]).double()


class Binomial(Discrete):
    def __init__(self, n: Tensor, chance: Tensor) -> None:
        self.high, self.chance = n.detach(), chance

    def conditions(self) -> list[Tensor]:
        n, chance = self.high, self.chance
        return [n >= 0, p.eq(n, p.floor(n)), chance >= 0, chance <= 1]

    def log_density(self, z: Tensor) -> Tensor:
        return densities.binomial(z, self.high, self.chance)

    def density(self, z: Tensor) -> Tensor:
        return _of_trials(super().density(z), z, self.high - z, self.chance, last=0)

    def tail(self, z: Tensor) -> Tail:
        return beta_tail(z + 1, self.high - z, self.chance).mirrored()


class NegativeBinomial(Discrete):
    def conditions(self) -> list[Tensor]:
        n, chance = self.shapes
        return [n > 0, chance > 0, chance <= 1]

    def log_density(self, z: Tensor) -> Tensor:
        return densities.negative_binomial_stopping(z, *self.shapes)

    def density(self, z: Tensor) -> Tensor:
        n, chance = self.shapes
        return _of_trials(super().density(z), n, z, chance, last=1)

    def tail(self, z: Tensor) -> Tail:
        n, chance = self.shapes
        return beta_tail(n, z + 1, chance)


bernoulli = distribution("bernoulli", Bernoulli)
binom = distribution("binom", Binomial)
nbinom = distribution("nbinom", NegativeBinomial)
poisson = distribution("poisson", Poisson)
