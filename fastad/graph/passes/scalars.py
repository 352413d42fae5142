"""The step for an elementwise row of scalars, which nothing is ever fused with."""

from functools import lru_cache

import numpy as np

from fastad.graph.program import SCALAR_OPCODES, Opcode
from fastad.graph.statements import Region, Step
from fastad.graph.tape import Row
from fastad.graph.tasks import Loop, Result, Term


def scalar_step(row: Row, target: Region, sources: list[Region]) -> Step:
    name = row.primitive.name
    if opcode := SCALAR_OPCODES.get((name, row.dtype)):
        return Step(opcode, [target, *sources], None, [row.line])
    loads = list(dict.fromkeys(sources))
    dtypes = [each.buffer.dtype for each in loads]
    loop = _loop(name, tuple(map(loads.index, sources)), row.dtype, *dtypes)
    return Step(Opcode.CALL, [*loads, target], loop, [row.line])


@lru_cache(maxsize=256)
def _loop(name: str, arguments: tuple[int, ...], dtype: np.dtype, *loads: np.dtype) -> Loop:
    terms = [Term("load", each, (i,)) for i, each in enumerate(loads)]
    terms.append(Term(name, dtype, arguments))
    return Loop((), ((),) * len(terms), tuple(terms), (Result(len(loads), len(loads), None),))
