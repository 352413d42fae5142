"""The text of `Compiled.explain`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from fastad.graph.primitive import HOST
from fastad.graph.program import Opcode, Port, Program
from fastad.graph.tape import NOWHERE, Line
from fastad.graph.tasks import Lookup, Loop, Product, Routine, Task
from fastad.jit.misses import Miss
from fastad.jit.recording import Recording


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
    for number, tape in enumerate(tapes, 1):
        lines += _describe_tape(f"tape {number}", tape)
        for backward in tape.skeleton.replayed_pull._tapes if tape.skeleton else ():
            lines += _describe_tape(f"backward of tape {number}", backward)
    return "\n".join(lines)


def _describe_tape(title: str, tape: Recording) -> Iterator[str]:
    program = tape.executable.program
    yield f"{title}: ({_ports(program.inputs)}) -> ({_ports(program.outputs)})"
    sizes = len(tape.tape), len(program.instructions), program.arena_bytes
    yield "  {} rows, {} instructions, an arena of {} bytes".format(*sizes)
    counts: Counter[str] = Counter()
    places: dict[str, set[Line]] = defaultdict(set)
    for label, lines in zip(_labels(program), program.lines, strict=True):
        counts[label] += 1
        places[label].update(lines)
    for label, count in counts.items():
        yield f"  {count} x {label}"
        yield from (f"      {line}" for line in sorted(places[label] - {NOWHERE}))


def _ports(ports: list[Port]) -> str:
    return ", ".join(
        f"{dtype}{list(shape)}{' written' * written}" for shape, dtype, written in ports
    )


def _labels(program: Program) -> Iterator[str]:
    kernels = [f"kernel {i}: {_describe_task(task)}" for i, task in enumerate(program.tasks)]
    others = {Opcode.GUARD: "guard", Opcode.COPY: "copy"}
    for opcode, task, _, _ in program.instructions.tolist():
        yield (
            kernels[task]
            if opcode <= Opcode.SHARED_CALL
            else others.get(opcode, "scalar arithmetic")
        )


def _describe_task(task: Task) -> str:
    if isinstance(task, Loop):
        names = [term.name for term in task.terms if term.name not in ("load", "constant")]
        names += [f"reduce {result.combine}" for result in task.results if result.combine]
        return f"loop over {list(task.shape)}: {', '.join(names) or 'copy'}"
    if isinstance(task, Product):
        return f"matmul {[*task.batch, task.m, task.k]} @ {[*task.batch, task.k, task.n]}"
    if isinstance(task, Lookup):
        return f"{task.name} {task.count} of {task.rows} rows"
    if isinstance(task, Routine) and task.name == HOST.name:
        return "host instruction, which returns to Python for a Function"
    if isinstance(task, Routine):
        return f"{task.name} of {', '.join(str(list(shape)) for shape in task.shapes[1:])}"
    return f"nonzero, {task.count} of {task.size}"
