"""The text of `Compiled.explain`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from fastad.graph.program import CALLS, Opcode, Port
from fastad.graph.tape import NOWHERE, Line
from fastad.graph.tasks import Callback, Lookup, Loop, Nonzero, Product, Routine
from fastad.jit.misses import Miss
from fastad.jit.replay.recording import Recording
from fastad.kernels.executable import Executable

SCALARS = "scalar arithmetic"
_MOST_TAPES = 64


def explain(
    name: str,
    recordings: int,
    history: Iterable[str],
    tapes: Sequence[Recording],
    given_up: Miss | None,
) -> str:
    lines = [f"{name}: {recordings} recordings, {len(tapes)} tapes kept"]
    lines += [f"  {entry}" for entry in history]
    lines += [f"  stopped recording: {given_up}"] if given_up else []
    for title, tape in titled(tapes[:_MOST_TAPES]):
        lines += _describe_tape(title, tape)
    lines += [f"and {len(tapes) - _MOST_TAPES} more tapes"] if tapes[_MOST_TAPES:] else []
    return "\n".join(lines)


def titled(tapes: Sequence[Recording]) -> Iterator[tuple[str, Recording]]:
    """Each tape, and then those of its backward passes."""
    for number, tape in enumerate(tapes, 1):
        yield f"tape {number}", tape
        for backward in tape.template.replayed_pull._tapes if tape.template else ():
            yield f"backward of tape {number}", backward


def _describe_tape(title: str, tape: Recording) -> Iterator[str]:
    program = tape.executable.program
    yield f"{title}: ({_ports(program.inputs)}) -> ({_ports(program.outputs)})"
    sizes = len(tape.tape), len(program.instructions), program.arena_bytes
    yield "  {} rows, {} instructions, an arena of {} bytes".format(*sizes)
    counts: Counter[str] = Counter()
    places: dict[str, set[Line]] = defaultdict(set)
    for label, lines in zip(labels(tape.executable), program.lines, strict=True):
        counts[label] += 1
        places[label].update(lines)
    for label, count in counts.items():
        yield f"  {count} x {label}"
        yield from (f"      {line}" for line in sorted(places[label] - {NOWHERE}))


def _ports(ports: list[Port]) -> str:
    texts = (f"{dtype}{list(shape)}{' written' * written}" for shape, dtype, written in ports)
    return ", ".join(texts)


def labels(executable: Executable) -> Iterator[str]:
    """A description of each instruction, which is the same for those that do the same."""
    program, through_cpu = executable.program, executable.through_cpu
    kernels = [
        f"kernel {i}: {describe_task(task)}{', through the CPU' * (task in through_cpu)}"
        for i, task in enumerate(program.tasks)
    ]
    others = {Opcode.GUARD: "guard", Opcode.COPY: "copy"}
    for opcode, task, _, _ in program.instructions.tolist():
        yield kernels[task] if opcode in CALLS else others.get(opcode, SCALARS)


def _operations(loop: Loop) -> str:
    names = [term.name for term in loop.terms if term.arguments and not term.is_leaf]
    names += [f"reduce {result.combine}" for result in loop.results if result.combine]
    return ", ".join(names) or "copy"


def describe_task(task: Any) -> str:
    if isinstance(task, Loop):
        return f"loop over {list(task.shape)}: {_operations(task)}"
    if isinstance(task, Product):
        return f"matmul {[*task.batch, task.m, task.k]} @ {[*task.batch, task.k, task.n]}"
    if isinstance(task, Lookup):
        return f"{task.name} {task.count} of {task.rows} rows"
    if isinstance(task, Callback):
        return "host instruction, which returns to Python for a Function"
    if isinstance(task, Routine):
        return f"{task.name} of {', '.join(str(list(shape)) for shape in task.shapes[1:])}"
    if isinstance(task, Nonzero):
        return f"nonzero, {task.count} of {task.size}"
    return f"{describe_task(task.product)}, fused with {_operations(task.loop)}"
