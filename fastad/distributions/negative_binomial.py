"""The negative binomial distribution."""

from collections.abc import Sequence
from typing import Any

from fastad.core.tensor import Tensor
from fastad.distributions import constraints, densities
from fastad.distributions.gamma_draws import log_standard_gamma
from fastad.distributions.trials import Trials
from fastad.distributions.utils import possible_probs
from fastad.ops.sampling import poisson


class NegativeBinomial(Trials):
    """The number of successes before `total_count` failures, which need not be a whole number.

    `probs` is the probability of a success, and so 1 less SciPy's `p`. Unlike torch, it does not
    clamp `probs` that are merely near 0 or 1.
    """

    arg_constraints = {  # noqa: RUF012
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer
    total_count: Tensor

    def __init__(
        self,
        total_count: Any,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        self._set_parameters(probs, logits, validate_args, total_count=total_count)

    @property
    def _odds(self) -> Tensor:
        return self.logits.exp() if self._was_given("logits") else self.probs / (1 - self.probs)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self._odds

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self._odds).floor().clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 + self._odds)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        logs = log_standard_gamma(self.total_count.detach(), self._extended_shape(sample_shape))
        return poisson(logs.exp() * self._odds.detach()).to(self._given.dtype)

    def log_prob(self, value: Any) -> Tensor:
        count, stops = self._checked(value), self.total_count
        if self._was_given("logits"):
            return densities.negative_binomial_logits(count, stops, self.logits)
        probs = possible_probs(self._given, count > 0, stops > 0)
        return densities.negative_binomial(count, stops, probs)
