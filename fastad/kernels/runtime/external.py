"""What other native code needs in order to run a program, with no help from Python."""

import weakref
from enum import IntEnum

import numpy as np

from fastad.common.forks import in_child
from fastad.common.system import core_count
from fastad.graph.program import FIRST_PORT
from fastad.kernels.runtime.executable import CpuExecutable
from fastad.kernels.runtime.frame import Field
from fastad.kernels.runtime.jitted import load_jitted

# The lock of all programs that draw random numbers, since they may share a generator.
_drawing = np.zeros(1, np.int64)


class View(IntEnum):
    """The words that describe one array of a call: items of `ITEM` bytes, at `NDIM` strides.

    A contiguous array is a single item.
    """

    PORT, DATA, ITEM, NDIM = range(4)
    SHAPE, STRIDES = 4, 5  # the addresses of `NDIM` words each
    COUNT = 6


class EntryPoint:
    """A program as a C function, `entry(address, views, count)`, which returns its status.

    `views` points to a `View` for each of `count` arrays. The `captured` arrays, by port, are the
    same in every call, and need views only if they are not contiguous: `strided_views` has those.
    """

    def __init__(
        self, executable: CpuExecutable, captured: dict[int, np.ndarray], draws: bool
    ) -> None:
        self._kernel = load_jitted("external_entry")
        self._executable, self._captured = executable, captured
        # A call waits for a free frame, so calls that write take turns, as replays do.
        writes = any(port.is_written for port in executable.program.inputs)
        count = 1 if writes else 2 * core_count()
        self._frames = [executable.hot_frame() for _ in range(count)]
        words = [count]
        for frame in self._frames:
            for port, array in captured.items():
                frame.tables[Field.MEMORIES][FIRST_PORT + port] = array.ctypes.data
            lock = _drawing.ctypes.data if draws else frame.address + 8 * Field.IS_BUSY
            words += lock, frame.address
        self._table = np.array(words, np.int64)
        self.entry, self.address = self._kernel.address, self._table.ctypes.data
        self._layouts = []  # kept, since the views point into them
        self.strided_views: list[int] = []
        for port, array in captured.items():
            if not array.flags.c_contiguous:
                self._layouts.append(layout := np.array([array.shape, array.strides], np.int64))
                self.strided_views += port, array.ctypes.data, array.itemsize, array.ndim
                self.strided_views += layout[0].ctypes.data, layout[1].ctypes.data
        _entry_points.add(self)


def _reopen_all() -> None:
    """Release every lock in a forked child, which has none of the threads that held them."""
    _drawing[0] = 0
    for entry_point in _entry_points:
        for frame in entry_point._frames:
            frame.header[Field.IS_BUSY] = 0


_entry_points: weakref.WeakSet[EntryPoint] = weakref.WeakSet()
in_child(_reopen_all)
