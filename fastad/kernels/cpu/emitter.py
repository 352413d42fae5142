"""The frame of every kernel: one C signature, pointers, loops and variables."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np
from llvmlite import ir

from fastad.kernels.cpu.target import Target
from fastad.kernels.cpu.vector import BOOL, I32, Vector, element_type

ENTRY = "kernel"
I64 = ir.IntType(64)
POINTER = ir.PointerType()
BYTE = np.dtype(np.uint8)

Index: TypeAlias = ir.Value | int  # an int if it is known in advance


def in_memory(dtype: np.dtype) -> np.dtype:
    """Truth values are bytes in memory, and must be in a shuffle: LLVM can hang on single bits."""
    return BYTE if dtype == BOOL else dtype


class Pointer:
    """The address of an element. Lanes are read and written exactly, never past the last."""

    def __init__(self, builder: ir.IRBuilder, address: ir.Value, dtype: np.dtype) -> None:
        self.builder, self.address, self.dtype = builder, address, dtype
        self._stored = in_memory(dtype)
        self._element = element_type(self._stored)

    def step(self, index: ir.Value | int, stride: int = 1) -> Pointer:
        """The pointer `index * stride` elements further on."""
        if isinstance(index, int):
            distance = I64(index * stride)
        else:
            distance = self.builder.mul(index, I64(stride))
        address = self.builder.gep(self.address, [distance], source_etype=self._element)
        return Pointer(self.builder, address, self.dtype)

    def load(self, lanes: int, stride: int = 1) -> Vector:
        builder, kind = self.builder, ir.VectorType(self._element, lanes)
        if stride == 0:
            return self.load(1).shuffle([0] * lanes)
        if stride == 1:
            value = builder.load(self.address, typ=kind, align=1)
        else:
            value = kind(ir.Undefined)
            for lane in range(lanes):
                scalar = builder.load(self.step(lane, stride).address, typ=self._element, align=1)
                value = builder.insert_element(value, scalar, I32(lane))
        loaded = Vector(builder, value, self._stored)
        return loaded != 0 if self.dtype == BOOL else loaded

    def prefetch(self) -> None:
        """Start bringing this element into the cache. A hint, which never faults."""
        module, name = self.builder.module, "llvm.prefetch.p0"
        signature = ir.FunctionType(ir.VoidType(), [POINTER, I32, I32, I32])
        function = module.globals.get(name) or ir.Function(module, signature, name)
        for_reading, nearest_level, as_data = I32(0), I32(3), I32(1)
        self.builder.call(function, [self.address, for_reading, nearest_level, as_data])

    def store(self, vector: Vector, stride: int = 1) -> None:
        if self.dtype == BOOL:
            vector = vector.instruction("zext", BYTE)
        if stride == 1:
            self.builder.store(vector.value, self.address, align=1)
        else:
            for lane in range(vector.lanes):
                self.builder.store(vector.lane(lane), self.step(lane, stride).address, align=1)


class Variable:
    """A vector that changes from one iteration to the next. LLVM keeps it in registers."""

    def __init__(self, initial: Vector) -> None:
        self._builder, self._dtype = initial.builder, initial.dtype
        self._slot = _allocate(self._builder, initial.value.type)
        self.set(initial)

    def get(self) -> Vector:
        return Vector(self._builder, self._builder.load(self._slot), self._dtype)

    def set(self, vector: Vector) -> None:
        self._builder.store(vector.value, self._slot)


class Emitter:
    """Builds `void kernel(void **operands, int64_t part, int64_t parts)`.

    A parallel task does only its `part` of the work, so `parts` calls do all of it between them.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self.module = ir.Module()
        signature = ir.FunctionType(ir.VoidType(), [POINTER, I64, I64])
        function = ir.Function(self.module, signature, ENTRY)
        function.attributes.add("nounwind")
        entry, body = function.append_basic_block(), function.append_basic_block()
        ir.IRBuilder(entry).branch(body)
        self.builder = ir.IRBuilder(body)

    def operand(self, position: int, dtype: np.dtype) -> Pointer:
        slot = self.builder.gep(self.builder.function.args[0], [I64(position)], source_etype=I64)
        return Pointer(self.builder, self.builder.load(slot, typ=POINTER), dtype)

    def scratch(self, count: int, dtype: np.dtype) -> Pointer:
        """Room for `count` elements on the stack."""
        room = _allocate(self.builder, ir.ArrayType(element_type(dtype), count))
        room.align, room.type = 64, POINTER
        return Pointer(self.builder, room, dtype)

    def constant(self, number: float, dtype: np.dtype, lanes: int) -> Vector:
        return Vector.constant(self.builder, number, dtype, lanes)

    @contextmanager
    def loop(self, count: Index) -> Iterator[Index]:
        """Emit the body once, to run for each index below `count`, which is at least 1."""
        if count == 1:
            yield 0
            return
        builder, before = self.builder, self.builder.block
        body = builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        index = builder.phi(I64)
        index.add_incoming(I64(0), before)
        yield index
        following = builder.add(index, I64(1))
        index.add_incoming(following, builder.block)
        after = builder.append_basic_block()
        builder.cbranch(builder.icmp_signed("<", following, as_value(count)), body, after)
        builder.position_at_end(after)

    def when(self, condition: ir.Value | bool) -> Iterator[None]:
        """A `for` over this emits its body under the condition, or not at all if that is False."""
        if condition is True:
            yield
        elif condition is not False:
            with self.builder.if_then(condition):
                yield

    def cut(self, total: Index, index: Index, count: Index) -> tuple[ir.Value, Index]:
        """The start and size of one of `count` even cuts of `total`."""
        builder, index = self.builder, as_value(index)
        start, stop = (
            builder.udiv(builder.mul(boundary, as_value(total)), as_value(count))
            for boundary in (index, builder.add(index, I64(1)))
        )
        is_even = isinstance(total, int) and isinstance(count, int) and total % count == 0
        return start, total // count if is_even else builder.sub(stop, start)

    @contextmanager
    def own_part(self, total: int) -> Iterator[tuple[ir.Value, Index]]:
        """The start and size of this call's part of `total`. The body is skipped if it has none."""
        start, size = self.cut(total, *self.builder.function.args[1:])
        with self.builder.if_then(self.builder.icmp_signed(">", size, I64(0))):
            yield start, size

    def finish(self) -> str:
        self.builder.ret_void()
        return str(self.module)


def as_value(index: Index) -> ir.Value:
    return I64(index) if isinstance(index, int) else index


def _allocate(builder: ir.IRBuilder, kind: ir.Type) -> ir.Value:
    # Only allocations in the entry block are promoted to registers.
    with builder.goto_entry_block():
        return builder.alloca(kind)
