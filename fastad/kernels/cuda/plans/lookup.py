"""Kernels whose addresses depend on data. They stay in bounds whatever the data is.

A guard reports a bad index, but it may be scheduled after the kernel that meets it.
"""

from fastad.common.dtypes import BOOL, INT64
from fastad.graph.tasks import Lookup, Nonzero
from fastad.kernels.cuda.language.source import Launch, Plan, Source, load, store
from fastad.kernels.cuda.plans.elementwise import operation
from fastad.kernels.cuda.plans.indices import (
    BLOCK_THREADS,
    BUSY_BLOCKS,
    Place,
    Scratch,
    Sweep,
    offset,
)
from fastad.kernels.cuda.plans.scans import Lines, Scan, launch_pass, scan_passes

_FEW_ROWS = 16


def plan_lookup(task: Lookup) -> Plan:
    if task.name == "take":
        return Plan((_at_once(task, 3, "rows[{in_rows}] = entries[{in_table}]"),))
    has_no_atomics = task.name == "put_add" and task.dtype.itemsize < 4
    has_many_columns = task.tables * task.width >= BUSY_BLOCKS * BLOCK_THREADS
    if task.count <= _FEW_ROWS or has_many_columns or has_no_atomics:
        return Plan((_row_by_row(task),))
    if task.name == "put_add":
        return Plan((_at_once(task, 3, "atomic_add(entries, {in_table}, rows[{in_rows}])"),))
    # Of several rows with one index, the last wins.
    clear = _for_winners(task, "winners[entry] = 0")
    elect = _for_winners(task, "atomic_max(winners, entry, row)")
    put = _at_once(task, 4, "if winners[entry] == row: entries[{in_table}] = rows[{in_rows}]")
    return Plan((clear, elect, put), task.rows * INT64.itemsize)


def _define_pointers(source: Source, task: Lookup) -> None:
    entries, index, rows = (1, 2, 0) if task.name == "take" else (0, 1, 2)
    source.pointer("entries", entries, task.dtype)
    source.pointer("index", index, INT64)
    source.pointer("rows", rows, task.dtype)
    if source.operands > 3:
        source.pointer("winners", 3, INT64)


def _define_entry(source: Source, task: Lookup) -> None:
    clamped = f"select((entry >= 0) & (entry < {task.rows}), entry, {task.rows - 1})"
    source.line("entry = index[row]", f"entry = {clamped}")


def _at_once(task: Lookup, operands: int, move: str) -> Launch:
    """A launch with a thread for each element of the rows."""
    shape = task.tables, task.count, task.width
    source = Sweep(operands, task.tables * task.count * task.width)
    _define_pointers(source, task)
    with source.each() as i:
        source.line(f"row = {offset(i, shape, (0, 1, 0))}")
        _define_entry(source, task)
        column = offset(i, shape, (task.rows * task.width, 0, 1))
        source.line(move.format(in_rows=i, in_table=f"{column} + entry * {task.width}"))
    return source.finish()


def _for_winners(task: Lookup, line: str) -> Launch:
    source = Sweep(4, task.count)
    _define_pointers(source, task)
    with source.each() as i:
        source.line(f"row = {i}")
        _define_entry(source, task)
        source.line(line)
    return source.finish()


def _row_by_row(task: Lookup) -> Launch:
    """A launch with a thread for each column, which takes the rows in order as the CPU does."""
    dtype, width = task.dtype, task.width
    source = Sweep(3, task.tables * width)
    _define_pointers(source, task)
    with source.each() as i, source.block(f"for row in range({task.count})"):
        _define_entry(source, task)
        in_table, in_rows = (
            f"{offset(i, (task.tables, width), (height * width, 1))} + {row} * {width}"
            for height, row in ((task.rows, "entry"), (task.count, "row"))
        )
        source.line(f"at, value = {in_table}, {load('rows', in_rows, dtype)}")
        if task.name == "put_add":
            source.line(f"value = {operation('add', dtype, load('entries', 'at', dtype), 'value')}")
        source.line(store("entries", "at", "value", dtype))
    return source.finish()


def plan_nonzero(task: Nonzero) -> Plan:
    """The running count of the mask says where each position goes."""
    scratch = Scratch(2)
    counts = Lines(scratch.take(task.size * INT64.itemsize), INT64, task.size)
    scan = Scan("cumsum", 1, 1, counts, Lines(Place(1), BOOL, task.size))
    counting = [launch_pass(each, scratch.operands) for each in scan_passes(scan, scratch)]
    source = Sweep(scratch.operands, task.size)
    for operand, (name, dtype) in enumerate({"out": INT64, "mask": BOOL, "counts": INT64}.items()):
        source.pointer(name, operand, dtype)
    with source.each() as i, source.block(f"if mask[{i}] and counts[{i}] <= {task.count}"):
        source.line(f"out[counts[{i}] - 1] = {i}")
    return Plan((*counting, source.finish()), scratch.nbytes)
