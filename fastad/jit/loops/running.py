"""Run a body natively, so that Python goes on with real values, and put the loop on the tape."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fastad.common.dtypes import INT64
from fastad.common.lazy import imported
from fastad.core.entries import with_hook
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor, constant, wrap
from fastad.graph.loops import Body
from fastad.graph.passes.pipeline import build_program
from fastad.graph.program import Program
from fastad.graph.tape import NOWHERE, FlatTape
from fastad.jit.recording.recorder import Recorder

Count = int | Tensor  # the most steps to take


@lru_cache(maxsize=64)
def _history(digest: str) -> tuple[Any, dict[Any, Any]]:
    """The sizes that a body has had, and its kernels, which a recording will mostly need again."""
    return imported("fastad.kernels.cpu.sizes:Sizes")(), {}


@lru_cache(maxsize=16)
def _program(body: Body, count: int | None) -> Program:
    tape, types = FlatTape(), body.tape.types(body.tape.inputs)
    operands = [tape.add_input((), INT64)]
    for at, (shape, dtype) in enumerate(types):
        is_sliced = body.carries <= at < body.carries + body.slices
        operands.append(tape.add_input((body.length, *shape) if is_sliced else shape, dtype))
    if count is not None:
        operands[0] = tape.add_constant(np.array(count, INT64))
    tape.outputs = body.append_to(tape, operands, NOWHERE)
    return build_program(tape)


def run_natively(body: Body, count: Count, inputs: Sequence[np.ndarray]) -> list[np.ndarray] | None:
    """The results and then the number of steps, or None if a check has failed."""
    limit = count._storage.array if isinstance(count, Tensor) else np.array(count, INT64)
    if limit <= 0 or (body.stops and not inputs[0]):
        return untaken(body, inputs)
    return with_hook(
        False, _run, body, None if isinstance(count, Tensor) else count, limit, *inputs
    )


def _run(body: Body, count: int | None, *inputs: np.ndarray) -> list[np.ndarray] | None:
    program = _program(body, count)
    results = [np.zeros(port.shape, port.dtype) for port in program.outputs]
    siblings = imported("fastad.kernels.runtime.siblings:Siblings")()
    siblings.sizes, siblings.kernels = _history(body.digest)
    executable = imported("fastad.kernels.runtime.executable:CpuExecutable")(program, siblings)
    return None if executable.run((*inputs, *results)) else results


def untaken(body: Body, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """What no steps give."""
    carries = [array.copy() for array in inputs[: body.carries]]
    return [*carries, *(np.zeros(*kind) for kind in body.stacks), np.zeros((), INT64)]


def recorded(
    recorder: Recorder | None,
    body: Body,
    count: Count,
    inputs: Sequence[Tensor],
    results: list[np.ndarray],
) -> list[Tensor]:
    """Tensors for a loop's results, which have no history yet."""
    storages = list(map(Storage, results))
    if recorder:
        limit = count if isinstance(count, Tensor) else constant(np.array(count, INT64))
        operands = [recorder.row(each._storage) for each in (limit, *inputs)]
        rows = body.append_to(recorder.rows.tape, operands, recorder.here())
        recorder.rows.values.update(zip((each.serial for each in storages), rows, strict=True))
    return list(map(wrap, storages))
