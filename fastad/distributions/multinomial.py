"""The multinomial distribution."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from fastad.core.tensor import Tensor
from fastad.distributions import constraints, densities, draws
from fastad.distributions.binomial import mean_of_log
from fastad.distributions.categorical import OverClasses
from fastad.distributions.utils import expanded, possible_probs, sum_of_others

_TRIALS_PER_CLASS = 32  # up to here, drawing each trial costs less than dividing their number


class Multinomial(OverClasses):
    """How often each class comes up in `total_count` draws from a `Categorical`.

    As in torch, `log_prob` takes the number of draws from its argument. Unlike torch, it does not
    clamp `probs` that are merely near 0.
    """

    def __init__(
        self,
        total_count: Any = 1,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, Integral):
            raise NotImplementedError("Multinomial: total_count must be one int for the batch")
        if total_count < 0:
            raise ValueError(f"Multinomial: total_count must not be negative, but is {total_count}")
        self.total_count: int = int(total_count)
        super().__init__(probs, logits, validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        """The vectors of counts that sum to at most `total_count`."""
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * sum_of_others(self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, probs = self._extended_shape(sample_shape), self.probs.detach()
        if self.total_count > _TRIALS_PER_CLASS * shape[-1]:
            counts = draws.multinomial(self.total_count, expanded(probs.double(), shape))
            return counts.to(probs.dtype)
        classes = self.base_dist.sample((self.total_count, *sample_shape)).movedim(0, -1)
        return probs.new_zeros(shape).scatter_add(-1, classes, probs.new_ones(classes.shape))

    def log_prob(self, value: Any) -> Tensor:
        counts = self._checked(value)
        if self.base_dist._was_given("logits"):
            return densities.multinomial_logits(counts, self.logits)
        probs = self.probs
        return densities.multinomial(counts, possible_probs(probs, counts > 0, probs < 0))

    def entropy(self) -> Tensor:
        # The counts are independent Poisson draws, given their sum, and each alone is binomial.
        probs = self.probs.double()
        probs = probs / probs.sum(-1, keepdim=True)
        total, others = probs.new_full((), self.total_count), sum_of_others(probs)
        chance = densities.Chance(probs, others, probs.log(), others.log())
        each = mean_of_log(total, chance, lambda count, _: densities.poisson(count, total * probs))
        return (densities.poisson(total, total) - each.sum(-1)).to(self.probs.dtype)
