"""The kernel of the Fourier transform, on separate real and imaginary parts.

It is Stockham's form: each stage reads one buffer and writes another, already in order. Lanes are
neighbouring lines if the transform is not along the last axis, and else neighbouring points.
"""

from __future__ import annotations

import cmath
import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from fastad.graph.primitives.fourier import STRIP, radices
from fastad.graph.tasks import Routine
from fastad.kernels.cpu.emitter import Emitter, Pointer
from fastad.kernels.cpu.extent import Index
from fastad.kernels.cpu.vector import Vector


class _Points(NamedTuple):
    real: Vector
    imag: Vector

    def plus(self, other: _Points) -> _Points:
        return _Points(self.real + other.real, self.imag + other.imag)

    def minus(self, other: _Points) -> _Points:
        return _Points(self.real - other.real, self.imag - other.imag)

    def times(self, real: Vector | float, imag: Vector | float) -> _Points:
        x, y = self
        return _Points(
            x.intrinsic("fmuladd", real, -(y * imag)), y.intrinsic("fmuladd", real, x * imag)
        )

    def plus_multiple(self, other: _Points, factor: float) -> _Points:
        return _Points(
            *(b.intrinsic("fmuladd", factor, a) for a, b in zip(self, other, strict=True))
        )

    def quarter_turned(self) -> _Points:
        """Times -i."""
        return _Points(self.imag, -self.real)


class _Line(NamedTuple):
    """Complex numbers in memory, `pitch` elements apart."""

    real: Pointer
    imag: Pointer
    pitch: int = 1

    def step(self, index: Index, stride: int = 1) -> _Line:
        return self.sideways(index, stride * self.pitch)

    def sideways(self, index: Index, stride: int) -> _Line:
        """The line that starts `index * stride` elements further on."""
        return _Line(self.real.step(index, stride), self.imag.step(index, stride), self.pitch)

    def load(self, lanes: int, stride: int = 1) -> _Points:
        return _Points(self.real.load(lanes, stride), self.imag.load(lanes, stride))

    def store(self, points: _Points, stride: int = 1) -> None:
        self.real.store(points.real, stride)
        self.imag.store(points.imag, stride)


class _Stage(NamedTuple):
    """Splits each of `done` interleaved transforms into `radix` more, of length `rest`."""

    radix: int
    done: int
    rest: int
    twiddles: _Line

    def butterfly(self, source: _Line, lanes: int, twiddles: _Line, stride: int) -> list[_Points]:
        gap = self.done * self.rest
        first, *others = _small([source.step(k * gap).load(lanes) for k in range(self.radix)])
        if self.rest > 1:
            factors = (twiddles.step(k * self.rest).load(lanes, stride) for k in range(len(others)))
            others = [each.times(*factor) for each, factor in zip(others, factors, strict=True)]
        return [first, *others]


def _small(points: list[_Points]) -> list[_Points]:
    """A whole transform in registers, of a length that is a power of two or is odd."""
    n = len(points)
    if n % 2:
        return _of_odd_length(points)
    even, odd = _small(points[::2]), _small(points[1::2])
    for k in range(1, n // 2):
        root = cmath.exp(-2j * math.pi * k / n)
        odd[k] = odd[k].quarter_turned() if 4 * k == n else odd[k].times(root.real, root.imag)
    return [*map(_Points.plus, even, odd), *map(_Points.minus, even, odd)]


def _of_odd_length(points: list[_Points]) -> list[_Points]:
    """Opposite points share their cosines, and their sines but for the sign."""
    n, half = len(points), range(1, (len(points) + 1) // 2)
    sums = [points[j].plus(points[-j]) for j in half]
    gaps = [points[j].minus(points[-j]).quarter_turned() for j in half]
    results = [points[0]] * n
    for k in half:
        angles = [math.tau * (j * k % n) / n for j in half]
        even, odd = points[0], _Points(*(each * math.sin(angles[0]) for each in gaps[0]))
        for each, angle in zip(sums, angles, strict=True):
            even = even.plus_multiple(each, math.cos(angle))
        for each, angle in zip(gaps[1:], angles[1:], strict=True):
            odd = odd.plus_multiple(each, math.sin(angle))
        results[0] = results[0].plus(sums[k - 1])
        results[k], results[-k] = even.plus(odd), even.minus(odd)
    return results


def _interleaved(vectors: list[Vector]) -> Vector:
    if len(vectors) == 1:
        return vectors[0]
    even, odd = _interleaved(vectors[::2]), _interleaved(vectors[1::2])
    return even.shuffle([lane // 2 + lane % 2 * even.lanes for lane in range(2 * even.lanes)], odd)


def _runs(emitter: Emitter, count: int, lanes: int) -> Iterator[tuple[Index, int, int]]:
    """A `for` over this emits whole vectors, then a ragged one: index, its unit, and lanes."""
    if count >= lanes:
        with emitter.loop(count // lanes) as index:
            yield index, lanes, lanes
    if count % lanes:
        yield count // lanes, lanes, count % lanes


def _first_stage(emitter: Emitter, stage: _Stage, source: _Line, target: _Line) -> None:
    """With one transform so far, each lane has its own twiddles, and results are interleaved."""
    for index, unit, lanes in _runs(emitter, stage.rest, emitter.target.lanes(source.real.dtype)):
        results = stage.butterfly(
            source.step(index, unit), lanes, stage.twiddles.step(index, unit), 1
        )
        place = target.step(index, unit * stage.radix)
        if stage.radix % 2:
            for k, each in enumerate(results):
                place.step(k).store(each, stage.radix)
        else:
            place.store(_Points(*(_interleaved(list(each)) for each in zip(*results, strict=True))))


def _stage(emitter: Emitter, stage: _Stage, source: _Line, target: _Line, lines: int) -> None:
    """Of so many `lines` side by side, or of one whose points are adjacent."""
    widest = emitter.target.lanes(source.real.dtype) if source.pitch == 1 else 1
    with emitter.loop(stage.rest) as position:
        source, twiddles = source.step(position, stage.done), stage.twiddles.step(position)
        target = target.step(position, stage.done * stage.radix)
        for index, unit, lanes in _runs(emitter, stage.done, widest):
            results = stage.butterfly(source.step(index, unit), lanes * lines, twiddles, 0)
            for k, each in enumerate(results):
                target.step(index, unit).step(k * stage.done).store(each)


def _transform(emitter: Emitter, stages: list[_Stage], route: list[_Line], lines: int) -> None:
    """Each stage goes from one line of the `route` to the next."""
    for stage, (source, target) in zip(stages, pairwise(route), strict=True):
        if stage.done == 1 == source.pitch:
            _first_stage(emitter, stage, source, target)
        else:
            _stage(emitter, stage, source, target, lines)


def _fft_of_parts(emitter: Emitter, task: Routine) -> None:
    (count, n, width), dtype = task.shapes[1], task.dtypes[0]
    out, real, imag, table = (emitter.operand(position, dtype) for position in range(4))
    twiddles, stages, done = _Line(table, table.step(task.shapes[3][1])), [], 1
    for radix in radices(n) or ():
        stages.append(stage := _Stage(radix, done, n // done // radix, twiddles))
        twiddles, done = twiddles.step((radix - 1) * stage.rest), done * radix
    size, strip = count * n * width, min(width, STRIP, emitter.target.lanes(dtype))
    planes = [out.step(2 * size + plane * n * strip) for plane in range(4)]
    spare, other = _Line(planes[0], planes[1], strip), _Line(planes[2], planes[3], strip)
    with emitter.loop(count) as block:
        for index, unit, lines in _runs(emitter, width, strip):
            source = _Line(real, imag, width).step(block, n).sideways(index, unit)
            target = _Line(out, out.step(size), width).step(block, n).sideways(index, unit)
            turns = [target if width == 1 else other, spare] * len(stages)
            _transform(emitter, stages, [source, *turns[len(stages) - 1 : 0 : -1], target], lines)


ROUTINES = {"fft_of_parts": _fft_of_parts}
