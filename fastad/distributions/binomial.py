"""The binomial distribution."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastad.core.read import everywhere
from fastad.core.tensor import Tensor, constant
from fastad.distributions import constraints, densities, draws
from fastad.distributions.densities import Chance
from fastad.distributions.trials import Trials
from fastad.distributions.utils import expanded, possible_probs, weighted_log
from fastad.ops.creation import arange

_REACH, _STEPS = 12, 8  # sums reach so many standard deviations, with so many steps in each


def mean_of_log(total: Tensor, chance: Chance, log: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """The mean of `log(count, log_prob)` over binomial counts, in float64.

    Wide distributions are so smooth that evenly spaced counts give the sum over all of them.
    """
    stride = ((total * chance.p * chance.q).sqrt() / _STEPS).ceil().clamp(min=1).detach()
    offsets = np.arange(-_REACH * _STEPS, _REACH * _STEPS + 1.0).reshape(-1, *[1] * stride.ndim)
    centre = (total * chance.p).round().detach()
    counts = centre + stride * constant(offsets)
    is_possible = (counts >= 0) & (counts <= total)
    counts = counts.where(is_possible, centre)
    log_prob = densities.binomial_of(counts, total, chance)
    terms = weighted_log(log_prob.exp(), log(counts, log_prob))
    return stride * terms.where(is_possible, 0).sum(0)


class Binomial(Trials):
    """The number of successes in `total_count` trials, each of probability `probs`.

    Unlike torch, it does not clamp `probs` that are merely near 0 or 1, and `entropy` allows
    `total_count` to differ over the batch.
    """

    arg_constraints = {"total_count": constraints.nonnegative_integer, **Trials.arg_constraints}  # noqa: RUF012
    has_enumerate_support = True
    total_count: Tensor

    def __init__(
        self,
        total_count: Any = 1,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        self._set_parameters(probs, logits, validate_args, total_count=total_count)

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> constraints.Constraint:
        """The integers from 0 to `total_count`."""
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().clamp(max=self.total_count)

    @property
    def variance(self) -> Tensor:
        chance = self._chance()
        return self.total_count * chance.p * chance.q

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, chance = self._extended_shape(sample_shape), self._chance(is_wide=True)
        parameters = (self.total_count.double(), chance.p, chance.q)
        counts = draws.binomial(*(expanded(each.detach(), shape) for each in parameters))
        return counts.to(self._given.dtype)

    def log_prob(self, value: Any) -> Tensor:
        count, total = self._checked(value), self.total_count
        if self._was_given("logits"):
            return densities.binomial_logits(count, total, self.logits)
        probs = possible_probs(self._given, count > 0, count < total)
        return densities.binomial(count, total, probs)

    def entropy(self) -> Tensor:
        total, chance = self.total_count.double(), self._chance(is_wide=True)
        return -mean_of_log(total, chance, lambda _, log_prob: log_prob).to(self._given.dtype)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        total, given = int(self.total_count.max()), self._given
        if not everywhere(self.total_count == total):
            raise self._missing("enumerate_support where total_count differs over the batch")
        return self._along_batch(arange(total + 1, dtype=given.dtype, device=given.device), expand)
