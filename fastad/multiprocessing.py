"""Python's `multiprocessing`, with torch's additions.

A tensor reaches another process as a copy, unless `share_memory_()` has been called on it.
"""

import multiprocessing as _standard
import traceback as _traceback
from collections.abc import Callable
from multiprocessing import *  # noqa: F403
from multiprocessing import connection, pool, queues, synchronize  # noqa: F401
from typing import Any

__all__ = [
    "ProcessContext", "ProcessExitedException", "ProcessRaisedException", "set_sharing_strategy",
    "spawn",
]  # fmt: skip


class ProcessRaisedException(Exception):
    """A process of `spawn` raised. The message has its traceback."""


class ProcessExitedException(Exception):
    """A process of `spawn` was killed, or exited with a code other than zero."""


def set_sharing_strategy(new_strategy: str) -> None:
    """Accept either of torch's strategies. Only `share_memory_` opens files, so neither matters."""
    if new_strategy not in ("file_descriptor", "file_system"):
        raise ValueError(f"set_sharing_strategy: unknown strategy {new_strategy!r}")


def _report_failure(function: Callable[..., Any], arguments: tuple[Any, ...], pipe: Any) -> None:
    try:
        function(*arguments)
    except Exception:
        pipe.send(_traceback.format_exc())


class ProcessContext:
    """The running `processes` of a call to `spawn`."""

    def __init__(self, processes: list[Any], pipes: list[Any]) -> None:
        self.processes, self._pipes = processes, pipes
        self._running = set(range(len(processes)))

    def pids(self) -> list[int]:
        """The id of each process."""
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None) -> bool:
        """Wait for one to end, and say whether all have. If it failed, stop the rest and raise."""
        ranks = {self.processes[rank].sentinel: rank for rank in self._running}
        ranks |= {self._pipes[rank]: rank for rank in self._running}
        for rank in {ranks[each] for each in connection.wait(ranks, timeout)} if ranks else ():
            self._running.remove(rank)
            if failure := self._failure(rank):
                self._stop()
                raise failure
        return not self._running

    def _failure(self, rank: int) -> Exception | None:
        with self._pipes[rank] as pipe:
            try:
                if pipe.poll():
                    return ProcessRaisedException(f"process {rank} raised:\n{pipe.recv()}")
            except (EOFError, BrokenPipeError):
                pass  # it ended with nothing to report
        self.processes[rank].join()
        code = self.processes[rank].exitcode
        return ProcessExitedException(f"process {rank} exited with code {code}") if code else None

    def _stop(self) -> None:
        self._running.clear()
        for process in self.processes:
            process.terminate()
            process.join()


def spawn(
    fn: Callable[..., Any], args: tuple[Any, ...] = (), nprocs: int = 1, join: bool = True,
    daemon: bool = False, start_method: str = "spawn",
) -> ProcessContext | None:  # fmt: skip
    """Run `fn(rank, *args)` in `nprocs` processes. Without `join`, return them as they run."""
    context: Any = _standard.get_context(start_method)
    processes, pipes = [], []
    for rank in range(nprocs):
        ours, theirs = context.Pipe(duplex=False)
        with theirs:
            arguments = fn, (rank, *args), theirs
            processes.append(context.Process(target=_report_failure, args=arguments, daemon=daemon))
            processes[-1].start()
        pipes.append(ours)
    running = ProcessContext(processes, pipes)
    while join and not running.join():
        pass
    return None if join else running


__all__ += _standard.__all__
