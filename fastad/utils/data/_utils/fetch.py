"""Reading batches from a dataset, in whichever process does that."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastad.ops.conversion import from_numpy
from fastad.utils.data._utils.collate import default_collate
from fastad.utils.data.dataset import Subset, TensorDataset, samples_at
from fastad.utils.data.sampler import batches_of


class Fetcher(NamedTuple):
    """What a loader's workers need of it."""

    dataset: Any
    collate: Callable[[Any], Any]
    is_batched: bool
    batch_size: Any
    drop_last: bool

    def at(self, index: Any) -> Any:
        """The batch at a list of indices, or unless `is_batched`, the sample at one."""
        if not self.is_batched:
            return self.collate(self.dataset[index])
        if self.collate is default_collate and (rows := _rows_at_once(self.dataset, index)):
            return rows
        return self.collate(samples_at(self.dataset, index))

    def stream(self) -> Iterator[Any]:
        """The batches of an iterable dataset."""
        if not self.is_batched:
            return map(self.collate, self.dataset)
        return map(self.collate, batches_of(self.dataset, self.batch_size, self.drop_last))


def _reads_like(dataset: Any, kind: type) -> bool:
    names = "__getitem__", "__getitems__"
    return all(getattr(type(dataset), each, None) is getattr(kind, each, None) for each in names)


def _rows_at_once(dataset: Any, indices: Any) -> list[Any] | None:
    """The batch of a `TensorDataset` by one lookup in each tensor, rather than one for each row."""
    subsets = []
    while _reads_like(dataset, Subset):
        subsets.append(dataset.indices)
        dataset = dataset.dataset
    if not _reads_like(dataset, TensorDataset):
        return None
    for chosen in subsets:
        indices = [chosen[index] for index in indices]
    if not len(indices) or any(type(index) not in (int, np.int64) for index in indices):
        return None
    positions = from_numpy(np.array(indices, np.int64))
    return [each[positions].contiguous() for each in dataset.tensors]
