"""The tape: a computation as single-assignment rows, in parallel integer arrays."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from fastad.errors import ReplayError
from fastad.graph import primitives as p
from fastad.graph.primitive import PRIMITIVES, Primitive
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


class Column:
    """One integer per row, which stands for one of a few distinct values."""

    def __init__(self) -> None:
        self.codes = array("i")
        self.code_of: dict[Any, int] = defaultdict(count().__next__)

    def __iter__(self) -> Iterator[Any]:
        return map(list(self.code_of).__getitem__, self.codes)


class Tape:
    """Rows refer to earlier rows by number.

    An input row's parameter is its position among the inputs, and a constant's is its position in
    `constants`. `writes` maps an input's position to the row that is stored there at the end.
    """

    def __init__(self) -> None:
        self.opcodes = array("i")
        self.operands = array("i")
        self.operand_ends = array("i")
        self.params, self.shapes, self.dtypes, self.lines = Column(), Column(), Column(), Column()
        self.constants: list[np.ndarray] = []
        self.inputs: list[int] = []
        self.outputs: list[int] = []
        self.writes: dict[int, int] = {}
        self._constant_rows: dict[tuple[Any, ...], int] = {}

    def __len__(self) -> int:
        return len(self.opcodes)

    def append(
        self,
        primitive: Primitive,
        operands: Iterable[int],
        param: Any,
        shape: Shape,
        dtype: np.dtype,
        line: Line = NOWHERE,
    ) -> int:
        if (row := len(self.opcodes)) >= MAX_ROWS:
            place = "" if line is NOWHERE else f" at {line}"
            raise ReplayError(
                f"the recording passed the limit of {MAX_ROWS:,} rows{place}. Loops are unrolled "
                "on a tape: compile the body of the loop instead, or compute on whole arrays"
            )
        self.opcodes.append(primitive.opcode)
        self.operands.extend(operands)
        self.operand_ends.append(len(self.operands))
        self.params.codes.append(self.params.code_of[param])
        self.shapes.codes.append(self.shapes.code_of[shape])
        self.dtypes.codes.append(self.dtypes.code_of[dtype])
        self.lines.codes.append(self.lines.code_of[line])
        return row

    def add_input(self, shape: Shape, dtype: np.dtype) -> int:
        self.inputs.append(self.append(p.argument, (), len(self.inputs), shape, dtype))
        return self.inputs[-1]

    def add_constant(self, value: np.ndarray) -> int:
        """Constants are told apart by their bits, so 0.0 is not -0.0 and NaN is itself."""
        bits = value.tobytes()
        key = (bits, value.shape, value.dtype)
        if (row := self._constant_rows.get(key)) is None:
            row = self.append(p.constant, (), len(self.constants), value.shape, value.dtype)
            self.constants.append(np.frombuffer(bits, value.dtype).reshape(value.shape))
            self._constant_rows[key] = row
        return row

    def rows(self) -> list[Row]:
        flat, ends = tuple(self.operands), self.operand_ends
        operands = map(flat.__getitem__, map(slice, [0, *ends], ends))
        primitives = map(PRIMITIVES.__getitem__, self.opcodes)
        columns = self.params, self.shapes, self.dtypes, self.lines
        as_row = partial(tuple.__new__, Row)  # three times faster than `Row._make`
        return list(map(as_row, zip(primitives, operands, *columns, strict=True)))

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
