"""The distribution of correlation matrices of Lewandowski, Kurowicka and Joe (2009)."""

from collections.abc import Sequence
from typing import Any

from fastad.core.tensor import Tensor
from fastad.distributions import constraints, densities
from fastad.distributions.covariance import identity_like
from fastad.distributions.distribution import Distribution
from fastad.distributions.draws import bartlett, row_freedoms
from fastad.distributions.utils import broadcast_all
from fastad.ops.arguments import to_int
from fastad.ops.environment import finfo, result_type


class LKJCholesky(Distribution):
    """The Cholesky factors of correlation matrices of size `dim`.

    The matrices' density is proportional to their determinant to the power `concentration - 1`.
    """

    arg_constraints = {"concentration": constraints.positive}  # noqa: RUF012
    support = constraints.corr_cholesky

    def __init__(
        self, dim: int, concentration: Any = 1.0, validate_args: bool | None = None
    ) -> None:
        self.dim = to_int("LKJCholesky", dim)
        if self.dim < 2:
            raise ValueError(f"LKJCholesky: expected a dim of at least 2, but got {dim}")
        (self.concentration,) = broadcast_all(concentration)
        super().__init__(self.concentration.shape, (self.dim, self.dim), validate_args)

    @property
    def _df(self) -> Tensor:
        """Those of the Wishart distribution whose correlations these are."""
        return 2 * self.concentration.double() + (self.dim - 1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        dtype = result_type(self.concentration, 1.0)
        factor = bartlett(self._df.detach(), self._extended_shape(sample_shape))
        factor = (factor / (factor**2).sum(-1, keepdim=True).sqrt()).to(dtype)
        return factor + finfo(dtype).tiny * identity_like(factor)

    def log_prob(self, value: Any) -> Tensor:
        diagonal = self._checked(value).diagonal(0, -2, -1)[..., 1:]
        freedoms = row_freedoms(self._df - 1, self.dim - 1)
        # The normaliser is a product of Student's, which keep their digits at any freedom.
        repeats = row_freedoms(freedoms.new_full((), self.dim - 1), self.dim - 1)
        log_peak = (repeats * (densities.student_t_peak(freedoms) + freedoms.log() / 2)).sum(-1)
        log_prob = ((freedoms - 2) * diagonal.double().log()).sum(-1) + log_peak
        return log_prob.to(result_type(diagonal, self.concentration.unsqueeze(-1)))
