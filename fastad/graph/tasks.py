"""What a kernel has to do, said without reference to a device.

A task fixes shapes and strides (in elements) but no addresses, so equal tasks share one kernel.
A kernel receives one pointer per operand, in the order that its task states.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]


class Term(NamedTuple):
    """One value in the body of a loop.

    `name` is an elementwise primitive over the earlier terms `arguments`, "load" of the operand
    `arguments[0]`, or "constant", the whole number `arguments[0]`.
    """

    name: str
    dtype: np.dtype
    arguments: tuple[int, ...]

    @property
    def is_leaf(self) -> bool:
        return self.name in ("load", "constant")


class Result(NamedTuple):
    """A term that a loop stores in an operand.

    With `combine` ("add", "maximum" or "minimum") the term is reduced over the axes along which
    the operand's stride is zero.
    """

    term: int
    operand: int
    combine: str | None


def identity(combine: str | None, dtype: np.dtype) -> float:
    """The value that a reduction starts from, since `combine` leaves any other as it is."""
    if combine == "add":
        return 0
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if combine == "maximum" else np.iinfo(dtype).max
    low, high = (-math.inf, math.inf) if dtype.kind == "f" else (False, True)
    return low if combine == "maximum" else high


class Blocks(NamedTuple):
    """One axis of a loop, cut evenly into blocks that threads claim.

    A result that is reduced along it is left once for each block, `strides[operand]` apart.
    """

    axis: int
    count: int  # type: ignore[assignment]
    strides: Shape


@dataclass(frozen=True)
class Loop:
    """Fused elementwise work and reductions over `shape`, with the strides of each operand."""

    shape: Shape
    strides: tuple[Shape, ...]
    terms: tuple[Term, ...]
    results: tuple[Result, ...]
    blocks: Blocks | None = None

    def merged(self) -> "Loop":
        """The loop with its longest strides first, and axes joined wherever strides allow."""
        if len(self.shape) < 2:
            return self
        axes = zip(self.shape, zip(*self.strides, strict=True), strict=True)
        kept: list[tuple[int, Shape]] = []
        for size, strides in sorted(axes, key=lambda axis: -sum(map(abs, axis[1]))):
            if kept and kept[-1][1] == tuple([size * stride for stride in strides]):
                size *= kept.pop()[0]
            kept += [(size, strides)] if size > 1 else []
        shape, by_axis = zip(*kept, strict=True)
        return Loop(shape, tuple(zip(*by_axis, strict=True)), self.terms, self.results)


@dataclass(frozen=True)
class Product:
    """Operands (out, left, right): out[*batch, m, n] = left[*batch, m, k] @ right[*batch, k, n].

    `out` is contiguous. The others have any strides, zero and negative too. No extent is zero.
    The product is added to `out` if it `accumulates`. Threads may divide it if it is `parallel`.
    """

    dtype: np.dtype
    batch: Shape
    m: int
    n: int
    k: int
    left_strides: Shape
    right_strides: Shape
    accumulates: bool = False
    parallel: bool = False


@dataclass(frozen=True)
class Lookup:
    """Moves `count` contiguous rows of `width` elements from or to a table of `rows` rows.

    It does so for each of `tables`, which lie one after another and share the index.
    "take" has operands (out, table, index); "put" and "put_add" have (table, index, values).
    """

    name: str
    dtype: np.dtype
    rows: int
    count: int
    width: int
    tables: int = 1


@dataclass(frozen=True)
class Nonzero:
    """Operands (out, mask): the first `count` positions at which a mask of `size` is true."""

    size: int
    count: int


@dataclass(frozen=True)
class Routine:
    """Operands (out, *inputs), all contiguous: the primitive `name`, which nothing fuses with.

    An input of a scan may have a length of one on the walked axis, along which it then repeats.
    """

    name: str
    param: Any
    shapes: tuple[Shape, ...]
    dtypes: tuple[np.dtype, ...]
    parallel: bool = False


class Callback(Routine):
    """A routine whose `param` is a Python function, which gets an array for each operand."""


@dataclass(frozen=True)
class Repeat:
    """Operands (steps, count, *ports): runs a `body` up to `count` times, and tells how often.

    The ports are the body's inputs and stacks. Each moves on by its `advance`, in bytes, from one
    step to the next, and an input is read with its `strides`. The step's `program` is made last,
    and its arena is then one more operand. `steps` is negative if a check failed.
    """

    identity: str
    advances: Shape
    strides: tuple[Shape, ...]
    body: Any = field(compare=False, repr=False)
    program: Any = field(default=None, compare=False, repr=False)


Task = Loop | Product | Lookup | Nonzero | Routine | Repeat
