"""The categorical distribution, over the positions on the last axis."""

import math
from collections.abc import Sequence
from typing import Any

from fastad.common.size import Size
from fastad.core.apply import broadcast_shapes, in_order
from fastad.core.recipes import with_recipes
from fastad.core.tensor import Tensor
from fastad.distributions import constraints, densities, utils
from fastad.distributions.distribution import Distribution
from fastad.distributions.utils import derived, probs_to_logits, weighted_log
from fastad.ops.creation import arange
from fastad.ops.environment import result_type


@with_recipes
def _normalised(logits: Tensor) -> Tensor:
    return logits.to(result_type(logits, 1.0)).log_softmax(-1)


@with_recipes
def _draws(probs: Tensor, count: int, shape: Size) -> Tensor:
    rows = probs.reshape(-1, probs.shape[-1])
    return rows.multinomial(max(count, 1), replacement=True).T[:count].reshape(shape)


@with_recipes
def _at_classes(logits: Tensor, value: Tensor) -> Tensor:
    shape = broadcast_shapes("log_prob", value.shape, logits.shape[:-1])
    table = utils.expanded(logits, (*shape, logits.shape[-1]))
    return table.gather(-1, utils.expanded(value.long(), shape).unsqueeze(-1)).squeeze(-1)


@with_recipes
def _entropy(probs: Tensor, logits: Tensor, sharpens: bool) -> Tensor:
    return -weighted_log(probs, densities.sharpened(logits) if sharpens else logits).sum(-1)


class Categorical(Distribution):
    """A draw of a position on the last axis of `probs` or `logits`, which it normalises."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}  # noqa: RUF012
    has_enumerate_support = True
    probs = derived(lambda self: self.logits.softmax(-1), "Each class's probability.")
    logits = derived(lambda self: probs_to_logits(self.probs), "The logarithms of `probs`.")

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        name, given = utils.probs_or_logits("Categorical", probs, logits)
        (given,) = utils.broadcast_all(given)
        if not given.ndim:
            raise ValueError(f"Categorical: {name} must be at least one-dimensional")
        if name == "probs":
            given = in_order(given)  # whose sum is accurate enough for the check of the simplex
            self.probs = given / given.sum(-1, keepdim=True)
        else:
            self.logits = _normalised(given)
        self._num_events = given.shape[-1]
        super().__init__(given.shape[:-1], validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> constraints.Constraint:
        """The integers from 0 to one less than the number of classes."""
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and `logits`: the batch's axes, and then the classes."""
        return Size((*self.batch_shape, self._num_events))

    @property
    def mean(self) -> Tensor:
        """NaN for each distribution, since classes are not quantities."""
        return self.probs.new_full(self.batch_shape, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    @property
    def variance(self) -> Tensor:
        """NaN for each distribution, since classes are not quantities."""
        return self.mean

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, count = self._extended_shape(sample_shape), math.prod(sample_shape)
        return _draws(self.probs.detach(), count, shape)

    def log_prob(self, value: Any) -> Tensor:
        return _at_classes(self.logits, self._checked(value))

    def _sharp_logits(self) -> Tensor:
        return densities.sharpened(self.logits) if self._was_given("logits") else self.logits

    def entropy(self) -> Tensor:
        return _entropy(self.probs, self.logits, self._was_given("logits"))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._along_batch(arange(self._num_events, device=self.probs.device), expand)


class OverClasses(Distribution):
    """The base of distributions of vectors with one element for each class of a `Categorical`."""

    arg_constraints = Categorical.arg_constraints
    probs = derived(lambda self: self.base_dist.probs, "Each class's probability.")
    logits = derived(lambda self: self.base_dist.logits, "The logarithms of `probs`.")

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self.base_dist = base = Categorical(probs, logits, validate_args)
        super().__init__(base.batch_shape, base.param_shape[-1:], validate_args)

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and `logits`: the batch's axes, and then the classes."""
        return self.base_dist.param_shape
