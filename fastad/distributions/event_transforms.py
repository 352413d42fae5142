"""Transforms of whole vectors and matrices: onto the simplex, and onto Cholesky factors."""

import math

import numpy as np

from fastad import linalg
from fastad.core.tensor import Tensor, constant
from fastad.distributions import constraints, densities
from fastad.distributions.transform import Fixed
from fastad.distributions.utils import excess_over_one, rounding_of_sum
from fastad.graph.tasks import Shape
from fastad.nn.functional import pad
from fastad.ops.environment import finfo, result_type


def _positive(value: Tensor) -> Tensor:
    """For results that are positive but may round to 0."""
    return value.clamp(min=finfo(value.dtype).tiny)


def _sums_before(terms: Tensor) -> Tensor:
    """The sums of the first 0, 1, ... and all of the terms."""
    return pad(terms, (1, 0)).cumsum(-1)


def _left_after(shares: Tensor, rounding: float) -> Tensor:
    """What each share but the last leaves of 1, from those that follow, so that nothing cancels."""
    from_here = shares.flip(-1).cumsum(-1).flip(-1)
    return from_here[..., 1:] - excess_over_one(from_here[..., :1], rounding)


class _OfVectors(Fixed):
    domain = constraints.real_vector

    def _length(self, shape: Shape) -> int:
        if not shape:
            raise ValueError(f"{type(self).__name__}: expected at least one axis")
        return shape[-1]


class SoftmaxTransform(_OfVectors):
    """The softmax of the last axis. It is onto the simplex, but not one-to-one."""

    codomain = constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def forward_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], self._length(shape))

    inverse_shape = forward_shape


class StickBreakingTransform(_OfVectors):
    """From vectors onto the simplex with one element more. Zeros give equal shares.

    Each share is a sigmoid of what those before it have left.
    """

    codomain, bijective = constraints.simplex, True

    def _offsets(self, x: Tensor) -> Tensor:
        offsets = np.log(np.arange(self._length(x.shape), 0.0, -1))
        return constant(offsets).to(result_type(x, 1.0))

    def _log_shares(self, x: Tensor) -> Tensor:
        taken, left = densities.log_chances(x - self._offsets(x))
        return pad(taken, (0, 1)) + _sums_before(left)

    def _call(self, x: Tensor) -> Tensor:
        return _positive(self._log_shares(x).softmax(-1))

    def _inverse(self, y: Tensor) -> Tensor:
        left = _positive(_left_after(y, rounding_of_sum(y)))
        return y[..., :-1].log() - left.log() + self._offsets(left)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self._log_shares(x).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], self._length(shape) + 1)

    def inverse_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], self._length(shape) - 1)


def _log_sech(x: Tensor) -> Tensor:
    return densities.logistic(2 * x) / 2 + math.log(2)


class CorrCholeskyTransform(_OfVectors):
    """From vectors onto the Cholesky factors of correlation matrices, row by row.

    The `tanh` of each element is a partial correlation.
    """

    codomain, bijective = constraints.corr_cholesky, True

    def _size(self, shape: Shape) -> int:
        length = self._length(shape)
        if math.comb(size := math.isqrt(2 * length) + 1, 2) != length:
            raise ValueError(
                f"CorrCholeskyTransform: {length} elements do not fill a triangle below a diagonal"
            )
        return size

    def _call(self, x: Tensor) -> Tensor:
        size = self._size(x.shape)
        places = np.zeros((size, size), np.int64)
        places[np.tril_indices(size, -1)] = 1 + np.arange(x.shape[-1])
        below = pad(x, (1, 0))[..., constant(places)]
        lengths = _sums_before(_log_sech(below).tril(-1))[..., :-1].exp()
        return below.tanh() * lengths + _positive(lengths.diagonal(0, -2, -1)).diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        self.inverse_shape(y.shape)
        rows, columns = (constant(each) for each in np.tril_indices(y.shape[-1], -1))
        left = _left_after(y.double() ** 2, rounding_of_sum(y))[..., rows, columns]
        return (y[..., rows, columns] / _positive(left).sqrt()).asinh().to(result_type(y, 1.0))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        rows, columns = np.tril_indices(self._size(x.shape), -1)
        return (constant(rows - columns + 1) * _log_sech(x)).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], self._size(shape), self._size(shape))

    def inverse_shape(self, shape: Shape) -> Shape:
        if len(shape) < 2 or shape[-2] != shape[-1]:
            raise ValueError(f"CorrCholeskyTransform: expected square matrices, not shape {shape}")
        return (*shape[:-2], math.comb(shape[-1], 2))


class LowerCholeskyTransform(Fixed):
    """From matrices to their lower triangles, with the exponential of the diagonal."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()


class PositiveDefiniteTransform(Fixed):
    """From matrices to the positive definite ones, whose factor `LowerCholeskyTransform` gives."""

    domain, codomain = LowerCholeskyTransform.domain, constraints.positive_definite

    def _call(self, x: Tensor) -> Tensor:
        factor = LowerCholeskyTransform()(x)
        return factor @ factor.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return LowerCholeskyTransform().inv(linalg.cholesky(y))
