"""A loader's workers, as its own process sees them."""

import multiprocessing
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import cycle, islice
from multiprocessing.connection import wait
from typing import Any, NoReturn

from fastad.utils.data._utils.fetch import Fetcher
from fastad.utils.data._utils.worker import Answer, Task, WorkerInfo, work

_SECONDS_TO_STOP = 5


class _Text(str):
    """Keeps its lines in a `KeyError`, which shows the repr of its message."""

    __repr__ = str.__str__


def _rebuilt(kind: type[Exception], text: str) -> Exception:
    try:
        return kind(_Text(text))
    except Exception:  # it takes other arguments
        return RuntimeError(text)


class _Worker:
    def __init__(self, context: Any, *arguments: Any) -> None:
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=work, args=(theirs, *arguments), daemon=True)
        self.unanswered = 0
        with theirs:
            self.process.start()

    def ask(self, task: Task, index: Any = None) -> None:
        self.unanswered += task in (Task.FETCH, Task.NEXT)
        with suppress(ConnectionError):  # its death is reported when its answer is due
            self.pipe.send((task, index))

    def answer(self, timeout: float) -> tuple[Answer, Any]:
        if not wait([self.pipe, self.process.sentinel], timeout or None):
            raise RuntimeError(f"DataLoader timed out after {timeout} seconds")
        try:
            if not self.pipe.poll():
                self._report_death()
            self.unanswered -= 1
            return self.pipe.recv()
        except (EOFError, OSError):
            self._report_death()

    def _report_death(self) -> NoReturn:
        self.process.join(_SECONDS_TO_STOP)
        raise RuntimeError(
            f"DataLoader worker (pid {self.process.pid}) exited unexpectedly, with code "
            f"{self.process.exitcode}; num_workers=0 may show why"
        ) from None


def _stop(workers: list[_Worker], owner: int) -> None:
    if os.getpid() != owner:  # a forked child has a copy of the pool
        return
    for worker in workers:
        if worker.unanswered:
            worker.process.kill()
        else:
            worker.ask(Task.STOP)
    for worker in workers:
        worker.process.join(_SECONDS_TO_STOP)
        worker.process.kill()
        worker.pipe.close()


class Pool:
    """Workers that take tasks in turn, so that batches come in the same order every time."""

    def __init__(
        self, fetcher: Fetcher, count: int, seed: int, initialise: Callable[[int], Any] | None,
        context: Any,
    ) -> None:  # fmt: skip
        self._workers: list[_Worker] = []
        self._due: deque[_Worker] = deque()  # the worker of each batch to come
        self._tasks: Iterator[tuple[Task, Any]] = iter(())
        self.stop = weakref.finalize(self, _stop, self._workers, os.getpid())
        for number in range(count):
            info = WorkerInfo(number, count, seed + number, fetcher.dataset)
            self._workers.append(_Worker(context or multiprocessing, fetcher, info, initialise))

    def begin(self, tasks: Iterator[tuple[Task, Any]], ahead: int, timeout: float) -> None:
        """Start a pass, with `ahead` tasks for each worker. An unfinished pass is dropped."""
        while self._due:
            self._answer(timeout)
        self._tasks = tasks
        for worker in self._workers:
            worker.ask(Task.REWIND)
        for worker in islice(cycle(self._workers), ahead * len(self._workers)):
            self._assign(worker)

    def _assign(self, worker: _Worker) -> None:
        if (task := next(self._tasks, None)) is not None:
            worker.ask(*task)
            self._due.append(worker)

    def _answer(self, timeout: float) -> tuple[Answer, Any]:
        try:
            answer = self._due[0].answer(timeout)
        except BaseException:  # half a message may be left in the pipe
            self.stop()
            raise
        self._due.popleft()
        return answer

    def next_batch(self, timeout: float) -> Any:
        """Raises `StopIteration` at the end of the pass."""
        while self._due:
            if not self.stop.alive:
                raise RuntimeError("DataLoader: its workers have stopped; iterate over it anew")
            worker, (answer, value) = self._due[0], self._answer(timeout)
            if answer is not Answer.END:
                self._assign(worker)
                if answer is Answer.ERROR:
                    raise _rebuilt(*value)
                return value
        raise StopIteration
