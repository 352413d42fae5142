"""Control flow that depends on the values in a vector."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from llvmlite import ir

from fastad.kernels.cpu.emitter import I64, POINTER, Pointer, Variable
from fastad.kernels.cpu.vector import Vector


def repeat(
    step: Callable[..., Sequence[Vector]],
    state: Sequence[Vector],
    unfinished: Callable[..., Vector],
) -> Sequence[Vector]:
    """Apply `step` to `state` once, and again while any lane is `unfinished`.

    Further steps must not change the answer of a lane that has finished.
    """
    builder = state[0].builder
    variables = [Variable(vector) for vector in state]
    body, after = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    state = step(*(variable.get() for variable in variables))
    for variable, vector in zip(variables, state, strict=True):
        variable.set(vector)
    builder.cbranch(unfinished(*state).any(), body, after)
    builder.position_at_end(after)
    return state


@contextmanager
def rarely(condition: Vector) -> Iterator[None]:
    """Emit the body out of the hot path, to run if any lane of `condition` is true."""
    with condition.builder.if_then(condition.any(), likely=False):
        yield


@contextmanager
def each_lane(vector: Vector) -> Iterator[ir.Value]:
    """Emit the body once, to run for the index of each lane."""
    builder, before = vector.builder, vector.builder.block
    body, after = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    lane = builder.phi(I64)
    lane.add_incoming(I64(0), before)
    yield lane
    following = builder.add(lane, I64(1))
    lane.add_incoming(following, builder.block)
    builder.cbranch(builder.icmp_signed("<", following, I64(vector.lanes)), body, after)
    builder.position_at_end(after)


def spill(vector: Vector) -> Pointer:
    """A copy on the stack, whose lanes can be indexed at run time."""
    with vector.builder.goto_entry_block():
        room = vector.builder.alloca(vector.value.type)
    room.type = POINTER
    pointer = Pointer(vector.builder, room, vector.dtype)
    pointer.store(vector)
    return pointer
