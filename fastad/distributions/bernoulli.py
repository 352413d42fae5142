"""The Bernoulli distribution."""

import math
from collections.abc import Sequence
from typing import Any

from fastad.core.tensor import Tensor
from fastad.distributions import constraints, densities, utils
from fastad.distributions.trials import Trials
from fastad.distributions.utils import weighted_log


class Bernoulli(Trials):
    """A draw of 1 with the probability `probs`, or the log-odds `logits`, and otherwise of 0.

    With infinite `logits`, `log_prob` is 0 or `-inf` where torch gives NaN.
    """

    support = constraints.boolean
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        given, even = self._given, 0 if self._was_given("logits") else 0.5
        return (given > even).to(given.dtype).masked_fill(given == even, math.nan)

    @property
    def variance(self) -> Tensor:
        chance = self._chance()
        return chance.p * chance.q

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return utils.expanded(self.probs.detach(), self._extended_shape(sample_shape)).bernoulli()

    def log_prob(self, value: Any) -> Tensor:
        value, logits = self._checked(value), self.logits
        outcome = value if value.is_floating_point() else value.to(logits.dtype)
        return densities.bernoulli_logits(outcome, logits)

    def entropy(self) -> Tensor:
        chance, (log_p, log_q) = self._chance(), densities.log_chances(self.logits)
        return -(weighted_log(chance.p, log_p) + weighted_log(chance.q, log_q))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._along_batch(self.probs.new_tensor([0, 1]), expand)
