"""The tape: a computation as single-assignment rows, in flat integer arrays."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastad.common.size import as_tuples
from fastad.errors import ReplayError
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Primitive
from fastad.graph.tasks import Shape

# A row takes up to 0.8 KB while it is recorded, and about 1.4 KB while the passes run.
MAX_ROWS = 4_000_000


class Line(NamedTuple):
    """A place in the user's source."""

    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


NOWHERE = Line("<unknown>", 0)


class Row(NamedTuple):
    primitive: Primitive
    operands: tuple[int, ...]
    param: Any
    shape: Shape
    dtype: np.dtype
    line: Line


as_row: Callable[[tuple[Any, ...]], Row] = partial(tuple.__new__, Row)  # twice as fast as `Row`

_Kind = tuple[Primitive, Any, Shape, np.dtype, Line]


class _KindNumbers(dict[_Kind, int]):
    """Numbers each new kind. Its shapes become plain tuples, which passes and kernels expect."""

    def __missing__(self, kind: _Kind) -> int:
        primitive, param, shape, dtype, line = kind
        return self.setdefault((primitive, as_tuples(param), tuple(shape), dtype, line), len(self))


class FlatTape:
    """A computation as a list of rows, which refer to earlier rows by number.

    All of a row but its operands is its kind, of which a loop has few, so each is stored once.
    An input row's parameter is its position among the inputs, and a constant's is its position in
    `constants`. `writes` maps an input's position to the row that is stored there at the end.
    """

    def __init__(self) -> None:
        self.kinds = array("i")
        self.operands = array("i")
        self.operand_ends = array("i")
        self._kind_numbers: dict[_Kind, int] = _KindNumbers()
        self.constants: list[np.ndarray] = []
        self.inputs: list[int] = []
        self.outputs: list[int] = []
        self.writes: dict[int, int] = {}
        self._constant_rows: dict[tuple[Any, ...], int] = {}

    def __len__(self) -> int:
        return len(self.kinds)

    def append(
        self,
        primitive: Primitive,
        operands: Iterable[int],
        param: Any,
        shape: Shape,
        dtype: np.dtype,
        line: Line = NOWHERE,
    ) -> int:
        if (row := len(self.kinds)) >= MAX_ROWS:
            place = "" if line is NOWHERE else f" at {line}"
            raise ReplayError(
                f"the recording passed the limit of {MAX_ROWS:,} rows{place}. Python's loops are "
                "unrolled on a tape: use fastad.scan or fastad.while_loop, compile the body of the "
                "loop instead, or compute on whole arrays"
            )
        self.kinds.append(self._kind_numbers[primitive, param, shape, dtype, line])
        self.operands.extend(operands)
        self.operand_ends.append(len(self.operands))
        return row

    def rewrite(self, number: int, row: Row) -> None:
        """Put another row, with as many operands, in a row's place."""
        operands, end = row.operands, self.operand_ends[number]
        self.kinds[number] = self._kind_numbers[row.primitive, *row[2:]]
        self.operands[end - len(operands) : end] = array("i", operands)

    def add_input(self, shape: Shape, dtype: np.dtype) -> int:
        self.inputs.append(self.append(p.argument, (), len(self.inputs), shape, dtype))
        return self.inputs[-1]

    def add_constant(self, value: np.ndarray) -> int:
        """The row of a constant. Only its bits count, so 0.0 is not -0.0 and NaN is itself."""
        bits = value.tobytes()
        key = (bits, value.shape, value.dtype)
        if (row := self._constant_rows.get(key)) is None:
            row = self.append(p.constant, (), len(self.constants), value.shape, value.dtype)
            self.constants.append(np.ndarray(value.shape, value.dtype, bits))
            self._constant_rows[key] = row
        return row

    def in_order(self) -> Iterator[tuple[_Kind, tuple[int, ...]]]:
        """The kind and the operands of each row."""
        flat, ends = tuple(self.operands), self.operand_ends
        operands = map(flat.__getitem__, map(slice, [0, *ends], ends))
        return zip(map(self.distinct_kinds().__getitem__, self.kinds), operands, strict=True)

    def distinct_kinds(self) -> list[_Kind]:
        return list(self._kind_numbers)

    def rows(self) -> list[Row]:
        return [
            as_row((primitive, operands, param, shape, dtype, line))
            for (primitive, param, shape, dtype, line), operands in self.in_order()
        ]

    def row(self, number: int, kinds: list[_Kind]) -> Row:
        """One row, given `distinct_kinds()`."""
        primitive, *rest = kinds[self.kinds[number]]
        start = self.operand_ends[number - 1] if number else 0
        return as_row((primitive, tuple(self.operands[start : self.operand_ends[number]]), *rest))

    def types(self, rows: Iterable[int]) -> list[tuple[Shape, np.dtype]]:
        kinds = self.distinct_kinds()
        return [kinds[self.kinds[row]][2:4] for row in rows]

    def column(self, field: str) -> list[Any]:
        """One field of each row, such as "shape", without the cost of making the rows."""
        position = [name for name in Row._fields if name != "operands"].index(field)
        return list(map([kind[position] for kind in self._kind_numbers].__getitem__, self.kinds))

    def busiest_line(self) -> tuple[Line, int]:
        """The line that made the most rows, and their number."""
        counts: Counter[Line] = Counter()
        for kind, rows in zip(self._kind_numbers, np.bincount(self.kinds).tolist(), strict=False):
            counts[kind[-1]] += rows * (kind[-1] is not NOWHERE)
        return counts.most_common(1)[0] if counts else (NOWHERE, 0)

    def __str__(self) -> str:
        lines = [self._describe(number, row) for number, row in enumerate(self.rows())]
        lines += [f"store %{row} in input {position}" for position, row in self.writes.items()]
        return "\n".join([*lines, "return " + ", ".join(f"%{row}" for row in self.outputs)])

    def _describe(self, number: int, row: Row) -> str:
        parts = [f"%{operand}" for operand in row.operands]
        if row.primitive is p.constant:
            parts.append(" ".join(np.array2string(self.constants[row.param], threshold=6).split()))
        elif row.param is not None:
            parts.append(str(row.param))
        text = f"%{number}: {row.dtype}{list(row.shape)} = {row.primitive}({', '.join(parts)})"
        return text if row.line is NOWHERE else f"{text:60}  # {row.line}"
