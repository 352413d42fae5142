"""Compute a cheap branch even if it is not taken, and select its results, which needs no jump."""

import math

from fastad.common.dtypes import BOOL
from fastad.graph.loops import Body
from fastad.graph.passes.builder import Builder
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Family

_MISPREDICTED = 24  # what a jump that goes either way costs, in additions


def is_cheap_branch(body: Body) -> bool:
    if body.length > 1 or body.stops:
        return False
    cost = sum(math.prod(shape) for shape, _ in body.result_types)
    for primitive, _, _, shape, _, _ in body.tape.rows():
        if primitive.family is Family.ELEMENTWISE:
            cost += primitive.cost * math.prod(shape)
        elif primitive.family not in (Family.VIEW, Family.LEAF):
            return False
    return cost <= _MISPREDICTED


def add_selected(b: Builder, body: Body, count: int, operands: list[int]) -> list[int]:
    """The rows of the results of a loop of one step or none, and last that of its `count`."""
    line, types = b.line, body.tape.types(body.tape.inputs)
    inputs = {at: b.view(p.reshape, operands[at], shape) for at, (shape, _) in enumerate(types)}
    renamed = b.add_tape(body.tape, inputs)
    b.line = line
    is_taken, results = b.cast(count, BOOL), []
    for at, (output, kind) in enumerate(zip(body.tape.outputs, body.result_types, strict=True)):
        value = b.view(p.reshape, renamed[output], kind[0])
        if at < body.carries:
            value = b.emit(p.where, (is_taken, value, operands[at]), None, *kind)
        results.append(value)
    return [*results, count]
