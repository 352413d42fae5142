"""The passes, in the order in which the CPU's back end runs them."""

from fastad.graph.passes.encode import encode_program
from fastad.graph.passes.fuse import fuse
from fastad.graph.passes.in_place import write_in_place
from fastad.graph.passes.lower import lower
from fastad.graph.passes.parallel import parallelise
from fastad.graph.passes.simplify import simplify
from fastad.graph.program import Program
from fastad.graph.tape import FlatTape


def build_program(recorded: FlatTape) -> Program:
    tape = simplify(recorded)
    steps = write_in_place(fuse(lower(tape)), tape.writes)
    return encode_program(tape, list(parallelise(steps)))
