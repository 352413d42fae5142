"""The graph of which elements are computed from which.

An array of `Sources` has a node's number for each element of a value, or zero if that depends on
nothing of interest. Views and functions of one operand only move those numbers. A new node is made
where two different ones meet, and no set is written out until the end.
"""

import math
from typing import Any

import numpy as np

from fastad.common.lazy import imported

Sources = np.ndarray

_MOST_ENTRIES = 1 << 28  # of all sets together, in a gigabyte
_GROWTH = 4


def nothing(shape: tuple[int, ...]) -> Sources:
    return np.zeros(shape, np.int32)


def stretched(sources: Sources, shape: tuple[int, ...]) -> Sources:
    return sources if sources.shape == shape else np.broadcast_to(sources, shape)


def _compact(sources: Sources) -> Sources:
    """With one element along each axis that only repeats it."""
    if 0 not in sources.strides:
        return sources
    return sources[tuple(slice(None if stride else 1) for stride in sources.strides)]


class Flow:
    """Each operation may give an array that has yet to be broadcast to its result's shape."""

    def __init__(self) -> None:
        self._count = 1
        self._readers, self._read = [nothing((0,))], [nothing((0,))]

    def new(self, shape: tuple[int, ...]) -> Sources:
        first, self._count = self._count, self._count + math.prod(shape)
        if self._count > _MOST_ENTRIES:
            raise _too_dense()
        return np.arange(first, self._count, dtype=np.int32).reshape(shape)

    def link(self, readers: Sources, read: Sources) -> None:
        if readers.shape != read.shape:
            readers, read = np.broadcast_arrays(readers, read)
        is_edge = read != 0
        self._readers.append(readers[is_edge])
        self._read.append(read[is_edge])

    def union(self, first: Sources, second: Sources) -> Sources:
        first, second = _compact(first), _compact(second)
        higher, lower = np.maximum(first, second), np.minimum(first, second)
        if (meet := (lower != 0) & (lower != higher)).any():
            nodes = self.new((int(np.count_nonzero(meet)),))
            self._readers += nodes, nodes
            self._read += higher[meet], lower[meet]
            higher[meet] = nodes
        return higher

    def merged(self, sources: Sources, axes: tuple[int, ...]) -> Sources:
        """The union along some axes, each of which is left with one element."""
        sources = _compact(sources)
        highest = sources.max(axes, keepdims=True, initial=0)
        meet = ((sources != highest) & (sources != 0)).any(axes, keepdims=True)
        if meet.any():
            highest[meet] = self.new((int(np.count_nonzero(meet)),))
            self.link(highest, sources * meet)
        return highest

    def scattered(self, sources: Sources, places: np.ndarray, shape: tuple[int, ...]) -> Sources:
        """For each element of `shape`, the union of the sources that have it as flat place."""
        sources, places = np.broadcast_arrays(sources, places)
        sources, places = sources[sources != 0], places[sources != 0]
        result, meet = nothing((math.prod(shape),)), np.zeros(math.prod(shape), bool)
        result[places] = sources
        meet[places[result[places] != sources]] = True
        result[meet] = self.new((int(np.count_nonzero(meet)),))
        self.link(result[places], sources * meet[places])
        return result.reshape(shape)

    def matrix(self, seeds: Sources, results: Sources) -> Any:
        """A CSR array of truth values, with a row for each seed and a column for each result.

        The seeds are a vector from `new`. The sets on the way may be far larger in one direction
        than in the other, so the two take turns, with more and more work allowed.
        """
        sparse, ends = imported("scipy.sparse:"), self.new(results.shape)
        self.link(ends, results)
        readers, read = np.concatenate(self._readers), np.concatenate(self._read)
        if not (len(read) and len(seeds) and len(ends)):
            return sparse.csr_array((len(seeds), len(ends)), dtype=bool)
        graph = sparse.coo_array((np.ones(len(read), bool), (readers, read)), (self._count,) * 2)
        work = _GROWTH * _GROWTH * len(read)
        while work < _GROWTH**4 * _MOST_ENTRIES:
            if (found := _leaves(graph.T.tocsr(), seeds, ends, work)) is not None:
                return found.sorted_indices()
            if (found := _leaves(graph.tocsr(), ends, seeds, work)) is not None:
                return found.T.tocsr()
            work *= _GROWTH
        raise _too_dense()


def _too_dense() -> MemoryError:
    return MemoryError(
        f"the derivative is not sparse: finding its pattern takes over {_MOST_ENTRIES:,} entries. "
        "A sum, product, solve or sort of many variables may have joined them all"
    )


def _leaves(graph: Any, roots: Sources, leaves: Sources, work: int) -> Any:
    """A CSR array of the leaves that each root leads to, or None if that is too much work."""
    count, room = graph.shape[0], min(work, _MOST_ENTRIES) + len(leaves)
    starts, edges = (each.astype(np.int32, copy=False) for each in (graph.indptr, graph.indices))
    scratch, begins, ends = nothing((5, count)), nothing((count,)), np.full(count, -1, np.int32)
    pool = np.empty(room, np.int32)
    addresses = [each.ctypes.data for each in (starts, edges, *scratch, begins, ends, pool)]
    table = np.array([roots[0], roots[-1] + 1, leaves[0], leaves[-1] + 1, *addresses], np.int64)
    search = imported("fastad.kernels.runtime.python_entry:load_builtin")("reachable")
    if search(table.ctypes.data, work, room):
        return None
    sizes = ends[roots] - begins[roots]
    indptr = np.r_[0, np.cumsum(sizes)]
    indices = pool[np.arange(indptr[-1]) + np.repeat(begins[roots] - indptr[:-1], sizes)]
    parts = np.ones(len(indices), bool), indices - leaves[0], indptr
    return imported("scipy.sparse:csr_array")(parts, (len(roots), len(leaves)))
