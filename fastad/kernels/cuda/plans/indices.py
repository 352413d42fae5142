"""How the threads of a kernel find the elements that are theirs."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fastad.graph.tasks import Shape
from fastad.kernels.cuda.language.source import Launch, Source

BLOCK_THREADS = 256
BUSY_BLOCKS = 1024  # about as many as the largest GPUs hold at once
BATCH = 4  # the loads that one thread should have in flight

# Work on so few elements is over in less time than a launch takes, however few threads do it.
FEW = 128


class Point(NamedTuple):
    """The name of an index that is safe to load from, and the condition on which it counts."""

    name: str
    condition: str | None


def pieces(size: int, piece: int) -> int:
    return -(-size // piece)


def narrowed(index: str, bound: int) -> str:
    return f"small({index})" if bound <= 2**31 else index


def offset(index: str, shape: Shape, strides: Shape) -> str:
    """Where the point of `shape` lies whose number, in row-major order, is called `index`."""
    axes: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if axes and axes[-1][1] == size * stride:
            size *= axes.pop()[0]
        axes.append((size, stride))
    parts, inner = [], 1
    while axes:
        size, stride = axes.pop()
        part = index + (f" // {inner}" if inner > 1 else "") + (f" % {size}" if axes else "")
        if stride and size > 1:
            parts.append(part if stride == 1 else f"{part} * {stride}")
        inner *= size
    return " + ".join(reversed(parts)) or "0"


@contextlib.contextmanager
def batches(
    source: Source, name: str, start: str, size: int, step: int, batch: int
) -> Iterator[Sequence[Point]]:
    """Loops over `range(start, size, step)`, where `start < step`, a batch of points at a time.

    A load cannot be moved above a store, so a batch should do all of its loads first.
    """
    batch = min(batch, pieces(size, step))
    repeats = size > batch * step
    source.line(f"{name} = {start}")
    with source.block(f"{'while' if repeats else 'if'} {name} < {size}"):
        points = []
        for number in range(batch):
            index, condition = f"{name} + {number * step}" if number else name, None
            if number and 0 < size % (batch * step) < (number + 1) * step:
                condition = f"{index} < {size}"
                index = f"select({condition}, {index}, {name})"
            source.line(f"{name}{number} = {narrowed(index, size)}")
            points.append(Point(f"{name}{number}", condition))
        yield points
        if repeats:
            source.line(f"{name} += {batch * step}")


class Sweep(Source):
    """A kernel that does the same for each of `size` indices, in no particular order."""

    def __init__(self, operands: int, size: int) -> None:
        super().__init__(operands)
        self.size = size
        self.threads = pieces(size, BATCH) if size <= FEW else min(size, BLOCK_THREADS)
        self.blocks = min(pieces(size, BLOCK_THREADS), BATCH * BUSY_BLOCKS)

    def batches(self, batch: int) -> contextlib.AbstractContextManager[Sequence[Point]]:
        start = f"cuda.blockIdx.x * {self.threads} + cuda.threadIdx.x"
        return batches(self, "i", start, self.size, self.blocks * self.threads, batch)

    @contextlib.contextmanager
    def each(self) -> Iterator[str]:
        with self.batches(1) as (point,):
            yield point.name

    def finish(self) -> Launch:
        return self.launch(self.blocks, self.threads)


class Place(NamedTuple):
    """Where an array starts: in one of a plan's operands, which may be its scratch."""

    operand: int
    byte_offset: int = 0


class Scratch:
    """Hands out the memory of the operand that follows a task's own."""

    def __init__(self, operand: int) -> None:
        self.operand, self.nbytes = operand, 0

    def take(self, nbytes: int) -> Place:
        place = Place(self.operand, self.nbytes)
        self.nbytes += nbytes + -nbytes % 16
        return place

    @property
    def operands(self) -> int:
        """The number of operands that the plan has, once it has taken all that it needs."""
        return self.operand + bool(self.nbytes)
