"""A loop on a tape: one row whose parameter is its body, and then a row for each result.

The row's operands are the most steps to take, and then one for each input of the body. Its value
is the number of steps taken.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastad.common.dtypes import INT64
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Family, Primitive
from fastad.graph.tape import FlatTape, Line, Row
from fastad.graph.tasks import Shape

loop = Primitive("loop", Family.LOOP, np.asarray)
result = Primitive("result", Family.LOOP, np.asarray)  # its parameter is a position


@dataclass(frozen=True, eq=False)
class Body:
    """One step. Its inputs are `carries`, then `slices`, then captured values.

    Its outputs are the next carries, and then values to stack. What is sliced or stacked has a
    first axis of `length`, of which a loop of n steps uses the first n places, in order or in
    `reverse`. If it `stops`, the first carry is a truth value, and no step starts once it is false.
    The checks of one that `is_moot` matter only if its results are read. One that `is_gradient`
    belongs to a backward pass, in which the sign of a zero need not be kept.
    """

    tape: FlatTape
    carries: int
    slices: int
    length: int
    reverse: bool = False
    stops: bool = False
    is_moot: bool = False
    is_gradient: bool = False

    @cached_property
    def digest(self) -> str:
        """Of all that a step does. Neither its lines nor the length count."""
        tape = self.tape
        kinds = [(a, getattr(b, "identity", b), *rest) for a, b, *rest, _ in tape.distinct_kinds()]
        traits = self.carries, self.slices, self.reverse, self.stops, self.is_moot, self.is_gradient
        parts: Any = tape.kinds, tape.operands, *tape.constants
        content = [
            repr((kinds, tape.outputs, traits)).encode(),
            *(part.tobytes() for part in parts),
        ]
        return hashlib.sha256(b"".join(content)).hexdigest()

    @property
    def identity(self) -> tuple[str, int]:
        return self.digest, self.length

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Body) and other.identity == self.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    def __str__(self) -> str:
        kinds = f"carries={self.carries}, slices={self.slices}"
        rows = str(self.tape).replace("\n", "\n    ")
        return f"{kinds}{', reversed' * self.reverse}{', stops' * self.stops}:\n    {rows}\n"

    @cached_property
    def has_checks(self) -> bool:
        kinds = self.tape.distinct_kinds()
        return not self.is_moot and any(is_check(*kind[:2]) for kind in kinds)

    @property
    def stacks(self) -> list[tuple[Shape, np.dtype]]:
        types = self.tape.types(self.tape.outputs[self.carries :])
        return [((self.length, *shape), dtype) for shape, dtype in types]

    @property
    def result_types(self) -> list[tuple[Shape, np.dtype]]:
        return self.tape.types(self.tape.outputs[: self.carries]) + self.stacks

    def append_to(self, tape: FlatTape, operands: Iterable[int], line: Line) -> list[int]:
        """Append the loop. Gives the rows of its results, and last its own."""
        row = tape.append(loop, operands, self, (), INT64, line)
        types = enumerate(self.result_types)
        return [*(tape.append(result, (row,), at, *kind, line) for at, kind in types), row]


def is_check(primitive: Primitive, param: Any) -> bool:
    """Whether such a row can fail, and so must run even if nothing reads it."""
    return primitive is p.guard or (primitive is loop and param.has_checks)


def checks_in(rows: Iterable[Row], first: int = 0) -> list[int]:
    return [at for at, row in enumerate(rows, first) if is_check(row.primitive, row.param)]


def has_loops(tape: FlatTape) -> bool:
    return any(kind[0] is loop for kind in tape.distinct_kinds())


def ancestors(rows: Any, roots: Iterable[int], ends: Any = ()) -> set[int]:
    """The roots and all that they depend on. Rows among `ends` are not looked behind."""
    found = set(roots)
    pending = list(found)
    while pending:
        if (number := pending.pop()) not in ends:
            new = set(rows[number].operands) - found
            found |= new
            pending += new
    return found


def excerpt(
    rows: Any,
    constants: Sequence[np.ndarray],
    inputs: Sequence[int],
    outputs: Sequence[int],
    others: Iterable[int] = (),
) -> tuple[FlatTape, dict[int, int]]:
    """A tape that computes `outputs` and `others` from `inputs`, and its number for each row."""
    tape, renamed = FlatTape(), {}
    for number in inputs:
        renamed[number] = tape.add_input(rows[number].shape, rows[number].dtype)
    for number in sorted(ancestors(rows, (*outputs, *others), renamed) - renamed.keys()):
        primitive, operands, param, shape, dtype, line = rows[number]
        assert primitive is not p.argument
        if primitive is p.constant:
            renamed[number] = tape.add_constant(constants[param])
        else:
            sources = map(renamed.__getitem__, operands)
            renamed[number] = tape.append(primitive, sources, param, shape, dtype, line)
    tape.outputs = [renamed[number] for number in outputs]
    return tape, renamed
