"""The orders in which a loader reads a dataset."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import islice
from typing import Any, Generic, TypeVar

from fastad.common.devices import CPU
from fastad.common.dtypes import FLOAT64
from fastad.ops.conversion import as_tensor
from fastad.ops.generator import Generator
from fastad.ops.random import randint
from fastad.ops.sampling import multinomial, randperm

Index = TypeVar("Index", covariant=True)
_DRAWN_AT_ONCE = 4096


def _check_count(owner: str, name: str, count: Any) -> None:
    if isinstance(count, bool) or not isinstance(count, int) or count <= 0:
        raise ValueError(f"{owner}: {name} should be a positive integer, but got {count!r}")


def _check_flag(owner: str, name: str, flag: Any, error: type[Exception] = ValueError) -> None:
    if not isinstance(flag, bool):
        raise error(f"{owner}: {name} should be a bool, but got {flag!r}")


def _shuffled(count: int, generator: Generator | None) -> list[int]:
    return randperm(count, generator=generator, device=CPU).tolist()


def batches_of(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    rest = iter(items)
    while len(batch := list(islice(rest, size))) == size:
        yield batch
    if batch and not drop_last:
        yield batch


def count_batches(count: int, size: int, drop_last: bool) -> int:
    return count // size if drop_last else -(-count // size)


class Sampler(Generic[Index]):
    """The base of samplers. A subclass defines `__iter__`, which gives indices, and `__len__`."""

    def __init__(self, data_source: Any = None) -> None:
        """Older subclasses pass their dataset, which is not used."""

    def __iter__(self) -> Iterator[Index]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")


class SequentialSampler(Sampler[int]):
    """Every index in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Indices in a new order each time, or with `replacement` independent draws."""

    def __init__(
        self, data_source: Sized, replacement: bool = False, num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:  # fmt: skip
        self.data_source, self.replacement = data_source, replacement
        self._num_samples, self.generator = num_samples, generator
        _check_flag("RandomSampler", "replacement", replacement, TypeError)
        _check_count("RandomSampler", "num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        """How many indices it gives: by default the dataset's present length."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        count, left = len(self.data_source), self.num_samples
        if left and not count:
            raise ValueError("RandomSampler: the dataset is empty")
        while left > 0:
            if self.replacement:
                size = (min(left, _DRAWN_AT_ONCE),)
                drawn = randint(count, size, generator=self.generator, device=CPU).tolist()
            else:
                drawn = _shuffled(count, self.generator)[:left]
            left -= len(drawn)
            yield from drawn

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, in a new order each time."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        for place in _shuffled(len(self), self.generator):
            yield self.indices[place]

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """Indices that are drawn with probabilities in proportion to `weights`."""

    def __init__(
        self, weights: Any, num_samples: int, replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:  # fmt: skip
        name = "WeightedRandomSampler"
        _check_count(name, "num_samples", num_samples)
        _check_flag(name, "replacement", replacement)
        self.weights = as_tensor(weights, FLOAT64)
        if self.weights.ndim != 1:
            raise ValueError(
                f"{name}: weights should be a vector, not of shape {self.weights.shape}"
            )
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def __iter__(self) -> Iterator[int]:
        drawn = multinomial(self.weights, len(self), self.replacement, generator=self.generator)
        yield from drawn.tolist()

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Another sampler's indices, in lists of `batch_size`. `drop_last` leaves out a short one."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        _check_count("BatchSampler", "batch_size", batch_size)
        _check_flag("BatchSampler", "drop_last", drop_last)
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return batches_of(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)
