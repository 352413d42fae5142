"""Compute the new value of a written input where it belongs, instead of copying it there.

That is safe once no guard can fail any more, and nothing else needs the old value.
"""

from collections.abc import Collection

from fastad.graph.program import ARITHMETIC, CAN_FAIL, Opcode
from fastad.graph.statements import Buffer, Region, Step
from fastad.graph.tasks import Loop


def write_in_place(steps: list[Step], written: Collection[int], is_safe: bool = True) -> list[Step]:
    """The steps, without the copies into the ports `written` that can be done without.

    Unless it `is_safe`, a run that fails may have written to them.
    """
    if not written:
        return steps
    commits: list[int] = []
    first_use: dict[Buffer, int] = {}
    last_read: dict[Buffer, int] = {}
    last_guard, guards, copy = -1, CAN_FAIL if is_safe else (), Opcode.COPY
    for position, step in enumerate(steps):
        last_guard = position if step.opcode in guards else last_guard
        is_commit = step.opcode == copy and _fills(step.operands[0], written)
        commits += [position] if is_commit else []
        for region in step.operands[is_commit:]:
            first_use.setdefault(region.buffer, position)
            last_read[region.buffer] = position
    dropped = set()
    for commit in commits:
        target, source = steps[commit].operands
        if not source.is_whole_temporary:
            continue
        start, end = first_use[source.buffer], last_read.get(target.buffer, -1)
        if start <= last_guard or start < end:
            continue
        if start > end or _reads_each_point_first(steps[start], target.buffer, source.buffer):
            source.buffer.port = target.buffer.port
            dropped.add(commit)
            if start == end and _only_copies(steps[start]):  # as before a write to a few elements
                dropped.add(start)
    return [step for position, step in enumerate(steps) if position not in dropped]


def _fills(target: Region, ports: Collection[int]) -> bool:
    """A loop's step may also have written a few elements of a carry already."""
    return target.buffer.port in ports and target.size == target.buffer.size


def _reads_each_point_first(step: Step, old: Buffer, new: Buffer) -> bool:
    """Whether a step reads each element of `old` just before it writes that one of `new`."""
    if not isinstance(loop := step.task, Loop):
        return step.opcode in (*ARITHMETIC, Opcode.COPY) and old.size == 1
    reads, writes = (
        [i for i, region in enumerate(step.operands) if region.buffer is buffer]
        for buffer in (old, new)
    )
    if len(reads) != 1 or len(writes) != 1:
        return False
    (result,) = (each for each in loop.results if each.operand in writes)
    loads = [i for i, term in enumerate(loop.terms) if term.name == "load"]
    (load,) = (i for i in loads if loop.terms[i].arguments[0] in reads)
    is_same_point = step.operands[reads[0]][1:] == step.operands[writes[0]][1:]
    return is_same_point and not result.combine and load <= result.term


def _only_copies(step: Step) -> bool:
    return isinstance(step.task, Loop) and len(step.task.terms) == len(step.task.results) == 1
