"""The sets that parameters and values must lie in."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from fastad import linalg
from fastad.core.apply import in_order
from fastad.core.tensor import Tensor
from fastad.ops import joining
from fastad.ops.environment import finfo, result_type

__all__ = [
    "Constraint", "MixtureSameFamilyConstraint", "boolean", "cat", "corr_cholesky", "dependent",
    "dependent_property", "greater_than", "greater_than_eq", "half_open_interval", "independent",
    "integer_interval", "interval", "is_dependent", "less_than", "lower_cholesky",
    "lower_triangular", "multinomial", "nonnegative", "nonnegative_integer", "one_hot", "positive",
    "positive_definite", "positive_integer", "positive_semidefinite", "real", "real_vector",
    "simplex", "square", "stack", "symmetric", "unit_interval",
]  # fmt: skip

_TOLERANCE = 1e-6


class Constraint:
    """The base of the sets that parameters and draws must lie in. A subclass defines `check`."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        """Whether each event in `value` is in the set."""
        raise NotImplementedError(f"{type(self).__name__} does not define check")

    def _settings(self) -> tuple[Any, ...]:
        """All that `check` depends on, for a recipe. Of a user's class that is not known."""
        return (*vars(self).values(),) if type(self).__module__ == __name__ else (NotImplemented,)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        words = type(self).__name__.split("_")
        return f"{''.join(word[:1].upper() + word[1:] for word in words)}({fields})"


class _Dependent(Constraint):
    """A stand-in for a set that depends on other parameters, and so is not checked."""

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("Cannot determine validity of dependent constraint")


class dependent_property(property, _Dependent):
    """A property that is a dependent constraint when read from the class."""

    def __init__(
        self,
        fn: Callable[[Any], Any] | None = None,
        *,
        is_discrete: bool = False,
        event_dim: int = 0,
    ) -> None:
        super().__init__(fn)
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, fn: Callable[[Any], Any]) -> "dependent_property":
        return dependent_property(fn, is_discrete=self.is_discrete, event_dim=self.event_dim)


def is_dependent(constraint: Constraint) -> bool:
    """Whether `constraint` only stands for a set that depends on a distribution's parameters."""
    return isinstance(constraint, _Dependent)


class independent(Constraint):
    """`base_constraint`, held over so many more of the last axes, which make one event."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint = base_constraint
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < self.event_dim:
            raise ValueError(f"Expected value.dim() >= {self.event_dim} but got {value.ndim}")
        holds, count = self.base_constraint.check(value), self.reinterpreted_batch_ndims
        return holds.all(tuple(range(-count, 0))) if count else holds

    def __repr__(self) -> str:
        return f"IndependentConstraint({self.base_constraint}, {self.reinterpreted_batch_ndims})"


def with_event_dim(constraint: Any, event_dim: int) -> Any:
    """The constraint, if there is one, on events of at least that many axes."""
    if constraint is None or constraint.event_dim >= event_dim:
        return constraint
    return independent(constraint, event_dim - constraint.event_dim)


class _Real(Constraint):
    """The numbers other than NaN."""

    def check(self, value: Tensor) -> Tensor:
        return ~value.isnan()


class greater_than(Constraint):
    """The numbers above `lower_bound`."""

    def __init__(self, lower_bound: Any) -> None:
        self.lower_bound = lower_bound

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class greater_than_eq(greater_than):
    """The numbers from `lower_bound` up."""

    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class less_than(Constraint):
    """The numbers below `upper_bound`."""

    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


class interval(Constraint):
    """The numbers from `lower_bound` to `upper_bound`, both included."""

    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class half_open_interval(interval):
    """The numbers from `lower_bound` up to, but without, `upper_bound`."""

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class integer_interval(interval):
    """The whole numbers from `lower_bound` to `upper_bound`, both included."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        if value.is_floating_point():
            return super().check(value) & (value - value.floor() == 0)
        return super().check(value.long())


class _Boolean(Constraint):
    """The numbers 0 and 1."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return value.eq(0) | value.eq(1)


class _Simplex(Constraint):
    """The vectors with no negative element that sum to 1, to within 1e-6."""

    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        total = in_order(value).sum(-1)  # along a strided axis, float32 rounds beyond the tolerance
        return (value >= 0).all(-1) & ((total - 1).abs() < _TOLERANCE)


class _OneHot(Constraint):
    """The vectors of a single 1 among zeros."""

    is_discrete, event_dim = True, 1

    def check(self, value: Tensor) -> Tensor:
        return boolean.check(value).all(-1) & value.sum(-1).eq(1)


class multinomial(Constraint):
    """The vectors with no negative element that sum to at most `upper_bound`."""

    is_discrete, event_dim = True, 1

    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        # Each count may have been rounded up to the next number of its dtype.
        slack = 1 + finfo(value.dtype).eps / 2 if value.is_floating_point() else 1
        return (value >= 0).all(-1) & (value.double().sum(-1) / slack <= self.upper_bound)


class _Square(Constraint):
    """The matrices with as many rows as columns."""

    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        if value.shape[-2] != value.shape[-1]:
            return value.new_zeros(value.shape[:-2], dtype=bool)
        return self._check_square(value.detach())

    def _check_square(self, value: Tensor) -> Tensor:
        return value.new_ones(value.shape[:-2], dtype=bool)


class _Symmetric(_Square):
    """The matrices that are close to their transposes."""

    def _check_square(self, value: Tensor) -> Tensor:
        return value.isclose(value.mT, atol=_TOLERANCE).all((-2, -1))


class _PositiveSemidefinite(_Symmetric):
    """The symmetric matrices without a negative eigenvalue."""

    def _check_square(self, value: Tensor) -> Tensor:
        is_symmetric = super()._check_square(value)
        eigenvalues = linalg.eigvalsh(value.where(is_symmetric[..., None, None], 0))
        return is_symmetric & (eigenvalues >= 0).all(-1)


class _PositiveDefinite(_Symmetric):
    """The symmetric matrices that have a Cholesky factor."""

    def _check_square(self, value: Tensor) -> Tensor:
        return super()._check_square(value) & linalg.cholesky_ex(value).info.eq(0)


class _LowerTriangular(Constraint):
    """The matrices with zeros above the diagonal."""

    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return value.tril().eq(value).all((-2, -1))


class _LowerCholesky(_LowerTriangular):
    """The lower triangular matrices with a positive diagonal."""

    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (value.diagonal(0, -2, -1) > 0).all(-1)


class _CorrCholesky(Constraint):
    """The Cholesky factors of correlation matrices, whose rows have unit length."""

    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        tolerance = 10 * value.shape[-1] * finfo(result_type(value, 1.0)).eps
        lengths = (value.detach() ** 2).sum(-1).sqrt()
        return lower_cholesky.check(value) & ((lengths - 1).abs() <= tolerance).all(-1)


class cat(Constraint):
    """The tensors whose pieces along `dim`, of these `lengths` or of 1, each meet a constraint."""

    def __init__(
        self, cseq: Sequence[Constraint], dim: int = 0, lengths: Sequence[int] | None = None
    ) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.lengths = [1] * len(self.cseq) if lengths is None else list(lengths)
        if len(self.lengths) != len(self.cseq):
            raise ValueError(f"cat: got {len(self.cseq)} pieces, but the lengths {self.lengths}")
        self.is_discrete = any(each.is_discrete for each in self.cseq)
        self.event_dim = max(each.event_dim for each in self.cseq)

    def check(self, value: Tensor) -> Tensor:
        pairs = zip(self.cseq, value.split(self.lengths, self.dim), strict=True)
        verdicts = [with_event_dim(each, self.event_dim).check(piece) for each, piece in pairs]
        if (dim := self.dim % value.ndim) < value.ndim - self.event_dim:
            return joining.cat(verdicts, dim)
        return joining.stack(verdicts).all(0)


class stack(Constraint):
    """The tensors whose slices along `dim` each meet one of the constraints."""

    def __init__(self, cseq: Sequence[Constraint], dim: int = 0) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.is_discrete = any(each.is_discrete for each in self.cseq)
        most = max(each.event_dim for each in self.cseq)
        self.event_dim = most + (-most <= dim < 0)  # the axis may lie inside the slices' events

    def check(self, value: Tensor) -> Tensor:
        pairs = zip(self.cseq, value.unbind(self.dim), strict=True)
        most = max(each.event_dim for each in self.cseq)
        verdicts = [with_event_dim(each, most).check(piece) for each, piece in pairs]
        if (dim := self.dim % value.ndim) < value.ndim - self.event_dim:
            return joining.stack(verdicts, dim)
        return joining.stack(verdicts).all(0)


class MixtureSameFamilyConstraint(Constraint):
    """The values that meet `base_constraint` for every component on its last batch axis."""

    def __init__(self, base_constraint: Constraint) -> None:
        self.base_constraint = base_constraint
        self.is_discrete, self.event_dim = base_constraint.is_discrete, base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).all(-1)

    def __repr__(self) -> str:
        return f"MixtureSameFamilyConstraint({self.base_constraint})"


dependent, real, boolean, simplex = _Dependent(), _Real(), _Boolean(), _Simplex()
real_vector, one_hot = independent(real, 1), _OneHot()
positive, nonnegative, unit_interval = greater_than(0.0), greater_than_eq(0.0), interval(0.0, 1.0)
nonnegative_integer, positive_integer = integer_interval(0, math.inf), integer_interval(1, math.inf)
square, symmetric, lower_triangular = _Square(), _Symmetric(), _LowerTriangular()
positive_semidefinite, positive_definite = _PositiveSemidefinite(), _PositiveDefinite()
lower_cholesky, corr_cholesky = _LowerCholesky(), _CorrCholesky()
