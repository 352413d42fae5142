"""Kernels for the instructions of a program that are not calls: arithmetic, copies and guards."""

from functools import cache, lru_cache

import numpy as np

from fastad.common.dtypes import INT64
from fastad.graph.program import ARITHMETIC, MEMORY_BITS, MEMORY_MASK, Opcode
from fastad.kernels.cuda.language.source import Launch, Plan, Source
from fastad.kernels.cuda.plans.elementwise import operation
from fastad.kernels.cuda.plans.indices import BATCH, Sweep

_BYTE = np.dtype(np.uint8)


def plan_scalars(instructions: np.ndarray) -> Plan:
    """The plan in which one thread runs these scalar opcodes and small copies.

    Its only operand is the plan's `data`. It finds every address through the table, which must
    therefore hold the arena and the constants too.
    """
    opcodes = set(instructions[:, 0].tolist()) - {Opcode.COPY}
    dtypes = frozenset(ARITHMETIC[opcode][1] for opcode in opcodes)
    code = np.concatenate([[instructions.size], instructions.ravel()], dtype=INT64)
    return Plan((_interpreter(dtypes),), data=code.tobytes())


@cache
def _interpreter(dtypes: frozenset[np.dtype]) -> Launch:
    """A kernel that interprets a run of instructions, which could take minutes to compile."""
    source = Source(1)
    source.pointer("code", 0, INT64)
    source.line("memories = pointer(table, int64)")

    def address(word: str) -> str:
        return f"memories[{word} & {MEMORY_MASK}] + ({word} >> {MEMORY_BITS})"

    with source.block("for at in range(1, code[0], 4)"):
        source.line("opcode, x, y, z = code[at], code[at + 1], code[at + 2], code[at + 3]")
        source.line(f"target, first = {address('x')}, {address('y')}")
        with source.block(f"if opcode == {Opcode.COPY.value}"):
            for keyword, size in ("if", 8), ("elif", 4):
                with source.block(f"{keyword} z == {size} and (target | first) % {size} == 0"):
                    kind = f"uint{8 * size}"
                    source.line(f"pointer(target, {kind})[0] = pointer(first, {kind})[0]")
            with source.block("else"), source.block("for i in range(z)"):
                source.line("pointer(target, uint8)[i] = pointer(first, uint8)[i]")
        for opcode, (name, dtype) in ARITHMETIC.items():
            if dtype in dtypes:
                with source.block(f"elif opcode == {opcode}"):
                    values = (f"pointer({each}, {dtype})[0]" for each in ("first", address("z")))
                    source.line(f"pointer(target, {dtype})[0] = {operation(name, dtype, *values)}")
    return source.launch(1, 1)


@lru_cache(maxsize=1024)
def plan_copy(nbytes: int) -> Plan:
    """The plan of a copy, whose operands (destination, source) do not overlap."""
    widest = min(nbytes & -nbytes, 8)
    source = Sweep(2, nbytes // widest)
    source.line(f"target, origin = {source.address(0)}, {source.address(1)}")
    # The elements' size is not known here, and their addresses are aligned to nothing more.
    for size in sorted({widest, min(widest, 4), 1}, reverse=True):
        kind, parts = f"uint{8 * size}", widest // size
        with source.only_if(f"(target | origin) % {size} == 0" if size > 1 else None):
            source.line(f"to{size}, from{size} = pointer(target, {kind}), pointer(origin, {kind})")
            with source.batches(BATCH if parts == 1 else 1) as points:
                moves = {
                    f"{kind}_{i}_{part}": (f"{i} * {parts} + {part}", condition)
                    for i, condition in points
                    for part in range(parts)
                }
                source.line(*(f"{name} = from{size}[{at}]" for name, (at, _) in moves.items()))
                for name, (at, condition) in moves.items():
                    with source.only_if(condition):
                        source.line(f"to{size}[{at}] = {name}")
            source.line("return")
    return Plan((source.finish(),))


@lru_cache(maxsize=1024)
def plan_guard(nbytes: int) -> Plan:
    """The plan of a guard, whose operands are (value, expected, status, mark).

    The mark is a positive number, passed as an `ABSOLUTE` address: the guard's position plus one.
    `status` is an int64 that starts at 0. It ends as the lowest mark of those whose bytes differ.
    """
    source = Sweep(4, nbytes)
    source.pointer("value", 0, _BYTE)
    source.pointer("expected", 1, _BYTE)
    source.pointer("status", 2, INT64)
    source.line(f"mark = {source.address(3)}")
    # Threads that race here all write the same number.
    with (
        source.each() as i,
        source.block(f"if value[{i}] != expected[{i}] and not 0 < status[0] <= mark"),
    ):
        source.line("status[0] = mark")
    return Plan((source.finish(),))
