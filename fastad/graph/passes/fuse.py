"""Gather assignments over the same points into loops, and put everything in order.

Each statement gets a stage. A loop's stage is above that of anything it must wait for, and only
loops of one stage are merged, so merging can never make a cycle.
"""

from __future__ import annotations

import heapq
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from fastad.graph.program import SCALAR_OPCODES, Opcode
from fastad.graph.statements import Assignment, Buffer, Expression, Region, Statement, Step, Unfused
from fastad.graph.tasks import Loop, Result, Shape, Term

# Beyond these a loop runs out of registers and cache ways, and takes long to compile.
_LOOP_COST, _LOOP_STATEMENTS = 400, 24


@dataclass(eq=False, slots=True)
class _Group:
    """Statements that run as one, by their positions. The highest position is last."""

    stage: int
    members: list[int]
    cost: int
    waits_for: int = 0
    followers: list[_Group] = field(default_factory=list)


def fuse(statements: list[Statement]) -> list[Step]:
    """The steps that do the statements, in the order in which they are to run."""
    group_of = _group(statements)
    passed_on = _passed_on(group_of)
    steps = []
    for group in _schedule(group_of):
        first = statements[group.members[0]]
        if isinstance(first, Unfused):
            steps += first.steps
        elif isinstance(first, Assignment):
            members: list[Any] = [statements[i] for i in sorted(group.members)]
            steps.append(_scalar_step(first) or _LoopBody(passed_on).step(members))
    return steps


def _scalar_step(assignment: Assignment) -> Step | None:
    """The step for an assignment to one point, if the interpreter can do it without a kernel."""
    target, value = assignment.target, assignment.value
    if target.shape:
        return None
    if isinstance(value, Region):
        return Step(Opcode.COPY, [target, value], None, [assignment.line])
    sources = [each for each in value.arguments if isinstance(each, Region)]
    if sources == value.arguments and (opcode := SCALAR_OPCODES.get((value.name, value.dtype))):
        return Step(opcode, [target, *sources], None, [assignment.line])
    return None


def _passed_on(group_of: dict[Statement, _Group]) -> set[Buffer]:
    """The buffers that more than one group uses."""
    first_user: dict[Buffer, _Group] = {}
    buffers = set()
    for statement, group in group_of.items():
        for region in statement.target, *statement.reads:
            if region and first_user.setdefault(region.buffer, group) is not group:
                buffers.add(region.buffer)
    return buffers


def _group(statements: list[Statement]) -> dict[Statement, _Group]:
    """The group of each statement, in their order."""
    group_of: dict[Statement, _Group] = {}
    last_reader: dict[Region, Statement] = {}
    for position, statement in enumerate(statements):
        stage = 0
        for other in statement.after:
            stage = max(stage, group_of[other].stage)
        if not isinstance(statement, Assignment) or not statement.target.shape:
            group_of[statement] = _Group(stage, [position], 0)
            continue
        cost = statement.value.cost if isinstance(statement.value, Expression) else 0
        feeders = {group_of[other]: group_of[other].stage for other in statement.feeds}
        stage = max([stage + 1, *feeders.values()])
        partners = [feeder for feeder in feeders if feeder.stage == stage]
        if not _fits(cost, partners):
            stage, partners = stage + 1, []
        # A loop that reads the same memory is worth joining too, even if it runs later.
        for region in statement.reads:
            if not any(region.strides):
                continue
            if sibling := group_of.get(last_reader.get(region, statement)):
                in_time = sibling.stage == stage or (sibling.stage > stage and not partners)
                if in_time and sibling not in partners and _fits(cost, [sibling, *partners]):
                    stage = sibling.stage
                    partners.append(sibling)
            last_reader[region] = statement
        group = group_of[statement] = partners.pop() if partners else _Group(stage, [], 0)
        for partner in partners:
            group.members += partner.members
            group.cost += partner.cost
            group_of.update((statements[member], group) for member in partner.members)
        group.members.append(position)
        group.cost += cost
    return group_of


def _fits(cost: int, partners: list[_Group]) -> bool:
    """Whether a statement of this cost can make one loop with the groups."""
    statements = 1
    for partner in partners:
        statements += len(partner.members)
        cost += partner.cost
    return not partners or (statements <= _LOOP_STATEMENTS and cost <= _LOOP_COST)


def _schedule(group_of: dict[Statement, _Group]) -> list[_Group]:
    """The groups, as near to the recorded order as they can be, which keeps few values alive."""
    for statement, group in group_of.items():
        for other in statement.after + statement.feeds:
            if (earlier := group_of[other]) is not group:
                earlier.followers.append(group)
                group.waits_for += 1
    groups = list(group_of.values())
    ready = sorted({group.members[-1] for group in groups if not group.waits_for})
    order = []
    while ready:
        order.append(group := groups[heapq.heappop(ready)])
        for follower in group.followers:
            follower.waits_for -= 1
            if not follower.waits_for:
                heapq.heappush(ready, follower.members[-1])
    return order


class _LoopBody:
    """Turns assignments into the terms of one loop. What only this loop reads is never stored."""

    def __init__(self, passed_on: set[Buffer]) -> None:
        self.passed_on = passed_on
        self.operands: dict[Region, int] = {}
        self.terms: dict[tuple[Any, ...], int] = {}
        self.held: dict[Region, int] = {}  # the term of what has been loaded or assigned

    def step(self, assignments: list[Assignment]) -> Step:
        results = []
        for assignment in assignments:
            target = assignment.target
            self.held[target] = term = self.term(assignment.value)
            if target.buffer in self.passed_on or not target.buffer.is_temporary:
                results.append((term, self.operand(target), assignment.combine))
        strides = tuple([region.strides for region in self.operands])
        loop = _loop(target.shape, strides, tuple(self.terms), tuple(results))
        return Step(Opcode.CALL, list(self.operands), loop, [each.line for each in assignments])

    def operand(self, region: Region) -> int:
        return self.operands.setdefault(region, len(self.operands))

    def term(self, value: Expression | Region) -> int:
        if isinstance(value, Expression):
            arguments = tuple([self.term(each) for each in value.arguments])
            return self.numbered((value.name, value.dtype, arguments))
        if (term := self.held.get(value)) is None:
            term = self.held[value] = self.loaded(value)
        return term

    def loaded(self, region: Region) -> int:
        if region.shape and _is_zero(region.buffer.constant):
            return self.numbered(("constant", region.buffer.dtype, (0,)))
        # Other constants are operands, so that loops which differ only in them share a kernel.
        return self.numbered(("load", region.buffer.dtype, (self.operand(region),)))

    def numbered(self, term: tuple[Any, ...]) -> int:
        return self.terms.setdefault(term, len(self.terms))


@lru_cache(maxsize=256)
def _loop(shape: Shape, strides: tuple[Shape, ...], terms: Any, results: Any) -> Loop:
    """The loop for these plain tuples. An unrolled loop asks for the same few again and again."""
    terms, results = tuple(map(Term._make, terms)), tuple(map(Result._make, results))
    return Loop(shape, strides, terms, results).merged()


def _is_zero(constant: np.ndarray | None) -> bool:
    return constant is not None and constant.size == 1 and not any(constant.tobytes())
