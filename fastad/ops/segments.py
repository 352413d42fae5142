"""Reducing the rows that are sent to each row of a table."""

from typing import Any

from fastad.core.access import dtype_of
from fastad.core.apply import cast
from fastad.core.tensor import Tensor
from fastad.graph.primitives import basic as p
from fastad.ops.joining import cat

_COMBINING = {"prod": p.mul, "amax": p.maximum, "amin": p.minimum}
REDUCTIONS = ("sum", "mean", *_COMBINING)


def _as_column(vector: Tensor, like: Tensor) -> Tensor:
    return vector.reshape(len(vector), *[1] * (like.ndim - 1))


def _combined(combine: Any, positions: Tensor, rows: Tensor, counts: Tensor) -> Tensor:
    """Sorts the rows into runs, and scans those by doubling. A place with no run gets any row."""
    positions, order = positions.sort()
    rows = p.take(rows, order, param=0)
    for step in (1 << bit for bit in range((len(rows) - 1).bit_length())):
        is_same_run = _as_column(positions[step:] == positions[:-step], rows)
        joined = p.where(is_same_run, combine(rows[:-step], rows[step:]), rows[step:])
        rows = cat([rows[:step], joined])
    return p.take(rows, p.maximum(counts.cumsum(0) - 1, 0), param=0)


def _shared_by_ties(
    extremes: Tensor, table: Tensor, counts_too: Tensor, positions: Tensor, rows: Tensor
) -> Tensor:
    """The extremes, with a gradient that is split evenly among the elements that equal them."""
    are_winners = [
        ((table == extremes) | (table != table)) & counts_too,
        (rows == p.take(extremes, positions, param=0)) | (rows != rows),
    ]

    def total(own: Tensor, sent: Tensor) -> Tensor:
        own, sent = (p.where(*pair, 0) for pair in zip(are_winners, (own, sent), strict=True))
        return p.put_add(own, positions, sent, param=0)

    changes = total(*(x - p.where(x.isfinite(), x.detach(), 0) for x in (table, rows)))
    ties = total(table.new_ones(()), rows.new_ones(()))
    return p.where(extremes.isfinite(), extremes, 0) + changes / ties


def put_reduced(
    table: Tensor, positions: Tensor, rows: Tensor, param: int, reduce: str, include_self: bool
) -> Tensor:
    """As the primitive `put_add`, with any of the `REDUCTIONS`."""
    if reduce == "mean" and table.dtype == "bool":
        raise NotImplementedError("mean: not defined for tensors of dtype bool")
    if not rows.numel():
        return p.put_add(table, positions, rows, param=param)
    table, rows = table.movedim(param, 0), rows.movedim(param, 0)
    ones = positions.new_ones(positions.shape)
    counts = p.put_add(positions.new_zeros(len(table)), positions, ones, param=0)
    counts_too = _as_column((counts == 0) | bool(include_self), table)
    if reduce in ("sum", "mean"):
        result = p.put_add(p.where(counts_too, table, False), positions, rows, param=0)
        if reduce == "mean":
            rounding = None if table.dtype.is_floating_point else "floor"
            result = result.div(_as_column(counts, table) + counts_too, rounding_mode=rounding)
    else:
        own, sent = (each if reduce == "prod" else each.detach() for each in (table, rows))
        result = _combined(_COMBINING[reduce], positions, sent, counts)
        result = _COMBINING[reduce](own, result) if include_self else result
        result = p.where(_as_column(counts == 0, table), own, result)
        if reduce != "prod" and (table.requires_grad or rows.requires_grad):
            result = _shared_by_ties(result, table, counts_too, positions, rows)
    return cast(result, dtype_of(table)).movedim(0, param).contiguous()
