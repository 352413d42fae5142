"""The carries that a loop only adds to, such as the gradient of an `x` of which it reads `x[i]`.

A step adds a few elements to such a carry, so following all of it in each would be quadratic.
"""

import math
from typing import NamedTuple

import numpy as np

from fastad.graph.loops import Body, ancestors
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.reference import numpy_index
from fastad.jit.sparsity.indices import InLoop
from fastad.jit.sparsity.rules import taken


class Term(NamedTuple):
    """A row that is added at some flat `places`, which have a first axis for the steps."""

    row: int
    places: np.ndarray


def _terms(known: InLoop, number: int) -> list[Term]:
    """What a row is the sum of."""
    shape = known.rows[number].shape
    terms, pending = [], [(number, np.arange(math.prod(shape)).reshape(shape))]
    while pending:
        number, places = pending.pop()
        primitive, operands, param, shape, *_ = known.rows[number]
        shapes = [known.rows[each].shape for each in operands]
        if primitive is p.add and shapes == [shape, shape] and operands[0] != operands[1]:
            pending += [(each, places) for each in operands]
        elif primitive is p.reshape:
            pending.append((operands[0], places.reshape(shapes[0])))
        elif primitive is p.permute:
            pending.append((operands[0], places.transpose(p.inverse_order(param))))
        elif primitive is p.assemble:
            pending += zip(operands, (places[numpy_index(each)] for each in param[1]), strict=True)
        elif primitive is p.put_add and (index := known.value(operands[1])) is not None:
            known.rely_on(operands[1])
            pending.append((operands[0], places))
            terms.append(Term(operands[2], taken(places[None], index, param + 1)))
        else:
            terms.append(Term(number, places[None]))
    return terms


def sums_in(body: Body, known: InLoop, carries: list[int]) -> dict[int, list[Term]]:
    """For those of some carries that are only added to, by their positions, what a step adds."""
    tape, sums = body.tape, {}
    for at in carries:
        own, terms = tape.inputs[at], _terms(known, tape.outputs[at])
        kept = [term.places.reshape(-1) for term in terms if term.row == own]
        added = [term for term in terms if term.row != own]
        others = *tape.outputs[:at], *tape.outputs[at + 1 :], *(term.row for term in added)
        everywhere = np.arange(math.prod(known.rows[own].shape))
        is_kept = len(kept) == 1 and np.array_equal(kept[0], everywhere)
        if is_kept and own not in ancestors(known.rows, others):
            sums[at] = added
    return sums
