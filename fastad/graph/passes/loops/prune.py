"""Drop the results of loops that nothing reads, and the carries and operands that they need."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from fastad.graph.loops import Body, excerpt, has_loops, is_check, loop, result
from fastad.graph.tape import FlatTape

Kept = tuple[list[int], list[int]]  # the positions of a body's inputs and outputs


def prune(tape: FlatTape) -> FlatTape:
    if not has_loops(tape):
        return tape
    pruned = _part(tape, tape.inputs, [*tape.outputs, *tape.writes.values()])
    pruned.writes = dict(zip(tape.writes, pruned.outputs[len(tape.outputs) :], strict=True))
    del pruned.outputs[len(tape.outputs) :]
    return pruned


def _live(tape: FlatTape, roots: Iterable[int]) -> tuple[set[int], dict[int, Kept]]:
    """The rows that must run, and what is kept of each loop among them."""
    live, kept = set(roots), {}
    read: dict[int, set[int]] = defaultdict(set)
    for number, (primitive, operands, param, *_) in reversed(list(enumerate(tape.rows()))):
        if number in live or is_check(primitive, param):
            if primitive is result:
                read[operands[0]].add(param)
            elif primitive is loop:
                kept[number] = _kept(param, read[number])
                operands = operands[0], *(operands[1 + at] for at in kept[number][0])
            live.update((number, *operands))
    return live, kept


def _kept(body: Body, read: set[int]) -> Kept:
    tape, outputs = body.tape, read | ({0} if body.stops else set())
    while True:
        live, _ = _live(tape, (tape.outputs[at] for at in outputs))
        inputs = {at for at, row in enumerate(tape.inputs) if row in live}
        if not (needed := {at for at in inputs if at < body.carries} - outputs):
            return sorted(inputs | {at for at in outputs if at < body.carries}), sorted(outputs)
        outputs |= needed


def _part(tape: FlatTape, inputs: list[int], outputs: list[int]) -> FlatTape:
    rows, (live, kept) = tape.rows(), _live(tape, outputs)
    for number in live:
        _, operands, param, *_ = row = rows[number]
        if row.primitive is result:
            rows[number] = row._replace(param=kept[operands[0]][1].index(param))
        elif row.primitive is loop:
            sources = operands[0], *(operands[1 + at] for at in kept[number][0])
            rows[number] = row._replace(operands=sources, param=_smaller(param, *kept[number]))
    return excerpt(rows, tape.constants, inputs, outputs, live)[0]


def _smaller(body: Body, inputs: list[int], outputs: list[int]) -> Body:
    tape, carries = body.tape, sum(at < body.carries for at in inputs)
    slices = sum(at < body.carries + body.slices for at in inputs) - carries
    part = _part(tape, [tape.inputs[at] for at in inputs], [tape.outputs[at] for at in outputs])
    return replace(body, tape=part, carries=carries, slices=slices)
