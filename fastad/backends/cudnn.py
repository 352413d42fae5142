"""The switches for cuDNN, which fastad does not use. They change nothing."""

from collections.abc import Iterator
from contextlib import contextmanager

enabled, deterministic, benchmark, allow_tf32 = False, True, False, False


def is_available() -> bool:
    """False, since fastad has kernels of its own."""
    return False


@contextmanager
def flags(
    enabled: bool = False, benchmark: bool = False, benchmark_limit: int = 10,
    deterministic: bool = False, allow_tf32: bool = True,
) -> Iterator[None]:  # fmt: skip
    """A block in which torch would have these switches set."""
    yield
