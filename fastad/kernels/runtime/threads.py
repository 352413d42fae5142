"""How many threads a replay may use."""

import operator

from fastad.common.system import core_count

_chosen: int | None = None


def get_num_threads() -> int:
    """The most threads that a replay uses: by default, one for each core the process may use."""
    return _chosen or core_count()


def set_num_threads(count: int) -> None:
    """Let large replays use up to `count` threads. Their results do not depend on it."""
    global _chosen
    if operator.index(count) < 1:
        raise RuntimeError(f"set_num_threads: expected a positive number, but got {count}")
    _chosen = operator.index(count)
