"""From rows to statements: decide which values are stored, and where.

A view becomes a region of its operand's buffer. An elementwise row becomes part of its reader's
expression, unless it has several readers and is too dear to compute for each.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce
from itertools import groupby, starmap
from typing import Any

import numpy as np

from fastad.graph.loops import loop, result
from fastad.graph.passes.builder import OVERWRITES
from fastad.graph.passes.cells import Box, Cell, Term, plan_cells
from fastad.graph.passes.scalars import scalar_step
from fastad.graph.passes.uses import Uses
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.convolution import convolve, spread
from fastad.graph.primitives.primitive import CALLBACK, Family, Primitive, Window, window_shape
from fastad.graph.primitives.scans import Walk
from fastad.graph.primitives.spectral import UNSIGNED, with_any_signs
from fastad.graph.program import REGISTER_BYTES, Opcode
from fastad.graph.statements import (
    Assignment,
    Buffer,
    Expression,
    Join,
    Region,
    ScalarRun,
    Statement,
    Step,
    Unfused,
    as_region,
)
from fastad.graph.tape import NOWHERE, FlatTape, Row
from fastad.graph.tasks import Callback, Lookup, Nonzero, Product, Repeat, Routine, Shape, Task

# Work of at most this cost is done again rather than stored.
RECOMPUTE_COST = 8
_INLINE_COST, _INLINE_REGIONS = 64, 8
_WRITERS = *OVERWRITES, loop
_PACK_ONCE_FROM = 4  # products
_NARROW = 8  # elements, which fill no vector
_COMBINERS = {p.total: "add", p.amax: "maximum", p.amin: "minimum"}

Value = Expression | Region


def lower(
    tape: FlatTape, strides: Mapping[int, Shape] | None = None, is_safe: bool = True
) -> list[Statement]:
    """The statements of a simplified tape. Its ports are its inputs and then its outputs.

    They are contiguous, except for the inputs that have `strides`. Unless it `is_safe`, the inputs
    that the tape writes may be changed before a guard fails.
    """
    return _Lowering(tape, strides or {}, is_safe).run()


def _regions(value: Value) -> list[Region]:
    return [value] if isinstance(value, Region) else value.regions


def _expression(name: str, dtype: np.dtype, cost: int, arguments: list[Value]) -> Expression:
    regions: list[Region] = []
    for argument in arguments:
        if isinstance(argument, Expression):
            cost += argument.cost
        for region in _regions(argument):
            if region not in regions:
                regions.append(region)
    return Expression(name, dtype, arguments, cost, regions)


def _sliced(value: Value, shape: Shape, order: tuple[int, ...], box: Box) -> Value:
    """A box of the points of `shape`, once its axes are in `order`."""
    if isinstance(value, Region):
        whole = value.reshaped(shape)
        assert whole is not None  # it only lacks axes of size 1
        return whole.permuted(order).sliced(box).squeezed()
    arguments = [_sliced(each, shape, order, box) for each in value.arguments]
    own_cost = value.cost - sum(x.cost for x in value.arguments if isinstance(x, Expression))
    return _expression(value.name, value.dtype, own_cost, arguments)


def _product(dtype: np.dtype, left: Region, right: Region) -> Product:
    *batch, m, k = left.shape
    return Product(dtype, tuple(batch), m, right.shape[-1], k, left.strides, right.strides)


class _Lowering:
    """Visits the rows in order. Each family of primitives has the method of its name."""

    def __init__(self, tape: FlatTape, strides: Mapping[int, Shape], is_safe: bool) -> None:
        self.tape, self.rows, self.strides = tape, tape.rows(), strides
        self.free_ports = () if is_safe else tape.writes  # which may be overwritten
        self.values: list[Value] = []
        self.statements: list[Statement] = []
        self.line = NOWHERE
        self.writer: dict[Buffer, Statement] = {}
        # Readers and borrowers matter only if some row writes over memory that is in use.
        self.overwrites = any(row.primitive in _WRITERS for row in self.rows)
        self.readers: dict[Buffer, list[Statement]] = defaultdict(list)
        self.borrowers: dict[Buffer, list[int]] = defaultdict(list)  # rows that point into it
        self.uses = Uses(self.rows, (*tape.outputs, *tape.writes.values()))
        self.cells = plan_cells(self.uses, may_wait=not self.overwrites)
        self.sums: dict[int, Region] = {}  # additions that a product has already done
        self.ordered: list[Statement] = []  # the last callback, and the guards since
        self.images: set[Buffer] = set()  # whose order of axes their readers' results follow
        self.as_right = Counter(row.operands[1] for row in self.rows if row.primitive is p.matmul)
        self.ports: dict[int, Region] = {}  # of the inputs
        self.packed: dict[int, Region] = {}
        self.results: dict[int, list[Region]] = {}  # of each loop

    def run(self) -> list[Statement]:
        for number, row in enumerate(self.rows):
            self.line = row.line
            value = _LOWERINGS[row.primitive.family](self, number, row)
            self.values.append(value)
            if self.overwrites:
                for region in _regions(value):
                    self.borrowers[region.buffer].append(number)
        for position, number in enumerate(self.tape.outputs, len(self.tape.inputs)):
            if 0 not in self.rows[number].shape:
                region = self.region(number)
                region = region if region.is_whole_temporary else self.copy(number)
                region.buffer.port = position
        self.commit_writes()
        return self.statements

    def commit_writes(self) -> None:
        commits = []
        for position, number in self.tape.writes.items():
            if 0 not in self.rows[number].shape:
                source = self.contiguous(number)
                target = self.ports[position]
                if position in self.free_ports and source.buffer is target.buffer:
                    continue
                if source.buffer.port in self.tape.writes:
                    source = self.copy(number)
                step = Step(Opcode.COPY, [target, source], None, [NOWHERE])
                commits.append(Unfused(target, [source], [step]))
        # Being last, they are scheduled last: after every guard and every read of an input.
        self.statements += commits

    def add(self, statement: Statement, is_loop: bool = False) -> Statement:
        """Append a statement, ordered after those whose memory it reads or overwrites."""
        for region in statement.reads:
            if writer := self.writer.get(region.buffer):
                is_plain = is_loop and isinstance(writer, Assignment) and not writer.combine
                fusable = is_plain and writer.target == region
                (statement.feeds if fusable else statement.after).append(writer)
        if statement.target:
            buffer = statement.target.buffer
            statement.after += self.readers.pop(buffer, ())
            if writer := self.writer.get(buffer):
                statement.after.append(writer)
            self.writer[buffer] = statement
        if self.overwrites:
            for region in statement.reads:
                self.readers[region.buffer].append(statement)
        self.statements.append(statement)
        return statement

    def assign(self, target: Region, value: Value, combine: str | None = None) -> Statement:
        assignment = Assignment(target.squeezed(), _regions(value), value, combine, self.line)
        return self.add(assignment, is_loop=assignment.target.shape != ())

    def call(self, task: Task, target: Region, *reads: Region) -> Region:
        step = Step(Opcode.CALL, [target, *reads], task, [self.line])
        self.add(Unfused(target, list(reads), [step]))
        return target

    def allocate(self, row: Row) -> Region:
        return Region.whole(Buffer(row.dtype, math.prod(row.shape)), row.shape)

    def allocate_for(
        self, number: int, values: list[Value], window: Window | None = None
    ) -> Region:
        """Memory for a row that gets `values` (the first in `window`), in a good order of axes.

        An image is a convolution's result, which has its channels last. Values that follow suit are
        read in whole vectors by pools and norms, and in place by the next convolution. A result of
        the tape is always contiguous. What is made of broadcasts alone, such as an outer product,
        can be written in any order, and so takes its reader's.
        """
        row, reader = self.rows[number], self.uses.sole_reader(number)
        is_permuted = reader is not None and (view := self.rows[reader]).primitive is p.permute
        if is_permuted and not any(all(x.strides) for value in values for x in _regions(value)):
            return self.allocate(view).permuted(p.inverse_order(view.param))
        for model in _regions(values[0]) if self.images and not self.uses.is_result(number) else ():
            if model.buffer in self.images and all(model.strides):
                window = tuple(map(range, row.shape)) if window is None else window
                target = model.like(row.dtype, row.shape, window)
                self.images.add(target.buffer)
                return target
        return self.allocate(row)

    def points(self, number: int, shape: Shape | None = None) -> Value:
        """A row's value at each point of `shape`, which is by default its own."""
        value = self.values[number]
        if isinstance(value, Expression):
            return value
        return (value if shape is None else value.expanded(shape)).squeezed()

    def region(self, number: int) -> Region:
        value = self.values[number]
        assert isinstance(value, Region)
        return value

    def copy(self, number: int) -> Region:
        target = self.allocate(self.rows[number])
        self.assign(target, self.points(number))
        return target

    def contiguous(self, number: int) -> Region:
        return self.region(number) if self.region(number).is_contiguous else self.copy(number)

    def overwritable(self, number: int, row: Row, at: int = 0) -> Region:
        """One of the row's operands in memory that it may change: in place, if that copies less."""
        base = self.region(row.operands[at])
        # An update is a loop, which takes any order of axes. A lookup needs contiguous rows.
        whole = base.in_memory_order() if row.primitive is p.update else base
        is_free = base.buffer.is_temporary or base.buffer.port in self.free_ports
        if is_free and whole.size == base.buffer.size and whole.is_contiguous:
            borrowers = self.borrowers[base.buffer]
            last, others = self.uses.last, row.operands[:at] + row.operands[at + 1 :]
            borrowers[:] = {i for i in borrowers if last[i] > number or i in others}
            if sum(math.prod(self.rows[i].shape) for i in borrowers) < base.size:
                for borrower in self.borrowers.pop(base.buffer):
                    self.values[borrower] = moved = self.copy(borrower)
                    self.borrowers[moved.buffer].append(borrower)
                return base
        return self.copy(row.operands[at])

    def leaf(self, number: int, row: Row) -> Region:
        region = self.allocate(row)
        if row.primitive is p.argument:
            region.buffer.port = row.param
            region = region._replace(strides=self.strides.get(row.param, region.strides))
            self.ports[row.param] = region
        else:
            region.buffer.constant = self.tape.constants[row.param]
        return region

    def elementwise(self, number: int, row: Row) -> Value:
        if number in self.sums:
            return self.sums[number]
        if not row.shape:
            return self.scalar(row)
        arguments = [self.points(operand, row.shape) for operand in row.operands]
        value = _expression(row.primitive.name, row.dtype, row.primitive.cost, arguments)
        if not self.uses.must_store[number] and math.prod(row.shape) > 1:
            if self.uses.inline[number] == 1:
                if value.cost <= _INLINE_COST and len(value.regions) <= _INLINE_REGIONS:
                    return value
            elif value.cost <= RECOMPUTE_COST and sum(all(r.strides) for r in value.regions) <= 1:
                return value
        target = self.allocate_for(number, [value])
        self.assign(target, value)
        return target

    def scalar(self, row: Row) -> Region:
        """The region of a scalar row. Such rows come by the thousand, so a run is one statement."""
        sources: list[Any] = [self.values[operand] for operand in row.operands]
        target = as_region((Buffer(row.dtype, 1), 0, (), ()))
        if run := self.run_to_join(sources):
            for source in sources:
                if self.writer.get(source.buffer) is not run:
                    run.reads.append(source)
                    self.readers[source.buffer].append(run)
        else:
            self.add(run := ScalarRun(None, sources[:], []))
        run.steps.append(scalar_step(row, target, sources))
        self.writer[target.buffer] = run
        return target

    def run_to_join(self, sources: list[Region]) -> ScalarRun | None:
        """The run of scalars that a row which reads `sources` may be added to, if there is one.

        Only the last statement will do, and only if that delays neither the run nor the row: the
        row needs nothing that the run does not wait for, and the run waits only if the row would.
        """
        if not self.statements or not isinstance(run := self.statements[-1], ScalarRun):
            return None
        waits_anyway = not run.after
        for source in sources:
            if (writer := self.writer.get(source.buffer)) is run:
                waits_anyway = True
            elif writer is not None and writer not in run.after:
                return None
        return run if waits_anyway else None

    def reduction(self, number: int, row: Row) -> Region:
        target, shape = self.allocate(row), self.rows[row.operands[0]].shape
        kept = iter(target.strides)
        strides = tuple(0 if axis in row.param else next(kept) for axis in range(len(shape)))
        spread = Region(target.buffer, 0, shape, strides)
        self.assign(spread, self.points(row.operands[0]), _COMBINERS[row.primitive])
        return target

    def view(self, number: int, row: Row) -> Value:
        source = self.values[row.operands[0]]
        if isinstance(source, Expression):
            return source
        if row.primitive is p.window:
            return source.sliced(row.param)
        if row.primitive is p.permute:
            return source.permuted(row.param)
        if row.primitive is p.expand:
            return source.expanded(row.shape)
        if reshaped := source.reshaped(row.shape):
            return reshaped
        return Region.whole(self.copy(*row.operands).buffer, row.shape)

    def placement(self, number: int, row: Row) -> Region:
        if row.primitive is p.update:
            target = self.overwritable(number, row)
            self.assign(target.sliced(row.param), self.points(row.operands[1]))
            return target
        if (cells := self.cells.get(number)) == []:
            return self.allocate(row)  # which is never written or read
        _, windows, disjoint = row.param
        pieces = list(map(self.points, row.operands))
        target = self.allocate_for(number, pieces, windows[0])
        zero = Region.whole(Buffer(row.dtype, 1, constant=np.zeros((), row.dtype)), ())
        if cells:
            pieces = [self.sum_in(cell, row.dtype, zero) for cell in cells]
            windows, disjoint = [window for window, _ in cells], True
        parts = [target.sliced(window).squeezed() for window in windows]
        if not disjoint or sum(part.size for part in parts) < target.size:
            self.assign(target, zero.expanded(row.shape).squeezed())
        if not disjoint:
            for part, piece in zip(parts, pieces, strict=True):
                self.assign(part, _expression("add", row.dtype, 1, [part, piece]))
            return target
        # Disjoint pieces wait only for the zeros, so that one loop can store several.
        zeros, assignments = self.writer.pop(target.buffer, None), []
        for part, piece in zip(parts, pieces, strict=True):
            assignments.append(self.assign(part, piece))
            assignments[-1].after += [zeros] if zeros else []
            del self.writer[target.buffer]
        self.add(Join(target, [], after=assignments))
        return target

    def sum_in(self, cell: Cell, dtype: np.dtype, zero: Region) -> Value:
        def added(values: Iterable[Value]) -> Value:
            return reduce(lambda a, b: _expression("add", dtype, 1, [a, b]), values)

        def part(term: Term, box: Box) -> Value:
            return _sliced(self.points(term.row), self.rows[term.row].shape, term.order, box)

        inner_sums = groupby(cell[1], lambda each: each[0].within)
        parts = (added(starmap(part, terms)) for _, terms in inner_sums)
        return added([zero.expanded(window_shape(cell[0])).squeezed(), *parts])

    def index(self, number: int, row: Row) -> Region:
        source = self.rows[row.operands[0]]
        if row.primitive is p.nonzero:
            task = Nonzero(math.prod(source.shape), row.param)
            return self.call(task, self.allocate(row), self.contiguous(row.operands[0]))
        (count,), shape, axis = self.rows[row.operands[1]].shape, source.shape, row.param
        tables, width = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        lookup = Lookup(row.primitive.name, row.dtype, shape[axis], count, width, tables)
        if row.primitive is p.take and width < _NARROW <= tables and count >= shape[axis]:
            return self.take_from_all(row, replace(lookup, width=width * tables, tables=1))
        if row.primitive is p.take:
            return self.call(lookup, self.allocate(row), *map(self.contiguous, row.operands))
        table = self.overwritable(number, row)
        return self.call(lookup, table, *map(self.contiguous, row.operands[1:]))

    def take_from_all(self, row: Row, lookup: Lookup) -> Region:
        """Narrow rows of many tables, as in a Jacobian. With those last, each index is one copy."""
        order = *range(row.param, len(row.shape)), *range(row.param)
        back = p.inverse_order(order)

        def allocate(like: Row) -> Region:
            return self.allocate(like._replace(shape=tuple(like.shape[axis] for axis in order)))

        table, target = allocate(self.rows[row.operands[0]]), allocate(row)
        self.assign(table.permuted(back), self.points(row.operands[0]))
        self.images.add(target.buffer)
        return self.call(lookup, target, table, self.contiguous(row.operands[1])).permuted(back)

    def product(self, number: int, row: Row) -> Region:
        left, right = self.region(row.operands[0]), self.right_operand(row.operands[1])
        *batch, rows, columns = range(len(row.shape))
        reader, swap = self.uses.sole_reader(number), (*batch, columns, rows)
        if reader is not None and self.rows[reader][:3] == (p.permute, (number,), swap):
            # It is stored as it will be read, as the gradient of a linear layer's weight is.
            left, right = right.permuted(swap), left.permuted(swap)
            target = self.allocate(self.rows[reader])
            return self.call(_product(row.dtype, left, right), target, left, right).permuted(swap)
        task = _product(row.dtype, left, right)
        if reader is not None and self.rows[reader].primitive is p.add:
            # A sum of products is made in one buffer, as the gradient of a reused weight is.
            other = min(self.rows[reader].operands)
            is_product = other in self.sums or self.rows[other].primitive is p.matmul
            fits = self.rows[other].shape == row.shape and self.uses.sole_reader(other) == reader
            if other < number and is_product and fits:
                self.sums[reader] = self.region(other)
                return self.call(replace(task, accumulates=True), self.region(other), left, right)
        return self.call(task, self.allocate(row), left, right)

    def right_operand(self, number: int) -> Region:
        """The row, copied if it is transposed and many products would each rearrange it."""
        region = self.region(number)
        is_transposed = region.strides[-1] != 1 and 0 not in region.strides
        if not is_transposed or self.as_right[number] < _PACK_ONCE_FROM:
            return region
        if number not in self.packed:
            self.packed[number] = self.copy(number)
        return self.packed[number]

    def routine(self, number: int, row: Row) -> Region:
        if row.primitive in UNSIGNED.values():
            return self.region(row.operands[1])
        if row.primitive in UNSIGNED and self.is_read_only_by(number, UNSIGNED[row.primitive]):
            row = row._replace(
                primitive=with_any_signs(row.primitive, self.rows[row.operands[0]].shape)
            )
        rows = [row, *(self.rows[operand] for operand in row.operands)]
        inputs = [self.routine_input(operand, row.param) for operand in row.operands]
        shapes = row.shape, *(each.shape for each in inputs)
        kind = Callback if row.primitive is CALLBACK else Routine
        task = kind(row.primitive.name, row.param, shapes, tuple(each.dtype for each in rows))
        target = self.call(task, self.allocate(row), *inputs)
        if row.primitive in (convolve, spread):
            self.images.add(target.buffer)
        if kind is Callback:  # it runs in order, and only if it would have in Python
            self.statements[-1].after += self.ordered
            self.ordered = self.statements[-1:]
        return target

    def routine_input(self, number: int, param: Any) -> Region:
        """A scan takes a value that repeats along its axis with a length of one there."""
        region = self.region(number)
        if isinstance(param, Walk) and region.size and not region.strides[param.axis]:
            window = list(map(range, region.shape))
            window[param.axis] = range(1)
            if (once := region.sliced(tuple(window))).is_contiguous:
                return once
        return self.contiguous(number)

    def is_read_only_by(self, number: int, primitive: Primitive) -> bool:
        reader = self.uses.sole_reader(number)
        return reader is not None and self.rows[reader].primitive is primitive

    def loop(self, number: int, row: Row) -> Region:
        if row.primitive is result:
            return self.results[row.operands[0]][row.param]
        body, (count, *inputs) = row.param, row.operands
        ports = [self.carry(number, row, 1 + at) for at in range(body.carries)]
        stacks = [
            self.allocate(row._replace(shape=shape, dtype=dtype)) for shape, dtype in body.stacks
        ]
        self.results[number] = written = ports + stacks
        ports += map(self.region, inputs[body.carries :][: body.slices])
        for operand in inputs[len(ports) :]:  # rearranged once, rather than in each step
            region = self.region(operand)
            ports.append(region if 0 in region.squeezed().strides else self.contiguous(operand))
        moves = [body.carries <= at < body.carries + body.slices for at in range(len(ports))]
        advances = tuple(
            region.strides[0] * region.buffer.dtype.itemsize if is_moved else 0
            for region, is_moved in zip(ports + stacks, moves + [True] * len(stacks), strict=True)
        )
        strides = tuple(each.strides[moved:] for each, moved in zip(ports, moves, strict=True))
        steps, reads = self.allocate(row), [self.region(count), *ports]
        task = Repeat(body.digest, advances, strides, body)
        step = Step(Opcode.REPEAT, [steps, *reads, *stacks], task, [self.line])
        earlier = [each for region in written for each in self.readers.pop(region.buffer, ())]
        self.ordered.append(statement := self.add(Unfused(steps, reads, [step], after=earlier)))
        self.writer.update((region.buffer, statement) for region in written)
        return steps

    def carry(self, number: int, row: Row, at: int) -> Region:
        """Memory for a loop to update. Copying a small carry is free, as it goes to registers."""
        is_small = self.region(row.operands[at]).buffer.nbytes <= REGISTER_BYTES
        return self.copy(row.operands[at]) if is_small else self.overwritable(number, row, at)

    def guard(self, number: int, row: Row) -> Region:
        value, expected = map(self.contiguous, row.operands)
        # A copy of its own, since the bits that a guard expects can be adjusted later.
        own = Buffer(expected.buffer.dtype, expected.size, constant=expected.buffer.constant)
        reads = [value, expected._replace(buffer=own)]
        step = Step(Opcode.GUARD, reads, None, [self.line])
        self.ordered.append(self.add(Unfused(None, reads, [step])))
        return value


_LOWERINGS = {family: getattr(_Lowering, family.name.lower()) for family in Family}
