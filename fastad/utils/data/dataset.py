"""Datasets, and ways to join and split them."""

import bisect
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any, Generic, TypeVar

from fastad.core.tensor import Tensor, to_tensor
from fastad.ops.generator import Generator
from fastad.ops.sampling import randperm

Sample = TypeVar("Sample", covariant=True)


class Dataset(Generic[Sample]):
    """The base of datasets that are read by index. A subclass defines `__getitem__` and `__len__`.

    A loader calls `__getitems__(indices)` for the samples of a batch, if there is such a method.
    """

    def __getitem__(self, index: Any) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__")

    def __add__(self, other: "Dataset[Sample]") -> "Dataset[Sample]":
        return ConcatDataset([self, other])


class IterableDataset(Dataset[Sample], Iterable[Sample]):
    """The base of streams of samples. A subclass defines `__iter__`, which each worker calls."""

    def __add__(self, other: Dataset[Sample]) -> Dataset[Sample]:
        return ChainDataset([self, other])


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """A dataset whose samples are tuples of one row from each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        self.tensors = tuple(to_tensor("TensorDataset", each) for each in tensors)
        if len(set(lengths := [len(each) for each in self.tensors])) > 1:
            raise AssertionError(f"TensorDataset: size mismatch between tensors: {lengths} rows")

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([each[index] for each in self.tensors])

    def __len__(self) -> int:
        return len(self.tensors[0])


class ConcatDataset(Dataset[Sample]):
    """The samples of several datasets, one dataset after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(isinstance(each, IterableDataset) for each in self.datasets):
            raise AssertionError("ConcatDataset: expected one or more datasets, and no streams")
        self.cumulative_sizes = list(accumulate(map(len, self.datasets)))

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]

    def __getitem__(self, index: Any) -> Sample:
        if not -len(self) <= index < len(self):
            error = ValueError if index < 0 else IndexError  # as in torch
            raise error(f"ConcatDataset: index {index} is out of range for {len(self)} samples")
        index = index % len(self)
        which = bisect.bisect(self.cumulative_sizes, index)
        return self.datasets[which][index - (self.cumulative_sizes[which - 1] if which else 0)]


class ChainDataset(IterableDataset[Sample]):
    """The samples of several streams, one stream after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def _streams(self) -> Iterator[Any]:
        for each in self.datasets:
            if not isinstance(each, IterableDataset):
                raise AssertionError(f"ChainDataset: {type(each).__name__} is no IterableDataset")
            yield each

    def __iter__(self) -> Iterator[Sample]:
        return chain.from_iterable(self._streams())

    def __len__(self) -> int:
        return sum(map(len, self._streams()))


class Subset(Dataset[Sample]):
    """The samples of a dataset at the given indices."""

    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> Sample:
        if isinstance(index, list):
            return self.dataset[[self.indices[each] for each in index]]
        return self.dataset[self.indices[index]]

    def __getitems__(self, indices: Sequence[int]) -> list[Sample]:
        if type(self).__getitem__ is not Subset.__getitem__:  # a subclass may transform samples
            return [self[each] for each in indices]
        return samples_at(self.dataset, [self.indices[each] for each in indices])

    def __len__(self) -> int:
        return len(self.indices)


def samples_at(dataset: Any, indices: Any) -> Any:
    if callable(together := getattr(dataset, "__getitems__", None)):
        return together(indices)
    return [dataset[index] for index in indices]


def random_split(
    dataset: Any, lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset[Any]]:
    """Random subsets that do not overlap, of the given lengths or of fractions that add up to 1."""
    total, counts = len(dataset), list[Any](lengths)
    if math.isclose(sum(counts), 1) and sum(counts) <= 1 + 1e-12:
        counts = _shares(counts, total)
    if sum(counts) != total or min(counts, default=0) < 0:
        raise ValueError(
            f"random_split: the lengths {list(lengths)} must add up to the dataset's {total}, or "
            "be fractions that add up to 1"
        )
    order = randperm(total, generator=generator).tolist()
    ends = zip(counts, accumulate(counts), strict=True)
    return [Subset(dataset, order[end - count : end]) for count, end in ends]


def _shares(fractions: list[float], total: int) -> list[int]:
    """What rounding down leaves over goes to the first subsets, one sample each."""
    counts = [math.floor(total * fraction) for fraction in fractions]
    for place in range(total - sum(counts)):
        counts[place % len(counts)] += 1
    if 0 in counts:
        warnings.warn(f"random_split: subset {counts.index(0)} is empty", stacklevel=3)
    return counts
