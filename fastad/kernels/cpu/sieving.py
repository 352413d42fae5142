"""Passes over a row, a vector at a time, that count or pick out the keys within bounds."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from llvmlite import ir

from fastad.common.dtypes import BOOL, INT64
from fastad.kernels.cpu.elementwise import convert
from fastad.kernels.cpu.emitter import Emitter, Pointer, Variable
from fastad.kernels.cpu.extent import I64, Extent, Index, Mask
from fastad.kernels.cpu.sorting import Row, as_index, as_number
from fastad.kernels.cpu.vector import Vector, call

ROOM = 4096  # keys that are kept
GROUP = 64  # elements that can be passed over at once


def collect(
    emitter: Emitter,
    row: Row,
    low: Vector,
    high: Vector,
    room: Pointer | None = None,
    skips: bool = False,
) -> tuple[Vector, Vector]:
    """How many keys lie below two bounds, and between them. Those are kept, while there is room."""
    below, between = (Variable(emitter.constant(0, INT64, 1)) for _ in range(2))
    highest = Variable(high) if skips else None
    low, high = (each.shuffle([0] * row.lanes) for each in (low, high))
    for _, keys, exists in _vectors(emitter, row, highest):
        is_below, is_within = (keys < low) & exists, (keys <= high) & exists
        is_between = is_within & ~is_below
        if room:
            end = room.step(as_index(between.get().intrinsic("umin", ROOM)))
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


def find_tie(emitter: Emitter, row: Row, key: Vector, earlier: Vector, out: Pointer) -> None:
    """Store the position of the element with this key that has so many `earlier` ones."""
    out.store(earlier.like(0))
    remaining = Variable(earlier)
    for start, keys, exists in _vectors(emitter, row):
        is_tie = (keys == key.shuffle([0] * row.lanes)) & exists
        skipped, count = remaining.get(), _count(is_tie)
        remaining.set(skipped - count)
        with emitter.builder.if_then((skipped.view("u8") < count.view("u8")).lane(0)):
            bits = Variable(_bits(is_tie))
            with emitter.loop(as_extent(skipped)):
                bits.set(bits.get() & (bits.get() - 1))
            out.store(start + _lowest(bits.get()))


def list_up_to(
    emitter: Emitter, row: Row, bound: Vector, earlier: Vector, out: Pointer, count: int
) -> None:
    """Store the positions of the keys below `bound`, and of its first `earlier + 1` ties."""
    emitter.fill(out, count, 0)
    listed, ties = Variable(earlier.like(0)), Variable(earlier + 1)
    highest, lower = Variable(bound), bound - convert(bound != np.iinfo(row.dtype).min, row.dtype)
    for start, keys, exists in _vectors(emitter, row, highest):
        is_candidate = (keys <= highest.get().shuffle([0] * row.lanes)) & exists
        with emitter.builder.if_then(is_candidate.any()):
            bits = Variable(_bits(is_candidate))
            with emitter.loop(as_extent(_count(is_candidate))):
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


def _vectors(
    emitter: Emitter, row: Row, highest: Variable | None = None
) -> Iterator[tuple[Vector, Vector, Vector | int]]:
    """Each vector's position, its keys and its lanes that exist. A `for` emits its body twice.

    Vectors with no key up to `highest` may be left out.
    """
    size, lanes = Extent(emitter.builder, row.size), row.lanes
    with _promising(emitter, row, highest) if highest else emitter.loop(size // lanes) as index:
        start = as_number(emitter, index, INT64) * lanes
        yield start, row.key(as_index(start), lanes), 1
    mask, last = Mask(size % lanes), size - size % lanes
    for _ in emitter.when(emitter.exceeds(mask.count, 0)):
        yield as_number(emitter, last, INT64), row.key(last, lanes, mask), mask.vector(lanes)


@contextmanager
def _promising(emitter: Emitter, row: Row, highest: Variable) -> Iterator[Index]:
    """A loop over the whole vectors, but for groups of them that have no key up to `highest`."""
    size, per_group = Extent(emitter.builder, row.size), GROUP // row.lanes
    with emitter.loop((size + GROUP - 1) // GROUP) as index:
        group = Extent(emitter.builder, index)
        rest = size - group * GROUP
        vectors = Variable(as_number(emitter, rest // row.lanes, INT64))
        for _ in emitter.when(emitter.exceeds(rest, GROUP - 1)):
            is_promising = row.may_reach(group * GROUP, GROUP, highest.get()).any()
            vectors.set(
                Vector.splat(emitter.builder, is_promising, BOOL, 1).where(
                    vectors.get().like(per_group), 0
                )
            )
        with emitter.loop(as_extent(vectors.get())) as offset:
            yield group * per_group + offset


def as_extent(number: Vector) -> Extent:
    return Extent(number.builder, number.lane(0))


def _bits(truths: Vector) -> Vector:
    """A number with a bit for each lane."""
    builder = truths.builder
    bits = builder.zext(builder.bitcast(truths.value, ir.IntType(truths.lanes)), I64)
    return Vector.splat(builder, bits, INT64, 1)


def _count(truths: Vector) -> Vector:
    return _bits(truths).intrinsic("ctpop")


def _lowest(bits: Vector) -> Vector:
    """The place of the lowest bit that is set."""
    return (~bits & (bits - 1)).intrinsic("ctpop")
