"""The distribution of a function of another distribution's draws."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fastad.autograd.modes import no_grad
from fastad.core.tensor import Tensor, to_tensor
from fastad.distributions import constraints
from fastad.distributions.distribution import Distribution
from fastad.distributions.independent import Independent
from fastad.distributions.transforms import ComposeTransform, SigmoidTransform, Transform
from fastad.distributions.utils import sum_last


def _steps(transforms: Sequence[Transform]) -> Iterator[Transform]:
    for each in transforms:
        yield from _steps(each.parts) if type(each) is ComposeTransform else [each]


class TransformedDistribution(Distribution):
    """The distribution of draws from `base_distribution`, passed through `transforms` in order."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | list[Any],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = parts = [transforms] if isinstance(transforms, Transform) else transforms
        if not isinstance(parts, list) or not all(isinstance(each, Transform) for each in parts):
            raise ValueError(f"transforms must be a Transform or a list of them, not {transforms}")
        whole, base = ComposeTransform(parts), base_distribution
        base_shape, base_ndim = base.batch_shape + base.event_shape, len(base.event_shape)
        needed_ndim = whole.domain.event_dim
        if len(base_shape) < needed_ndim:
            raise ValueError(
                f"base_distribution needs at least {needed_ndim} axes, but has shape {base_shape}"
            )
        shape = whole.forward_shape(base_shape)
        if (wanted := whole.inverse_shape(shape)) != base_shape:
            base = base.expand(wanted[: len(wanted) - base_ndim])
        extra = needed_ndim - base_ndim
        self.base_dist = Independent(base, extra) if extra > 0 else base
        batch_ndim = len(shape) - whole.codomain.event_dim - max(-extra, 0)
        super().__init__(shape[:batch_ndim], shape[batch_ndim:], validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint | None:
        """The codomain of the last transform, over whole events."""
        last = self.transforms[-1].codomain if self.transforms else self.base_dist.support
        return constraints.with_event_dim(last, len(self.event_shape))

    @property
    def has_rsample(self) -> bool:
        """Whether the base distribution has `rsample`."""
        return self.base_dist.has_rsample

    def _forward(self, value: Tensor) -> Tensor:
        for transform in self.transforms:
            value = transform(value)
        return value

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with no_grad():
            return self._forward(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._forward(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Any) -> Tensor:
        y, event_dim, log_dets = self._checked(value), len(self.event_shape), []
        for transform in reversed(self.transforms):
            x, extra_dims = transform.inv(y), event_dim - transform.codomain.event_dim
            log_dets.append(sum_last(transform.log_abs_det_jacobian(x, y), extra_dims))
            y, event_dim = x, extra_dims + transform.domain.event_dim
        log_prob = sum_last(self.base_dist.log_prob(y), event_dim - len(self.base_dist.event_shape))
        return functools.reduce(operator.sub, log_dets, log_prob)

    def _oriented(
        self, same: Callable[[Any], Tensor], opposite: Callable[[Any], Tensor], value: Any
    ) -> Tensor:
        """A decreasing transform swaps the two tails."""
        sign = math.prod(transform.sign for transform in self.transforms)
        if isinstance(sign, Tensor):
            return same(value).where(sign > 0, opposite(value))
        return same(value) if sign > 0 else opposite(value)

    def _backward(self, value: Any) -> Tensor:
        for step in reversed([*_steps(self.transforms)]):
            given, value = to_tensor("cdf", value), step.inv(value)
            if isinstance(step, SigmoidTransform):  # which clamps, and would leave mass beyond
                value = value.masked_fill(given <= 0, -math.inf).masked_fill(given >= 1, math.inf)
        return value

    def cdf(self, value: Any) -> Tensor:
        return self._oriented(self.base_dist.cdf, self.base_dist._sf, self._backward(value))

    def _sf(self, value: Any) -> Tensor:
        return self._oriented(self.base_dist._sf, self.base_dist.cdf, self._backward(value))

    def icdf(self, value: Any) -> Tensor:
        return self._forward(self._oriented(self.base_dist.icdf, self.base_dist._isf, value))

    def _isf(self, value: Any) -> Tensor:
        return self._forward(self._oriented(self.base_dist._isf, self.base_dist.icdf, value))
