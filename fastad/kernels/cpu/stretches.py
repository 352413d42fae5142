"""Turn the long stretches of a hot program into native code that gives the same bits.

A stretch is the same instructions without their decoding, and with scalars kept in registers.
The IR is written as text and compiled without optimisation, which is ten times faster and costs
such straight code nothing.
"""

from collections.abc import Iterator
from itertools import groupby

from fastad.graph.program import MEMORY_BITS, SCALAR_OPCODES, Opcode, Program
from fastad.kernels.cpu.emitter import ENTRY

_SHORTEST = 16
_FUNCTION_LENGTH = 400  # LLVM's time for one function grows faster than its length
_ARITHMETIC = {
    opcode: ("f" + name, "double" if dtype.itemsize == 8 else "float")
    for (name, dtype), opcode in SCALAR_OPCODES.items()
}
_MOVED_AS = {8: "double", 4: "float"}
_CALL, _COPY = Opcode.CALL.value, Opcode.COPY.value
_PARAMETERS = "(ptr %memories, ptr %kernels)"


def find_stretches(program: Program) -> list[range]:
    def fits(position: int) -> bool:
        opcode, _, _, nbytes = instructions[position]
        return opcode in _ARITHMETIC or opcode == _CALL or (opcode == _COPY and nbytes in _MOVED_AS)

    instructions = program.instructions.tolist()
    runs = [list(run) for is_fit, run in groupby(range(len(instructions)), fits) if is_fit]
    return [range(run[0], run[-1] + 1) for run in runs if len(run) >= _SHORTEST]


def emit_stretches(program: Program, stretches: list[range]) -> str:
    """One function, `void kernel(void **memories, void **kernels, int stretch)`."""
    instructions, operands = program.instructions.tolist(), program.operands.tolist()
    bodies = [
        [range(at, min(at + _FUNCTION_LENGTH, each.stop)) for at in each[::_FUNCTION_LENGTH]]
        for each in stretches
    ]
    needed = _needed_in_memory(
        program, instructions, operands, [b for each in bodies for b in each]
    )
    cases = " ".join(f"i64 {number}, label %s{number}" for number in range(len(bodies)))
    entry = [f"define void @{ENTRY}{_PARAMETERS[:-1]}, i64 %stretch) nounwind {{"]
    entry += [f"switch i64 %stretch, label %s0 [{cases}]"]
    functions: list[str] = []
    for number, stretch in enumerate(bodies):
        entry += [
            f"s{number}:",
            *(f"call void @f{b.start}{_PARAMETERS}" for b in stretch),
            "ret void",
        ]
        for body in stretch:
            functions += _Function(instructions, operands, program.scalar_slots, needed).lines(body)
    return "\n".join([*entry, "}", *functions])


def _needed_in_memory(
    program: Program, instructions: list[list[int]], operands: list[int], bodies: list[range]
) -> set[int]:
    """The instructions whose result is read by something other than their own function."""
    function_of = {position: body.start for body in bodies for position in body}
    writers: dict[int, int] = {}
    needed: set[int] = set()
    for position, (opcode, x, y, z) in enumerate(instructions):
        here = function_of.get(position) if opcode in _ARITHMETIC or opcode == _COPY else None
        if opcode in _ARITHMETIC:
            reads = [y, z]
        else:
            reads = (
                [y] if opcode == _COPY else [x] if opcode == Opcode.GUARD else operands[y : y + z]
            )
        needed.update(
            writers[at] for at in reads if at in writers and function_of.get(writers[at]) != here
        )
        if opcode in _ARITHMETIC or opcode == _COPY:
            writers[x] = position
            if x not in program.scalar_slots:
                needed.add(position)
    return needed


class _Function:
    def __init__(
        self,
        instructions: list[list[int]],
        operands: list[int],
        scalar_slots: frozenset[int],
        needed: set[int],
    ) -> None:
        self.instructions, self.operands, self.needed = instructions, operands, needed
        self.scalar_slots = scalar_slots
        self.code: list[str] = []
        self.memories: set[int] = set()
        self.values: dict[int, str] = {}  # by a scalar's address

    def lines(self, body: range) -> Iterator[str]:
        widest = 0
        for position in body:
            opcode, x, y, z = self.instructions[position]
            if opcode == _CALL:
                self.call(x, self.operands[y : y + z])
                widest = max(widest, z)
                continue
            if opcode == _COPY:
                kind = _MOVED_AS[z]
                value = self.read(y, kind)
            else:
                operation, kind = _ARITHMETIC[opcode]
                second = "" if operation == "fneg" else f", {self.read(z, kind)}"
                value = self.let(f"{operation} {kind} {self.read(y, kind)}{second}")
            if position in self.needed:
                self.code.append(f"store {kind} {value}, ptr {self.pointer(x)}, align 1")
            if x in self.scalar_slots:
                self.values[x] = value
        yield f"define internal void @f{body.start}{_PARAMETERS} nounwind {{"
        yield f"%pointers = alloca [{widest} x ptr]"
        for memory in self.memories:
            yield f"%at{memory} = getelementptr ptr, ptr %memories, i64 {memory}"
            yield f"%m{memory} = load ptr, ptr %at{memory}"
        yield from self.code
        yield "ret void\n}"

    def let(self, expression: str) -> str:
        name = f"%v{len(self.code)}"
        self.code.append(f"{name} = {expression}")
        return name

    def pointer(self, address: int) -> str:
        offset, memory = divmod(address, 1 << MEMORY_BITS)
        self.memories.add(memory)
        return self.let(f"getelementptr i8, ptr %m{memory}, i64 {offset}")

    def read(self, address: int, kind: str) -> str:
        if address in self.values:
            return self.values[address]
        return self.let(f"load {kind}, ptr {self.pointer(address)}, align 1")

    def call(self, task: int, addresses: list[int]) -> None:
        for position, address in enumerate(addresses):
            self.values.pop(address, None)  # the kernel may write there
            slot = self.let(f"getelementptr ptr, ptr %pointers, i64 {position}")
            self.code.append(f"store ptr {self.pointer(address)}, ptr {slot}")
        kernel = self.let(
            f"load ptr, ptr {self.let(f'getelementptr ptr, ptr %kernels, i64 {task}')}"
        )
        self.code.append(f"call void {kernel}(ptr %pointers, i64 0, i64 1)")
