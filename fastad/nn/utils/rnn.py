"""Batches of sequences of different lengths, as in `torch.nn.utils.rnn`.

Lengths decide shapes, so Python reads them. A compiled function records again for other lengths.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from fastad.core.apply import in_order
from fastad.core.tensor import Tensor, constant, to_tensor
from fastad.nn.conversions import Convertible
from fastad.ops.conversion import as_tensor
from fastad.ops.joining import cat, stack

__all__ = [
    "PackedSequence", "invert_permutation", "pack_padded_sequence", "pack_sequence",
    "pad_packed_sequence", "pad_sequence", "unpack_sequence", "unpad_sequence",
]  # fmt: skip


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Fields, Convertible):
    """A batch of sequences of different lengths, without padding, for the recurrent layers.

    `data` holds the first step of every sequence, then every second step, and so on. `batch_sizes`
    counts the rows of each step. The longest sequence comes first in each, and `sorted_indices`
    says where each was in the original batch.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Any,
        batch_sizes: Any = None,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if batch_sizes is None:
            data, batch_sizes = data
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """The sequences with `data` moved or cast. The indices move too, but not the sizes."""
        data = to_tensor("to", self.data).to(*args, **kwargs)
        indices = (
            None if each is None else to_tensor("to", each).to(data.device) for each in self[2:]
        )
        return type(self)(data, self.batch_sizes, *indices)

    def long(self) -> Self:
        """The result of `to(int64)`."""
        return self.to("int64")


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """The indices that undo `permutation`, or None for None."""
    return None if permutation is None else to_tensor("invert_permutation", permutation).argsort()


def _counts(operation: str, name: str, counts: Any) -> list[int]:
    """Reading them as a tensor guards them in a recording, whatever they came as."""
    tensor = as_tensor(counts)
    if tensor.ndim != 1:
        raise RuntimeError(f"{operation}: {name} must be a vector, not of shape {tensor.shape}")
    values = tensor.long().tolist()
    if not values or min(values) <= 0:
        raise RuntimeError(f"{operation}: {name} must be one or more positive counts: {values}")
    return values


def _descends(values: list[int]) -> bool:
    return all(first >= second for first, second in pairwise(values))


def checked_batch_sizes(operation: str, sequence: PackedSequence) -> list[int]:
    sizes = _counts(operation, "batch_sizes", sequence.batch_sizes)
    if not _descends(sizes) or sum(sizes) != len(sequence.data):
        raise RuntimeError(
            f"{operation}: batch_sizes must never grow, and add up to the {len(sequence.data)} "
            f"rows of data, but they are {sizes}"
        )
    return sizes


def pack_padded_sequence(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """The first `lengths` steps of each padded sequence, as a `PackedSequence`.

    The lengths must not grow, if `enforce_sorted`. Unlike in torch, one beyond the input raises.
    """
    name = "pack_padded_sequence"
    padded, counts = to_tensor(name, input), _counts(name, "lengths", lengths)
    if padded.ndim < 2:
        raise RuntimeError(
            f"{name}: expected axes for time and batch, but got shape {padded.shape}"
        )
    rows = np.arange(padded.shape[0] * padded.shape[1]).reshape(padded.shape[:2])
    rows = rows.T if batch_first else rows
    if len(counts) != rows.shape[1] or max(counts) > len(rows):
        raise RuntimeError(
            f"{name}: lengths {counts} do not fit {rows.shape[1]} sequences of {len(rows)} steps"
        )
    if enforce_sorted and not _descends(counts):
        raise RuntimeError(
            f"{name}: lengths must be sorted in decreasing order, or else pass enforce_sorted=False"
        )
    order = np.argsort(np.negative(counts), kind="stable")
    is_step = np.arange(max(counts))[:, None] < np.take(counts, order)
    data = padded.flatten(0, 1).index_select(0, constant(rows[: max(counts), order][is_step]))
    indices = () if enforce_sorted else (constant(order), constant(np.argsort(order)))
    return PackedSequence(data, constant(is_step.sum(1)), *indices)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The padded batch in its original order, and the length of each sequence."""
    name = "pad_packed_sequence"
    data, sizes = to_tensor(name, sequence.data), checked_batch_sizes(name, sequence)
    if total_length is not None and total_length < len(sizes):
        raise ValueError(f"{name}: {total_length=} is less than the longest length, {len(sizes)}")
    sizes += [0] * ((total_length or 0) - len(sizes))
    is_step = np.array(sizes)[:, None] > np.arange(sizes[0])
    # Padding is read from one more row after the data.
    rows = constant(np.where(is_step, is_step.cumsum().reshape(is_step.shape) - 1, len(data)))
    lengths = constant(is_step.sum(0))
    if (order := sequence.unsorted_indices) is not None:
        rows, lengths = rows.index_select(1, order), lengths.index_select(0, order)
    table = cat([data, data.new_full((1, *data.shape[1:]), padding_value)])
    padded = table.index_select(0, rows.flatten()).reshape(*rows.shape, *data.shape[1:])
    padded = padded.transpose(0, 1) if batch_first else padded
    return padded if order is None else in_order(padded), lengths


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """The sequences padded to the longest, as (steps, batch, ...) or with the batch first."""
    parts = [to_tensor("pad_sequence", each) for each in sequences]
    if padding_side not in ("left", "right"):
        raise RuntimeError(
            f"pad_sequence: padding_side must be 'left' or 'right': {padding_side!r}"
        )
    if len({each.shape[1:] for each in parts}) != 1 or not all(each.ndim for each in parts):
        raise RuntimeError(
            "pad_sequence: expected one or more sequences whose steps have one shape, but got "
            f"shapes {[each.shape for each in parts]}"
        )
    first, longest, padded = parts[0], max(map(len, parts)), []
    for part in parts:
        pair = [part.to(first.dtype)]
        pair.append(first.new_full((longest - len(part), *part.shape[1:]), padding_value))
        padded.append(cat(pair if padding_side == "right" else pair[::-1]))
    return stack(padded, 0 if batch_first else 1)


def unpad_sequence(
    padded_sequences: Tensor, lengths: Any, batch_first: bool = False
) -> list[Tensor]:
    """Each sequence of a padded batch, as a view of its first `lengths` steps."""
    padded = to_tensor("unpad_sequence", padded_sequences).unbind(0 if batch_first else 1)
    counts = as_tensor(lengths).long().tolist()
    return [each[:count] for each, count in zip(padded, counts, strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """The sequences as a `PackedSequence`. With `enforce_sorted`, the longest must come first."""
    lengths = [len(each) for each in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The sequences of a `PackedSequence`, as a list in their original order."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
