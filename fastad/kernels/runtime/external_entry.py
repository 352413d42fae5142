"""The native side of an `EntryPoint`: take a frame, bind the views to it, and run the program."""

import numpy as np
from numba import types

from fastad.common.system import YIELD
from fastad.graph.program import FIRST_PORT
from fastad.kernels.executable import Status
from fastad.kernels.runtime.external import View
from fastad.kernels.runtime.frame import Field
from fastad.kernels.runtime.interpreter import execute, overlap
from fastad.kernels.runtime.raw_memory import exchange, jitted, move, read, release, word, write

_VIEW_BYTES = 8 * View.COUNT.value
_SCRAMBLE = 0x9E3779B1

_allocate = types.ExternalFunction("malloc", types.int64(types.int64))
_free = types.ExternalFunction("free", types.void(types.int64))
_give_way = types.ExternalFunction(YIELD, types.int32())


@jitted
def entry(table: int, views: int, count: int) -> int:
    """The table has a number of frames, and then the address of a lock and of a frame for each."""
    # The views are on the caller's stack, so each thread tends to keep to a frame of its own.
    frames = word(table, 0)
    slot = ((views >> 16) * _SCRAMBLE >> 16 & 0xFFFF) * frames >> 16
    while exchange(word(table, 1 + 2 * slot), 1):
        slot = (slot + 1) % frames
        if slot == 0:
            _give_way()
    frame, end = word(table, 2 + 2 * slot), views + count * _VIEW_BYTES
    status = _bind(frame, views, end)
    if not status:
        status = Status.OVERLAP.value if overlap(frame) else _run(frame, views, end)
    release(word(table, 1 + 2 * slot))
    return status


@jitted
def _bind(frame: int, views: int, end: int) -> int:
    """Give each view's port all the memory from its lowest item to its highest."""
    for view in range(views, end, _VIEW_BYTES):
        _merge_axes(view)
        port, start = word(view, View.PORT.value), word(view, View.DATA.value)
        span = word(view, View.ITEM.value)
        for axis in range(word(view, View.NDIM.value)):
            size, stride = _axis(view, axis)
            if size > 1 and not stride and word(word(frame, Field.WRITTEN.value), port):
                return Status.BAD_LAYOUT.value
            start += min(0, (size - 1) * stride)
            span += abs((size - 1) * stride)
        write(_start_of(frame, view), start)
        write(word(frame, Field.SIZES.value) + 8 * port, span)
    return Status.DONE.value


@jitted
def _run(frame: int, views: int, end: int) -> int:
    """Run on contiguous copies of the strided views."""
    status = Status.DONE.value
    for view in range(views, end, _VIEW_BYTES):
        if word(view, View.NDIM.value):
            copy = _allocate(_items(view) * word(view, View.ITEM.value))
            write(_start_of(frame, view), copy)
            if copy:
                _transfer(view, copy, False)
            else:
                status = Status.NO_MEMORY.value
    if not status:
        status = execute(frame, 0)
    for view in range(views, end, _VIEW_BYTES):
        if word(view, View.NDIM.value):
            copy = word(_start_of(frame, view), 0)
            if not status and word(word(frame, Field.WRITTEN.value), word(view, View.PORT.value)):
                _transfer(view, copy, True)
            _free(copy)
    return status


@jitted
def _start_of(frame: int, view: int) -> int:
    return word(frame, Field.MEMORIES.value) + 8 * (FIRST_PORT + word(view, View.PORT.value))


@jitted
def _axis(view: int, axis: int) -> tuple[int, int]:
    return word(word(view, View.SHAPE.value), axis), word(word(view, View.STRIDES.value), axis)


@jitted
def _items(view: int) -> int:
    count = 1
    for axis in range(word(view, View.NDIM.value)):
        count *= _axis(view, axis)[0]
    return count


@jitted
def _merge_axes(view: int) -> None:
    """Make the last axes part of the item for as long as they are contiguous."""
    item, ndim = word(view, View.ITEM.value), word(view, View.NDIM.value)
    while ndim:
        size, stride = _axis(view, ndim - 1)
        if size > 1 and stride != item:
            break
        item, ndim = item * size, ndim - 1
    write(view + 8 * View.ITEM.value, item)
    write(view + 8 * View.NDIM.value, ndim)


@jitted
def _transfer(view: int, copy: int, is_back: bool) -> None:
    item, last = word(view, View.ITEM.value), word(view, View.NDIM.value) - 1
    length, step = _axis(view, last)
    for row in range(_items(view) // length):
        at, rest = word(view, View.DATA.value), row
        for axis in range(last - 1, -1, -1):
            size, stride = _axis(view, axis)
            at, rest = at + rest % size * stride, rest // size
        for _ in range(length):
            target, source = (at, copy) if is_back else (copy, at)
            if item == 8:
                write(target, read(source, np.int64))
            elif item == 4:
                write(target, read(source, np.int32))
            else:
                move(target, source, item)
            at, copy = at + step, copy + item
