"""The multivariate normal distribution, computed through the Cholesky factor of its covariance."""

from collections.abc import Sequence
from typing import Any

from fastad import linalg
from fastad.core.apply import broadcast_shapes
from fastad.core.tensor import Tensor, to_tensor
from fastad.distributions import constraints, densities
from fastad.distributions.distribution import Distribution
from fastad.distributions.utils import derived, expanded
from fastad.ops.creation import eye
from fastad.ops.random import randn


def _inverse(factor: Tensor) -> Tensor:
    identity = eye(factor.shape[-1], dtype=factor.dtype, device=factor.device)
    return linalg.solve_triangular(factor, identity, upper=False)


def _factor_from_precision(precision: Tensor) -> Tensor:
    """With its axes reversed, a matrix factors as upper times lower, which inverts as wanted."""
    upper = linalg.cholesky(precision.flip(-2, -1)).flip(-2, -1)
    return _inverse(upper.mT)


class MultivariateNormal(Distribution):
    """The normal distribution of vectors about `loc`, given exactly one of the three matrices.

    Unlike torch, it computes the other two on each read.
    """

    arg_constraints = {  # noqa: RUF012
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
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
        forms = {
            "covariance_matrix": covariance_matrix,
            "precision_matrix": precision_matrix,
            "scale_tril": scale_tril,
        }
        names = [name for name, form in forms.items() if form is not None]
        if len(names) != 1:
            raise ValueError(f"MultivariateNormal: exactly one of {', '.join(forms)} must be given")
        loc, matrix = (to_tensor("MultivariateNormal", each) for each in (loc, forms[names[0]]))
        if not loc.ndim or matrix.shape[-2:] != loc.shape[-1:] * 2:
            raise ValueError(
                f"MultivariateNormal: expected loc of shape (..., n) and {names[0]} of shape "
                f"(..., n, n), but got {loc.shape} and {matrix.shape}"
            )
        batch_shape = broadcast_shapes("MultivariateNormal", loc.shape[:-1], matrix.shape[:-2])
        self.loc = expanded(loc, batch_shape + loc.shape[-1:])
        # The matrix is checked before it is broadcast, so that each is factored only once.
        setattr(self, names[0], matrix)
        super().__init__(batch_shape, loc.shape[-1:], validate_args)
        setattr(self, names[0], self._over_batch(matrix))
        if covariance_matrix is not None:
            matrix = linalg.cholesky(matrix)
        elif precision_matrix is not None:
            matrix = _factor_from_precision(matrix)
        self._unbroadcasted_scale_tril = matrix

    def _over_batch(self, matrix: Tensor) -> Tensor:
        return expanded(matrix, self.batch_shape + matrix.shape[-2:])

    @derived
    def scale_tril(self) -> Tensor:
        """The lower triangular Cholesky factor of the covariance."""
        return self._over_batch(self._unbroadcasted_scale_tril)

    @derived
    def covariance_matrix(self) -> Tensor:
        """The covariance of each pair of a draw's elements."""
        factor = self._unbroadcasted_scale_tril
        return self._over_batch(factor @ factor.mT)

    @derived
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        inverse = _inverse(self._unbroadcasted_scale_tril)
        return self._over_batch(inverse.mT @ inverse)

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
        spread = densities.half_log_det(self._unbroadcasted_scale_tril)
        standard = self.event_shape[0] * (0.5 + densities.LOG_SQRT_2PI)
        return expanded(spread + standard, self.batch_shape)
