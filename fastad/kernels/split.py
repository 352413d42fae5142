"""Keep on the CPU the writes that need nothing from the GPU, so that no replay waits for them.

A generator's counter and an optimiser's count of steps are such writes.
"""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np

from fastad.graph.passes.pipeline import build_program
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import CALLBACK
from fastad.graph.tape import FlatTape
from fastad.kernels.cuda.executable import GpuExecutable
from fastad.kernels.runtime.executable import CpuExecutable


class SplitExecutable(GpuExecutable):
    """Runs a tape on the GPU, except for the writes that the CPU can compute by itself."""

    def __init__(self, tape: FlatTape, on_device: Sequence[bool]) -> None:
        host, self._host_inputs, self._host_writes = _host_part(tape, on_device)
        rest = copy(tape)
        rest.writes = {at: row for at, row in tape.writes.items() if at not in self._host_writes}
        super().__init__(rest, on_device)
        self._host = CpuExecutable(build_program(host)) if self._host_writes else None

    def run(self, arrays: tuple[Any, ...]) -> int:
        if self._host is None:
            return super().run(arrays)
        values = [np.empty(port.shape, port.dtype) for port in self._host.program.outputs]
        inputs = [arrays[position] for position in self._host_inputs]
        if not (status := self._host.run((*inputs, *values)) or super().run(arrays)):
            for position, value in zip(self._host_writes, values, strict=True):
                arrays[position][...] = value
        return status

    def scratch_arrays(self, inputs: list[Any]) -> tuple[Any, ...]:
        safe = [a.copy() if at in self._host_writes else a for at, a in enumerate(inputs)]
        return super().scratch_arrays(safe)


def _host_part(tape: FlatTape, on_device: Sequence[bool]) -> tuple[FlatTape, list[int], list[int]]:
    """A tape that returns the new values, the inputs that it reads, and those that they go to."""
    host, renamed, inputs = FlatTape(), {}, []
    for number, (primitive, operands, param, shape, dtype, line) in enumerate(tape.rows()):
        if primitive is p.argument and not on_device[param]:
            renamed[number] = host.add_input(shape, dtype)
            inputs.append(param)
        elif primitive is p.constant:
            renamed[number] = host.add_constant(tape.constants[param])
        elif primitive not in (p.argument, p.guard, CALLBACK) and renamed.keys() >= {*operands}:
            sources = map(renamed.__getitem__, operands)
            renamed[number] = host.append(primitive, sources, param, shape, dtype, line)
    writes = [at for at, row in tape.writes.items() if row in renamed and not on_device[at]]
    host.outputs = [renamed[tape.writes[position]] for position in writes]
    # Storing each in itself changes nothing, but has the interpreter check that it may be written.
    host.writes = {i: host.inputs[i] for i, position in enumerate(inputs) if position in writes}
    return host, inputs, writes
