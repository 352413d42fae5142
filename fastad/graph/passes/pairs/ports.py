"""The edge of the rewrite: which tapes need it, and the ports of a program that has had it."""

from dataclasses import replace

from fastad.common.lazy import imported
from fastad.graph.loops import loop
from fastad.graph.program import Port, Program
from fastad.graph.tape import FlatTape


def has_complex(tape: FlatTape) -> bool:
    return any(
        dtype.kind == "c" or (primitive is loop and has_complex(param.tape))
        for primitive, param, _, dtype, _ in tape.distinct_kinds()
    )


def all_real(tape: FlatTape) -> FlatTape:
    """The tape with its complex rows as pairs. A real program does not even import that code."""
    if not has_complex(tape):
        return tape
    return imported("fastad.graph.passes.pairs.rewrite:in_pairs")(tape)


def with_ports_of(recorded: FlatTape, program: Program) -> Program:
    """The program, which takes and gives complex arrays wherever the recorded tape does."""

    def restored(ports: list[Port], rows: list[int]) -> list[Port]:
        pairs = zip(ports, recorded.types(rows), strict=True)
        return [Port(*kind, port.is_written) for port, kind in pairs]

    inputs = restored(program.inputs, recorded.inputs)
    return replace(program, inputs=inputs, outputs=restored(program.outputs, recorded.outputs))
