"""A program with its kernels loaded, ready to run on arrays."""

import ctypes
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from fastad.graph.passes.parallel import PARALLEL_WORK
from fastad.graph.program import Opcode, Program, decode_address
from fastad.graph.tasks import Callback
from fastad.kernels.cpu.loading import load_kernel, load_source
from fastad.kernels.cpu.stretches import emit_stretches, find_stretches
from fastad.kernels.executable import (
    Executable,
    Shortcut,
    Status,
    can_be_written,
    equal_to_rounding,
    overlap,
)
from fastad.kernels.runtime.callback import PythonKernel
from fastad.kernels.runtime.frame import Field, Frame, aligned_bytes
from fastad.kernels.runtime.python_entry import load_builtin
from fastad.kernels.runtime.thread_pool import thread_pool
from fastad.kernels.runtime.threads import get_num_threads

# A program is worth compiling further once it has run this often.
HOT_REPLAYS = 100
# That takes seconds for a program of more instructions than this, so it must run far more often.
_LONG_PROGRAM, _PATIENCE = 100_000, 30
# A thread is worth waking for this much work.
_WORK_PER_THREAD = 4 * PARALLEL_WORK


class CpuExecutable(Executable):
    """Runs a program in the interpreter. The caller vouches only that its arrays are NumPy's."""

    is_on_gpu = False

    def __init__(self, program: Program) -> None:
        self.program = program
        self.interpret = load_builtin("interpreter")
        self.wants_threads = program.parallel_work >= 2 * _WORK_PER_THREAD
        self._kernels: list[Any] = [
            PythonKernel(task) if isinstance(task, Callback) else load_kernel(task)
            for task in program.tasks
        ]
        self._addresses = np.array([kernel.address for kernel in self._kernels], np.int64)
        self._constants = aligned_bytes(len(program.constants))
        self._constants[:] = np.frombuffer(program.constants, np.uint8)
        self._first = self.new_frame()
        is_long = len(program.instructions) > _LONG_PROGRAM
        self._first.header[Field.REPLAYS_LEFT] = HOT_REPLAYS * (_PATIENCE if is_long else 1)
        self._spares: list[Frame] = []  # for calls that find the first frame in use
        self._code, self._is_hot = program.instructions, False

    @property
    def shortcut(self) -> Shortcut | None:
        if self.wants_threads:
            return None
        return Shortcut(self.interpret, self._first.address, self.recover)

    def run(self, arrays: tuple[np.ndarray, ...]) -> int:
        status = self.run_in(self._first, arrays)
        return status and self.recover(status, arrays)

    def recover(self, status: int, arrays: tuple[np.ndarray, ...]) -> int:
        """The status of another try, if what kept the interpreter from starting can be mended."""
        if status == Status.HOT:
            self._promote()
            return self.run(arrays)
        if status == Status.BUSY:
            try:
                frame = self._spares.pop()
            except IndexError:
                frame = self.new_frame()
            frame.use_code(self._code)
            status = self.run_in(frame, arrays)
            self._spares.append(frame)
        return self._run_on_copies(arrays) if status == Status.BAD_LAYOUT else status

    def new_frame(self) -> Frame:
        return Frame(self.program, self._constants, self._addresses)

    def hot_frame(self) -> Frame:
        """A frame with the fastest code that the program will have."""
        self._promote()
        frame = self.new_frame()
        frame.use_code(self._code)
        return frame

    def run_in(self, frame: Frame, arrays: tuple[np.ndarray, ...]) -> int:
        if self.wants_threads and (threads := get_num_threads()) > 1:
            threads = min(threads, self.program.parallel_work // _WORK_PER_THREAD)
            interpret = partial(self.interpret, frame.address, id(arrays))
            return thread_pool().run_with(threads, interpret)
        return self.interpret(frame.address, id(arrays), 0)

    def _promote(self) -> None:
        """Put a jump to native code at the start of each long stretch of instructions."""
        if not self._is_hot and (stretches := find_stretches(self.program)):
            native = load_source(emit_stretches(self.program, stretches), optimise=False)
            code = self.program.instructions.copy()
            for number, stretch in enumerate(stretches):
                code[stretch.start] = Opcode.STRETCH, native.address, number, stretch.stop
            self._kernels += native, code  # if two threads get here, a call may be using either
            self._code = code
            self._first.use_code(code)
        self._is_hot = True

    def _run_on_copies(self, arrays: tuple[np.ndarray, ...]) -> int:
        written = [port.is_written for port in self.program.inputs]
        if not all(map(can_be_written, compress(arrays, written))):
            return Status.BAD_LAYOUT
        # The interpreter checks for overlap too, but it sees only the copies.
        if any(written) and overlap(arrays[: len(written)], written):
            return Status.OVERLAP
        copies = tuple([array if array.flags.c_contiguous else array.copy() for array in arrays])
        if not (status := self.run(copies)):
            for array, copy in compress(zip(arrays, copies, strict=True), written):
                if copy is not array:
                    array[...] = copy
        return status

    def scratch_arrays(self, inputs: list[np.ndarray]) -> tuple[np.ndarray, ...]:
        pairs = zip(inputs, self.program.inputs, strict=True)
        copies = [a.copy() if port.is_written else np.asarray(a, order="C") for a, port in pairs]
        return (*copies, *(np.empty(port.shape, port.dtype) for port in self.program.outputs))

    def calibrate(self, inputs: list[np.ndarray]) -> None:
        arrays, frame = self.scratch_arrays(inputs), self.new_frame()
        while (failed := self.interpret(frame.address, id(arrays), 0) - 1) >= 0:
            dtype = self.program.guard_dtypes[failed]
            _, _, address, nbytes = self.program.instructions[failed].tolist()
            bits = ctypes.string_at(int(frame.header[Field.FAILED_VALUE]), nbytes)
            found = np.frombuffer(bits, dtype)
            expected = self._constants[decode_address(address)[1] :][:nbytes].view(dtype)
            if not equal_to_rounding(found, expected):
                return
            expected[:] = found
