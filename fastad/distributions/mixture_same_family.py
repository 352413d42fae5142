"""Mixtures of the distributions along the last axis of a batch."""

from collections.abc import Sequence
from typing import Any, Self

from fastad.core.apply import broadcast_shapes
from fastad.core.tensor import Tensor
from fastad.distributions import constraints
from fastad.distributions.categorical import Categorical
from fastad.distributions.distribution import Distribution


def _over(law: Any, batch_shape: tuple[int, ...]) -> Any:
    """A user's distribution need not have `expand`, unless it must grow."""
    return law if law.batch_shape == batch_shape else law.expand(batch_shape)


class MixtureSameFamily(Distribution):
    """A draw from the one on the last batch axis of the components that a `Categorical` picks.

    Unlike in torch, the two batches broadcast, and each member of the batch picks for itself.
    """

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        name, mixture, parts = "MixtureSameFamily", mixture_distribution, component_distribution
        if not isinstance(mixture, Categorical) or not isinstance(parts, Distribution):
            raise ValueError(
                f"{name}: expected a Categorical and a Distribution, but got "
                f"{type(mixture).__name__} and {type(parts).__name__}"
            )
        pairs = zip(mixture.batch_shape[::-1], parts.batch_shape[-2::-1], strict=False)
        if mixture.param_shape[-1:] != parts.batch_shape[-1:] or any(
            1 not in pair and pair[0] != pair[1] for pair in pairs
        ):
            raise ValueError(
                f"{name}: weights of shape {tuple(mixture.param_shape)} do not suit components "
                f"with the batch shape {tuple(parts.batch_shape)}"
            )
        self.mixture_distribution, self.component_distribution = mixture, parts
        batch_shape = broadcast_shapes(name, mixture.batch_shape, parts.batch_shape[:-1])
        super().__init__(batch_shape, parts.event_shape, validate_args)

    def _broadcast(self, batch_shape: Sequence[int]) -> tuple[Categorical, Distribution]:
        mixture, parts = self.mixture_distribution, self.component_distribution
        shape = (*batch_shape, parts.batch_shape[-1])
        return _over(mixture, shape[:-1]), _over(parts, shape)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        new = super().expand(batch_shape, _instance)
        new.mixture_distribution, new.component_distribution = self._broadcast(batch_shape)
        return new

    @constraints.dependent_property
    def support(self) -> constraints.Constraint | None:
        """The values that every component allows."""
        each = self.component_distribution.support
        return None if each is None else constraints.MixtureSameFamilyConstraint(each)

    @property
    def _axis(self) -> int:
        return -1 - len(self.event_shape)

    def _over_events(self, tensor: Tensor) -> Tensor:
        return tensor.reshape(*tensor.shape, *(1 for _ in self.event_shape))

    def _averaged(self, each: Tensor) -> Tensor:
        return (self._over_events(self.mixture_distribution.probs) * each).sum(self._axis)

    @property
    def mean(self) -> Tensor:
        return self._averaged(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        parts = self.component_distribution
        return self._averaged(parts.variance + (parts.mean - self.mean.unsqueeze(self._axis)) ** 2)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        mixture, parts = self._broadcast(self.batch_shape)
        picks = self._over_events(mixture.sample(sample_shape).unsqueeze(-1))
        return parts.sample(sample_shape).take_along_dim(picks, self._axis).squeeze(self._axis)

    def log_prob(self, value: Any) -> Tensor:
        each = self.component_distribution.log_prob(self._checked(value).unsqueeze(self._axis))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Any) -> Tensor:
        return self._averaged(self.component_distribution.cdf(self._checked(value).unsqueeze(-1)))

    def __repr__(self) -> str:
        parts = f"\n  {self.mixture_distribution},\n  {self.component_distribution}"
        return f"{type(self).__name__}({parts})"
