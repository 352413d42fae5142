"""Finding the elements of given ranks in linear time, with a fixed amount of memory.

A sample of a long row gives two keys that very likely have the wanted one between them (Floyd and
Rivest, 1975). Once the keys between two bounds fit in a buffer, quickselect finishes there. Where
guesses do badly, the range of keys is halved instead, so the passes are bounded by a key's bits.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from fastad.common.dtypes import FLOAT64, INT64
from fastad.graph.tasks import Routine
from fastad.kernels.cpu.elementwise import convert
from fastad.kernels.cpu.emitter import Emitter, Pointer, Variable
from fastad.kernels.cpu.extent import Extent, Mask, as_value
from fastad.kernels.cpu.maths.control import repeat
from fastad.kernels.cpu.sorting import Row, as_index, as_number
from fastad.kernels.cpu.vector import Vector, call

_ROOM = 4096  # keys in the buffer
_LARGEST_SAMPLE = _ROOM // 4
_KEYS_PER_PROBE = 32
_DEVIATIONS = 2.5  # by which a sample's bounds allow for chance
_GUESSES = 32  # rounds of quickselect, before it takes to halving
_MOST_ROUNDS = 256  # which only a row that another thread is changing can need


def emit_ranked(emitter: Emitter, task: Routine) -> None:
    (*batch, size), count = task.shapes[1], task.shapes[0][-1]
    out, values, ranks = map(emitter.operand, range(3), task.dtypes)
    with emitter.loop(math.prod(batch)) as i, emitter.loop(count) as j:
        row = Row(emitter, values.step(i, size), size, descending=False)
        rank = ranks.step(i, count).step(j).load(1).intrinsic("smax", 0)
        rank = rank.intrinsic("smin", as_number(emitter, size - 1, INT64))
        _find_tie(emitter, row, *_select(emitter, row, rank), out.step(i, count).step(j))


def emit_leading(emitter: Emitter, task: Routine) -> None:
    (*batch, size), (count, descending) = task.shapes[1], task.param
    out, values = map(emitter.operand, range(2), task.dtypes)
    with emitter.loop(math.prod(batch)) as i:
        row = Row(emitter, values.step(i, size), size, descending)
        bound, ties = _select(emitter, row, emitter.constant(count - 1, INT64, 1))
        _list_up_to(emitter, row, bound, ties, out.step(i, count), count)


class _Search(NamedTuple):
    """The wanted key has `rank` among the `count` keys from `low` to `high`, both included."""

    low: Vector
    high: Vector
    count: Vector  # type: ignore[assignment]
    rank: Vector

    @property
    def middle(self) -> Vector:
        return (self.low >> 1) + (self.high >> 1) + (self.low & self.high & 1)

    def narrowed(self, low: Vector, high: Vector, before: Vector, between: Vector) -> "_Search":
        """The side that has the wanted key, given how many lie before two bounds and between."""
        passed = before + between
        left = self.low, low - 1, before, self.rank
        middle = low, high, between, self.rank - before
        right = high + 1, self.high, self.count - passed, self.rank - passed
        is_left, is_right = self.rank < before, self.rank >= passed
        sides = zip(left, middle, right, strict=True)
        return _Search(*(is_left.where(a, is_right.where(c, b)) for a, b, c in sides))


def _select(emitter: Emitter, row: Row, rank: Vector) -> tuple[Vector, Vector]:
    """The key of a rank, and how many equal keys come before it."""
    room, size = emitter.scratch(_ROOM + row.lanes, row.dtype), as_number(emitter, row.size, INT64)

    def step(rounds: Vector, stalled: Vector, _: Vector, *state: Vector) -> list[Vector]:
        search = _Search(*state)
        low, high = Variable(search.low), Variable(stalled.where(search.middle, search.high))
        if emitter.exceeds(row.size, _ROOM // 2) is not False:
            with emitter.builder.if_then(((search.count > _ROOM // 2) & ~stalled).lane(0)):
                _guess_bounds(emitter, row, search, room, low, high)
        below, between = _collect(emitter, row, low.get(), high.get(), room)
        before = below - (rank - search.rank)
        after = search.narrowed(low.get(), high.get(), before, between)
        is_held = (rank >= below) & (rank < below + between) & (between <= _ROOM)
        return [rounds + 1, after.count * 2 > search.count, is_held, *after]

    def unfinished(rounds: Vector, _: Vector, is_held: Vector, *state: Vector) -> Vector:
        return ~is_held & (state[0] < state[1]) & (rounds < _MOST_ROUNDS)

    limits, no = np.iinfo(row.dtype), rank != rank
    ends = [emitter.constant(end, row.dtype, 1) for end in (limits.min, limits.max)]
    _, _, is_held, *state = repeat(step, [rank.like(0), no, no, *ends, size, rank], unfinished)
    search = _Search(*state)
    found = _quickselect(emitter, room, search._replace(count=is_held.where(search.count, 1)))
    return is_held.where(found.low, search.low), is_held.where(found.rank, search.rank)


def _guess_bounds(
    emitter: Emitter, row: Row, search: _Search, room: Pointer, low: Variable, high: Variable
) -> None:
    taken = _sample(emitter, row, search, room)
    share = convert(search.rank, FLOAT64) / convert(search.count, FLOAT64)
    expected = share * convert(taken, FLOAT64)
    margin = (expected * (1 - share)).intrinsic("sqrt") * _DEVIATIONS + 2
    with emitter.loop(2) as side:
        is_high = as_number(emitter, side, INT64) != 0
        rank = convert(expected + is_high.where(margin, -margin), INT64)
        with emitter.builder.if_then(((rank > 0) & (rank < taken)).lane(0)):
            sample = search._replace(count=taken, rank=rank)
            key = _quickselect(emitter, room.step(side, _ROOM // 2), sample).low
            low.set(is_high.where(low.get(), key))
            high.set(is_high.where(key, high.get()))


def _sample(emitter: Emitter, row: Row, search: _Search, room: Pointer) -> Vector:
    """Put some of the search's keys in both halves of the buffer, and say how many."""
    size = as_number(emitter, row.size, INT64)
    most = _extent(size) * _LARGEST_SAMPLE // _extent(search.count)
    taken = Variable(size.like(0))
    with emitter.loop(emitter.bounded("smin", most, row.size // _KEYS_PER_PROBE)) as probe:
        # Multiples of the golden ratio are spread evenly, and keep step with no period.
        fraction = as_number(emitter, probe, INT64) * 0x9E3779B9 & 0xFFFFFFFF
        key = row.key(as_index(fraction * size >> 32))
        for start in 0, _ROOM // 2:
            room.step(start).step(as_index(taken.get())).store(key)
        is_inside = (key >= search.low) & (key <= search.high)
        taken.set((taken.get() + convert(is_inside, INT64)).intrinsic("smin", _LARGEST_SAMPLE))
    return taken.get()


def _quickselect(emitter: Emitter, room: Pointer, search: _Search) -> _Search:
    """Narrow a search of the buffer's keys down to one key. The buffer is overwritten."""

    def step(rounds: Vector, *state: Vector) -> list[Vector]:
        search = _Search(*state)
        keys = Row(emitter, room, _extent(search.count), descending=False)
        a, b, c = (keys.key(as_index(search.count * eighths >> 3)) for eighths in (1, 4, 7))
        median = a.intrinsic("smax", b).intrinsic("smin", c)
        median = median.intrinsic("smax", a.intrinsic("smin", b))
        pivot = (rounds < _GUESSES).where(median, search.middle)
        after = search.narrowed(pivot, pivot, *_collect(emitter, keys, pivot, pivot))
        with emitter.builder.if_then((after.low < after.high).lane(0)):
            _collect(emitter, keys, after.low, after.high, room)
        return [rounds + 1, *after]

    def unfinished(rounds: Vector, low: Vector, high: Vector, count: Vector, _: Vector) -> Vector:
        return (low < high) & (count > 0) & (rounds < _MOST_ROUNDS)

    return _Search(*repeat(step, [search.rank.like(0), *search], unfinished)[1:])


def _collect(
    emitter: Emitter, row: Row, low: Vector, high: Vector, room: Pointer | None = None
) -> tuple[Vector, Vector]:
    """How many keys lie below two bounds, and between them. Those are kept, while there is room."""
    below, between = (Variable(emitter.constant(0, INT64, 1)) for _ in range(2))
    low, high = (each.shuffle([0] * row.lanes) for each in (low, high))
    for _, keys, exists in _vectors(emitter, row):
        is_below, is_within = (keys < low) & exists, (keys <= high) & exists
        is_between = is_within & ~is_below
        if room:
            end = room.step(as_index(between.get().intrinsic("umin", _ROOM)))
            _store_chosen(emitter, keys, is_between, end)
        below.set(below.get() + _count(is_below))
        between.set(between.get() + _count(is_between))
    return below.get(), between.get()


def _store_chosen(emitter: Emitter, keys: Vector, is_chosen: Vector, target: Pointer) -> None:
    """Store the chosen lanes side by side. As much as a whole vector may be overwritten."""
    if emitter.target.vector_bits == 512 and "+avx512f" in emitter.target.features:
        name = f"llvm.x86.avx512.mask.compress.v{keys.lanes}i{8 * keys.dtype.itemsize}"
        arguments = keys.value, keys.like(0).value, is_chosen.value
        packed = call(emitter.builder, name, keys.value.type, *arguments)
        target.store(Vector(emitter.builder, packed, keys.dtype))
        return
    bits = _bits(is_chosen)
    for lane in range(keys.lanes):
        target.store(keys.shuffle([lane]))
        target = target.step(as_index(bits >> lane & 1))


def _find_tie(emitter: Emitter, row: Row, key: Vector, earlier: Vector, out: Pointer) -> None:
    """Store the position of the element with this key that has so many `earlier` ones."""
    out.store(earlier.like(0))
    remaining = Variable(earlier)
    for start, keys, exists in _vectors(emitter, row):
        is_tie = (keys == key.shuffle([0] * row.lanes)) & exists
        skipped, count = remaining.get(), _count(is_tie)
        remaining.set(skipped - count)
        with emitter.builder.if_then((skipped.view("u8") < count.view("u8")).lane(0)):
            bits = Variable(_bits(is_tie))
            with emitter.loop(_extent(skipped)):
                bits.set(bits.get() & (bits.get() - 1))
            out.store(start + _lowest(bits.get()))


def _list_up_to(
    emitter: Emitter, row: Row, bound: Vector, earlier: Vector, out: Pointer, count: int
) -> None:
    """Store the positions of the keys below `bound`, and of its first `earlier + 1` ties."""
    emitter.fill(out, count, 0)
    listed, ties = Variable(earlier.like(0)), Variable(earlier + 1)
    highest = Variable(bound.shuffle([0] * row.lanes))
    lower = (bound - convert(bound != np.iinfo(row.dtype).min, row.dtype)).shuffle([0] * row.lanes)
    for start, keys, exists in _vectors(emitter, row):
        is_candidate = (keys <= highest.get()) & exists
        with emitter.builder.if_then(is_candidate.any()):
            bits = Variable(_bits(is_candidate))
            with emitter.loop(_extent(_count(is_candidate))):
                position = start + _lowest(bits.get())
                bits.set(bits.get() & (bits.get() - 1))
                is_tie = row.key(as_index(position)) == bound
                is_taken = (~is_tie | (ties.get() > 0)) & (listed.get() < count)
                with emitter.builder.if_then(is_taken.lane(0)):
                    out.step(as_index(listed.get())).store(position)
                listed.set(listed.get() + convert(is_taken, INT64))
                ties.set(ties.get() - convert(is_tie, INT64))
            with emitter.builder.if_then((ties.get() <= 0).lane(0)):
                highest.set(lower)


def _vectors(emitter: Emitter, row: Row) -> Iterator[tuple[Vector, Vector, Vector | int]]:
    """Each vector's position, its keys and its lanes that exist. A `for` emits its body twice."""
    size, lanes = Extent(emitter.builder, as_value(row.size)), row.lanes
    with emitter.loop(size // lanes) as index:
        start = as_number(emitter, index, INT64) * lanes
        yield start, row.key(as_index(start), lanes), 1
    mask, last = Mask(size % lanes), size - size % lanes
    for _ in emitter.when(emitter.exceeds(mask.count, 0)):
        yield as_number(emitter, last, INT64), row.key(last, lanes, mask), mask.vector(lanes)


def _extent(number: Vector) -> Extent:
    return Extent(number.builder, number.lane(0))


def _bits(truths: Vector) -> Vector:
    """A number with a bit for each lane."""
    builder = truths.builder
    bits = builder.zext(builder.bitcast(truths.value, ir.IntType(truths.lanes)), ir.IntType(64))
    return Vector.splat(builder, bits, INT64, 1)


def _count(truths: Vector) -> Vector:
    return _bits(truths).intrinsic("ctpop")


def _lowest(bits: Vector) -> Vector:
    """The place of the lowest bit that is set."""
    return (~bits & (bits - 1)).intrinsic("ctpop")
