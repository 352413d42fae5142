"""The sum of what a node's readers send it, and what is known of its zeros."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from fastad.core.node import Node
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor, wrap
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Piece, Window, window_shape
from fastad.graph.primitives.reference import numpy_index

# The bits of `masked`. After `where`, any zero must stay zero. That is also what True stands for.
# After an operation that drops elements, `zeros.py` may know which ones.
MASKED, DROPPED = 1, 2


class Cotangent:
    """It is `masked` if it may have zeros that must stay zero, whatever they are multiplied by.

    What the rules on arrays have sent is added up apart, in `array`.
    """

    __slots__ = ("array", "is_all_used", "masked", "pieces")

    def __init__(self) -> None:
        self.pieces: dict[Any, Tensor] = {}  # by window; None is the whole
        self.array: Any = None
        self.masked, self.is_all_used = 0, False

    def add(self, part: Tensor | Piece, masked: int) -> None:
        window, value = part if isinstance(part, Piece) else (None, part)
        earlier = self.pieces.get(window)
        self.pieces[window] = value if earlier is None else p.add(earlier, value)
        if masked:
            self.masked |= masked
        elif window is None:
            self.is_all_used = True

    def total_array(self, node: Node) -> Any:
        """The total as NumPy's array or scalar, or None unless it is a plain tensor."""
        if self.pieces:
            storage = self.total(node)._storage
            return storage.array if storage.is_plain else None
        if self.is_all_used:
            self.masked &= MASKED
        return self.array

    def total(self, node: Node) -> Tensor:
        if self.array is not None:
            whole, self.array = wrap(Storage(np.asarray(self.array))), None
            self.pieces[None] = p.add(self.pieces[None], whole) if None in self.pieces else whole
        if len(self.pieces) > 1 or None not in self.pieces:
            parts = {window: part for window, part in self.pieces.items() if window is not None}
            self.pieces = {None: self.pieces[None]} if None in self.pieces else {}
            param = (node.shape, tuple(parts), len(parts) < 2 or _disjoint(list(parts)))
            if node.edges and not (self.is_all_used or self.masked or _cover(*param)):
                self.masked = DROPPED
            self.add(p.assemble(*parts.values(), param=param), self.masked)
        if self.is_all_used:
            self.masked &= MASKED
        return self.pieces[None]


def _disjoint(windows: list[Window]) -> bool:
    """Whether distinct windows surely do not meet: on each axis, any two are equal or apart."""
    for parts in zip(*windows, strict=True):
        covered = [part if isinstance(part, range) else (part,) for part in set(parts)]
        spans = sorted(sorted((each[0], each[-1])) for each in covered if each)
        if any(first[1] >= second[0] for first, second in pairwise(spans)):
            return False
    return True


def _cover(shape: tuple[int, ...], windows: tuple[Window, ...], disjoint: bool) -> bool:
    """Whether every element is in some window."""
    are_enough = sum(math.prod(window_shape(window)) for window in windows) >= math.prod(shape)
    if disjoint or not are_enough:
        return are_enough
    is_covered = np.zeros(shape, bool)
    for window in windows:
        is_covered[numpy_index(window)] = True
    return bool(is_covered.all())
