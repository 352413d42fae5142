"""A continuous stand-in for the Bernoulli distribution (Maddison, Mnih and Teh, 2017)."""

from collections.abc import Sequence
from typing import Any

from fastad.core.tensor import Tensor
from fastad.distributions import constraints, densities
from fastad.distributions.transformed_distribution import TransformedDistribution
from fastad.distributions.transforms import SigmoidTransform
from fastad.distributions.trials import Trials
from fastad.distributions.utils import broadcast_all, derived
from fastad.ops.random import open_uniform


class LogitRelaxedBernoulli(Trials):
    """The logit of a draw from `RelaxedBernoulli`, which never saturates."""

    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        temperature: Any,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.temperature, _ = broadcast_all(temperature, self._given.new_zeros(()))
        self._require_positive("temperature", self.temperature)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        logits, noise = self.logits, open_uniform(self._extended_shape(sample_shape)).logit()
        return (logits + noise.to(logits.dtype)) / self.temperature

    def log_prob(self, value: Any) -> Tensor:
        z = self._checked(value) * self.temperature - self.logits
        return densities.logistic(z) + self.temperature.log()


class RelaxedBernoulli(TransformedDistribution):
    """Differentiable draws between 0 and 1, which are `Bernoulli`'s as `temperature` nears 0."""

    arg_constraints = Trials.arg_constraints
    support = constraints.unit_interval
    base_dist: LogitRelaxedBernoulli
    probs = derived(lambda self: self.base_dist.probs, "The probability of a draw above one half.")
    logits = derived(lambda self: self.base_dist.logits, "The log-odds of a draw above one half.")

    def __init__(
        self,
        temperature: Any,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        base = LogitRelaxedBernoulli(temperature, probs, logits, validate_args)
        super().__init__(base, SigmoidTransform(), validate_args)

    @property
    def temperature(self) -> Tensor:
        """The lower it is, the nearer the draws are to the corners."""
        return self.base_dist.temperature
