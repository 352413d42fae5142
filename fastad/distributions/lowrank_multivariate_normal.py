"""The multivariate normal distribution whose covariance is a diagonal plus a low rank."""

from collections.abc import Sequence
from typing import Any

from fastad import linalg
from fastad.core.apply import broadcast_shapes
from fastad.core.tensor import Tensor, to_tensor
from fastad.distributions import constraints, densities
from fastad.distributions.covariance import identity_like, inverse_factor
from fastad.distributions.distribution import Distribution
from fastad.distributions.utils import derived, expanded
from fastad.ops.joining import cat
from fastad.ops.random import randn


class LowRankMultivariateNormal(Distribution):
    """The normal distribution with the covariance `cov_factor @ cov_factor.mT + diag(cov_diag)`.

    Draws and densities cost time in proportion to the length of `loc`. Unlike torch, it computes
    the three full matrices on each read.
    """

    arg_constraints = {  # noqa: RUF012
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self, loc: Any, cov_factor: Any, cov_diag: Any, validate_args: bool | None = None
    ) -> None:
        name = "LowRankMultivariateNormal"
        loc, factor, diagonal = (to_tensor(name, each) for each in (loc, cov_factor, cov_diag))
        size = loc.shape[-1:]
        if not size or factor.shape[-2:-1] != size or diagonal.shape[-1:] != size:
            raise ValueError(
                f"{name}: expected loc, cov_factor and cov_diag of shapes (..., n), (..., n, rank) "
                f"and (..., n), but got {loc.shape}, {factor.shape} and {diagonal.shape}"
            )
        batch_shape = broadcast_shapes(name, loc.shape[:-1], factor.shape[:-2], diagonal.shape[:-1])
        self.loc, self.cov_diag = (expanded(each, batch_shape + size) for each in (loc, diagonal))
        self.cov_factor = expanded(factor, batch_shape + factor.shape[-2:])
        self._unbroadcasted_cov_factor, self._unbroadcasted_cov_diag = factor, diagonal
        super().__init__(batch_shape, size, validate_args)

    def _scaled(self) -> tuple[Tensor, Tensor, Tensor]:
        """The diagonal's root as a column, the factor over it, and their capacitance's Cholesky.

        They are in float64, since the capacitance squares the factor's condition number.
        """
        root = self._unbroadcasted_cov_diag.double().sqrt().unsqueeze(-1)
        scaled = self._unbroadcasted_cov_factor / root
        gram = scaled.mT @ scaled
        return root, scaled, linalg.cholesky(gram + identity_like(gram))

    def _half_log_det(self) -> Tensor:
        root, _, capacitance = self._scaled()
        return root.log().sum((-2, -1)) + densities.half_log_det(capacitance)

    def _whitened(self, columns: Tensor) -> Tensor:
        """Longer columns, whose squared lengths are the Mahalanobis distances of these.

        They are the likeliest noise and latent draws, since Woodbury's difference would cancel.
        """
        root, scaled, capacitance = self._scaled()
        columns = columns / root
        latent = (scaled.mT @ columns).cholesky_solve(capacitance)
        return cat([columns - scaled @ latent, latent], -2)

    def _mahalanobis(self, offsets: Tensor) -> Tensor:
        return (self._whitened(offsets.unsqueeze(-1)) ** 2).sum((-2, -1))

    def _precision_parts(self) -> tuple[Tensor, Tensor]:
        """The precision is the first on a diagonal, less the second's transpose times itself."""
        root, scaled, capacitance = self._scaled()
        return root.squeeze(-1) ** -2, inverse_factor(capacitance) @ (scaled / root).mT

    def _over_batch(self, matrix: Tensor) -> Tensor:
        return expanded(matrix.to(self.loc.dtype), self.batch_shape + matrix.shape[-2:])

    @derived
    def covariance_matrix(self) -> Tensor:
        """The covariance of each pair of a draw's elements."""
        factor = self._unbroadcasted_cov_factor
        return self._over_batch(factor @ factor.mT + self._unbroadcasted_cov_diag.diag_embed())

    @derived
    def scale_tril(self) -> Tensor:
        """The lower triangular Cholesky factor of the covariance."""
        root, scaled, _ = self._scaled()
        outer = scaled @ scaled.mT
        return self._over_batch(root * linalg.cholesky(outer + identity_like(outer)))

    @derived
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        diagonal, factor = self._precision_parts()
        return self._over_batch(diagonal.diag_embed() - factor.mT @ factor)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return (self.cov_factor**2).sum(-1) + self.cov_diag

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, factor = self._extended_shape(sample_shape), self._unbroadcasted_cov_factor
        latent = randn((*shape[:-1], 1, factor.shape[-1]), dtype=factor.dtype, device=factor.device)
        noise = randn(shape, dtype=factor.dtype, device=factor.device)
        shared = (latent @ factor.mT).squeeze(-2)
        return self.loc + shared + self._unbroadcasted_cov_diag.sqrt() * noise

    def _log_normaliser(self) -> Tensor:
        return self._half_log_det() + self.event_shape[0] * densities.LOG_SQRT_2PI

    def log_prob(self, value: Any) -> Tensor:
        offsets = self._checked(value) - self.loc
        return (-0.5 * self._mahalanobis(offsets) - self._log_normaliser()).to(offsets.dtype)

    def entropy(self) -> Tensor:
        entropy = self._log_normaliser() + self.event_shape[0] / 2
        return expanded(entropy.to(self.loc.dtype), self.batch_shape)
