"""Control flow that depends on the values in a vector."""

from collections.abc import Callable, Sequence

from fastad.kernels.cpu.emitter import POINTER, Pointer, Variable, allocate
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


def patched(usual: Vector, is_rare: Vector, rare: Callable[[], Vector]) -> Vector:
    """`usual`, or `rare()` in the lanes where `is_rare`. It is computed only if there are any."""
    result = Variable(usual)
    with usual.builder.if_then(is_rare.any(), likely=False):
        result.set(is_rare.where(rare(), usual))
    return result.get()


def spill(vector: Vector) -> Pointer:
    """A copy on the stack, whose lanes can be indexed at run time."""
    room = allocate(vector.builder, vector.value.type)
    room.type = POINTER
    pointer = Pointer(vector.builder, room, vector.dtype)
    pointer.store(vector)
    return pointer
