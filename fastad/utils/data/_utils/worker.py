"""A loader's worker process, which answers each task with a batch."""

import multiprocessing
import queue
import random
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum, auto
from multiprocessing.connection import wait
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import numpy as np

from fastad.kernels.runtime.threads import set_num_threads
from fastad.ops.generator import manual_seed
from fastad.utils.data._utils.fetch import Fetcher


class Task(Enum):
    FETCH = auto()  # the batch at some indices
    NEXT = auto()  # batch of a stream
    REWIND = auto()  # the stream. It has no answer
    STOP = auto()


class Answer(Enum):
    BATCH = auto()
    END = auto()
    ERROR = auto()


class WorkerInfo(NamedTuple):
    """Which of a loader's workers this process is, its seed, and its copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """A worker's `id`, `num_workers`, `seed` and `dataset`, or None outside a worker."""
    return _info


def _prepare(info: WorkerInfo, initialise: Callable[[int], Any] | None) -> None:
    global _info
    _info = info
    set_num_threads(1)
    random.seed(info.seed)
    np.random.seed(np.random.SeedSequence(info.seed).generate_state(4))
    manual_seed(info.seed)
    if initialise is not None:
        initialise(info.id)


def _failure(info: WorkerInfo, error: Exception) -> Any:
    """Only the class of the error is sent, since not every instance survives a pickle."""
    kind = type(error)
    text = f"Caught {kind.__name__} in DataLoader worker {info.id}.\n{traceback.format_exc()}"
    with suppress(Exception):
        return ForkingPickler.dumps((Answer.ERROR, (kind, text)))
    return ForkingPickler.dumps((Answer.ERROR, (RuntimeError, text)))


def _tasks(pipe: Any) -> Iterator[tuple[Task, Any]]:
    """Until it is told to stop, or its parent has died."""
    parent: Any = multiprocessing.parent_process()
    with suppress(EOFError, ConnectionError):
        while parent.sentinel not in wait([pipe, parent.sentinel]):
            if (message := pipe.recv())[0] is Task.STOP:
                return
            yield message


def _send_all(answers: Any, pipe: Any) -> None:
    with suppress(OSError):  # the loader has gone
        while True:
            pipe.send_bytes(answers.get())


def work(
    pipe: Any, fetcher: Fetcher, info: WorkerInfo, initialise: Callable[[int], Any] | None
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which stops us
    answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
    # A thread sends, so that the next batch is made while a large one waits to be read.
    threading.Thread(target=_send_all, args=(answers, pipe), daemon=True).start()
    unprepared, stream = None, None
    try:
        _prepare(info, initialise)
    except Exception as error:
        unprepared = _failure(info, error)
    for task, index in _tasks(pipe):
        try:
            if task is Task.REWIND:
                stream = None
            elif unprepared is not None:
                answers.put(unprepared)
            elif task is Task.FETCH:
                answers.put(ForkingPickler.dumps((Answer.BATCH, fetcher.at(index))))
            else:
                stream = stream or ((Answer.BATCH, batch) for batch in fetcher.stream())
                answers.put(ForkingPickler.dumps(next(stream, (Answer.END, None))))
        except Exception as error:
            answers.put(_failure(info, error))
