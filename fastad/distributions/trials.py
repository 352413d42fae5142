"""What the distributions share that are built on trials with two outcomes."""

from typing import Any

from fastad.common.size import Size
from fastad.core.tensor import Tensor
from fastad.distributions import constraints, densities
from fastad.distributions.densities import Chance
from fastad.distributions.distribution import Distribution
from fastad.distributions.utils import broadcast_all, derived, probs_or_logits, probs_to_logits
from fastad.ops.environment import result_type


class Trials(Distribution):
    """Each trial succeeds with the probability `probs`, or the log-odds `logits`."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}  # noqa: RUF012
    probs = derived(lambda self: self.logits.sigmoid(), "The probability of a success, or 1.")
    logits = derived(lambda self: probs_to_logits(self.probs, True), "The log-odds of a success.")

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self._set_parameters(probs, logits, validate_args)

    def _set_parameters(
        self, probs: Any, logits: Any, validate_args: bool | None, **others: Any
    ) -> None:
        name, given = probs_or_logits(type(self).__name__, probs, logits)
        for key, value in zip((name, *others), broadcast_all(given, *others.values()), strict=True):
            setattr(self, key, value)
        super().__init__(self._given.shape, validate_args=validate_args)

    @property
    def _given(self) -> Tensor:
        given = self.logits if self._was_given("logits") else self.probs
        return given.to(result_type(given, 1.0))

    def _chance(self, is_wide: bool = False) -> Chance:
        """From the parameter that was given, unclamped, and if `is_wide` in float64."""
        given = self._given.double() if is_wide else self._given
        if self._was_given("logits"):
            return densities.chance_of_logits(given)
        return densities.chance_of_probs(given)

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and `logits`."""
        return self.batch_shape
