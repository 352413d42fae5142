"""A program with its kernels loaded, ready to run on arrays."""

import ctypes
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from fastad.graph.passes.memory import aligned
from fastad.graph.passes.parallel import PARALLEL_WORK
from fastad.graph.program import CALLS, CONSTANTS, MEMORY_BITS, Opcode, Program, decode_address
from fastad.graph.tasks import Callback, Task
from fastad.kernels.cpu import target
from fastad.kernels.cpu.general import Form, generalised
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
from fastad.kernels.runtime.frame import Field, Frame
from fastad.kernels.runtime.python_entry import load_builtin
from fastad.kernels.runtime.siblings import Arena, Siblings, aligned_bytes
from fastad.kernels.runtime.thread_pool import thread_pool
from fastad.kernels.runtime.threads import get_num_threads

# A program is worth compiling further once it has run this often.
HOT_REPLAYS = 100
# That takes seconds for a program of more instructions than this, so it must run far more often.
_LONG_PROGRAM, _PATIENCE = 100_000, 30
# A thread is worth waking for this much work.
_WORK_PER_THREAD = 4 * PARALLEL_WORK


def _with_numbers(program: Program, numbers: dict[int, list[int]]) -> Program:
    """The program with one more operand in each call of these tasks, which holds its numbers."""
    constants, addresses = program.constants.ljust(aligned(len(program.constants)), b"\0"), {}
    for task, values in numbers.items():
        addresses[task] = len(constants) << MEMORY_BITS | CONSTANTS
        constants += np.array(values, np.int64).tobytes()
    code, operands = program.instructions.tolist(), program.operands.tolist()
    for instruction in code:
        opcode, task, first, count = instruction
        if opcode in CALLS and task in addresses:
            instruction[2:] = len(operands), count + 1
            operands += *operands[first : first + count], addresses[task]
    arrays = np.array(code, np.int64), np.array(operands, np.int64)
    return replace(program, instructions=arrays[0], operands=arrays[1], constants=constants)


class CpuExecutable(Executable):
    """Runs a program in the interpreter. The caller vouches only that its arrays are NumPy's."""

    is_on_gpu = False

    def __init__(self, program: Program, siblings: Siblings | None = None) -> None:
        self._siblings = siblings or Siblings()
        # Tasks whose sizes differ between its siblings get general kernels, until it turns hot.
        marked = enumerate(self._siblings.sizes.marked(program.tasks))
        general = {i: generalised(task, target.host()) for i, task in marked if task}
        numbers = {i: values for i, (_, values) in general.items() if values}
        self._general = list(numbers)
        self.program = program = _with_numbers(program, numbers) if numbers else program
        self.interpret = load_builtin("interpreter")
        self.wants_threads = program.parallel_work >= 2 * _WORK_PER_THREAD
        self._kernels = [
            self._load(general[i][0] if i in numbers else task)
            for i, task in enumerate(program.tasks)
        ]
        self._addresses = np.array([kernel.address for kernel in self._kernels], np.int64)
        self._constants = aligned_bytes(len(program.constants))
        self._constants[:] = np.frombuffer(program.constants, np.uint8)
        self._first = self.new_frame(self._siblings.arena(program.arena_bytes))
        is_long = len(program.instructions) > _LONG_PROGRAM
        self._hot_after = HOT_REPLAYS * (_PATIENCE if is_long else 1)
        self._first.header[Field.REPLAYS_LEFT] = self._hot_after
        self._spares: list[Frame] = []  # for calls that find its arena in use
        self._code, self._is_hot = program.instructions, False

    def _load(self, task: Task | Form) -> Any:
        if isinstance(task, Callback):
            return PythonKernel(task)
        if (kernel := self._siblings.kernels.get(task)) is None:
            kernel = self._siblings.kernels[task] = load_kernel(task)
        return kernel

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
            # Each sibling waits longer than the last, or a thousand would all compile at once.
            due = HOT_REPLAYS * (self._siblings.specialised + 1) if self._general else 0
            if due > self._hot_after:
                self._first.header[Field.REPLAYS_LEFT], self._hot_after = due - self._hot_after, due
            else:
                self._promote()
            return self.run(arrays)
        if status == Status.BUSY:
            status = self._run_in_spare(arrays)
        return self._run_on_copies(arrays) if status == Status.BAD_LAYOUT else status

    def _run_in_spare(self, arrays: tuple[np.ndarray, ...]) -> int:
        arena = self._siblings.spare_arena(self.program.arena_bytes)
        try:
            frame = self._spares.pop()
        except IndexError:
            frame = self.new_frame(arena)
        frame.use_arena(arena)
        frame.use_code(self._code)
        status = self.run_in(frame, arrays)
        frame.use_arena(None)
        self._spares.append(frame)
        self._siblings.spare_arenas.append(arena)
        return status

    def new_frame(self, arena: Arena | None = None) -> Frame:
        arena = arena or Arena(self.program.arena_bytes)
        return Frame(self.program, self._constants, self._addresses, arena)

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
            return thread_pool().run_with(threads, frame.tables[Field.FLUSHING], interpret)
        return self.interpret(frame.address, id(arrays), 0)

    def _promote(self) -> None:
        """Load kernels for its own sizes, and jump to native code for each long stretch."""
        for number in self._general:  # such a kernel ignores the operand that holds the sizes
            self._kernels.append(kernel := self._load(self.program.tasks[number]))
            self._addresses[number] = kernel.address
        self._siblings.specialised += bool(self._general)
        self._general = []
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
            if (dtype := self.program.guard_dtypes.get(failed)) is None:
                return
            _, _, address, nbytes = self.program.instructions[failed].tolist()
            bits = ctypes.string_at(int(frame.header[Field.FAILED_VALUE]), nbytes)
            found = np.frombuffer(bits, dtype)
            expected = self._constants[decode_address(address)[1] :][:nbytes].view(dtype)
            if not equal_to_rounding(found, expected):
                return
            expected[:] = found
