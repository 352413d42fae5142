"""What the distributions share that take a covariance in any of three forms."""

from typing import Any

from fastad import linalg
from fastad.core.tensor import Tensor, to_tensor
from fastad.distributions import constraints
from fastad.distributions.distribution import Distribution
from fastad.distributions.utils import derived, expanded
from fastad.ops.creation import eye

FORMS = {
    "covariance_matrix": constraints.positive_definite,
    "precision_matrix": constraints.positive_definite,
    "scale_tril": constraints.lower_cholesky,
}


def identity_like(matrix: Tensor) -> Tensor:
    return eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)


def inverse_factor(factor: Tensor) -> Tensor:
    return linalg.solve_triangular(factor, identity_like(factor), upper=False)


def _factor_from_precision(precision: Tensor) -> Tensor:
    """With its axes reversed, a matrix factors as upper times lower, which inverts as wanted."""
    upper = linalg.cholesky(precision.flip(-2, -1)).flip(-2, -1)
    return inverse_factor(upper.mT)


class WithCovariance(Distribution):
    """It computes through the Cholesky factor, and derives the forms that were not given."""

    def _given_form(self, *forms: Any) -> tuple[str, Tensor]:
        kind = type(self).__name__
        given = [pair for pair in zip(FORMS, forms, strict=True) if pair[1] is not None]
        if len(given) != 1:
            raise ValueError(f"{kind}: exactly one of {', '.join(FORMS)} must be given")
        return given[0][0], to_tensor(kind, given[0][1])

    def _set_form(
        self,
        name: str,
        matrix: Tensor,
        batch_shape: tuple[int, ...],
        event_shape: tuple[int, ...],
        validate_args: bool | None,
    ) -> None:
        # The matrix is checked before it is broadcast, so that each is factored only once.
        setattr(self, name, matrix)
        super().__init__(batch_shape, event_shape, validate_args)
        setattr(self, name, self._over_batch(matrix))
        if name == "covariance_matrix":
            matrix = linalg.cholesky(matrix)
        elif name == "precision_matrix":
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
        """The covariance, which is `scale_tril` times its transpose."""
        factor = self._unbroadcasted_scale_tril
        return self._over_batch(factor @ factor.mT)

    @derived
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        inverse = inverse_factor(self._unbroadcasted_scale_tril)
        return self._over_batch(inverse.mT @ inverse)
