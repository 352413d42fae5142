"""`DataLoader`: batches from a dataset, made here or in worker processes."""

import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import repeat
from typing import Any, Generic, Self

from fastad.common.devices import CPU
from fastad.core.mode import mode
from fastad.ops.generator import Generator
from fastad.ops.random import randint
from fastad.utils.data._utils.collate import default_collate, default_convert
from fastad.utils.data._utils.fetch import Fetcher
from fastad.utils.data._utils.pool import Pool
from fastad.utils.data._utils.worker import Task
from fastad.utils.data.dataset import IterableDataset, Sample
from fastad.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler, count_batches

_FIXED = "dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers"


def _refuse_any(mistakes: dict[str, Any]) -> None:
    for message, is_made in mistakes.items():
        if is_made:
            raise ValueError(f"DataLoader: {message}")


class DataLoader(Generic[Sample]):
    """An iterable of batches, which `collate_fn` makes from a dataset's samples.

    With `num_workers`, that many processes make them ahead of time. They always come in order.
    `pin_memory` changes nothing. Iterate over it outside a compiled function.
    """

    def __init__(
        self, dataset: Any, batch_size: int | None = 1, shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None, batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0, collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False, drop_last: bool = False, timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None, multiprocessing_context: Any = None,
        generator: Generator | None = None, *, prefetch_factor: int | None = None,
        persistent_workers: bool = False, pin_memory_device: str = "", in_order: bool = True,
    ) -> None:  # fmt: skip
        is_stream, is_ordered = isinstance(dataset, IterableDataset), shuffle or sampler is not None
        _refuse_any({
            "num_workers and timeout cannot be negative": min(num_workers, timeout) < 0,
            "prefetch_factor must be positive": prefetch_factor is not None and prefetch_factor < 1,
            "prefetch_factor, persistent_workers and multiprocessing_context need num_workers > 0":
                not num_workers
                and (prefetch_factor or persistent_workers or multiprocessing_context),
            "an IterableDataset has its own order, and takes no shuffle, sampler or batch_sampler":
                is_stream and (is_ordered or batch_sampler is not None),
            "sampler is mutually exclusive with shuffle": shuffle and sampler is not None,
            "batch_sampler is mutually exclusive with batch_size, shuffle, sampler and drop_last":
                batch_sampler is not None and (batch_size != 1 or is_ordered or drop_last),
            "batch_size=None is mutually exclusive with drop_last":
                batch_size is None and drop_last,
        })  # fmt: skip
        if is_stream:
            sampler = repeat(None)
        elif shuffle:
            sampler = RandomSampler(dataset, generator=generator)
        elif sampler is None:
            sampler = SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        if collate_fn is None:
            collate_fn = default_convert if batch_sampler is None else default_collate
        if isinstance(multiprocessing_context, str):
            multiprocessing_context = multiprocessing.get_context(multiprocessing_context)
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.sampler, self.batch_sampler, self.collate_fn = sampler, batch_sampler, collate_fn
        self.num_workers, self.timeout, self.worker_init_fn = num_workers, timeout, worker_init_fn
        self.prefetch_factor = prefetch_factor or (2 if num_workers else None)
        self.multiprocessing_context, self.generator = multiprocessing_context, generator
        self.pin_memory, self.persistent_workers = pin_memory, persistent_workers
        self._pool: Pool | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and "_pool" in vars(self):
            raise ValueError(f"DataLoader: {name} cannot be set afterwards; make another loader")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pool": None}

    def _indices(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        dataset = self.dataset
        if not isinstance(self.dataset, IterableDataset):
            return len(self._indices())
        return count_batches(len(dataset), self.batch_size or 1, self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        _refuse_recording()
        is_batched = self.batch_sampler is not None
        fetcher = Fetcher(
            self.dataset, self.collate_fn, is_batched, self.batch_size, self.drop_last
        )
        is_stream = isinstance(self.dataset, IterableDataset)
        if not self.num_workers:
            batches = fetcher.stream() if is_stream else map(fetcher.at, self._indices())
            return _Batches(self, batches.__next__)
        task, pool = Task.NEXT if is_stream else Task.FETCH, self._pool_for(fetcher)
        pool.begin(zip(repeat(task), self._indices()), self.prefetch_factor or 2, self.timeout)
        return _Batches(self, partial(self._next_from, pool))

    def _pool_for(self, fetcher: Fetcher) -> Pool:
        if self._pool is not None and self._pool.stop.alive:
            return self._pool
        seed = randint(2**62, (), generator=self.generator, device=CPU).item()
        context = self.multiprocessing_context
        pool = Pool(fetcher, self.num_workers, seed, self.worker_init_fn, context)
        self._pool = pool if self.persistent_workers else None
        return pool

    def _next_from(self, pool: Pool) -> Any:
        try:
            return pool.next_batch(self.timeout)
        except StopIteration:
            if not self.persistent_workers:
                pool.stop()
            raise


def _refuse_recording() -> None:
    if mode.recorder:
        mode.recorder.refuse("it reads from a DataLoader", "loop outside, and pass each batch in")


class _Batches:
    """One pass over a loader. Unlike a generator, it can go on after a batch that raised."""

    def __init__(self, loader: DataLoader[Any], advance: Callable[[], Any]) -> None:
        self._loader, self._advance = loader, advance

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        _refuse_recording()
        return self._advance()

    def __len__(self) -> int:
        return len(self._loader)
