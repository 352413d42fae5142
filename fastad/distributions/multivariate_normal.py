"""The multivariate normal distribution, computed through the Cholesky factor of its covariance."""

from collections.abc import Sequence
from typing import Any

from fastad import linalg
from fastad.core.apply import broadcast_shapes
from fastad.core.tensor import Tensor, to_tensor
from fastad.distributions import constraints, densities
from fastad.distributions.covariance import FORMS, WithCovariance
from fastad.distributions.utils import expanded
from fastad.ops.random import randn


class MultivariateNormal(WithCovariance):
    """The normal distribution of vectors about `loc`, given exactly one of the three matrices.

    Unlike torch, it computes the other two on each read.
    """

    arg_constraints = {"loc": constraints.real_vector, **FORMS}  # noqa: RUF012
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Any,
        covariance_matrix: Any = None,
        precision_matrix: Any = None,
        scale_tril: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        name, matrix = self._given_form(covariance_matrix, precision_matrix, scale_tril)
        loc = to_tensor("MultivariateNormal", loc)
        if not loc.ndim or matrix.shape[-2:] != loc.shape[-1:] * 2:
            raise ValueError(
                f"MultivariateNormal: expected loc of shape (..., n) and {name} of shape "
                f"(..., n, n), but got {loc.shape} and {matrix.shape}"
            )
        batch_shape = broadcast_shapes("MultivariateNormal", loc.shape[:-1], matrix.shape[:-2])
        self.loc = expanded(loc, batch_shape + loc.shape[-1:])
        self._set_form(name, matrix, batch_shape, loc.shape[-1:], validate_args)

    def _half_log_det(self) -> Tensor:
        return densities.half_log_det(self._unbroadcasted_scale_tril)

    def _whitened(self, columns: Tensor) -> Tensor:
        """Columns whose squared lengths are the Mahalanobis distances of these."""
        return linalg.solve_triangular(self._unbroadcasted_scale_tril, columns, upper=False)

    def _mahalanobis(self, offsets: Tensor) -> Tensor:
        return densities.mahalanobis(self._unbroadcasted_scale_tril, offsets)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return expanded((self._unbroadcasted_scale_tril**2).sum(-1), self._extended_shape())

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        factor = self._unbroadcasted_scale_tril
        rows = randn(self._extended_shape(sample_shape), dtype=factor.dtype, device=factor.device)
        return self.loc + (rows.unsqueeze(-2) @ factor.mT).squeeze(-2)

    def log_prob(self, value: Any) -> Tensor:
        offsets = self._checked(value) - self.loc
        return densities.multivariate_normal(offsets, self._unbroadcasted_scale_tril)

    def entropy(self) -> Tensor:
        standard = self.event_shape[0] * (0.5 + densities.LOG_SQRT_2PI)
        return expanded(self._half_log_det() + standard, self.batch_shape)
