"""Give each temporary buffer a place in one arena, which later buffers reuse."""

from collections import defaultdict

from fastad.graph.statements import Buffer, Step

CACHE_LINE = 64
_PAGE = 4096


def size_class(nbytes: int) -> int:
    """The next of only four sizes between powers of two, in whole cache lines."""
    return nbytes + -nbytes % max(CACHE_LINE, (1 << nbytes.bit_length()) // 8)


def slot_bytes(buffer: Buffer) -> int:
    """The size of a buffer's slot in the arena.

    Vectors fill whole cache lines, and large ones get one more, so they fall in different sets.
    Buffers of one size class can share a slot.
    """
    if buffer.size == 1:
        return 8
    nbytes = buffer.nbytes
    return size_class(nbytes) + (CACHE_LINE if nbytes >= _PAGE else 0)


def aligned(offset: int, slot: int = CACHE_LINE) -> int:
    """The first offset from this one on where a slot of this size may start."""
    return offset + -offset % min(slot or 1, CACHE_LINE)


def plan_memory(steps: list[Step]) -> tuple[int, set[int]]:
    """The arena's size and its scalars' offsets. Each temporary buffer is given its `offset`."""
    for position, step in enumerate(steps):
        for region in step.operands:
            region.buffer.last_step = position
    free: dict[int, list[int]] = defaultdict(list)  # stacks: the slot freed last is still cached
    scalars: set[int] = set()
    end = 0
    for position, step in enumerate(steps):
        ending = []
        for region in step.operands:
            buffer = region.buffer
            if buffer.offset is None and buffer.is_temporary:
                if free[slot := slot_bytes(buffer)]:
                    buffer.offset = free[slot].pop()
                else:
                    buffer.offset = aligned(end, slot)
                    end = buffer.offset + slot
                    if buffer.size == 1:
                        scalars.add(buffer.offset)
            if buffer.last_step == position and buffer not in ending:
                ending.append(buffer)
        for buffer in ending:
            if buffer.offset is not None:
                free[slot_bytes(buffer)].append(buffer.offset)
    return end, scalars
