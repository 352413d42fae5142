"""The kernel of a rolled loop: the instructions of its step, as one native function.

Small values get places on the stack, which LLVM turns into registers, and small tasks are emitted
in line. Other tasks are called, as kernels of their own. Its second argument is a thread pool.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir

from fastad.common.dtypes import BOOL, INT64
from fastad.graph.passes.parallel import work
from fastad.graph.program import (
    ARITHMETIC,
    CALLS,
    FIRST_PORT,
    REGISTER_BYTES,
    Opcode,
    Program,
    decode_address,
)
from fastad.graph.tasks import Lookup, Loop, Repeat, Task
from fastad.kernels.cpu import signals
from fastad.kernels.cpu.elementwise import ELEMENTWISE
from fastad.kernels.cpu.emitter import (
    BYTE,
    POINTER,
    Emitter,
    Pointer,
    Variable,
    allocate,
    global_bytes,
)
from fastad.kernels.cpu.extent import I64
from fastad.kernels.cpu.lookup import emit_lookup
from fastad.kernels.cpu.loop import emit_loop
from fastad.kernels.cpu.vector import I1, I32, Vector, call

_VOID = ir.VoidType()
_INLINE_POINTS, _INLINE_WORK = 16, 40
# Signals are checked after this much work, which takes some milliseconds.
_FUEL, _WORK_PER_INSTRUCTION = 1 << 27, 16


def _is_inlined(task: Task) -> bool:
    if isinstance(task, Lookup):
        return task.tables * task.count * task.width <= _INLINE_POINTS
    if not isinstance(task, Loop) or len(task.shape) > 1:
        return isinstance(task, Repeat)
    points = math.prod(task.shape)
    return points <= _INLINE_POINTS and work(task) <= _INLINE_WORK * points


def called_tasks(task: Repeat) -> dict[Task, str]:
    """The tasks whose kernels the loop's calls, each with its symbol."""
    called: dict[Task, None] = {}
    for each in task.program.tasks:
        if isinstance(each, Repeat):
            called.update(dict.fromkeys(called_tasks(each)))
        elif not _is_inlined(each):
            called[each] = None
    return {each: f"fastad_kernel_{number}" for number, each in enumerate(called)}


def emit_repeat(emitter: Emitter, task: Repeat) -> None:
    builder, count = emitter.builder, len(task.advances) + 3
    operands = [emitter.operand(position, BYTE).address for position in range(count)]
    kernel = _RepeatKernel(emitter, called_tasks(task))
    kernel.repeat(task, operands)
    with builder.goto_block(kernel.failure):
        builder.store(I64(-1), operands[0])
        builder.ret_void()


class _RepeatKernel:
    def __init__(self, emitter: Emitter, symbols: dict[Task, str]) -> None:
        self.emitter, self.builder, self.symbols = emitter, emitter.builder, symbols
        self.failure = self.builder.append_basic_block()
        self.fuel = Variable(emitter.constant(_FUEL, INT64, 1))
        self.tables: dict[int, ir.Value] = {}  # for the operands of calls, by their number

    def repeat(self, task: Repeat, operands: list[ir.Value]) -> None:
        emitter, builder, body, program = self.emitter, self.builder, task.body, task.program
        steps, count, *ports, arena = operands
        constants = bytearray(program.constants or b"\0")
        name = builder.module.get_unique_name("constants")
        memories = [arena, global_bytes(builder, name, constants).address, *ports]
        sizes = [port.nbytes for port in program.inputs + program.outputs]
        memories += map(self.room, sizes[len(ports) :])
        held = [at for at in range(len(program.inputs)) if self.fits_registers(task, at)]
        for at in held:
            memories[FIRST_PORT + at] = self.room(sizes[at])
            self.move(memories[FIRST_PORT + at], ports[at], sizes[at])

        limit, taken = (self.load(count, INT64), Variable(emitter.constant(0, INT64, 1)))
        test, step, done = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        goes_on = taken.get() < limit
        if body.stops:
            goes_on &= self.load(memories[FIRST_PORT], BOOL)
        builder.cbranch(goes_on.lane(0), step, done)
        builder.position_at_end(step)
        place = (limit - 1 - taken.get() if body.reverse else taken.get()).lane(0)
        for at, advance in enumerate(task.advances):
            if advance:
                memories[FIRST_PORT + at] = (
                    Pointer(builder, ports[at], BYTE).step(place, advance).address
                )
        self.run(program, memories)
        taken.set(taken.get() + 1)
        self.spend(
            sum(map(work, program.tasks)) + _WORK_PER_INSTRUCTION * (len(program.instructions) + 1)
        )
        builder.branch(test)

        builder.position_at_end(done)
        for at in (at for at in held if at < body.carries):
            self.move(ports[at], memories[FIRST_PORT + at], sizes[at])
        Pointer(builder, steps, INT64).store(taken.get())

    def fits_registers(self, task: Repeat, at: int) -> bool:
        """Whether an input stays where it is, and is small and contiguous."""
        port, body = task.program.inputs[at], task.body
        is_slice = body.carries <= at < body.carries + body.slices
        is_dense = all(
            stride or size == 1 for size, stride in zip(port.shape, task.strides[at], strict=True)
        )
        return not is_slice and is_dense and 0 < port.nbytes <= REGISTER_BYTES

    def spend(self, amount: int) -> None:
        self.fuel.set(left := self.fuel.get() - amount)
        with self.builder.if_then((left < 0).lane(0), likely=False):
            self.fuel.set(left.like(_FUEL))
            self.fail_if(call(self.builder, signals.SYMBOL, I32))

    def fail_if(self, status: ir.Value) -> None:
        passed = self.builder.append_basic_block()
        fails = self.builder.icmp_signed("!=", status, status.type(0))
        self.builder.cbranch(fails, self.failure, passed).set_weights([1, 1000])
        self.builder.position_at_end(passed)

    def run(self, program: Program, memories: list[ir.Value]) -> None:
        def locate(address: int) -> ir.Value:
            memory, offset = decode_address(address)
            start = memories[memory]
            return Pointer(self.builder, start, BYTE).step(offset).address if offset else start

        for opcode, x, y, z in program.instructions.tolist():
            if opcode in ARITHMETIC:
                name, dtype = ARITHMETIC[opcode]
                values = [self.load(locate(each), dtype) for each in (y, z)[: 1 + (name != "neg")]]
                Pointer(self.builder, locate(x), dtype).store(ELEMENTWISE[name](*values))
            elif opcode in CALLS:
                operands = list(map(locate, program.operands[y : y + z].tolist()))
                self.call(program.tasks[x], operands, opcode == Opcode.PARALLEL_CALL)
            elif opcode == Opcode.COPY:
                self.move(locate(x), locate(y), z)
            else:
                self.fail_if(self.compare(locate(x), locate(y), z))

    def call(self, task: Any, operands: list[ir.Value], is_parallel: bool) -> None:
        builder = self.builder
        if isinstance(task, Repeat):
            self.repeat(task, operands)
        elif _is_inlined(task):
            self.emitter.inlined_operands = operands
            emit: Any = emit_lookup if isinstance(task, Lookup) else emit_loop
            emit(self.emitter, task)
        else:
            if len(operands) not in self.tables:
                self.tables[len(operands)] = self.room(8 * len(operands))
            table = self.tables[len(operands)]
            for position, operand in enumerate(operands):
                builder.store(operand, Pointer(builder, table, INT64).step(position).address)
            if not is_parallel:
                call(builder, self.symbols[task], _VOID, table, I64(0), I64(1))
                return
            pool = builder.function.args[1]
            with builder.if_else(builder.icmp_signed("==", pool, I64(0))) as (alone, shared):
                with alone:
                    call(builder, self.symbols[task], _VOID, table, I64(0), I64(1))
                with shared:
                    kernel = builder.module.globals[self.symbols[task]]
                    signature = ir.FunctionType(_VOID, [I64, kernel.type, POINTER]).as_pointer()
                    share = builder.load(builder.inttoptr(pool, POINTER), typ=I64)
                    builder.call(builder.inttoptr(share, signature), [pool, kernel, table])

    def room(self, nbytes: int) -> ir.Value:
        room = allocate(self.builder, ir.ArrayType(ir.IntType(8), nbytes))
        room.align, room.type = min(1 << (nbytes - 1).bit_length(), 64), POINTER
        return room

    def load(self, address: ir.Value, dtype: np.dtype) -> Vector:
        return Pointer(self.builder, address, dtype).load(1)

    def move(self, target: ir.Value, source: ir.Value, nbytes: int) -> None:
        call(self.builder, "llvm.memmove.p0.p0.i64", _VOID, target, source, I64(nbytes), I1(0))

    def compare(self, first: ir.Value, second: ir.Value, nbytes: int) -> ir.Value:
        if nbytes > 8:
            return call(self.builder, "memcmp", I32, first, second, I64(nbytes))
        kind = ir.IntType(8 * nbytes)
        return self.builder.xor(
            *(self.builder.load(each, typ=kind, align=1) for each in (first, second))
        )
