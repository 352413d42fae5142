"""Give each temporary buffer a place in one arena, which later buffers reuse."""

from collections import defaultdict

from fastad.graph.statements import Buffer, Step

CACHE_LINE = 64
_PAGE = 4096


def slot_bytes(buffer: Buffer) -> int:
    """Vectors fill whole cache lines. Large ones get one more, so they fall in different sets.

    There are only four sizes of slot between powers of two, so similar buffers can share one.
    """
    if buffer.size == 1:
        return 8
    nbytes = buffer.nbytes
    unit = max(CACHE_LINE, (1 << nbytes.bit_length()) // 8)
    return nbytes + -nbytes % unit + (CACHE_LINE if nbytes >= _PAGE else 0)


def aligned(offset: int, slot: int) -> int:
    return offset + -offset % min(slot or 1, CACHE_LINE)


def plan_memory(steps: list[Step]) -> tuple[dict[Buffer, int], int]:
    """The byte offset of each temporary buffer, and the size of the arena."""
    offsets: dict[Buffer, int] = {}
    last_step = {region.buffer: step for step in steps for region in step.operands}
    slots = {buffer: slot_bytes(buffer) for buffer in last_step if buffer.is_temporary}
    free: dict[int, list[int]] = defaultdict(list)  # stacks: the slot freed last is still cached
    end = 0
    for step in steps:
        for buffer, _, _, _ in step.operands:
            if buffer not in offsets and (slot := slots.get(buffer)):
                offsets[buffer] = free[slot].pop() if free[slot] else aligned(end, slot)
                end = max(end, offsets[buffer] + slot)
        for buffer, _, _, _ in step.operands:
            if last_step[buffer] is step and buffer in slots:
                free[slots.pop(buffer)].append(offsets[buffer])
    return offsets, end
