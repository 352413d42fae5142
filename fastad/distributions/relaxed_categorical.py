"""A continuous stand-in for one-hot draws: the Gumbel softmax, or concrete, distribution."""

import math
from collections.abc import Sequence
from typing import Any

from fastad.core.tensor import Tensor
from fastad.distributions import constraints
from fastad.distributions.categorical import Categorical, OverClasses
from fastad.distributions.transformed_distribution import TransformedDistribution
from fastad.distributions.transforms import ExpTransform
from fastad.distributions.utils import broadcast_all, derived
from fastad.ops.environment import finfo
from fastad.ops.random import open_uniform


class ExpRelaxedCategorical(OverClasses):
    """The logarithm of a draw from `RelaxedOneHotCategorical`, which never underflows."""

    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        temperature: Any,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.temperature, _ = broadcast_all(temperature, self.logits.new_zeros(()))
        self._require_positive("temperature", self.temperature)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        logits, noise = self.logits, (-open_uniform(self._extended_shape(sample_shape)).log()).log()
        return ((logits - noise.to(logits.dtype)) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Any) -> Tensor:
        size = self.event_shape[0]
        scores = (self.logits - self.temperature * self._checked(value)).log_softmax(-1)
        scales = (size - 1) / size * self.temperature.log()
        log_prob = (scores + scales).sum(-1) + math.lgamma(size)
        # As in torch, a temperature of the shape (1,) gives even one event that axis.
        return log_prob if log_prob.ndim else log_prob.reshape((1,) * self.temperature.ndim)


class RelaxedOneHotCategorical(TransformedDistribution):
    """Differentiable draws of shares, which are `OneHotCategorical`'s as `temperature` nears 0.

    Unlike in torch, no share rounds to 0, where `log_prob` would be NaN.
    """

    arg_constraints = Categorical.arg_constraints
    support = constraints.simplex
    base_dist: ExpRelaxedCategorical
    probs = derived(lambda self: self.base_dist.probs, "Each share's chance to be the largest.")
    logits = derived(lambda self: self.base_dist.logits, "The logarithms of `probs`.")

    def __init__(
        self,
        temperature: Any,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        base = ExpRelaxedCategorical(temperature, probs, logits, validate_args)
        super().__init__(base, ExpTransform(), validate_args)

    def _forward(self, value: Tensor) -> Tensor:
        return value.exp().clamp(min=finfo(value.dtype).tiny)

    @property
    def temperature(self) -> Tensor:
        """The lower it is, the nearer the draws are to the corners."""
        return self.base_dist.temperature
