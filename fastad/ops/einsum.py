"""Contractions over named axes, as a sequence of matrix products."""

import math
import string
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from fastad.common.dtypes import INEXACT
from fastad.core.apply import in_order
from fastad.core.tensor import Tensor, method, to_tensor
from fastad.ops.arguments import to_axis, to_int
from fastad.ops.products import checked_product, in_one_dtype, reshaped

__all__ = ["einsum", "tensordot"]

Labels = Sequence[Hashable]
_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class _Factor(NamedTuple):
    """A tensor with a label for each axis."""

    tensor: Tensor
    labels: Labels

    def arranged(self, *groups: Labels) -> Tensor:
        """With one axis for each group of labels. A label that it lacks counts as size 1."""
        axes = [[self.labels.index(c) for c in group if c in self.labels] for group in groups]
        order = [axis for group in axes for axis in group]
        shape = tuple(math.prod(self.tensor.shape[axis] for axis in group) for group in axes)
        return reshaped(
            self.tensor if order == sorted(order) else self.tensor.permute(order), shape
        )

    def spread(self, labels: Labels) -> Tensor:
        return self.arranged(*([label] for label in labels))

    def summed_to(self, wanted: set[Hashable]) -> "_Factor":
        axes = [axis for axis, label in enumerate(self.labels) if label not in wanted]
        kept = [label for label in self.labels if label in wanted]
        return _Factor(self.tensor.sum(axes), kept) if axes else self


def _sizes(operation: str, factors: list[_Factor]) -> dict[Hashable, int]:
    sizes: dict[Hashable, int] = {}
    for tensor, labels in factors:
        for label, size in zip(labels, tensor.shape, strict=True):
            if sizes.setdefault(label, size) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                shapes = " and ".join(str(factor.tensor.shape) for factor in factors)
                raise RuntimeError(
                    f"{operation}: shapes {shapes} do not match; sizes {sizes[label]} and {size} "
                    "meet in one dimension and do not broadcast"
                )
    return sizes


def _with_distinct_labels(factor: _Factor) -> _Factor:
    """A label that is repeated selects a diagonal."""
    tensor, labels = factor.tensor, list(factor.labels)
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first = labels.index(label := repeated[0])
        second = labels.index(label, first + 1)
        if tensor.shape[first] != tensor.shape[second]:
            raise RuntimeError(
                f"einsum: subscript {label} is repeated for an operand of shape "
                f"{factor.tensor.shape}, but its sizes differ"
            )
        del labels[second], labels[first]
        tensor, labels = tensor.diagonal(0, first, second), [*labels, label]
    return _Factor(tensor, labels)


def _without_broadcasts(factor: _Factor, sizes: dict[Hashable, int]) -> _Factor:
    pairs = zip(factor.labels, factor.tensor.shape, strict=True)
    labels = [label for label, size in pairs if size == sizes[label]]
    return _Factor(reshaped(factor.tensor, tuple(sizes[label] for label in labels)), labels)


def _multiplied(
    operation: str, a: _Factor, b: _Factor, wanted: set[Hashable], sizes: dict[Hashable, int]
) -> _Factor:
    batch = [label for label in a.labels if label in b.labels and label in wanted]
    summed = [label for label in a.labels if label not in wanted]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    labels = batch + rows + columns
    if not summed:
        return _Factor(a.spread(labels) * b.spread(labels), labels)
    leading = [[label] for label in batch]
    left, right = a.arranged(*leading, rows, summed), b.arranged(*leading, summed, columns)
    product = checked_product(operation, left, right)
    return _Factor(reshaped(product, tuple(sizes[label] for label in labels)), labels)


def _needed(factors: list[_Factor], output: Labels, *apart_from: int) -> set[Hashable]:
    return set(output).union(*(f.labels for i, f in enumerate(factors) if i not in apart_from))


def _best_pair(factors: list[_Factor], output: Labels, sizes: dict[Hashable, int]) -> Sequence[int]:
    """The two whose product frees the most memory, or else takes the least work."""

    def cost(pair: Sequence[int]) -> tuple[int, int]:
        labels = {label for i in pair for label in factors[i].labels}
        size = math.prod(sizes[label] for label in labels & _needed(factors, output, *pair))
        freed = sum(factors[i].tensor.numel() for i in pair)
        return size - freed, math.prod(sizes[label] for label in labels)

    return min(combinations(range(len(factors)), 2), key=cost) if len(factors) > 2 else (0, 1)


def _contract(
    operation: str, tensors: Sequence[Tensor], labels: Sequence[Labels], output: Labels
) -> Tensor:
    """The product of labelled tensors, summed over each label that `output` lacks."""
    factors = [_with_distinct_labels(_Factor(*pair)) for pair in zip(tensors, labels, strict=True)]
    sizes = _sizes(operation, factors)
    factors = [_without_broadcasts(factor, sizes) for factor in factors]
    factors = [factor.summed_to(_needed(factors, output, i)) for i, factor in enumerate(factors)]
    while len(factors) > 1:
        i, j = _best_pair(factors, output, sizes)
        wanted = _needed(factors, output, i, j)
        factors[i] = _multiplied(operation, factors[i], factors[j], wanted, sizes)
        del factors[j]
    return factors[0].spread(output)


def _subscripts(term: str) -> tuple[str, str, str]:
    """The letters before the ellipsis, the ellipsis if there is one, and the letters after it."""
    before, dots, after = term.partition("...")
    if not set(before + after) <= set(_LETTERS):
        raise RuntimeError(
            f"einsum: invalid subscripts {term!r}; use the letters a-z and A-Z, and one ellipsis"
        )
    return before, dots, after


def _operand_labels(term: str, tensor: Tensor) -> Labels:
    """The axes under an ellipsis are numbered from its end, so they line up as in a broadcast."""
    before, dots, after = _subscripts(term)
    unnamed = tensor.ndim - len(before + after)
    if unnamed < 0 or (unnamed and not dots):
        raise RuntimeError(
            f"einsum: the number of subscripts in {term!r} does not match the number of "
            f"dimensions of an operand of shape {tensor.shape}"
        )
    return [*before, *range(-unnamed, 0), *after]


def _output_labels(term: str | None, inputs: list[Labels]) -> Labels:
    counts = Counter(label for labels in inputs for label in labels)
    unnamed = sorted(label for label in counts if isinstance(label, int))
    if term is None:
        return [*unnamed, *(letter for letter in _LETTERS if counts[letter] == 1)]
    before, dots, after = _subscripts(term)
    for letter in before + after:
        if letter not in counts or term.count(letter) > 1:
            fault = "appears more than once" if letter in counts else "belongs to no operand"
            raise RuntimeError(f"einsum: the output subscript {letter} {fault}")
    return [*before, *(unnamed if dots else ()), *after]


def _spelled(sublist: Sequence[Any]) -> str:
    if not all(each is ... or each in range(len(_LETTERS)) for each in sublist):
        raise ValueError(f"einsum: the subscripts in {sublist} must be in [0, {len(_LETTERS)})")
    return "".join("..." if each is ... else _LETTERS[each] for each in sublist)


def einsum(*args: Any) -> Tensor:
    """The product of the operands, summed over each subscript that the output lacks.

    Write `einsum("ij,jk->ik", a, b)`, or with lists of numbers, `einsum(a, [0, 1], b, [1, 2])`.
    Unlike in torch, bool operands raise.
    """
    if len(args) < 2:
        raise ValueError("einsum: expected an equation and at least one operand")
    if isinstance(args[0], str):
        equation = args[0].replace(" ", "")
        operands = args[1] if len(args) == 2 and isinstance(args[1], Sequence) else args[1:]
    else:
        equation, operands = ",".join(map(_spelled, args[1::2])), args[:-1:2]
        equation += f"->{_spelled(args[-1])}" if len(args) % 2 else ""
    tensors = [to_tensor("einsum", operand) for operand in operands]
    inputs, arrow, output = equation.partition("->")
    if len(terms := inputs.split(",")) != len(tensors):
        raise RuntimeError(
            f"einsum: the equation {equation!r} has {len(terms)} operands, but got {len(tensors)}"
        )
    labels = list(map(_operand_labels, terms, tensors))
    result = _contract("einsum", tensors, labels, _output_labels(output if arrow else None, labels))
    return in_order(result) if tensors[1:] else result  # of one operand, it may be a view


def _paired(operation: str, a: Tensor, b: Tensor, dims_a: Any, dims_b: Any) -> Tensor:
    """The sum of products over pairs of axes."""
    a, b = in_one_dtype(operation, a, b)
    if len(dims_a) != len(dims_b):
        raise RuntimeError(f"{operation}: the lists {dims_a} and {dims_b} differ in length")
    labels, output = [], []
    for tensor, dims, name in ((a, dims_a, "a"), (b, dims_b, "b")):
        axes = [to_axis(operation, dim, tensor.ndim) for dim in dims]
        if len(set(axes)) < len(axes) or len(axes) > tensor.ndim:
            raise RuntimeError(f"{operation}: {dims} are not distinct dimensions of {tensor.shape}")
        labels.append([axes.index(i) if i in axes else (name, i) for i in range(tensor.ndim)])
        output += [(name, i) for i in range(tensor.ndim) if i not in axes]
    # Integers are widened alike, since a sum over a broadcast axis would widen only one of them.
    wide = [each if each.dtype.kind in INEXACT else each.long() for each in (a, b)]
    return _contract(operation, wide, labels, output).to(a.dtype)


def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """The sum of products over the last `dims` axes of `a` and the first of `b`.

    `dims` may also be two lists of axes.
    """
    a, b = to_tensor("tensordot", a), to_tensor("tensordot", b)
    if isinstance(dims, Tensor):
        dims = dims.tolist() if dims.numel() > 1 else dims.item()
    if isinstance(dims, Sequence):
        return _paired("tensordot", a, b, *dims)
    if not 0 <= (count := to_int("tensordot", dims)) <= min(a.ndim, b.ndim):
        raise RuntimeError(f"tensordot: cannot contract {count} dims of {a.shape} and {b.shape}")
    return _paired("tensordot", a, b, range(-count, 0), range(count))


@method
def inner(input: Tensor, other: Tensor) -> Tensor:
    """The sum of products over the last axis of both tensors."""
    a, b = to_tensor("inner", input), to_tensor("inner", other)
    if 0 in (a.ndim, b.ndim):
        return a * b
    if a.shape[-1] != b.shape[-1]:
        raise RuntimeError(f"inner: the last dimensions of {a.shape} and {b.shape} must match")
    return _paired("inner", a, b, [-1], [-1])


def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """A chain of matrices, whose ends may be vectors, multiplied in a cheap order."""
    chain = [to_tensor("linalg.multi_dot", tensor) for tensor in tensors]
    shapes = [tensor.shape for tensor in chain]
    if (
        len(chain) < 2
        or any(len(shape) != 2 for shape in shapes[1:-1])
        or not {len(shapes[0]), len(shapes[-1])} <= {1, 2}
        or [shape[-1] for shape in shapes[:-1]] != [shape[0] for shape in shapes[1:]]
    ):
        raise RuntimeError(f"linalg.multi_dot: shapes {shapes} cannot be multiplied as a chain")
    labels = [[i, i + 1] for i in range(len(chain))]
    labels[0], labels[-1] = labels[0][-chain[0].ndim :], labels[-1][: chain[-1].ndim]
    return _contract("linalg.multi_dot", chain, labels, labels[0][:-1] + labels[-1][1:])
