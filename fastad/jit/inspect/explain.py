"""The text of `Compiled.explain`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from fastad.graph.program import CALLS, Opcode, Port, Program
from fastad.graph.tape import NOWHERE, Line
from fastad.graph.tasks import Callback, Lookup, Loop, Nonzero, Product, Repeat, Routine
from fastad.jit.misses import Miss
from fastad.jit.replay.recording import Recording

SCALARS = "scalar arithmetic"
_MOST_TAPES = 64
_MANY_ROWS = 2000  # from one line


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
    yield from (f"  {note}" for note in tape.unrolled)
    line, rows = tape.tape.busiest_line()
    if rows >= _MANY_ROWS:
        yield f"  {line} made {rows} rows. If it is in a loop, fastad.scan would record it once"
    yield from _describe_program(program, tape.executable.through_cpu, "  ")


def _describe_program(program: Program, through_cpu: Any, indent: str) -> Iterator[str]:
    counts: Counter[str] = Counter()
    places: dict[str, set[Line]] = defaultdict(set)
    for label, lines in zip(labels(program, through_cpu), program.lines, strict=True):
        counts[label] += 1
        places[label].update(lines)
    loops = loops_by_label(program)
    for label, count in counts.items():
        yield f"{indent}{count} x {label}"
        yield from (f"{indent}    {line}" for line in sorted(places[label] - {NOWHERE}))
        if label in loops:
            yield f"{indent}    in each step:"
            yield from _describe_program(loops[label].program, (), indent + "    ")


def loops_by_label(program: Program) -> dict[str, Repeat]:
    pairs = zip(_kernel_labels(program, ()), program.tasks, strict=True)
    return {label: task for label, task in pairs if isinstance(task, Repeat)}


def _ports(ports: list[Port]) -> str:
    texts = (f"{dtype}{list(shape)}{' written' * written}" for shape, dtype, written in ports)
    return ", ".join(texts)


def _kernel_labels(program: Program, through_cpu: Sequence[Routine]) -> list[str]:
    return [
        f"kernel {i}: {describe_task(task)}{', through the CPU' * (task in through_cpu)}"
        for i, task in enumerate(program.tasks)
    ]


def labels(program: Program, through_cpu: Sequence[Routine] = ()) -> Iterator[str]:
    """A description of each instruction, which is the same for those that do the same."""
    kernels = _kernel_labels(program, through_cpu)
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
    if isinstance(task, Repeat):
        body = task.body
        steps = f"{body.length} steps at most" if body.length > 1 else "one step or none"
        return f"rolled loop, {'while its condition holds' if body.stops else steps}"
    if isinstance(task, Nonzero):
        return f"nonzero, {task.count} of {task.size}"
    return f"{describe_task(task.product)}, fused with {_operations(task.loop)}"
