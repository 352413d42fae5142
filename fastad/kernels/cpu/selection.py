"""Finding the elements of given ranks in linear time, with a fixed amount of memory.

A sample of a long row gives two keys that very likely have the wanted one between them (Floyd and
Rivest, 1975). Once the keys between two bounds fit in a buffer, quickselect finishes there. Where
guesses do badly, the range of keys is halved instead, so the passes are bounded by a key's bits.
"""

import math
from typing import NamedTuple

import numpy as np

from fastad.common.dtypes import FLOAT64, INT64
from fastad.graph.tasks import Routine
from fastad.kernels.cpu.elementwise import convert
from fastad.kernels.cpu.emitter import Emitter, Pointer, Variable
from fastad.kernels.cpu.maths.control import repeat, spill
from fastad.kernels.cpu.sieving import GROUP, ROOM, as_extent, collect, find_tie, list_up_to
from fastad.kernels.cpu.sorting import Row, as_index, as_number
from fastad.kernels.cpu.vector import Vector

_LARGEST_SAMPLE = ROOM // 4
_KEYS_PER_PROBE = 32
_DEVIATIONS = 2.5  # by which a sample's bounds allow for chance
_FEW_GROUPS = 4  # in a row that is too short for a bound to pay
_GUESSES = 32  # rounds of quickselect, before it takes to halving
_MOST_ROUNDS = 256  # which only a row that another thread is changing can need


def emit_ranked(emitter: Emitter, task: Routine) -> None:
    (*batch, size), count = task.shapes[1], task.shapes[0][-1]
    out, values, ranks = map(emitter.operand, range(3), task.dtypes)
    with emitter.loop(math.prod(batch)) as i, emitter.loop(count) as j:
        row = Row(emitter, values.step(i, size), size, descending=False)
        rank = ranks.step(i, count).step(j).load(1).intrinsic("smax", 0)
        rank = rank.intrinsic("smin", as_number(emitter, size - 1, INT64))
        find_tie(emitter, row, *_select(emitter, row, rank), out.step(i, count).step(j))


def emit_leading(emitter: Emitter, task: Routine) -> None:
    (*batch, size), (count, descending) = task.shapes[1], task.param
    out, values = map(emitter.operand, range(2), task.dtypes)
    with emitter.loop(math.prod(batch)) as i:
        row = Row(emitter, values.step(i, size), size, descending)
        is_few = count <= GROUP // 2
        bound, ties = _select(emitter, row, emitter.constant(count - 1, INT64, 1), is_few)
        list_up_to(emitter, row, bound, ties, out.step(i, count), count)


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


def _select(
    emitter: Emitter, row: Row, rank: Vector, is_early: bool = False
) -> tuple[Vector, Vector]:
    """The key of a rank, and how many equal keys come before it. An early one is in a `GROUP`."""
    room, size = emitter.scratch(ROOM + row.lanes, row.dtype), as_number(emitter, row.size, INT64)

    def step(rounds: Vector, stalled: Vector, _: Vector, *state: Vector) -> list[Vector]:
        search = _Search(*state)
        low, high = Variable(search.low), Variable(stalled.where(search.middle, search.high))
        if emitter.exceeds(row.size, ROOM // 2) is not False:
            with emitter.builder.if_then(((search.count > ROOM // 2) & ~stalled).lane(0)):
                _guess_bounds(emitter, row, search, room, low, high)
        below, between = collect(emitter, row, low.get(), high.get(), room, skips=is_early)
        before = below - (rank - search.rank)
        after = search.narrowed(low.get(), high.get(), before, between)
        is_held = (rank >= below) & (rank < below + between) & (between <= ROOM)
        return [rounds + 1, after.count * 2 > search.count, is_held, *after]

    def unfinished(rounds: Vector, _: Vector, is_held: Vector, *state: Vector) -> Vector:
        return ~is_held & (state[0] < state[1]) & (rounds < _MOST_ROUNDS)

    limits, no = np.iinfo(row.dtype), rank != rank
    ends = [emitter.constant(end, row.dtype, 1) for end in (limits.min, limits.max)]
    search = _Search(ends[0], ends[1], size, rank)
    search = _bounded_by_champions(emitter, row, search, room) if is_early else search
    _, _, is_held, *state = repeat(step, [rank.like(0), no, no, *search], unfinished)
    search = _Search(*state)
    found = _quickselect(emitter, room, search._replace(count=is_held.where(search.count, 1)))
    return is_held.where(found.low, search.low), is_held.where(found.rank, search.rank)


def _bounded_by_champions(emitter: Emitter, row: Row, search: _Search, room: Pointer) -> _Search:
    """Deal the row out to lanes. A rank among the best of each bounds that rank among all."""
    high, count = Variable(search.high), Variable(search.count)
    for _ in emitter.when(emitter.exceeds(row.size, _FEW_GROUPS * GROUP)):
        champions = Variable(row.values.load(GROUP))
        with emitter.loop(row.size // GROUP) as index:
            rivals = row.values.step(index, GROUP).load(GROUP)
            champions.set(row.precedes(rivals, champions.get()).where(rivals, champions.get()))
        room.store(Row(emitter, spill(champions.get()), GROUP, row.descending).key(0, GROUP))
        count.set(search.count.like(GROUP))  # a guess, which the first pass corrects
        high.set(_quickselect(emitter, room, search._replace(count=count.get())).low)
    return search._replace(high=high.get(), count=count.get())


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
            key = _quickselect(emitter, room.step(side, ROOM // 2), sample).low
            low.set(is_high.where(low.get(), key))
            high.set(is_high.where(key, high.get()))


def _sample(emitter: Emitter, row: Row, search: _Search, room: Pointer) -> Vector:
    """Put some of the search's keys in both halves of the buffer, and say how many."""
    size = as_number(emitter, row.size, INT64)
    most = as_extent(size) * _LARGEST_SAMPLE // as_extent(search.count)
    taken = Variable(size.like(0))
    with emitter.loop(emitter.bounded("smin", most, row.size // _KEYS_PER_PROBE)) as probe:
        # Multiples of the golden ratio are spread evenly, and keep step with no period.
        fraction = as_number(emitter, probe, INT64) * 0x9E3779B9 & 0xFFFFFFFF
        key = row.key(as_index(fraction * size >> 32))
        for start in 0, ROOM // 2:
            room.step(start).step(as_index(taken.get())).store(key)
        is_inside = (key >= search.low) & (key <= search.high)
        taken.set((taken.get() + convert(is_inside, INT64)).intrinsic("smin", _LARGEST_SAMPLE))
    return taken.get()


def _quickselect(emitter: Emitter, room: Pointer, search: _Search) -> _Search:
    """Narrow a search of the buffer's keys down to one key. The buffer is overwritten."""

    def step(rounds: Vector, *state: Vector) -> list[Vector]:
        search = _Search(*state)
        keys = Row(emitter, room, as_extent(search.count), descending=False)
        a, b, c = (keys.key(as_index(search.count * eighths >> 3)) for eighths in (1, 4, 7))
        median = a.intrinsic("smax", b).intrinsic("smin", c)
        median = median.intrinsic("smax", a.intrinsic("smin", b))
        pivot = (rounds < _GUESSES).where(median, search.middle)
        after = search.narrowed(pivot, pivot, *collect(emitter, keys, pivot, pivot))
        with emitter.builder.if_then((after.low < after.high).lane(0)):
            collect(emitter, keys, after.low, after.high, room)
        return [rounds + 1, *after]

    def unfinished(rounds: Vector, low: Vector, high: Vector, count: Vector, _: Vector) -> Vector:
        return (low < high) & (count > 0) & (rounds < _MOST_ROUNDS)

    return _Search(*repeat(step, [search.rank.like(0), *search], unfinished)[1:])
