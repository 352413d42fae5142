"""Let a product do the elementwise loop that follows it, while its sums are in registers."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from fastad.graph.program import Opcode
from fastad.graph.statements import Buffer, Region, Step, contiguous_strides
from fastad.graph.tasks import Loop, Product, Result, Shape, Term

SUM = "sum of products"  # the name of an epilogue's first term

# A longer loop would take the registers that the product needs.
_MOST_TERMS, _MOST_OPERANDS = 48, 8


@dataclass(frozen=True)
class Fused:
    """Operands (left, right, *those of `loop`): a product whose sums go through a loop.

    The loop has no reductions. It visits the product's points in order, and none of its axes
    straddles two of the batch, the rows and the columns. It also does any accumulating.
    """

    product: Product
    loop: Loop


def plain_epilogue(product: Product) -> Loop:
    """The loop that only stores the product in its operand 0, or adds it there."""
    shape = (prod(product.batch), product.m, product.n)
    terms = [Term(SUM, product.dtype, ())]
    if product.accumulates:
        terms += [Term("load", product.dtype, (0,)), Term("add", product.dtype, (1, 0))]
    result = Result(len(terms) - 1, 0, None)
    return Loop(shape, (contiguous_strides(shape),), tuple(terms), (result,))


def fuse_epilogues(steps: list[Step]) -> list[Step]:
    """The steps, with products and their loops fused: where the loop was, or else the product."""
    final_use = {region.buffer: at for at, step in enumerate(steps) for region in step.operands}
    placed: dict[int, Step] = {}
    history = _History()
    for at, step in enumerate(steps):
        place = at
        for source in history.sources(step):
            earlier = placed[source]
            if not isinstance(earlier.task, Product):
                continue
            out, left, right = (region.buffer for region in earlier.operands)
            can_wait = history.allows(source, reads={left, right}, writes={out})
            can_hurry = history.allows(source, _buffers(step), _written(step))
            is_dead = can_wait and out.is_temporary and final_use[out] == at
            if (can_wait or can_hurry) and (fused := _fused(earlier, step, is_dead)):
                del placed[source]
                place, step = at if can_wait else source, fused
                break
        placed[place] = step
        history.add(place, step)
    return [placed[place] for place in sorted(placed)]


def _buffers(step: Step) -> set[Buffer]:
    return {region.buffer for region in step.operands}


def _written(step: Step) -> set[Buffer]:
    task: Any = step.task
    if isinstance(task, Fused):
        return {step.operands[2 + result.operand].buffer for result in task.loop.results}
    if isinstance(task, Loop):
        return {step.operands[result.operand].buffer for result in task.results}
    return set() if step.opcode == Opcode.GUARD else {step.operands[0].buffer}


class _History:
    """The places of the last steps so far that wrote each buffer, and that used it in any way."""

    def __init__(self) -> None:
        self.written: dict[Buffer, int] = defaultdict(lambda: -1)
        self.used: dict[Buffer, int] = defaultdict(lambda: -1)

    def add(self, place: int, step: Step) -> None:
        self.written.update(dict.fromkeys(_written(step), place))
        self.used.update({each: max(place, self.used[each]) for each in _buffers(step)})

    def sources(self, step: Step) -> list[int]:
        """The places of the steps whose results an elementwise loop uses, the latest first."""
        loop = step.task
        if not isinstance(loop, Loop) or any(result.combine for result in loop.results):
            return []
        if len(loop.terms) > _MOST_TERMS or len(loop.strides) > _MOST_OPERANDS:
            return []
        return sorted({self.written[each] for each in _buffers(step)} - {-1}, reverse=True)

    def allows(self, place: int, reads: set[Buffer], writes: set[Buffer]) -> bool:
        """Whether work may change sides with all the steps after `place`."""
        last = [self.written[each] for each in reads] + [self.used[each] for each in writes]
        return max(last) <= place


def _fused(first: Step, second: Step, is_dead: bool) -> Step | None:
    """One step for a product and a loop, if they fit. `is_dead` means only the loop reads it."""
    product, loop, (out, left, right) = first.task, second.task, first.operands
    assert isinstance(product, Product) and isinstance(loop, Loop)
    meetings = [i for i, region in enumerate(second.operands) if region.buffer is out.buffer]
    if len(meetings) > 1 or {left.buffer, right.buffer} & _written(second):
        return None
    (own,) = meetings
    aligned = _aligned(loop, own, plain_epilogue(product).shape)
    if aligned is None or second.operands[own].offset != out.offset:
        return None
    stores = not is_dead and out.buffer not in _written(second)
    loop, operands = _after_product(product, aligned, own, stores), second.operands
    if is_dead and not product.accumulates and out.buffer not in _written(second):
        loop, operands = _without(loop, operands, own)
    task: Any = Fused(replace(product, accumulates=False), loop)
    return Step(Opcode.CALL, [left, right, *operands], task, first.lines + second.lines)


def _aligned(loop: Loop, own: int, extents: Shape) -> Loop | None:
    """The loop in the order of its operand `own`, with axes cut to fit into `extents`."""
    axes = sorted(
        zip(loop.shape, zip(*loop.strides, strict=True), strict=True),
        key=lambda axis: -axis[1][own],
    )
    sizes, own_strides = tuple(size for size, _ in axes), [strides[own] for _, strides in axes]
    if prod(sizes) != prod(extents) or tuple(own_strides) != contiguous_strides(sizes):
        return None
    cut: list[tuple[int, Shape]] = []
    for extent in reversed(extents):
        while extent > 1:
            size, strides = axes.pop()
            if max(size, extent) % min(size, extent):
                return None
            if size > extent:
                axes.append((size // extent, tuple(extent * stride for stride in strides)))
            cut.insert(0, (min(size, extent), strides))
            extent //= cut[0][0]
    by_operand = [tuple(strides[i] for _, strides in cut) for i in range(len(loop.strides))]
    return replace(loop, shape=tuple(size for size, _ in cut), strides=tuple(by_operand))


def _after_product(product: Product, loop: Loop, own: int, stores: bool) -> Loop:
    """The loop, with the product's terms in place of the load of its operand `own`."""
    plain = plain_epilogue(product).terms
    terms = [term._replace(arguments=(own,)) if term.name == "load" else term for term in plain]
    value, numbers = len(terms) - 1, []
    for term in loop.terms:
        if term.name == "load" and term.arguments == (own,):
            numbers.append(value)
            continue
        if not term.is_leaf:
            term = term._replace(arguments=tuple(numbers[each] for each in term.arguments))
        numbers.append(len(terms))
        terms.append(term)
    results = [result._replace(term=numbers[result.term]) for result in loop.results]
    results += [Result(value, own, None)] if stores else []
    return replace(loop, terms=tuple(terms), results=tuple(results))


def _without(loop: Loop, operands: list[Region], unused: int) -> tuple[Loop, list[Region]]:
    """The loop and its operands without an unused one, so that it is given no memory."""
    kept = [i for i in range(len(operands)) if i != unused]
    terms = [
        term._replace(arguments=(kept.index(*term.arguments),)) if term.name == "load" else term
        for term in loop.terms
    ]
    results = [result._replace(operand=kept.index(result.operand)) for result in loop.results]
    strides = tuple(loop.strides[i] for i in kept)
    return Loop(loop.shape, strides, tuple(terms), tuple(results)), [operands[i] for i in kept]
