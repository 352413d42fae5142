"""Uniform and normal draws, and those that are a simple function of one of them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastad.common.defaults import defaults
from fastad.common.dtypes import BOOL, FLOAT64, INT64, real_dtype
from fastad.core.access import dtype_of, stands_for_number
from fastad.core.apply import broadcast_shapes, cast
from fastad.core.complexes import RealOnly, require_real
from fastad.core.devices import checked_device, settled
from fastad.core.promotion import to_operand
from fastad.core.read import peek, require
from fastad.core.recipes import with_recipes
from fastad.core.tensor import Tensor, constant, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.complexes import as_pairs, join
from fastad.graph.tasks import Shape
from fastad.ops.arguments import to_int, to_shape
from fastad.ops.conversion import chosen_dtype, number_as
from fastad.ops.creation import like, single_number
from fastad.ops.generator import Source, Stream, low_bits
from fastad.ops.naming import named
from fastad.ops.views import broadcast
from fastad.ops.writing import assign

__all__ = ["normal", "rand", "rand_like", "randint", "randint_like", "randn", "randn_like"]


def _on(operation: str, generator: Any, device: Any) -> Stream:
    """Without this, draws are made on the CPU and moved to where they are used."""
    return Stream(generator, checked_device(operation, device))


@with_recipes
def _uniform(shape: Shape, generator: Source, dtype: np.dtype = FLOAT64) -> Tensor:
    """In [0, 1), on a grid that the dtype holds exactly."""
    digits = np.finfo(dtype).nmant + 1
    return cast(low_bits(digits, shape, generator), dtype) * 2.0**-digits


@with_recipes
def open_uniform(shape: Shape, generator: Source = None) -> Tensor:
    """In float64, and never 0 or 1, so that logarithms and quantiles are finite."""
    return (cast(low_bits(52, shape, generator), FLOAT64) + 0.5) * 2.0**-52


@with_recipes
def standard_normal(shape: Shape, generator: Source = None, dtype: np.dtype = FLOAT64) -> Tensor:
    """By the Box-Muller transform, in float64 so that narrower dtypes keep their tails."""
    first, second = _uniform((2, *shape), generator).unbind()
    return cast(p.sqrt(-2 * p.log(1 - first)) * p.cos(2 * math.pi * second), dtype)


def floating(operation: str, dtype: Any) -> np.dtype:
    if (dtype := chosen_dtype(operation, dtype, defaults.float)).kind != "f":
        raise NotImplementedError(f"{operation}: expected a floating point dtype, but got {dtype}")
    return dtype


def expect(operation: str, holds: Tensor, condition: str, value: Tensor) -> None:
    """Check a parameter, of which `holds` has the shape."""

    def error() -> RuntimeError:
        culprit = np.broadcast_to(peek(value), peek(holds).shape)[~peek(holds)][0]
        return RuntimeError(f"{operation}: expected {condition}, but got {culprit}")

    require(holds, error)


def with_zero_gradient(draws: Tensor, *parameters: Tensor) -> Tensor:
    """As in torch, a draw is in the graph of its parameters, but gives them no gradient."""
    for parameter in parameters:
        if parameter.requires_grad and not stands_for_number(parameter):
            never = constant(np.array(False))
            draws = p.where(never, cast(parameter, dtype_of(draws)), draws)
    return draws


def _shaped_draw(name: str, draw: Callable[..., Tensor], doc: str) -> Callable[..., Tensor]:
    def make(
        *sizes: Any,
        size: Any = None,
        generator: Source = None,
        dtype: Any = None,
        device: Any = None,
        requires_grad: bool = False,
    ) -> Tensor:
        source = _on(name, generator, device)
        shape, kind = to_shape(name, sizes, size), chosen_dtype(name, dtype, defaults.float)
        if kind.kind == "c":
            parts = draw((2, *shape), source, real_dtype(kind))
            # As in torch, the variances of a normal draw's parts add up to one.
            draws = join(*(parts * math.sqrt(0.5) if draw is standard_normal else parts).unbind())
        else:
            draws = draw(shape, source, floating(name, kind))
        return settled(name, draws, device).requires_grad_(requires_grad)

    return named(name, make, doc)


rand = _shaped_draw("rand", _uniform, "Uniform draws from [0, 1). They are not torch's numbers.")
randn = _shaped_draw("randn", standard_normal, "Standard normal draws, though not torch's numbers.")


def _exact_integers(dtype: np.dtype) -> range:
    """The integers that a dtype holds without gaps."""
    if dtype.kind == "c":
        raise RealOnly("a draw of integers")
    if dtype.kind == "f":
        largest = 2 ** (np.finfo(dtype).nmant + 1)
        return range(-largest, largest + 1)
    return range(2) if dtype == BOOL else range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)


def check_range(operation: str, low: int, high: int, dtype: np.dtype) -> None:
    if low not in (exact := _exact_integers(dtype)) or high - 1 not in exact:
        raise RuntimeError(f"{operation}: the range from {low} to {high} does not fit in {dtype}")


def _integers(
    operation: str, low: Any, high: Any, shape: Shape, dtype: np.dtype, generator: Source
) -> Tensor:
    low, high = to_int(operation, low), to_int(operation, high)
    span = high - low
    if not (0 < span <= 2**63 or span == 2**64):
        raise RuntimeError(
            f"{operation}: expected low < high, within 2**63, but got {low} and {high}"
        )
    check_range(operation, low, high, dtype)
    if span.bit_count() == 1:
        offsets = low_bits(span.bit_length() - 1, shape, generator)
    else:
        offsets = p.fmod(low_bits(63, shape, generator), span)
    return cast(offsets + low, dtype)


def randint(
    low: Any = 0,
    high: Any = None,
    size: Sequence[int] | None = None,
    *,
    generator: Source = None,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Integers drawn evenly from `low` up to, but not including, `high`.

    Write `randint(high, size)` or `randint(low, high, size)`. They are not torch's numbers.
    """
    if size is None or high is None:
        low, high, size = 0, low, high if size is None else size
    shape, dtype = to_shape("randint", (size,)), chosen_dtype("randint", dtype, INT64)
    draws = _integers("randint", low, high, shape, dtype, _on("randint", generator, device))
    return settled("randint", draws, device).requires_grad_(requires_grad)


def _randint(size: Shape, low: Any = 0, high: Any = None, **options: Any) -> Tensor:
    return randint(low, high, size, **options)


rand_like, randn_like, randint_like = map(like, (rand, randn, _randint))


def _normal(operation: str, mean: Tensor, std: Tensor, shape: Shape, generator: Source) -> Tensor:
    expect(operation, std >= 0, "std >= 0", std)
    return mean.detach() + std.detach() * standard_normal(shape, generator)


def normal(
    mean: Any = 0.0,
    std: Any = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Source = None,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Normal draws, though not torch's numbers.

    Write `normal(mean, std)` with at least one tensor, or `normal(mean, std, size)` with numbers.
    """
    given = [to_operand("normal", each) for each in (mean, std)]
    tensors = [each for each in given if isinstance(each, Tensor) and not stands_for_number(each)]
    if size is not None:
        shape = to_shape("normal", (size,))
        mean, std = (single_number("normal", each, FLOAT64) for each in given)
    elif tensors:
        shape = broadcast_shapes("normal", *(each.shape for each in tensors))
        mean, std = (number_as("normal", each, FLOAT64) for each in given)
        dtype = tensors[0].dtype if dtype is None else dtype
    else:
        raise TypeError("normal: with numbers for both mean and std, a size is needed")
    draws = cast(_normal("normal", mean, std, shape, generator), floating("normal", dtype))
    draws = settled("normal", draws, draws.device if size is None else device)
    draws = with_zero_gradient(draws, mean, std)
    return draws.requires_grad_() if requires_grad else draws


def _coin_flips(operation: str, chance: Any, shape: Shape, generator: Source) -> Tensor:
    if isinstance(chance := to_operand(operation, chance), Tensor):
        floating(operation, chance.dtype)
    chance = number_as(operation, chance, FLOAT64)
    expect(operation, (chance >= 0) & (chance <= 1), "probabilities p in [0, 1]", chance)
    return _uniform(shape, generator) < broadcast(operation, chance, shape)


@method
def bernoulli(input: Tensor, p: Any = None, *, generator: Source = None) -> Tensor:
    """Ones with the probabilities in `input`, or with `p` in the shape of `input`."""
    input = to_tensor("bernoulli", input)
    source = _on("bernoulli", generator, input.device)
    flips = _coin_flips("bernoulli", input if p is None else p, input.shape, source)
    return with_zero_gradient(flips.to(input.dtype), input)


@method
def bernoulli_(self: Tensor, p: Any = 0.5, *, generator: Source = None) -> Tensor:
    """This tensor, filled with ones that have probability `p`, and otherwise zeros."""
    require_real("bernoulli_", self)
    source = _on("bernoulli_", generator, self.device)
    return assign("bernoulli_", self, _coin_flips("bernoulli_", p, self.shape, source))


def _parameters(operation: str, target: Tensor, *values: Any) -> list[Tensor]:
    floating(operation, target.dtype)
    return [single_number(operation, value, FLOAT64) for value in values]


def _keyword_from(operation: str, keywords: dict[str, Any], default: Any) -> Any:
    """Torch has a parameter called `from`, which no Python signature can."""
    if unknown := keywords.keys() - {"from"}:
        raise TypeError(f"{operation}: got an unexpected keyword argument {min(unknown)!r}")
    return keywords.get("from", default)


@method
def uniform_(
    self: Tensor, low: Any = 0.0, /, to: Any = 1.0, *, generator: Source = None, **keywords: Any
) -> Tensor:
    """This tensor, filled with uniform draws from `from` up to, but not including, `to`."""
    if self.is_complex():
        uniform_(as_pairs(self), low, to, generator=generator, **keywords)
        return self
    low, high = _parameters("uniform_", self, _keyword_from("uniform_", keywords, low), to)
    dtype, width = dtype_of(self), high - low
    expect(
        "uniform_", (width >= 0) & (cast(width, dtype) < math.inf), "finite to - from >= 0", width
    )
    draws = cast(low + width * cast(_uniform(self.shape, generator, dtype), FLOAT64), dtype)
    # Rounding may reach the upper end, which is excluded.
    return assign("uniform_", self, p.where(draws < cast(high, dtype), draws, cast(low, dtype)))


@method
def random_(self: Tensor, *bounds: Any, generator: Source = None, **keywords: Any) -> Tensor:
    """This tensor, filled with evenly drawn integers, by default any that fit from 0 up.

    Write `random_()`, `random_(to)` or `random_(from, to)`.
    """
    bounds += (keywords.pop("to"),) if "to" in keywords else ()
    if len(bounds) + ("from" in keywords) > 2:
        raise TypeError("random_: expected at most two bounds")
    low, high = (0, *bounds)[-2:] if bounds else (0, None)
    dtype, low = dtype_of(self), _keyword_from("random_", keywords, low)
    high = _exact_integers(dtype).stop if high is None else high
    return assign("random_", self, _integers("random_", low, high, self.shape, dtype, generator))


@method
def normal_(self: Tensor, mean: Any = 0.0, std: Any = 1.0, *, generator: Source = None) -> Tensor:
    """This tensor, filled with normal draws."""
    if self.is_complex():
        normal_(as_pairs(self), mean, std * math.sqrt(0.5), generator=generator)
        return self
    mean, std = _parameters("normal_", self, mean, std)
    source = _on("normal_", generator, self.device)
    return assign("normal_", self, _normal("normal_", mean, std, self.shape, source))


@method
def log_normal_(
    self: Tensor, mean: Any = 1.0, std: Any = 2.0, *, generator: Source = None
) -> Tensor:
    """This tensor, filled with draws whose logarithms are normal with `mean` and `std`."""
    mean, std = _parameters("log_normal_", self, mean, std)
    expect("log_normal_", std > 0, "std > 0", std)
    return assign("log_normal_", self, p.exp(mean + std * standard_normal(self.shape, generator)))


@method
def exponential_(self: Tensor, lambd: Any = 1.0, *, generator: Source = None) -> Tensor:
    """This tensor, filled with exponential draws of rate `lambd`."""
    (rate,) = _parameters("exponential_", self, lambd)
    expect("exponential_", rate > 0, "lambd > 0", rate)
    return assign("exponential_", self, -p.log(open_uniform(self.shape, generator)) / rate)


@method
def cauchy_(
    self: Tensor, median: Any = 0.0, sigma: Any = 1.0, *, generator: Source = None
) -> Tensor:
    """This tensor, filled with Cauchy draws about `median`, of scale `sigma`."""
    median, sigma = _parameters("cauchy_", self, median, sigma)
    expect("cauchy_", sigma > 0, "sigma > 0", sigma)
    angles = math.pi * (open_uniform(self.shape, generator) - 0.5)
    return assign("cauchy_", self, median + sigma * p.tan(angles))


@method
def geometric_(self: Tensor, p: Any, *, generator: Source = None) -> Tensor:
    """This tensor, filled with counts of trials up to and including the first success."""
    chance = single_number("geometric_", p, FLOAT64)
    expect("geometric_", (chance > 0) & (chance < 1), "p in (0, 1)", chance)
    trials = open_uniform(self.shape, generator).log() / (-chance).log1p()
    return assign("geometric_", self, trials.ceil())
