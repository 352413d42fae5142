"""The kernels of a fused loop."""

import math
from collections import Counter
from collections.abc import Iterable

import numpy as np

from fastad.common.dtypes import BOOL
from fastad.graph.tasks import Loop, Result
from fastad.kernels.cuda.language.source import Launch, Plan, Source, load, store
from fastad.kernels.cuda.plans.elementwise import expression, literal, operation
from fastad.kernels.cuda.plans.indices import Place, Point, Scratch, batches, narrowed, offset
from fastad.kernels.cuda.plans.stages import Stage, batch_of, stages

_RADIX = 16  # the lanes that one thread combines between two barriers


def plan_loop(loop: Loop) -> Plan:
    scratch = Scratch(len(loop.strides))
    together: list[list[Stage]] = []
    for stage in stages(loop, tuple(map(Place, range(len(loop.strides)))), scratch):
        # Within one block, a barrier orders two stages as well as a launch would.
        if together and stage.blocks == together[-1][0].blocks == 1:
            together[-1].append(stage)
        else:
            together.append([stage])
    return Plan(tuple(_launch(each, scratch.operands) for each in together), scratch.nbytes)


def _launch(together: list[Stage], operands: int) -> Launch:
    source, threads = Source(operands), max(stage.threads for stage in together)
    source.line("thread = small(cuda.threadIdx.x)", "block = small(cuda.blockIdx.x)")
    shared = {name: dtype for stage in together for name, dtype in _shared(stage).values()}
    for name, dtype in shared.items():
        source.shared(name, threads, dtype)
    for number, stage in enumerate(together):
        if number and threads > 1:
            source.line("cuda.syncthreads()")
        _Writer(source, stage, f"_{number}" if number else "", threads).write()
    return source.launch(together[0].blocks, threads)


def _shared(stage: Stage) -> dict[Result, tuple[str, np.dtype]]:
    """The array in which the lanes of each reduction meet. Later stages use the same ones."""
    arrays, counts = {}, Counter[np.dtype]()
    for result in stage.loop.results:
        if result.combine and stage.layout.lanes > 1:
            dtype = stage.loop.terms[result.term].dtype
            arrays[result] = f"shared_{dtype}_{counts[dtype]}", dtype
            counts[dtype] += 1
    return arrays


def _identity(combine: str | None, dtype: np.dtype) -> str:
    if combine == "add":
        return literal(0, dtype)
    if dtype.kind in "iu":
        return literal(np.iinfo(dtype).min if combine == "maximum" else np.iinfo(dtype).max, dtype)
    highest = 1 if dtype == BOOL else math.inf
    return literal(highest if combine == "minimum" else 0 if dtype == BOOL else -highest, dtype)


class _Writer:
    """Writes one stage. Its names end in `suffix`, since Numba gives a name only one type."""

    def __init__(self, source: Source, stage: Stage, suffix: str, threads: int) -> None:
        self.source, self.stage, self.suffix, self.threads = source, stage, suffix, threads
        self.loop = loop = stage.loop
        self.totals = {
            each: f"total{each.operand}{suffix}" for each in loop.results if each.combine
        }
        self.offsets: dict[str, str] = {}
        needed = {result.term for result in loop.results}
        for number in reversed(range(len(loop.terms))):
            if number in needed and not loop.terms[number].is_leaf:
                needed.update(loop.terms[number].arguments)
        self.needed = sorted(needed)
        self.varying: set[int] = set()  # the terms that change as a thread walks
        for number in self.needed:
            name, _, arguments = loop.terms[number]
            if name == "load":
                varies = any(stage.along_walked(loop.strides[arguments[0]]))
            else:
                varies = name != "constant" and not self.varying.isdisjoint(arguments)
            if varies:
                self.varying.add(number)

    def write(self) -> None:
        source, stage = self.source, self.stage
        self.define_pointers()
        self.place_thread()
        for result, total in self.totals.items():
            source.line(f"{total} = {_identity(result.combine, self.dtype(result))}")
        conditions = [f"thread < {stage.threads}"] if stage.threads < self.threads else []
        if stage.kept_size % stage.layout.columns:
            conditions.append(f"column < {stage.kept_size}")
        with source.only_if(" and ".join(conditions)):
            self.walk()
        if self.totals:
            self.combine_lanes(conditions)

    def dtype(self, result: Result) -> np.dtype:
        return self.loop.terms[result.term].dtype

    def pointer(self, operand: int) -> str:
        return f"array{operand}{self.suffix}"

    def define_pointers(self) -> None:
        terms = (self.loop.terms[number] for number in self.needed)
        dtypes = {term.arguments[0]: term.dtype for term in terms if term.name == "load"}
        dtypes |= {result.operand: self.dtype(result) for result in self.loop.results}
        for operand, dtype in dtypes.items():
            place = self.stage.places[operand]
            self.source.pointer(self.pointer(operand), place.operand, dtype, place.byte_offset)

    def place_thread(self) -> None:
        """Defines the thread's `lane`, its `split`, and the `column` that it keeps."""
        (columns, lanes, splits, lanes_are_adjacent), tiles = self.stage.layout, self.stage.tiles
        block = (tiles, columns, lanes) if lanes_are_adjacent else (tiles, lanes, columns)
        in_block = ((1, 0), (0, 1)) if lanes_are_adjacent else ((0, 1), (1, 0))
        column, lane = (offset("thread", block[1:], strides) for strides in in_block)
        tile, split = (offset("block", (splits, tiles), each) for each in ((0, columns), (1, 0)))
        self.source.line(
            f"column = {narrowed(f'{tile} + {column}', tiles * columns)}",
            f"lane, split = {lane}, {split}",
        )

    def walk(self) -> None:
        source, (_, lanes, splits, _) = self.source, self.stage.layout
        self.define_terms([each for each in self.needed if each not in self.varying], None)
        size = math.prod(self.stage.along_walked(self.loop.shape))
        start, varying = f"split * {lanes} + lane", sorted(self.varying)
        loads = [number for number in varying if self.loop.terms[number].name == "load"]
        stores = [result for result in self.loop.results if not result.combine]
        with batches(source, "i", start, size, lanes * splits, batch_of(self.loop)) as points:
            for point in points:
                self.define_terms(loads, point)
            for point in points:
                names, indices = self.names(point), [self.index(r.operand, point) for r in stores]
                with source.only_if(point.condition):
                    self.define_terms([each for each in varying if each not in loads], point)
                    for result, index in zip(stores, indices, strict=True):
                        self.store(result, index, names[result.term])
                    for result in self.totals:
                        self.accumulate(result, names[result.term])

    def names(self, point: Point | None) -> list[str]:
        return [
            f"t{number}{point.name if point and number in self.varying else ''}{self.suffix}"
            for number in range(len(self.loop.terms))
        ]

    def define_terms(self, numbers: Iterable[int], point: Point | None) -> None:
        names = self.names(point)
        for number in numbers:
            _, dtype, (operand, *_) = term = self.loop.terms[number]
            if term.name == "load":
                value = load(self.pointer(operand), self.index(operand, point), dtype)
            else:
                value = expression(term, self.loop.terms, names)
            self.source.line(f"{names[number]} = {value}")

    def kept_offset(self, operand: int) -> str:
        shape, strides = map(self.stage.along_kept, (self.loop.shape, self.loop.strides[operand]))
        return offset("column", shape, strides)

    def index(self, operand: int, point: Point | None) -> str:
        """The index of an operand's element. Operands with the same strides share its name."""
        shape, strides = map(self.stage.along_walked, (self.loop.shape, self.loop.strides[operand]))
        parts = self.kept_offset(operand), offset(point.name, shape, strides) if point else "0"
        value = " + ".join(part for part in parts if part != "0") or "0"
        if " " not in value:
            return value
        if value not in self.offsets:
            self.offsets[value] = f"at{len(self.offsets)}"
            self.source.line(f"{self.offsets[value]} = {value}")
        return self.offsets[value]

    def store(self, result: Result, index: str, value: str) -> None:
        self.source.line(store(self.pointer(result.operand), index, value, self.dtype(result)))

    def accumulate(self, result: Result, value: str) -> None:
        total = self.totals[result]
        combined = operation(str(result.combine), self.dtype(result), total, value)
        self.source.line(f"{total} = {combined}")

    def combine_lanes(self, conditions: list[str]) -> None:
        """Combine the lanes' totals in a tree, in shared memory. The first lane stores them."""
        source, shared = self.source, _shared(self.stage)
        columns, lanes, _, lanes_are_adjacent = self.stage.layout
        while lanes > 1:
            with source.block(f"if {' and '.join([*conditions, f'lane < {lanes}'])}"):
                for result, (array, dtype) in shared.items():
                    source.line(store(array, "thread", self.totals[result], dtype))
            source.line("cuda.syncthreads()")
            radix = min(lanes, _RADIX)
            lanes //= radix
            apart = lanes if lanes_are_adjacent else lanes * columns
            with (
                source.block(f"if {' and '.join([*conditions, f'lane < {lanes}'])}"),
                source.block(f"for other in range(1, {radix})"),
            ):
                for result, (array, dtype) in shared.items():
                    self.accumulate(result, load(array, f"small(thread + other * {apart})", dtype))
        with source.block(f"if {' and '.join([*conditions, 'lane == 0'])}"):
            for result, total in self.totals.items():
                index = f"{self.kept_offset(result.operand)} + split * {self.stage.split_stride}"
                self.store(result, index, total)
