"""The Wishart distribution, computed through Bartlett's decomposition."""

import math
from collections.abc import Sequence
from typing import Any

from fastad import linalg
from fastad.core.apply import broadcast_shapes
from fastad.core.tensor import Tensor
from fastad.distributions import constraints, densities
from fastad.distributions.covariance import FORMS, WithCovariance
from fastad.distributions.draws import bartlett, row_freedoms
from fastad.distributions.gamma import standard_entropy
from fastad.distributions.utils import broadcast_all, expanded
from fastad.ops.environment import finfo, promote_types


class Wishart(WithCovariance):
    """The distribution of a sum of `df` outer products of centred normal vectors.

    Exactly one of the three matrices gives the vectors' covariance. `df` need not be whole.
    """

    support = constraints.positive_definite
    has_rsample = True

    def __init__(
        self,
        df: Any,
        covariance_matrix: Any = None,
        precision_matrix: Any = None,
        scale_tril: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        name, matrix = self._given_form(covariance_matrix, precision_matrix, scale_tril)
        if matrix.ndim < 2 or matrix.shape[-2] != matrix.shape[-1]:
            raise ValueError(f"Wishart: expected {name} of shape (..., n, n), not {matrix.shape}")
        df, _ = broadcast_all(df, matrix.new_zeros(()))
        batch_shape = broadcast_shapes("Wishart", df.shape, matrix.shape[:-2])
        self.df = expanded(df, batch_shape)
        self._set_form(name, matrix, batch_shape, matrix.shape[-2:], validate_args)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        """The constraint on each parameter: `df` exceeds the matrix's size less 1."""
        return {**FORMS, "df": constraints.greater_than(self.event_shape[-1] - 1)}

    @property
    def mean(self) -> Tensor:
        return self.df[..., None, None] * self.covariance_matrix

    @property
    def mode(self) -> Tensor:
        excess = self.df[..., None, None] - self.event_shape[-1] - 1
        return (excess * self.covariance_matrix).masked_fill(excess <= 0, math.nan)

    @property
    def variance(self) -> Tensor:
        covariance = self.covariance_matrix
        diagonal = covariance.diagonal(0, -2, -1)
        products = diagonal.unsqueeze(-1) * diagonal.unsqueeze(-2)
        return self.df[..., None, None] * (covariance**2 + products)

    def rsample(self, sample_shape: Sequence[int] = (), max_try_correction: Any = None) -> Tensor:
        """Differentiable draws. None is drawn again, so `max_try_correction` has no effect."""
        scale, shape = self._unbroadcasted_scale_tril, self._extended_shape(sample_shape)
        factor, limits = scale.double() @ bartlett(self.df, shape), finfo(scale.dtype)
        product = factor @ factor.mT
        # A few last bits on the diagonal keep a nearly singular draw positive definite.
        margin = product.diagonal(0, -2, -1) * (shape[-1] * limits.eps) + limits.tiny
        return ((product + product.mT) / 2 + margin.diag_embed()).to(scale.dtype)

    def _log_jacobian(self, log_squares: Tensor) -> Tensor:
        """Of a draw in Bartlett's variables, given the logarithms of the chi-squared ones."""
        size, scale = self.event_shape[-1], self._unbroadcasted_scale_tril.double()
        powers = row_freedoms(scale.new_full((), size - 1), size) / 2
        return (powers * log_squares).sum(-1) + (size + 1) * densities.half_log_det(scale)

    def log_prob(self, value: Any) -> Tensor:
        value, scale = self._checked(value), self._unbroadcasted_scale_tril
        own = linalg.cholesky(value.double())
        factor = linalg.solve_triangular(scale.double(), own, upper=False)
        squares = factor.diagonal(0, -2, -1) ** 2
        on_diagonal = densities.chi2(squares, row_freedoms(self.df, self.event_shape[-1])).sum(-1)
        below = densities.normal(factor).tril(-1).sum((-2, -1))
        log_prob = on_diagonal + below - self._log_jacobian(squares.log())
        return log_prob.to(promote_types(value.dtype, scale.dtype))

    def entropy(self) -> Tensor:
        size = self.event_shape[-1]
        shapes = row_freedoms(self.df, size) / 2
        on_diagonal = (standard_entropy(shapes) + math.log(2)).sum(-1)
        below = math.comb(size, 2) * (0.5 + densities.LOG_SQRT_2PI)
        entropy = on_diagonal + below + self._log_jacobian(shapes.digamma() + math.log(2))
        return entropy.to(self._unbroadcasted_scale_tril.dtype)
