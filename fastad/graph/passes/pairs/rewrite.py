"""The first pass: each complex row becomes real rows. A complex port gets a last axis of two."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from fastad.common.dtypes import complex_dtype, real_dtype
from fastad.graph.loops import Body, loop, result
from fastad.graph.passes.pairs.formulas import FORMULAS
from fastad.graph.passes.pairs.transforms import transformed
from fastad.graph.passes.pairs.values import Complex, Interleaved, Real, Writer, call
from fastad.graph.primitives import basic as p
from fastad.graph.primitives import complexes as c
from fastad.graph.primitives.fourier import fft
from fastad.graph.primitives.primitive import CALLBACK, Primitive
from fastad.graph.tape import FlatTape, Row

Value = Real | Complex


def in_pairs(tape: FlatTape) -> FlatTape:
    """A tape that does the same to the same memory, and has no complex row."""
    rewriting = _Rewriting(tape, lambda writer, row: Interleaved(_input(writer, row, 2)))
    stored = [each.pairs if isinstance(each, Complex) else each for each in rewriting.results()]
    new = rewriting.writer.tape
    new.outputs = [each.row for each in stored[: len(tape.outputs)]]
    new.writes = {at: x.row for at, x in zip(tape.writes, stored[len(tape.outputs) :], strict=True)}
    return new


def _body_in_parts(body: Body) -> Body:
    """Each complex carry, slice, captured value and stack becomes two."""
    rewriting = _Rewriting(body.tape, lambda *at: Complex(_input(*at), _input(*at)))
    tape = rewriting.writer.tape
    tape.outputs = [each.row for each in _flat(rewriting.results())]
    counts = [1 + (dtype.kind == "c") for _, dtype in body.tape.types(body.tape.inputs)]
    starts = list(accumulate(counts, initial=0))
    carries = starts[body.carries]
    slices = starts[body.carries + body.slices] - carries
    return replace(body, tape=tape, carries=carries, slices=slices)


def _input(writer: Writer, row: Row, *more: int) -> Real:
    return writer.input((*row.shape, *more), real_dtype(row.dtype))


def _flat(values: list[Value]) -> list[Real]:
    return [x for z in values for x in ((z.real, z.imag) if isinstance(z, Complex) else (z,))]


class _Rewriting:
    def __init__(self, tape: FlatTape, complex_input: Callable[[Writer, Row], Complex]) -> None:
        self.source, self.writer, self.complex_input = tape, Writer(), complex_input
        self.values: list[Any] = []
        self.loops: dict[int, list[Value]] = {}  # the results of each

    def results(self) -> list[Value]:
        """The outputs, and then the values that are written."""
        for row in self.source.rows():
            self.writer.line = row.line
            self.values.append(self.rewritten(row, [self.values[at] for at in row.operands]))
        return [self.values[at] for at in (*self.source.outputs, *self.source.writes.values())]

    def rewritten(self, row: Row, operands: list[Any]) -> Value:
        primitive, writer, is_complex = row.primitive, self.writer, row.dtype.kind == "c"
        if primitive is p.argument:
            return self.complex_input(writer, row) if is_complex else _input(writer, row)
        if primitive is p.constant:
            value = self.source.constants[row.param]
            if is_complex:
                return Complex(writer.constant(value.real), writer.constant(value.imag))
            return writer.constant(value)
        if primitive is loop:
            return self.loop(row, operands)
        if primitive is result:
            return self.loops[row.operands[0]][row.param]
        if not is_complex and not any(isinstance(each, Complex) for each in operands):
            return writer.row(primitive, operands, row.param, row.shape, row.dtype)
        if (real := c.REAL_TWINS.get(primitive, primitive)) in FORMULAS:
            return FORMULAS[real](*operands)
        if primitive is CALLBACK:
            return _callback(writer, row, operands)
        return _REWRITES[real](row._replace(primitive=real, dtype=real_dtype(row.dtype)), *operands)

    def loop(self, row: Row, operands: list[Value]) -> Real:
        body, writer = _body_in_parts(row.param), self.writer
        steps = writer.row(loop, _flat(operands), body, row.shape, row.dtype)
        kinds = enumerate(body.result_types)
        parts = iter([writer.row(result, (steps,), at, *kind) for at, kind in kinds])
        self.loops[len(self.values)] = [
            Complex(next(parts), next(parts)) if dtype.kind == "c" else next(parts)
            for _, dtype in row.param.result_types
        ]
        return steps


def _callback(writer: Writer, row: Row, operands: list[Value]) -> Value:
    flags = row.dtype.kind == "c", *(isinstance(each, Complex) for each in operands)
    stored = [each.pairs if isinstance(each, Complex) else each for each in operands]
    function, shape = partial(_call_on_pairs, row.param, flags), row.shape + (2,) * flags[0]
    value = writer.row(CALLBACK, stored, function, shape, real_dtype(row.dtype))
    return Interleaved(value) if flags[0] else value


def _call_on_pairs(function: Any, are_complex: tuple[bool, ...], *arrays: np.ndarray) -> None:
    pairs = zip(arrays, are_complex, strict=True)
    function(*(x.view(complex_dtype(x.dtype))[..., 0] if flag else x for x, flag in pairs))


def _part_by_part(row: Row, *operands: Value) -> Complex:
    """For what is linear over the reals. An operand that is real is an index."""
    reals = [each.real if isinstance(each, Complex) else each for each in operands]
    imags = [each.imag if isinstance(each, Complex) else each for each in operands]
    param = row.dtype if row.primitive is p.cast else row.param
    emit = reals[0].writer.row
    return Complex(*(emit(row.primitive, x, param, row.shape, row.dtype) for x in (reals, imags)))


def _moved(widened: Callable[[Any], Any], row: Row, base: Complex, *others: Value) -> Complex:
    """What is interleaved stays so, since a view of it or a write to it then copies nothing."""
    if not isinstance(base, Interleaved):
        return _part_by_part(row, base, *others)
    stored = [each.pairs if isinstance(each, Complex) else each for each in others]
    return Interleaved(base.pairs.then(row.primitive, widened(row.param), (*row.shape, 2), *stored))


def _product(row: Row, a: Complex, b: Complex) -> Complex:
    def times(left: Real, right: Real) -> Real:
        return left.then(p.matmul, None, row.shape, right)

    real = times(a.real, b.real) - times(a.imag, b.imag)
    return Complex(real, times(a.real, b.imag) + times(a.imag, b.real))


def _guard(row: Row, value: Complex, expected: Complex) -> Real:
    emit = value.real.writer.row
    emit(p.guard, (value.real, expected.real), None, row.shape, row.dtype)
    return emit(p.guard, (value.imag, expected.imag), None, row.shape, row.dtype)


_REWRITES: dict[Primitive, Callable[..., Value]] = {
    **dict.fromkeys((p.cast, p.total, p.assemble), _part_by_part),
    **dict.fromkeys((p.reshape, p.expand), partial(_moved, lambda shape: (*shape, 2))),
    **dict.fromkeys((p.window, p.update), partial(_moved, lambda window: (*window, range(2)))),
    **dict.fromkeys((p.take, p.put, p.put_add), partial(_moved, lambda axis: axis)),
    p.permute: partial(_moved, lambda order: (*order, len(order))),
    p.matmul: _product,
    p.guard: _guard,
    c.join: lambda row, real, imag: Complex(real.expanded(row.shape), imag.expanded(row.shape)),
    c.conj: lambda row, z: Complex(z.real, -z.imag),
    c.magnitude: lambda row, z: call(p.hypot, z.real, z.imag),
    c.part: lambda row, z: z.imag if row.param else z.real,
    c.with_part: lambda row, z, x: Complex(z.real, x) if row.param else Complex(x, z.imag),
    c.to_pairs: lambda row, z: z.pairs,
    c.from_pairs: lambda row, pairs: Interleaved(pairs),
    fft: lambda row, z: transformed(z, row.param),
}
