"""From a task to the LLVM IR of its kernel."""

from collections.abc import Callable
from typing import Any

from fastad.graph.tasks import Lookup, Loop, Nonzero, Product, Routine, Task
from fastad.kernels.cpu import convolution, lapack, scans
from fastad.kernels.cpu.emitter import Emitter
from fastad.kernels.cpu.lookup import emit_lookup, emit_nonzero
from fastad.kernels.cpu.loop import emit_loop
from fastad.kernels.cpu.product import emit_product
from fastad.kernels.cpu.target import Target

_ROUTINES = {**convolution.ROUTINES, **scans.ROUTINES, **lapack.ROUTINES}
_EMITTERS: dict[type, Callable[[Emitter, Any], None]] = {
    Loop: emit_loop,
    Product: emit_product,
    Lookup: emit_lookup,
    Nonzero: emit_nonzero,
    Routine: lambda emitter, task: _ROUTINES[task.name](emitter, task),
}


def emit(task: Task, target: Target) -> str:
    emitter = Emitter(target)
    _EMITTERS[type(task)](emitter, task)
    return emitter.finish()
