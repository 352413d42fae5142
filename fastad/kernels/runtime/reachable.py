"""Finds the leaves that each root of a graph leads to, natively. The graph may have cycles.

Only roots and nodes with several readers get a set of their own. So a chain of additions is walked
once, and so is a part that many roots share.
"""

import numpy as np

from fastad.kernels.runtime.raw_memory import jitted, read, word, write

_UNSEEN = -1


@jitted
def _get(array: int, index: int) -> int:
    return np.int64(read(array + 4 * index, np.int32))  # type: ignore[return-value]


@jitted
def _set(array: int, index: int, value: int) -> None:
    write(array + 4 * index, np.int32(value))


@jitted
def _order(table: int) -> int:
    """Lists the nodes that roots lead to, each after those that it reads, and counts readers."""
    starts, edges, readers, order, stack, cursors = (
        word(table, 4), word(table, 5), word(table, 6), word(table, 7), word(table, 8),
        word(table, 9),
    )  # fmt: skip
    listed = 0
    for root in range(word(table, 0), word(table, 1)):
        depth = 0
        _set(readers, root, 2)
        _set(stack, 0, root)
        _set(cursors, 0, _get(starts, root))
        while depth >= 0:
            node, at = _get(stack, depth), _get(cursors, depth)
            if at == _get(starts, node + 1):
                _set(order, listed, node)
                listed, depth = listed + 1, depth - 1
                continue
            _set(cursors, depth, at + 1)
            read_node = _get(edges, at)
            _set(readers, read_node, _get(readers, read_node) + 1)
            if _get(readers, read_node) == 1:
                depth += 1
                _set(stack, depth, read_node)
                _set(cursors, depth, _get(starts, read_node))
    return listed


@jitted
def entry(table: int, most_work: int, room: int) -> int:
    """Zero if each root's leaves now lie in the pool, or -1 if that takes more work or room.

    The table has the ranges of the roots and of the leaves, and then the addresses of vectors of
    int32: where each node's edges start, the edges, five of zeros to work in, where each node's set
    begins and ends, and the pool. The ends must be -1.
    """
    first_leaf, last_leaf = word(table, 2), word(table, 3) - 1
    starts, edges, readers, order, stack, marks, begins, ends, pool = (
        word(table, 4), word(table, 5), word(table, 6), word(table, 7), word(table, 8),
        word(table, 10), word(table, 11), word(table, 12), word(table, 13),
    )  # fmt: skip
    used = work = 0
    for position in range(_order(table)):
        owner = _get(order, position)
        if _get(readers, owner) < 2 or first_leaf <= owner <= last_leaf:
            continue
        if work > most_work or used + last_leaf - first_leaf >= room:
            return -1
        _set(begins, owner, used)
        _set(marks, owner, owner)
        _set(stack, 0, owner)
        depth = 0
        while depth >= 0:
            node, depth = _get(stack, depth), depth - 1
            source, first, last = edges, _get(starts, node), _get(starts, node + 1)
            if _get(ends, node) != _UNSEEN:
                source, first, last = pool, _get(begins, node), _get(ends, node)
            work += last - first
            for at in range(first, last):
                found = _get(source, at)
                if _get(marks, found) == owner:
                    continue
                _set(marks, found, owner)
                if first_leaf <= found <= last_leaf:
                    _set(pool, used, found)
                    used += 1
                else:
                    depth += 1
                    _set(stack, depth, found)
        _set(ends, owner, used)
    return 0
