"""The primitives that find a part of `argsort`'s result without sorting. They take what it does."""

import math

import numpy as np

from fastad.graph.primitives.primitive import Family, Primitive

Array = np.ndarray


def _keys(a: Array) -> Array:
    """Rows of integers in the same order. Zeros are equal, and NaN is greatest."""
    rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
    if a.dtype.kind != "f":
        return rows
    magnitudes = np.abs(rows).view(f"i{a.itemsize}")
    signs = rows.view(magnitudes.dtype) >> (8 * a.itemsize - 1)
    keys = (magnitudes ^ signs) - signs
    keys[np.isnan(rows)] = np.iinfo(keys.dtype).max
    return keys


def _positions(keys: Array, bounds: Array, ranks: Array | int) -> Array:
    """Of each row's element of the given rank, whose key is that row's bound."""
    rows, columns = np.divmod(np.flatnonzero(keys == bounds), keys.shape[1])
    earlier_ties = ranks - (keys < bounds).sum(1)
    return columns[np.searchsorted(rows, np.arange(len(keys))) + earlier_ties]


def _ranked(a: Array, ranks: Array) -> Array:
    keys = _keys(a)
    wanted = ranks.reshape(len(keys), ranks.shape[-1]).clip(0, keys.shape[1] - 1)
    distinct = np.unique(wanted)
    ordered = np.partition(keys, distinct[0]) if len(distinct) == 1 else np.sort(keys)
    bounds, found = np.take_along_axis(ordered, wanted, 1), np.empty_like(wanted)
    for j in range(wanted.shape[1]):
        found[:, j] = _positions(keys, bounds[:, j, None], wanted[:, j])
    return found.reshape(ranks.shape)


def _leading(a: Array, param: tuple[int, bool]) -> Array:
    count, descending = param
    keys = ~_keys(a) if descending else _keys(a)
    bounds, size = np.partition(keys, count - 1)[:, count - 1, None], keys.shape[1]
    if np.count_nonzero(chosen := keys <= bounds) > count * len(keys):
        last = _positions(keys, bounds, count - 1)[:, None]
        chosen &= (keys < bounds) | (np.arange(size) <= last)
    return (np.flatnonzero(chosen) % size).reshape(*a.shape[:-1], count)


# The entries of each row's ascending order that its row of `b` names. Ranks are clamped.
ranked = Primitive("ranked", Family.ROUTINE, _ranked)
# The first entries of each row's order, but as they lie in the row. The parameter is how many, from
# one to all, and whether the order descends.
leading = Primitive("leading", Family.ROUTINE, _leading)
