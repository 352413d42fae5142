"""Turn the long stretches of a hot program into native code that gives the same bits.

A stretch is the same instructions without their decoding, and with scalars kept in registers.
The IR is written as text and compiled without optimisation, which is several times faster and
costs such straight code almost nothing.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from fastad.graph.program import ARITHMETIC, Opcode, Program, decode_address
from fastad.graph.tasks import Loop, Task
from fastad.kernels.cpu.emitter import ENTRY

_SHORTEST = 16
_FUNCTION_LENGTH = 400  # LLVM's time for one function grows faster than its length
_TYPES = {1: "i8", 2: "i16", 4: "float", 8: "double"}  # anything is moved as one of these
_AS_INTEGER = {"float": "i32", "double": "i64"}
_COMPARISONS = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge"}
_CALL, _COPY, _GUARD = Opcode.CALL.value, Opcode.COPY.value, Opcode.GUARD.value
_TABLES = "ptr %memories, ptr %kernels"


def find_stretches(program: Program) -> list[range]:
    def fits(position: int) -> bool:
        opcode, _, _, nbytes = instructions[position]
        return opcode in ARITHMETIC or opcode == _CALL or (opcode == _COPY and nbytes in _TYPES)

    instructions = program.instructions.tolist()
    runs = [list(run) for is_fit, run in groupby(range(len(instructions)), fits) if is_fit]
    return [range(run[0], run[-1] + 1) for run in runs if len(run) >= _SHORTEST]


def emit_stretches(program: Program, stretches: list[range]) -> str:
    """The IR of `void kernel(void **memories, void **kernels, int64_t stretch)`."""
    return "\n".join(_Module(program, stretches).lines())


class _Module:
    def __init__(self, program: Program, stretches: list[range]) -> None:
        self.instructions, self.operands = program.instructions.tolist(), program.operands.tolist()
        self.scalar_slots = program.scalar_slots
        self.tasks: list[Any] = program.tasks
        self.stretches = [
            [range(at, min(at + _FUNCTION_LENGTH, each.stop)) for at in each[::_FUNCTION_LENGTH]]
            for each in stretches
        ]
        self.bodies = [body for stretch in self.stretches for body in stretch]
        # The types of the operands and then the result, of each kernel that works on scalars.
        self.signatures = {
            number: types for number, task in enumerate(self.tasks) if (types := _signature(task))
        }
        self.stored = self._needed_in_memory()

    def scalars(self, position: int) -> tuple[list[int], int | None]:
        """The addresses that an instruction reads, and the one that it writes, if a scalar."""
        opcode, x, y, z = self.instructions[position]
        if opcode in ARITHMETIC or opcode == _COPY:
            return [y] if opcode == _COPY else [y, z], x
        addresses = [x] if opcode == _GUARD else self.operands[y : y + z]
        is_scalar = opcode == _CALL and x in self.signatures
        return (addresses[:-1], addresses[-1]) if is_scalar else (addresses, None)

    def _needed_in_memory(self) -> set[int]:
        """The instructions whose result is read other than from a register of their function."""
        function_of = {position: body.start for body in self.bodies for position in body}
        writers: dict[int, int] = {}
        needed = set()
        for position in range(len(self.instructions)):
            reads, target = self.scalars(position)
            here = None if target is None else function_of.get(position)
            for writer in map(writers.get, reads):
                if writer is not None and function_of.get(writer) != here:
                    needed.add(writer)
            if target in self.scalar_slots:
                writers[target] = position
            else:
                needed.add(position)
        return needed

    def lines(self) -> Iterator[str]:
        cases = " ".join(f"i64 {i}, label %s{i}" for i in range(len(self.stretches)))
        yield f"define void @{ENTRY}({_TABLES}, i64 %stretch) nounwind {{"
        yield f"switch i64 %stretch, label %s0 [{cases}]"
        for number, stretch in enumerate(self.stretches):
            yield f"s{number}:"
            yield from (f"call void @f{body.start}({_TABLES})" for body in stretch)
            yield "ret void"
        yield "}"
        for task in range(len(self.tasks)):
            yield from _jump(task)
        for task, types in self.signatures.items():
            yield from _by_value(task, types)
        for body in self.bodies:
            yield from _Function(self).lines(body)


def _signature(task: Task) -> list[str] | None:
    """The types of a kernel's arguments and result, if it is a pure function of scalars."""
    if not isinstance(task, Loop) or task.shape:
        return None
    loads = [term for term in task.terms if term.name == "load"]
    if [result.operand for result in task.results] != [len(loads)]:
        return None
    return [_TYPES[term.dtype.itemsize] for term in (*loads, task.terms[-1])]


def _jump(task: int) -> Iterator[str]:
    """A function to call the kernel, since one indirect call for each use is hard to predict."""
    yield f"define internal void @jump{task}(ptr %pointers, ptr %kernels) nounwind {{"
    yield f"%slot = getelementptr ptr, ptr %kernels, i64 {task}\n%kernel = load ptr, ptr %slot"
    yield "call void %kernel(ptr %pointers, i64 0, i64 1)\nret void\n}"


def _by_value(task: int, types: list[str]) -> Iterator[str]:
    """A scalar kernel as a plain function. That makes its calls short, and size is time here."""
    *arguments, result = types
    parameters = "".join(f", {kind} %a{i}" for i, kind in enumerate(arguments))
    yield f"define internal {result} @scalar{task}(ptr %kernels{parameters}) nounwind {{"
    yield f"%pointers = alloca [{len(types)} x ptr]"
    yield from (f"%cell{i} = alloca {kind}" for i, kind in enumerate(types))
    for i in range(len(types)):
        yield f"%at{i} = getelementptr ptr, ptr %pointers, i64 {i}\nstore ptr %cell{i}, ptr %at{i}"
    yield from (f"store {kind} %a{i}, ptr %cell{i}" for i, kind in enumerate(arguments))
    yield f"call void @jump{task}(ptr %pointers, ptr %kernels)"
    yield f"%result = load {result}, ptr %cell{len(arguments)}\nret {result} %result\n}}"


class _Function:
    def __init__(self, module: _Module) -> None:
        self.module = module
        self.code: list[str] = []
        self.memories: set[int] = set()
        self.values: dict[int, str] = {}  # of the scalars that are in registers, by address
        self.most_operands = 0

    def lines(self, body: range) -> Iterator[str]:
        for position in body:
            self.translate(position)
        yield f"define internal void @f{body.start}({_TABLES}) nounwind {{"
        yield f"%pointers = alloca [{self.most_operands} x ptr]"
        for memory in sorted(self.memories):
            yield f"%at{memory} = getelementptr ptr, ptr %memories, i64 {memory}"
            yield f"%m{memory} = load ptr, ptr %at{memory}"
        yield from self.code
        yield "ret void\n}"

    def translate(self, position: int) -> None:
        opcode, task, _, nbytes = self.module.instructions[position]
        reads, target = self.module.scalars(position)
        if target is None:
            self.call(task, reads)
            return
        if opcode == _COPY:
            kind = _TYPES[nbytes]
            value = self.read(reads[0], kind)
        elif opcode == _CALL:
            *types, kind = self.module.signatures[task]
            value = self.scalar_kernel(task, list(map(self.read, reads, types)))
        else:
            name, dtype = ARITHMETIC[opcode]
            operation, kind = f"f{name}", _TYPES[dtype.itemsize]
            first = self.read(reads[0], kind, keeps_place=operation in ("fadd", "fmul"))
            second = "" if operation == "fneg" else f", {self.read(reads[1], kind)}"
            value = self.let(f"{operation} {kind} {first}{second}")
        if position in self.module.stored:
            self.code.append(f"store {kind} {value}, ptr {self.pointer(target)}, align 1")
        if target in self.module.scalar_slots:
            self.values[target] = value

    def scalar_kernel(self, task: int, values: list[str]) -> str:
        """The kernel's result. Comparisons and choices are done here, for less than any call."""
        *types, kind = self.module.signatures[task]
        *loads, (name, _, arguments) = self.module.tasks[task].terms
        operands = [values[argument] for argument in arguments]
        if name == "where" and kind in _AS_INTEGER:
            return self.choose(kind, *operands)
        if name in _COMPARISONS and loads[0].dtype.kind == "f":
            holds = self.let(f"fcmp {_COMPARISONS[name]} {types[0]} {', '.join(operands)}")
            return self.let(f"zext i1 {holds} to i8")
        if name == "zero_wins":
            product = self.let(f"fmul {kind} {', '.join(operands)}")
            is_zero = self.let(f"fcmp oeq {kind} {operands[0]}, 0.0")
            return self.let(f"select i1 {is_zero}, {kind} {operands[0]}, {kind} {product}")
        listed = "".join(map(", {} {}".format, types, values))
        return self.let(f"call {kind} @scalar{task}(ptr %kernels{listed})")

    def choose(self, kind: str, condition: str, *branches: str) -> str:
        """One of two floats, chosen as integers, since otherwise LLVM would make a jump."""
        bits = _AS_INTEGER[kind]
        first, second = (self.let(f"bitcast {kind} {branch} to {bits}") for branch in branches)
        holds = self.let(f"icmp ne i8 {condition}, 0")
        chosen = self.let(f"select i1 {holds}, {bits} {first}, {bits} {second}")
        return self.let(f"bitcast {bits} {chosen} to {kind}")

    def let(self, expression: str) -> str:
        name = f"%v{len(self.code)}"
        self.code.append(f"{name} = {expression}")
        return name

    def pointer(self, address: int) -> str:
        memory, offset = decode_address(address)
        self.memories.add(memory)
        return self.let(f"getelementptr i8, ptr %m{memory}, i64 {offset}")

    def read(self, address: int, kind: str, keeps_place: bool = False) -> str:
        """The scalar at `address`, from its register if it has one.

        Of two NaNs the first wins, and LLVM swaps operands to fold a load in unless it is volatile.
        """
        if address in self.values:
            return self.values[address]
        load = "load volatile" if keeps_place else "load"
        return self.let(f"{load} {kind}, ptr {self.pointer(address)}, align 1")

    def call(self, task: int, addresses: list[int]) -> None:
        self.most_operands = max(self.most_operands, len(addresses))
        for position, address in enumerate(addresses):
            self.values.pop(address, None)  # the kernel may write there
            slot = self.let(f"getelementptr ptr, ptr %pointers, i64 {position}")
            self.code.append(f"store ptr {self.pointer(address)}, ptr {slot}")
        self.code.append(f"call void @jump{task}(ptr %pointers, ptr %kernels)")
