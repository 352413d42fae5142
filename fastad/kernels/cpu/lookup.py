"""Kernels whose addresses depend on data. They stay in bounds whatever the data is.

A guard reports a bad index, but it may be scheduled after the kernel that meets it.
"""

from fastad.common.dtypes import BOOL, INT64
from fastad.graph.tasks import Lookup, Nonzero
from fastad.kernels.cpu.elementwise import ELEMENTWISE
from fastad.kernels.cpu.emitter import Emitter, Pointer, Variable
from fastad.kernels.cpu.extent import Index, as_value
from fastad.kernels.cpu.vector import call_intrinsic

_UNROLLED, _MANY = 8, 64
_AHEAD = 512  # elements, since so many scalar steps hide the streams from the processor


def emit_lookup(emitter: Emitter, task: Lookup) -> None:
    positions = (1, 2, 0) if task.name == "take" else (0, 1, 2)
    table, index, rows = map(emitter.operand, positions, (task.dtype, INT64, task.dtype))

    def move(table: Pointer, rows: Pointer, index: Pointer, i: Index) -> None:
        position = index.step(i).load(1).lane(0)
        clamped = call_intrinsic(emitter.builder, "umin", position, as_value(task.rows - 1))
        in_table, in_rows = table.step(clamped, task.width), rows.step(i, task.width)
        if task.tables != 1:  # the processor cannot guess that the next table is read here too
            in_table.step(task.rows, task.width).prefetch()
        for lanes, entry, row in emitter.vectors(task.width, in_table, in_rows):
            if task.name == "take":
                row.store(entry.load(lanes))
            elif task.name == "put":
                entry.store(row.load(lanes))
            else:
                entry.store(ELEMENTWISE["add"](entry.load(lanes), row.load(lanes)))

    # For single elements, the loop's own instructions would be half of the work.
    unrolls = task.width == 1 and emitter.exceeds(task.count, _MANY) is not False
    whole = task.count - task.count % _UNROLLED if unrolls else 0
    with emitter.loop(task.tables) as t:
        table, rows = table.step(t, task.rows * task.width), rows.step(t, task.count * task.width)
        if unrolls:
            with emitter.loop(whole // _UNROLLED) as group:
                starts = rows.step(group, _UNROLLED), index.step(group, _UNROLLED)
                for each in starts:
                    each.step(_AHEAD).prefetch()
                for offset in range(_UNROLLED):
                    move(table, *starts, offset)
        for _ in emitter.when(emitter.exceeds(task.count, whole)):
            with emitter.loop(task.count - whole) as i:
                move(table, rows.step(whole), index.step(whole), i)


def emit_nonzero(emitter: Emitter, task: Nonzero) -> None:
    out, mask = emitter.operand(0, INT64), emitter.operand(1, BOOL)
    zero = emitter.constant(0, INT64, 1)
    found, position = Variable(zero), Variable(zero)
    with emitter.loop(task.size) as i:
        # Storing always, and advancing only on a hit, avoids a branch that cannot be predicted.
        has_room = emitter.exceeds(task.count, found.get().lane(0))
        with emitter.builder.if_then(has_room, likely=True):
            out.step(found.get().lane(0)).store(position.get())
        found.set(found.get() + mask.step(i).load(1).instruction("zext", INT64))
        position.set(position.get() + 1)
