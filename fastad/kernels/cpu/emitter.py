"""The frame of every kernel: one C signature, pointers, loops and variables."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from fastad.common.dtypes import BOOL
from fastad.common.system import STACK_PROBES
from fastad.kernels.cpu.extent import I64, Extent, Index, Mask, as_value, times
from fastad.kernels.cpu.target import Target
from fastad.kernels.cpu.vector import I32, Vector, call, call_intrinsic, element_type

ENTRY = "kernel"
POINTER = ir.PointerType()
BYTE, INT32 = np.dtype(np.uint8), np.dtype(np.int32)


def in_memory(dtype: np.dtype) -> np.dtype:
    """The dtype to store or shuffle. Truth values are bytes: LLVM can hang on shuffling bits."""
    return BYTE if dtype == BOOL else dtype


class Pointer:
    """The address of an element. Lanes are read and written exactly, never past the last.

    With a `mask`, lanes that do not exist are not written, and read as zero or as another lane.
    """

    def __init__(
        self, builder: ir.IRBuilder, address: ir.Value, dtype: np.dtype, mask: Mask | None = None
    ) -> None:
        self.builder, self.address, self.dtype, self.mask = builder, address, dtype, mask
        self._stored = in_memory(dtype)
        self._element = element_type(self._stored)

    def step(self, index: Index, stride: Index = 1) -> Pointer:
        """The pointer `index * stride` elements further on."""
        distance = as_value(times(self.builder, index, stride))
        address = self.builder.gep(self.address, [distance], source_etype=self._element)
        return Pointer(self.builder, address, self.dtype, self.mask)

    def masked(self, mask: Mask | None) -> Pointer:
        return Pointer(self.builder, self.address, self.dtype, mask)

    def load(self, lanes: int, stride: int = 1) -> Vector:
        builder, kind = self.builder, ir.VectorType(self._element, lanes)
        if stride == 0:
            return self.masked(None).load(1).shuffle([0] * lanes)
        if stride == 1 and self.mask:
            arguments = self.address, I32(1), self.mask.vector(lanes).value, kind(None)
            value = call(builder, self._intrinsic("load", lanes), kind, *arguments)
        elif stride == 1:
            value = builder.load(self.address, typ=kind, align=1)
        else:
            value = kind(ir.Undefined)
            for lane in range(lanes):
                scalar = builder.load(self._lane(lane, stride), typ=self._element, align=1)
                value = builder.insert_element(value, scalar, I32(lane))
        loaded = Vector(builder, value, self._stored)
        return loaded != 0 if self.dtype == BOOL else loaded

    def prefetch(self, level: int = 1) -> None:
        """Start bringing this element into a level of the cache. A hint, which never faults."""
        hints = I32(0), I32(4 - level), I32(1)  # for reading, that near, as data
        call(self.builder, "llvm.prefetch.p0", ir.VoidType(), self.address, *hints)

    def store(self, vector: Vector, stride: int = 1) -> None:
        if self.dtype == BOOL:
            vector = vector.instruction("zext", BYTE)
        if stride == 1 and self.mask:
            arguments = vector.value, self.address, I32(1), self.mask.vector(vector.lanes).value
            call(self.builder, self._intrinsic("store", vector.lanes), ir.VoidType(), *arguments)
        elif stride == 1:
            self.builder.store(vector.value, self.address, align=1)
        else:
            # Lanes that do not exist go first, to where the last that does then overwrites them.
            for lane in range(vector.lanes)[:: -1 if self.mask else 1]:
                self.builder.store(vector.lane(lane), self._lane(lane, stride), align=1)

    def _lane(self, lane: int, stride: int) -> ir.Value:
        return self.step(self.mask.clamped(lane) if self.mask else lane, stride).address

    def _intrinsic(self, access: str, lanes: int) -> str:
        return f"llvm.masked.{access}.v{lanes}{self._element.intrinsic_name}.p0"


class Variable:
    """A vector that changes from one iteration to the next. LLVM keeps it in registers."""

    def __init__(self, initial: Vector) -> None:
        self._builder, self._dtype = initial.builder, initial.dtype
        self._slot = allocate(self._builder, initial.value.type)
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
        function.attributes.update(["nounwind", STACK_PROBES])  # `add` refuses one with a value
        entry, body = function.append_basic_block(), function.append_basic_block()
        ir.IRBuilder(entry).branch(body)
        self.builder = ir.IRBuilder(body)
        self.loop = partial(counted_loop, self.builder)
        self.inlined_operands: list[ir.Value] = []  # of a task that is emitted inside another

    def operand(self, position: int, dtype: np.dtype) -> Pointer:
        if self.inlined_operands:
            return Pointer(self.builder, self.inlined_operands[position], dtype)
        slot = self.builder.gep(self.builder.function.args[0], [I64(position)], source_etype=I64)
        return Pointer(self.builder, self.builder.load(slot, typ=POINTER), dtype)

    def scratch(self, count: int, dtype: np.dtype) -> Pointer:
        """Room for `count` elements on the stack."""
        room = allocate(self.builder, ir.ArrayType(element_type(dtype), count))
        room.align, room.type = 64, POINTER
        return Pointer(self.builder, room, dtype)

    def constant(self, number: float, dtype: np.dtype, lanes: int) -> Vector:
        return Vector.constant(self.builder, number, dtype, lanes)

    def when(self, condition: ir.Value | bool) -> Iterator[None]:
        """A `for` over this emits its body under the condition, or not at all if that is False."""
        if condition is True:
            yield
        elif condition is not False:
            with self.builder.if_then(condition):
                yield

    def either(self, condition: ir.Value | bool) -> Iterator[bool]:
        """A `for` over this emits its body for each outcome that the condition can have."""
        if isinstance(condition, bool):
            yield condition
            return
        with self.builder.if_else(condition) as branches:
            for outcome, branch in zip((True, False), branches, strict=True):
                with branch:
                    yield outcome

    def exceeds(self, number: Index, bound: Index) -> ir.Value | bool:
        if isinstance(number, int) and isinstance(bound, int):
            return number > bound
        return self.builder.icmp_signed(">", as_value(number), as_value(bound))

    def bounded(self, extreme: str, first: Index, second: Index) -> Extent:
        """The "smin" or "smax" of two numbers."""
        value = call_intrinsic(self.builder, extreme, as_value(first), as_value(second))
        return Extent(self.builder, value)

    def cut(self, total: Index, index: Index, count: Index) -> tuple[ir.Value, Index]:
        """The start and size of one of `count` even cuts of `total`."""
        builder, index = self.builder, as_value(index)
        start, stop = (
            builder.udiv(builder.mul(boundary, as_value(total)), as_value(count))
            for boundary in (index, builder.add(index, I64(1)))
        )
        if isinstance(total, Extent) or isinstance(count, Extent):
            return start, Extent(builder, stop) - start
        is_even = isinstance(total, int) and isinstance(count, int) and total % count == 0
        return start, total // count if is_even else builder.sub(stop, start)

    @contextmanager
    def own_part(self, total: Index, parallel: bool = True) -> Iterator[tuple[ir.Value, Index]]:
        """The start and size of this call's part of `total`. The body is skipped if it has none."""
        if not parallel:
            yield I64(0), total
            return
        start, size = self.cut(total, *self.builder.function.args[1:])
        with self.builder.if_then(self.exceeds(size, 0)):
            yield start, size

    @contextmanager
    def grid(
        self, sizes: Sequence[int], parallel: bool
    ) -> Iterator[tuple[ir.Value, list[ir.Value]]]:
        """The number of a step, and its index on each axis, in one loop over this call's part."""
        builder, indices = self.builder, list[ir.Value]()
        with (
            self.own_part(math.prod(sizes), parallel) as (first, count),
            self.loop(count) as offset,
        ):
            number = rest = builder.add(first, as_value(offset))
            for size in reversed(sizes):
                indices.insert(0, builder.urem(rest, as_value(size)))
                rest = builder.udiv(rest, as_value(size))
            yield number, indices

    def vectors(self, width: int, *rows: Pointer, lanes: int = 0) -> Iterator[tuple[Any, ...]]:
        """The lanes of each vector in `width` elements, and then where it starts in each row.

        A `for` over this emits its body once for the whole vectors, and once for a ragged one.
        """
        lanes = lanes or self.target.lanes(rows[0].dtype)
        if isinstance(width, Extent) or width >= lanes:
            with self.loop(width // lanes) as index:
                yield lanes, *(row.step(index, lanes) for row in rows)
        tail = width % lanes
        for _ in self.when(self.exceeds(tail, 0)):
            mask = Mask(tail) if isinstance(tail, Extent) else None
            yield lanes if mask else tail, *(row.step(width - tail).masked(mask) for row in rows)

    def fill(self, start: Pointer, count: int, number: float) -> None:
        for lanes, at in self.vectors(count, start):
            at.store(self.constant(number, start.dtype, lanes))

    def finish(self) -> str:
        self.builder.ret_void()
        return str(self.module)


@contextmanager
def counted_loop(builder: ir.IRBuilder, count: Index) -> Iterator[Index]:
    """Emit the body once, to run for each index below `count`. Only an `Extent` may be zero."""
    if isinstance(count, Extent):
        has_steps = builder.icmp_signed(">", count.value, I64(0))
        with builder.if_then(has_steps), counted_loop(builder, count.value) as index:
            yield index
        return
    if count == 1:
        yield 0
        return
    before, body = builder.block, builder.append_basic_block()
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


def global_bytes(builder: ir.IRBuilder, name: str, content: bytearray | None = None) -> Pointer:
    """The start of a constant table, or without `content`, of memory that the linker supplies."""
    if name not in builder.module.globals:
        kind = ir.ArrayType(ir.IntType(8), len(content or ()))
        table = ir.GlobalVariable(builder.module, kind, name)
        table.type = POINTER
        if content:
            table.initializer, table.global_constant, table.linkage = kind(content), True, "private"
    return Pointer(builder, builder.module.globals[name], BYTE)


def allocate(builder: ir.IRBuilder, kind: ir.Type) -> ir.Value:
    # Only allocations in the entry block are promoted to registers.
    with builder.goto_entry_block():
        return builder.alloca(kind)
