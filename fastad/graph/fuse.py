"""Gather assignments over the same points into loops, and put everything in order.

Each statement gets a stage. A loop's stage is above that of anything it must wait for, and only
loops of one stage are merged, so merging can never make a cycle.
"""

from __future__ import annotations

import heapq
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from fastad.graph.statements import (
    Buffer,
    Expression,
    Region,
    Statement,
    Step,
    is_scalar_arithmetic,
)
from fastad.graph.tasks import Loop, Result, Term

# Beyond these a loop runs out of registers and cache ways, and takes long to compile.
_LOOP_COST, _LOOP_STATEMENTS = 400, 24


@dataclass(eq=False, slots=True)
class _Group:
    stage: int
    members: list[Statement]
    cost: int
    waits_for: int = 0
    followers: list[_Group] = field(default_factory=list)


def fuse(statements: list[Statement]) -> list[Step]:
    position = {statement: i for i, statement in enumerate(statements)}
    groups = _schedule(statements, _group(statements), position)
    users = Counter(buffer for group in groups for buffer in _buffers(group))
    steps = []
    for group in groups:
        first = group.members[0]
        if first.steps:
            steps += first.steps
        elif first.kind == "assign" and not first.is_loop and (scalar := _scalar_step(first)):
            steps.append(scalar)
        elif first.kind == "assign":
            steps.append(_LoopBody(users).step(sorted(group.members, key=position.__getitem__)))
        elif first.kind != "join":
            operands = [first.target, *first.reads] if first.target else first.reads
            steps.append(Step(first.kind, operands, first.task, [first.line]))
    return steps


def _scalar_step(statement: Statement) -> Step | None:
    target, value, lines = statement.target, statement.value, [statement.line]
    assert target is not None and value is not None
    if isinstance(value, Region):
        return Step("copy", [target, value], None, lines)
    sources = [each for each in value.arguments if isinstance(each, Region)]
    if sources == value.arguments and is_scalar_arithmetic(value.name, value.dtype):
        return Step(value.name, [target, *sources], None, lines)
    return None


def _buffers(group: _Group) -> set[Buffer]:
    regions = (region for member in group.members for region in (member.target, *member.reads))
    return {region.buffer for region in regions if region}


def _group(statements: list[Statement]) -> dict[Statement, _Group]:
    group_of: dict[Statement, _Group] = {}
    last_reader: dict[Region, Statement] = {}
    for statement in statements:
        waited = max([group_of[other].stage for other in statement.after], default=0)
        group = group_of[statement] = _Group(waited, [statement], 0)
        if not statement.is_loop:
            continue
        if isinstance(statement.value, Expression):
            group.cost = statement.value.cost
        producers = [group_of[other] for other in statement.feeds]
        group.stage = max([waited + 1, *(producer.stage for producer in producers)])
        partners = [other for other in dict.fromkeys(producers) if other.stage == group.stage]
        if not _fits(group, *partners):
            group.stage, partners = group.stage + 1, []
        # A loop that reads the same memory is worth joining too, even if it runs later.
        shared = [region for region in statement.reads if any(region.strides)]
        for sibling in [group_of[last_reader[each]] for each in shared if each in last_reader]:
            in_time = sibling.stage == group.stage or (sibling.stage > group.stage and not partners)
            if in_time and sibling not in partners and _fits(group, sibling, *partners):
                group.stage = sibling.stage
                partners.append(sibling)
        last_reader.update(dict.fromkeys(shared, statement))
        for partner in partners:
            group.members += partner.members
            group.cost += partner.cost
            group_of.update(dict.fromkeys(partner.members, group))
    return group_of


def _fits(*groups: _Group) -> bool:
    statements = sum(len(group.members) for group in groups)
    return len(groups) == 1 or (
        statements <= _LOOP_STATEMENTS and sum(group.cost for group in groups) <= _LOOP_COST
    )


def _schedule(
    statements: list[Statement], group_of: dict[Statement, _Group], position: dict[Statement, int]
) -> list[_Group]:
    """As close to the recorded order as dependencies allow, which keeps few values alive."""
    latest = {}
    for statement in statements:
        group = group_of[statement]
        latest[group] = position[statement]
        for other in (*statement.after, *statement.feeds):
            if group_of[other] is not group:
                group_of[other].followers.append(group)
                group.waits_for += 1
    ready = sorted(latest[group] for group in latest if not group.waits_for)
    order = []
    while ready:
        order.append(group_of[statements[heapq.heappop(ready)]])
        for follower in order[-1].followers:
            follower.waits_for -= 1
            if not follower.waits_for:
                heapq.heappush(ready, latest[follower])
    return order


class _LoopBody:
    """Turns assignments into the terms of one loop. What only this loop reads is never stored."""

    def __init__(self, users: Counter[Buffer]) -> None:
        self.users = users
        self.operands: dict[Region, int] = {}
        self.terms: dict[Term, int] = {}
        self.assigned: dict[Region, int] = {}

    def step(self, statements: list[Statement]) -> Step:
        results = []
        for statement in statements:
            target = statement.target
            assert target is not None and statement.value is not None
            self.assigned[target] = term = self.term(statement.value)
            if self.users[target.buffer] > 1 or not target.buffer.is_temporary:
                results.append(Result(term, self.operand(target), statement.combine))
        strides = tuple([region.strides for region in self.operands])
        shape = next(iter(self.assigned)).shape
        loop = Loop(shape, strides, tuple(self.terms), tuple(results)).merged()
        return Step("call", list(self.operands), loop, [each.line for each in statements])

    def operand(self, region: Region) -> int:
        return self.operands.setdefault(region, len(self.operands))

    def term(self, value: Expression | Region) -> int:
        if isinstance(value, Expression):
            term = Term(value.name, value.dtype, tuple([self.term(a) for a in value.arguments]))
        elif value in self.assigned:
            return self.assigned[value]
        elif value.shape and _is_zero(value.buffer.constant):
            term = Term("constant", value.buffer.dtype, (0,))
        else:
            # Other constants are operands, so that loops which differ only in them share a kernel.
            term = Term("load", value.buffer.dtype, (self.operand(value),))
        return self.terms.setdefault(term, len(self.terms))


def _is_zero(constant: np.ndarray | None) -> bool:
    return constant is not None and constant.size == 1 and not any(constant.tobytes())
