"""Transforms that regroup axes, or give each piece of a tensor a transform of its own."""

import math
from collections.abc import Sequence
from typing import Any

from fastad.common.size import Size
from fastad.core.tensor import Tensor
from fastad.distributions import constraints
from fastad.distributions.transform import Transform
from fastad.distributions.utils import sum_last
from fastad.graph.tasks import Shape
from fastad.ops.joining import cat, stack


class IndependentTransform(Transform):
    """`base_transform` with more of the last axes as one event, over which its Jacobian sums."""

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.base_transform = base_transform
        self.reinterpreted_batch_ndims = count = reinterpreted_batch_ndims
        self.domain = constraints.independent(base_transform.domain, count)
        self.codomain = constraints.independent(base_transform.codomain, count)
        self.bijective = base_transform.bijective

    @property
    def sign(self) -> Any:
        return self.base_transform.sign

    def _checked(self, value: Tensor, constraint: constraints.Constraint) -> Tensor:
        if value.ndim < constraint.event_dim:
            raise ValueError(
                f"IndependentTransform: expected at least {constraint.event_dim} axes, but got "
                f"the shape {value.shape}"
            )
        return value

    def _call(self, x: Tensor) -> Tensor:
        return self.base_transform(self._checked(x, self.domain))

    def _inverse(self, y: Tensor) -> Tensor:
        return self.base_transform.inv(self._checked(y, self.codomain))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        each = self.base_transform.log_abs_det_jacobian(x, y)
        return sum_last(each, self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.base_transform.inverse_shape(shape)

    def _identity(self) -> list[Any]:
        return [self.base_transform, self.reinterpreted_batch_ndims]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_transform}, {self.reinterpreted_batch_ndims})"


def _before(shape: Shape, ending: Shape) -> Shape:
    kept = len(shape) - len(ending)
    if kept < 0 or tuple(shape[kept:]) != tuple(ending):
        raise ValueError(f"ReshapeTransform: the shape {shape} does not end in {tuple(ending)}")
    return shape[:kept]


class ReshapeTransform(Transform):
    """The transform that reshapes the last axes from `in_shape` to `out_shape`."""

    bijective = True

    def __init__(
        self, in_shape: Sequence[int], out_shape: Sequence[int], cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        if math.prod(in_shape) != math.prod(out_shape):
            raise ValueError(f"ReshapeTransform: {in_shape} and {out_shape} differ in size")
        self.domain = constraints.independent(constraints.real, len(in_shape))
        self.codomain = constraints.independent(constraints.real, len(out_shape))

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(_before(x.shape, self.in_shape))

    def forward_shape(self, shape: Shape) -> Shape:
        return (*_before(shape, self.in_shape), *self.out_shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return (*_before(shape, self.out_shape), *self.in_shape)

    def _identity(self) -> list[Any]:
        return [self.in_shape, self.out_shape]


class _Piecewise(Transform):
    """A subclass says how a tensor is cut along `dim`, and how the pieces are joined."""

    def __init__(self, tseq: Sequence[Transform], dim: int, cache_size: int) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = list(tseq), dim
        if not self.transforms or not all(isinstance(each, Transform) for each in self.transforms):
            raise ValueError(f"{type(self).__name__}: expected some transforms, but got {tseq}")
        self.bijective = all(each.bijective for each in self.transforms)

    def _cut(self, value: Tensor) -> Sequence[Tensor]:
        raise NotImplementedError

    def _joined(self, pieces: list[Tensor], dim: int) -> Tensor:
        raise NotImplementedError

    def _call(self, x: Tensor) -> Tensor:
        pairs = zip(self.transforms, self._cut(x), strict=True)
        return self._joined([each(piece) for each, piece in pairs], self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        pairs = zip(self.transforms, self._cut(y), strict=True)
        return self._joined([each.inv(piece) for each, piece in pairs], self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        batch_ndim, dim = x.ndim - self.domain.event_dim, self.dim % x.ndim
        pieces = self._cut(x)
        terms = [
            each.log_abs_det_jacobian(before, after)
            for each, before, after in zip(self.transforms, pieces, self._cut(y), strict=True)
        ]
        if dim >= batch_ndim:
            return stack([sum_last(each, each.ndim - batch_ndim) for each in terms]).sum(0)
        kept = batch_ndim - (x.ndim - pieces[0].ndim)
        return self._joined([sum_last(each, each.ndim - kept) for each in terms], dim)


class CatTransform(_Piecewise):
    """One transform for each piece along `dim`. The pieces have these `lengths`, or else of 1."""

    def __init__(
        self,
        tseq: Sequence[Transform],
        dim: int = 0,
        lengths: Sequence[int] | None = None,
        cache_size: int = 0,
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.domain = constraints.cat([each.domain for each in self.transforms], dim, lengths)
        self.codomain = constraints.cat([each.codomain for each in self.transforms], dim, lengths)
        self.lengths, self.length = self.domain.lengths, sum(self.domain.lengths)

    def _cut(self, value: Tensor) -> Sequence[Tensor]:
        return value.split(self.lengths, self.dim)

    def _joined(self, pieces: list[Tensor], dim: int) -> Tensor:
        return cat(pieces, dim)


class StackTransform(_Piecewise):
    """One transform for each slice along `dim`."""

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(tseq, dim, cache_size)
        self.domain = constraints.stack([each.domain for each in self.transforms], dim)
        self.codomain = constraints.stack([each.codomain for each in self.transforms], dim)

    def _cut(self, value: Tensor) -> Sequence[Tensor]:
        if value.size(self.dim) != len(self.transforms):
            raise ValueError(
                f"StackTransform: expected {len(self.transforms)} slices along axis {self.dim}, "
                f"but got the shape {value.shape}"
            )
        return value.unbind(self.dim)

    def _joined(self, pieces: list[Tensor], dim: int) -> Tensor:
        return stack(pieces, dim)
