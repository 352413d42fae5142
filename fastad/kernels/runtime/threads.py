"""How many threads a replay may use."""

import operator
import os

_chosen: int | None = None


def get_num_threads() -> int:
    """What `set_num_threads` set, or else the number of cores that this process may use."""
    if _chosen is not None:
        return _chosen
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def set_num_threads(count: int) -> None:
    """Large replays use up to this many threads. Their results do not depend on it."""
    global _chosen
    if operator.index(count) < 1:
        raise RuntimeError(f"set_num_threads: expected a positive number, but got {count}")
    _chosen = operator.index(count)
