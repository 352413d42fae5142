"""Compute many independent scalars with one vector operation.

In a recurrence, most calls of `log` or `where` feed the loss or the gradient, not the next step.
They are put off until something needs one, and then all that are ready are done together.
"""

import heapq
from collections import Counter, defaultdict
from typing import Any

from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import CALLBACK, Family
from fastad.graph.program import SCALAR_OPCODES
from fastad.graph.tape import Row, as_row

_SMALLEST_BATCH = 16


def batch_scalars(rows: list[Row], order: list[int], is_step: bool) -> list[int]:
    """A new order for the live rows. Batches are appended to `rows`, and their members replaced.

    In a loop's step no scalar needs a call, so the cheap ones are not worth gathering.
    """
    cheapest = p.div.cost if is_step else 0
    scalars = (at for at in order if not rows[at].shape and rows[at].primitive.cost >= cheapest)
    kinds = {number: kind for number in scalars if (kind := _kind(rows, rows[number]))}
    counts = Counter(kinds.values())
    kinds = {number: kind for number, kind in kinds.items() if counts[kind] >= _SMALLEST_BATCH}
    # A guard that is put off could let a user's code see values that it never would.
    if not kinds or any(rows[number].primitive is CALLBACK for number in order):
        return order
    readers: list[list[int]] = [[] for _ in rows]
    urgency = [0] * len(rows)  # the most such calls that follow a row, one after another
    for number in reversed(order):
        here = urgency[number] + (number in kinds)
        for operand in rows[number].operands:
            readers[operand].append(number)
            if urgency[operand] < here:
                urgency[operand] = here

    missing = [len(row.operands) for row in rows]
    ready = [number for number in order if not missing[number]]  # a heap
    put_off: list[tuple[int, int]] = []  # another, with the most urgent first
    waiting: dict[Any, set[int]] = defaultdict(set)
    result: list[int] = []
    while ready or put_off:
        if ready:
            done = [heapq.heappop(ready)]
        else:
            _, number = heapq.heappop(put_off)
            if number not in (peers := waiting[kinds[number]]):
                continue
            done = sorted(peers) if len(peers) >= _SMALLEST_BATCH else [number]
            peers.difference_update(done)
            result += _together(rows, done) if len(done) > 1 else ()
        result += done
        for number in done:
            for reader in readers[number]:
                missing[reader] -= 1
                if missing[reader]:
                    continue
                if reader in kinds:
                    waiting[kinds[reader]].add(reader)
                    heapq.heappush(put_off, (-urgency[reader], reader))
                else:
                    heapq.heappush(ready, reader)
    return result


def _kind(rows: list[Row], row: Row) -> tuple[Any, ...] | None:
    """What scalar rows that need a kernel must have in common to share one."""
    primitive = row.primitive
    if (primitive.name, row.dtype) in SCALAR_OPCODES or primitive.family is not Family.ELEMENTWISE:
        return None
    return primitive, row.dtype, rows[row.operands[-1]].dtype


def _together(rows: list[Row], members: list[int]) -> range:
    """Append the rows of a batch, and make each member a slice of it."""
    start, first, shape = len(rows), rows[members[0]], (len(members),)
    windows = tuple([(position,) for position in range(len(members))])
    operands = []
    for column in zip(*(rows[member].operands for member in members), strict=True):
        if len(set(column)) == 1:
            operands.append(column[0])
        else:
            operands.append(len(rows))
            dtype = rows[column[0]].dtype
            rows.append(Row(p.assemble, column, (shape, windows, True), shape, dtype, first.line))
    rows.append(first._replace(operands=tuple(operands), shape=shape))
    batch = (len(rows) - 1,)
    for member, window in zip(members, windows, strict=True):
        rows[member] = as_row((p.window, batch, window, (), first.dtype, rows[member].line))
    return range(start, len(rows))
