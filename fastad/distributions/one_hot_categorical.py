"""The categorical distribution, with each outcome as a row of zeros and a one."""

from collections.abc import Sequence
from typing import Any

from fastad.core.tensor import Tensor
from fastad.distributions import constraints
from fastad.distributions.categorical import OverClasses
from fastad.distributions.utils import sum_of_others
from fastad.nn.functional import one_hot


class OneHotCategorical(OverClasses):
    """A `Categorical` whose draw is a vector of zeros, with a 1 at the class that was drawn."""

    support = constraints.one_hot
    has_enumerate_support = True

    def _encoded(self, positions: Tensor) -> Tensor:
        return one_hot(positions, self.event_shape[0]).to(self.probs.dtype)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._encoded(self.base_dist.mode)

    @property
    def variance(self) -> Tensor:
        probs = self.probs
        return probs * sum_of_others(probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._encoded(self.base_dist.sample(sample_shape))

    def log_prob(self, value: Any) -> Tensor:
        return self.base_dist.log_prob(self._checked(value).argmax(-1))

    def entropy(self) -> Tensor:
        return self.base_dist.entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._encoded(self.base_dist.enumerate_support(expand))


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """A `OneHotCategorical` whose `rsample` passes its gradient straight on to `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        probs = self.probs
        return self.sample(sample_shape) + (probs - probs.detach())
