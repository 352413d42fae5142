"""The Bernoulli distribution."""

import math
from collections.abc import Sequence
from typing import Any

from fastad.common.size import Size
from fastad.core.tensor import Tensor
from fastad.distributions import constraints
from fastad.distributions.distribution import Distribution
from fastad.distributions.utils import (
    derived,
    expanded,
    probs_or_logits,
    probs_to_logits,
    weighted_log,
)
from fastad.nn.functional import logsigmoid


class Bernoulli(Distribution):
    """A draw of 1 with the probability `probs`, or the log-odds `logits`, and otherwise of 0.

    With infinite `logits`, `log_prob` is 0 or `-inf` where torch gives NaN.
    """

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}  # noqa: RUF012
    support = constraints.boolean
    has_enumerate_support = True
    probs = derived(lambda self: self.logits.sigmoid(), "The probability of a 1.")
    logits = derived(lambda self: probs_to_logits(self.probs, True), "The log-odds of a 1.")

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        name, given = probs_or_logits("Bernoulli", probs, logits)
        setattr(self, name, given)
        super().__init__(given.shape, validate_args=validate_args)

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and `logits`."""
        return self.batch_shape

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        probs = self.probs
        return (probs > 0.5).to(probs.dtype).masked_fill(probs == 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        probs = self.probs
        return probs * (1 - probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return expanded(self.probs.detach(), self._extended_shape(sample_shape)).bernoulli()

    def _mean_log_prob(self, chance: Tensor) -> Tensor:
        """Of an outcome that is 1 with this chance."""
        logits = self.logits
        chance = chance if chance.is_floating_point() else chance.to(logits.dtype)
        return weighted_log(chance, logsigmoid(logits)) + weighted_log(
            1 - chance, logsigmoid(-logits)
        )

    def log_prob(self, value: Any) -> Tensor:
        return self._mean_log_prob(self._checked(value))

    def entropy(self) -> Tensor:
        return -self._mean_log_prob(self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._along_batch(self.probs.new_tensor([0, 1]), expand)
