"""Cut overlapping windows into cells, in each of which the same pieces add up.

The gradient of `x[1:] - x[:-1]` is then one pass, not one for zeros and one for each piece. So is
its Hessian, whose pieces are such sums themselves.
"""

import math
from itertools import pairwise, product
from typing import NamedTuple

from fastad.graph.passes.uses import Uses
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Window
from fastad.graph.tape import Row
from fastad.graph.tasks import Shape

# Each cell is a kernel, so only a few are worth it, and only for a large result.
_MOST_CELLS, _MOST_TERMS, _FEWEST_POINTS = 9, 8, 1 << 14

Box = tuple[range, ...]


class Term(NamedTuple):
    """A row that is added to a box, with its axes in `order`."""

    row: int
    order: tuple[int, ...]
    box: Box
    within: int  # the inner sum that it is a piece of, or else the row itself


Cell = tuple[Box, list[tuple[Term, Box]]]  # where it is, and where in each term that covers it


def plan_cells(uses: Uses, may_wait: bool) -> dict[int, list[Cell]]:
    """The cells of each sum of windows that has them. One that its reader computes has none.

    That needs the inner sum's operands to last, which they do if they `may_wait`.
    """
    plans: dict[int, list[Cell]] = {}
    for number, row in reversed(list(enumerate(uses.rows))):
        if row.primitive is not p.assemble or row.param[2] or number in plans:
            continue
        if math.prod(row.shape) < _FEWEST_POINTS or not (terms := _terms(row)):
            continue
        opened = [each for term in terms for each in _opened(term, number, uses)]
        if may_wait and (cells := _cells(row.shape, opened)):
            plans |= {term.within: [] for term in opened if term.within != term.row}
            plans[number] = cells
        elif cells := _cells(row.shape, terms):
            plans[number] = cells
    return plans


def _terms(row: Row) -> list[Term]:
    """Of an `assemble`, if all of its windows are boxes."""
    windows: tuple[Window, ...] = row.param[1]
    boxes = [tuple(x for x in each if isinstance(x, range) and x.step == 1) for each in windows]
    if any(len(box) < len(row.shape) for box in boxes):
        return []
    order = tuple(range(len(row.shape)))
    return [Term(each, order, box, each) for each, box in zip(row.operands, boxes, strict=True)]


def _opened(term: Term, reader: int, uses: Uses) -> list[Term]:
    """The pieces of a term, if it is a sum of windows, perhaps transposed, that has one reader."""
    inner, order = term.row, term.order
    if (row := uses.rows[inner]).primitive is p.permute and uses.sole_reader(inner) == reader:
        (inner,), order, reader = row.operands, row.param, inner
    row = uses.rows[inner]
    if row.primitive is not p.assemble or row.param[2] or uses.sole_reader(inner) != reader:
        return [term]

    def placed(box: Box) -> Box:
        pairs = zip(term.box, order, strict=True)
        return tuple(span[box[axis].start : box[axis].stop] for span, axis in pairs)

    return [Term(each.row, order, placed(each.box), inner) for each in _terms(row)] or [term]


def _cells(shape: Shape, terms: list[Term]) -> list[Cell]:
    if len(terms) > _MOST_TERMS:
        return []
    cuts = [
        sorted({0, size, *(end for t in terms for end in (t.box[axis].start, t.box[axis].stop))})
        for axis, size in enumerate(shape)
    ]
    if math.prod(len(each) - 1 for each in cuts) > _MOST_CELLS:
        return []
    spans = ([range(*pair) for pair in pairwise(each)] for each in cuts)
    return [(cell, _covering(cell, terms)) for cell in product(*spans)]


def _covering(cell: Box, terms: list[Term]) -> list[tuple[Term, Box]]:
    found = []
    for term in terms:
        pairs = list(zip(cell, term.box, strict=True))
        if all(x.start in y for x, y in pairs):
            own = tuple(range(x.start - y.start, x.stop - y.start) for x, y in pairs)
            found.append((term, own))
    return found
