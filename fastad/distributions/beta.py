"""The beta distribution, which is the first share of a Dirichlet of two."""

import functools
from collections.abc import Sequence
from typing import Any

from fastad.core.access import stands_for_number
from fastad.core.tensor import Tensor
from fastad.distributions import constraints, densities
from fastad.distributions.dirichlet import Dirichlet
from fastad.distributions.distribution import Distribution
from fastad.distributions.utils import broadcast_all
from fastad.ops.environment import promote_types, result_type
from fastad.ops.joining import stack


class Beta(Distribution):
    """The distribution on (0, 1) that `concentration1` pulls up and `concentration0` down."""

    arg_constraints = {  # noqa: RUF012
        "concentration1": constraints.positive,
        "concentration0": constraints.positive,
    }
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self, concentration1: Any, concentration0: Any, validate_args: bool | None = None
    ) -> None:
        self.concentration1, self.concentration0 = broadcast_all(concentration1, concentration0)
        super().__init__(self.concentration1.shape, validate_args=validate_args)

    @property
    def _dirichlet(self) -> Dirichlet:
        return Dirichlet(stack([self.concentration1, self.concentration0], -1), validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self.concentration1 / (self.concentration1 + self.concentration0)

    @property
    def mode(self) -> Tensor:
        return self._dirichlet.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0].contiguous()

    def log_prob(self, value: Any) -> Tensor:
        operands = self._checked(value), self.concentration1, self.concentration0
        # As in torch, an operand without axes counts towards the dtype too.
        dtypes = [result_type(each, 1.0) for each in operands if not stands_for_number(each)]
        dtype = functools.reduce(promote_types, dtypes)
        return densities.beta(*(each.double() for each in operands)).to(dtype)

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()
