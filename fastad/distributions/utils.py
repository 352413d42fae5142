"""What the distributions share: broadcasting, and the way between probabilities and logits."""

import functools
import math
from collections.abc import Callable
from typing import Any

from fastad.autograd.modes import enable_grad
from fastad.core.access import as_number, stands_for_number
from fastad.core.apply import broadcast_shapes
from fastad.core.promotion import to_operand
from fastad.core.tensor import Tensor
from fastad.ops.conversion import as_tensor
from fastad.ops.environment import finfo, get_default_dtype, result_type

__all__ = ["broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"]


class lazy_property(functools.cached_property):
    """A property that is computed once, with its gradient even if first read under `no_grad`."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        with enable_grad():
            return super().__get__(instance, owner)


class Revision:
    """Counts the changes to a table. A recording that consults the table guards the count."""

    def __init__(self) -> None:
        self._count = as_tensor(0)

    def advance(self) -> None:
        self._count.add_(1)

    def guard(self) -> None:
        int(self._count)


class derived:
    """A property that an instance's own attribute overrides.

    It keeps no result: one kept during a recording would be stale in eager code but not in replays.
    """

    def __init__(self, function: Callable[[Any], Any], doc: str | None = None) -> None:
        self.func, self.__doc__ = function, doc or function.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Tensor:
        return self if instance is None else self.func(instance)  # type: ignore[return-value]


def expanded(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    return tensor if tensor.shape == shape else tensor.expand(shape)


def _is_number(value: Any) -> bool:
    """A float argument of a compiled function arrives in a tensor, but is still a number."""
    return not isinstance(value, Tensor) or stands_for_number(value)


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    """The values as tensors of one shape. Numbers take the device and float dtype of the first."""
    shapes = {
        each.shape if type(each) is Tensor and not _is_number(each) else None for each in values
    }
    if len(shapes) == 1 and None not in shapes:
        return values
    try:
        operands: list[Any] = [to_operand("broadcast_all", value) for value in values]
    except TypeError as error:
        raise ValueError(f"{error}; parameters must be numbers or tensors") from None
    given = [each for each in operands if not _is_number(each)]
    dtype = next((each.dtype for each in given if each.is_floating_point()), get_default_dtype())
    device = given[0].device if given else None
    tensors = [as_tensor(x, dtype, device).to(dtype) if _is_number(x) else x for x in operands]
    shape = broadcast_shapes("broadcast_all", *(tensor.shape for tensor in tensors))
    return tuple(expanded(tensor, shape) for tensor in tensors)


def sum_last(value: Tensor, count: int) -> Tensor:
    return value.sum(tuple(range(-count, 0))) if count else value


def weighted_log(weight: Tensor, logarithm: Tensor) -> Tensor:
    """Their product, in which an impossible outcome of no weight counts for nothing."""
    return (weight * logarithm).masked_fill((weight == 0) & (logarithm == -math.inf), 0)


def sum_of_others(parts: Tensor) -> Tensor:
    """For each of the last axis, the sum of the rest, even if it is dwarfed. None is negative."""
    total = parts.sum(-1, keepdim=True)
    is_most = parts > 0.75 * total
    return parts.masked_fill(is_most, 0).sum(-1, keepdim=True).where(is_most, total - parts)


def rounding_of_sum(parts: Tensor) -> float:
    """How far from 1 rounding alone may take the sum of shares of this dtype."""
    return (16 + parts.shape[-1] ** 0.5) * finfo(result_type(parts, 1.0)).eps


def excess_over_one(total: Tensor, rounding: Tensor | float) -> Tensor:
    """`total - 1`, with its derivative, but exactly zero where it is only `rounding`."""
    excess = total - 1
    return excess - excess.where(excess.abs() < rounding, 0).detach()


def tail(
    formula: Callable[[Tensor], Tensor], value: Tensor, is_below: Tensor, is_upper: bool = False
) -> Tensor:
    """A cdf, or if `is_upper` its complement, which is constant at infinity and where `is_below`.

    The formula never sees those values, whose infinities would make its derivatives NaN.
    """
    is_above = value == math.inf
    inside = as_number(value.masked_fill(is_below | is_above, 1), stands_for_number(value))
    result = formula(inside)
    return result.masked_fill(is_below, int(is_upper)).masked_fill(is_above, int(not is_upper))


def probs_or_logits(distribution: str, probs: Any, logits: Any) -> tuple[str, Any]:
    """The name and the value of the one that was given."""
    if (probs is None) == (logits is None):
        raise ValueError(f"{distribution}: either probs or logits must be given, but not both")
    return ("logits", logits) if probs is None else ("probs", probs)


def clamp_probs(probs: Tensor) -> Tensor:
    """The probabilities, kept at least the dtype's epsilon away from 0 and 1."""
    eps = finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def possible_probs(probs: Tensor, has_ones: Tensor, has_zeros: Tensor) -> Tensor:
    """Clamped only where 0 or 1 rules an outcome out, which torch's users count on being finite."""
    return clamp_probs(probs).where((has_ones & (probs == 0)) | (has_zeros & (probs == 1)), probs)


def inside_unit_interval(value: Tensor) -> Tensor:
    """For results that are strictly between 0 and 1 but may round to either."""
    limits = finfo(value.dtype)
    return value.clamp(limits.tiny, 1 - limits.eps)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """The logarithms of the clamped probabilities, or with `is_binary` their log-odds."""
    clamped = clamp_probs(probs)
    return clamped.log() - (-clamped).log1p() if is_binary else clamped.log()


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """The softmax of `logits` along the last axis, or with `is_binary` their sigmoid."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)
