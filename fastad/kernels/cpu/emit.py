"""From a task to the LLVM IR of its kernel."""

from collections.abc import Callable
from itertools import count

from fastad.common.dtypes import INT64
from fastad.graph.tasks import Lookup, Loop, Nonzero, Product, Repeat, Routine, Task
from fastad.kernels.cpu import complex_lapack, convolution, fourier, lapack, scans, sparse
from fastad.kernels.cpu.emitter import Emitter
from fastad.kernels.cpu.extent import Extent
from fastad.kernels.cpu.general import Form
from fastad.kernels.cpu.lookup import emit_lookup, emit_nonzero
from fastad.kernels.cpu.loop import emit_loop
from fastad.kernels.cpu.product import emit_product
from fastad.kernels.cpu.repeat import emit_repeat
from fastad.kernels.cpu.target import Target

_ROUTINES: dict[str, Callable[..., None]] = {
    **convolution.ROUTINES,
    **scans.ROUTINES,
    **lapack.ROUTINES,
    **sparse.ROUTINES,
    **complex_lapack.ROUTINES,
    **fourier.ROUTINES,
}
_EMITTERS: dict[type, Callable[..., None]] = {
    Loop: emit_loop,
    Product: emit_product,
    Lookup: emit_lookup,
    Nonzero: emit_nonzero,
    Repeat: emit_repeat,
    Routine: lambda emitter, task, *plan: _ROUTINES[task.name](emitter, task, *plan),
}


def emit(task: Task | Form, target: Target) -> str:
    emitter, plan = Emitter(target), None
    if isinstance(task, Form):
        numbers = map(emitter.operand(task.operands, INT64).step, count())
        task, plan = task.filled(lambda: Extent(emitter.builder, next(numbers).load(1).lane(0)))
    _EMITTERS[type(task)](emitter, task, *[plan] * bool(plan))
    return emitter.finish()
