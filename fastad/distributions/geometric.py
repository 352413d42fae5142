"""The geometric distribution."""

from collections.abc import Sequence
from typing import Any

from fastad.core.tensor import Tensor
from fastad.distributions import constraints
from fastad.distributions.trials import Trials
from fastad.distributions.utils import weighted_log
from fastad.ops.creation import zeros_like
from fastad.ops.random import open_uniform


class Geometric(Trials):
    """The number of failures before the first success, which has the probability `probs`."""

    support = constraints.nonnegative_integer

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(probs, logits, validate_args)
        if probs is not None:
            self._require_positive("probs", self.probs)

    @property
    def mean(self) -> Tensor:
        return (-self.logits).exp() if self._was_given("logits") else (1 - self.probs) / self.probs

    @property
    def mode(self) -> Tensor:
        return zeros_like(self._given)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 + self.mean)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        logs = open_uniform(self._extended_shape(sample_shape)).log()
        return (logs / self._chance(is_wide=True).log_q.detach()).floor().to(self._given.dtype)

    def log_prob(self, value: Any) -> Tensor:
        chance = self._chance()
        return weighted_log(self._checked(value), chance.log_q) + chance.log_p

    def entropy(self) -> Tensor:
        p, q, log_p, log_q = self._chance(is_wide=True)
        is_tiny = log_p < -100  # where the quotient is -1, and its terms may underflow
        of_failures = (weighted_log(q, log_q) / p.masked_fill(is_tiny, 1)).masked_fill(is_tiny, -1)
        return (-log_p - of_failures).to(self._given.dtype)
