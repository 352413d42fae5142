"""The base class: shapes, validation, and what follows from the other methods."""

import functools
import operator
from collections.abc import Sequence
from numbers import Real
from typing import Any, Self

import numpy as np

from fastad.autograd.modes import no_grad
from fastad.common.size import Size
from fastad.core.read import peek, require
from fastad.core.recipes import with_recipes
from fastad.core.tensor import Tensor, constant, to_tensor
from fastad.distributions.constraints import Constraint, is_dependent, positive
from fastad.distributions.utils import derived, expanded, lazy_property
from fastad.ops.conversion import tensor

_validates_by_default = tensor(True)  # a tensor, so that a recording which reads it guards it


@with_recipes
def _satisfies(value: Tensor, constraint: Constraint) -> Tensor:
    return constraint.check(value).all()


class Distribution:
    """The base of batches of distributions, which validate their arguments by default.

    Draws are shaped `sample_shape + batch_shape + event_shape`.
    """

    has_rsample: Any = False
    has_enumerate_support: Any = False
    arg_constraints: Any = {}  # noqa: RUF012  (subclasses also make these two properties)
    support: Any = None
    _validate_args: Any = derived(lambda self: bool(_validates_by_default))

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # An inherited upper tail would not agree with a subclass's own lower one.
        for lower, upper in ("cdf", "_sf"), ("icdf", "_isf"):
            if lower in vars(cls) and upper not in vars(cls):
                setattr(cls, upper, getattr(Distribution, upper))

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Choose whether distributions check their arguments, unless given `validate_args`."""
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args: expected True or False, not {value!r}")
        _validates_by_default.fill_(value)

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            checks = [
                (f"parameter {name}", getattr(self, name), constraint)
                for name, constraint in self.arg_constraints.items()
                if not is_dependent(constraint) and self._was_given(name)
            ]
            self._require(checks)

    def _was_given(self, name: str) -> bool:
        is_computed = isinstance(getattr(type(self), name, None), derived | lazy_property)
        return name in vars(self) or not is_computed

    def _require_positive(self, name: str, value: Tensor) -> None:
        """For a condition that `arg_constraints` lacks, as it does in torch."""
        if self._validate_args:
            self._require([(f"parameter {name}", value, positive)])

    def _require(self, checks: list[tuple[str, Tensor, Constraint]]) -> None:
        """All the checks make one guard in a replay."""
        verdicts = [_satisfies(value, constraint) for _, value, constraint in checks]

        def error() -> ValueError:
            what, value, constraint = checks[np.argmin([peek(each).all() for each in verdicts])]
            return ValueError(
                f"Expected {what} of distribution {type(self).__name__} to satisfy the constraint "
                f"{constraint}, but found invalid values:\n{peek(value)}"
            )

        if verdicts:
            require(functools.reduce(operator.and_, verdicts), error)

    def _validate_sample(self, value: Tensor) -> None:
        name, event_shape = type(self).__name__, self._event_shape
        if not isinstance(value, Tensor | np.ndarray):
            raise ValueError(f"{name}: the value argument must be a Tensor, not {value!r}")
        if value.shape[value.ndim - len(event_shape) :] != event_shape:
            raise ValueError(
                f"{name}: the right-most size of value must match event_shape: {value.shape} vs "
                f"{tuple(event_shape)}"
            )
        shape = (*self._batch_shape, *event_shape)
        pairs = zip(reversed(value.shape), reversed(shape), strict=False)
        if value.shape != shape and any(1 not in pair and pair[0] != pair[1] for pair in pairs):
            raise ValueError(
                f"{name}: value is not broadcastable with batch_shape + event_shape: "
                f"{value.shape} vs {shape}"
            )
        if (support := self.support) is not None:
            role = "value argument (within the support)"
            self._require([(role, to_tensor(name, value), support)])

    def _checked(self, value: Any) -> Tensor:
        """The argument of `log_prob` or `cdf`, as a tensor. Unvalidated, it may be a number."""
        if self._validate_args:
            self._validate_sample(value)
        elif isinstance(value, Real):
            return constant(np.array(float(value)), weak=True)
        return to_tensor(type(self).__name__, value)

    @property
    def batch_shape(self) -> Size:
        """The shape of the batch, which has one distribution at each position."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one draw from one distribution."""
        return self._event_shape

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        shape = Size((*sample_shape, *self._batch_shape, *self._event_shape))
        if min(shape, default=0) < 0:
            raise RuntimeError(f"sample: sizes must be non-negative, but got {sample_shape}")
        return shape

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Any:
        """A blank instance for the `expand` of `cls` to fill."""
        if _instance is None and type(self).__init__ is not cls.__init__:  # type: ignore[misc]
            raise self._missing("expand, which a subclass with its own __init__ must")
        return object.__new__(type(self)) if _instance is None else _instance

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        """The same distribution over a larger batch, whose parameters are views of these."""
        own_class = next(c for c in type(self).__mro__ if c.__module__.startswith("fastad."))
        if own_class is Distribution:
            raise self._missing("expand")
        new, batch_shape = self._get_checked_instance(own_class, _instance), Size(batch_shape)
        old_ndim = len(self._batch_shape)
        for name, value in vars(self).items():
            if name == "base_dist":
                value = value.expand(batch_shape + value.batch_shape[old_ndim:])
            elif name in self.arg_constraints:
                value = expanded(value, batch_shape + value.shape[old_ndim:])
            vars(new).setdefault(name, value)
        new._batch_shape = batch_shape
        return new

    def _missing(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not define {what}")

    @property
    def mean(self) -> Tensor:
        """The expected value of a draw."""
        raise self._missing("mean")

    @property
    def mode(self) -> Tensor:
        """The draw with the highest density or probability, or NaN if none stands out."""
        raise self._missing("mode")

    @property
    def variance(self) -> Tensor:
        """The variance of each element of a draw."""
        raise self._missing("variance")

    @property
    def stddev(self) -> Tensor:
        """The standard deviation of each element of a draw."""
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws with the leading axes `sample_shape`, which carry no gradient."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws with the leading axes `sample_shape`, differentiable in the parameters."""
        raise self._missing("rsample")

    def log_prob(self, value: Any) -> Tensor:
        """The logarithm of the density, or of the probability, at each event in `value`."""
        raise self._missing("log_prob")

    def cdf(self, value: Any) -> Tensor:
        """The probability that a draw is at most `value`."""
        raise self._missing("cdf")

    def icdf(self, value: Any) -> Tensor:
        """The quantile at the probability `value`, which inverts `cdf`."""
        raise self._missing("icdf")

    def _sf(self, value: Any) -> Tensor:
        """`1 - cdf`. A decreasing transform makes it a lower tail, which should keep its digits."""
        return 1 - self.cdf(value)

    def _isf(self, value: Any) -> Tensor:
        return self.icdf(1 - value)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every outcome along a new first axis, and with `expand` repeated over the batch."""
        raise self._missing("enumerate_support")

    def _along_batch(self, values: Tensor, expand: bool) -> Tensor:
        """A vector of outcomes, with the batch's axes after its own."""
        values = values.reshape(-1, *(1 for _ in self._batch_shape))
        return values.expand(-1, *self._batch_shape) if expand else values

    def entropy(self) -> Tensor:
        """The entropy of each distribution in the batch, in nats."""
        raise self._missing("entropy")

    def perplexity(self) -> Tensor:
        """The exponential of the entropy."""
        return self.entropy().exp()

    def __repr__(self) -> str:
        given = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        fields = ", ".join(
            f"{name}: {value if value.numel() == 1 else repr(Size(value.shape))}"
            for name, value in given.items()
        )
        return f"{type(self).__name__}({fields})"


class WithTails(Distribution):
    """A subclass gives the chance below a value, or if `is_upper` above it, in one method."""

    def _tail(self, value: Any, is_upper: bool) -> Tensor:
        raise self._missing("cdf")

    def cdf(self, value: Any) -> Tensor:
        return self._tail(value, is_upper=False)

    def _sf(self, value: Any) -> Tensor:
        return self._tail(value, is_upper=True)
