"""The Numba function of a tape. It is written as IR, so that it compiles at once and is lean.

Numba compiles it for each combination of argument types, so dtypes cost nothing to check.
"""

from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastad.errors import GuardError, ReplayError
from fastad.graph.passes.memory import CACHE_LINE
from fastad.graph.program import CAN_FAIL, Port, Program
from fastad.graph.statements import contiguous_strides
from fastad.graph.tasks import Shape
from fastad.jit.replay.ports import Slot
from fastad.kernels.executable import Status
from fastad.kernels.runtime.external import EntryPoint, View

_WORD = ir.IntType(64)
_ENTRY = ir.FunctionType(_WORD, [_WORD] * 3)


@dataclass(frozen=True)
class Argument(Slot):
    strides: Shape | None  # if the tape is right only for these


def make_dispatcher(
    name: str, entry_point: EntryPoint, program: Program, arguments: Any, results: Any
) -> tuple[Any, Any]:
    """The function, and the type under which Numba can call it."""
    if numba.config.DISABLE_JIT:
        raise ReplayError("native: NUMBA_DISABLE_JIT is set; call the compiled function itself")
    result_type = _type_of(results, program.inputs + program.outputs)

    @intrinsic
    def run(typing: Any, given: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            call = _Call(name, program, context, builder)
            call.take("the arguments", arguments, signature.args[0], values[0])
            call.run(entry_point)
            return call.result(results, result_type)

        return result_type(given), generate

    @numba.njit(nogil=True)
    def native(*given: Any) -> Any:
        return run(given)

    return native, types.Dispatcher(native)


def _port_type(port: Port) -> Any:
    element = numba.from_dtype(port.dtype)
    return types.Array(element, len(port.shape), "C") if port.shape else element


def _type_of(tree: Any, ports: list[Port]) -> Any:
    if isinstance(tree, tuple | list):
        named = type(tree) if hasattr(tree, "_fields") else None
        return types.BaseTuple.from_types([_type_of(part, ports) for part in tree], named)
    return _port_type(ports[tree.port]) if isinstance(tree, Slot) else numba.typeof(tree)


class _Call:
    def __init__(self, name: str, program: Program, context: Any, builder: Any) -> None:
        self.name, self.program, self.context, self.builder = name, program, context, builder
        self.views: list[Any] = []
        self.outputs: dict[int, Any] = {}  # by port: an array, or the place of a scalar
        self.allocations: list[Any] = []

    def fail_if(self, condition: Any, cause: str, error: type[Exception] = GuardError) -> None:
        condition = cgutils.true_bit if condition is True else condition
        with self.builder.if_then(condition, likely=False):
            for allocation in self.allocations:
                self.context.nrt.decref(self.builder, types.MemInfoPointer(types.byte), allocation)
            message = f"the native {self.name} does not fit this call: {cause}"
            self.context.call_conv.return_user_exc(self.builder, error, (message,))

    def fail_unless_equal(self, found: Any, expected: Any, cause: str) -> None:
        self.fail_if(self.builder.icmp_signed("!=", found, found.type(int(expected))), cause)

    def on_stack(self, words: list[Any]) -> Any:
        values = [_WORD(word) if isinstance(word, int) else word for word in words]
        table = cgutils.alloca_once(self.builder, _WORD, size=max(len(values), 1))
        for position, value in enumerate(values):
            self.builder.store(value, self.builder.gep(table, [_WORD(position)]))
        return self.builder.ptrtoint(table, _WORD)

    def add_view(self, number: int, data: Any, item: int, *axes: Any) -> None:
        view = [number, self.builder.ptrtoint(data, _WORD), item, *axes]
        self.views += view + [0] * (View.COUNT - len(view))

    # Arguments

    def take(self, label: str, expected: Any, kind: Any, value: Any) -> None:
        kind = types.unliteral(kind)
        if isinstance(expected, Argument):
            self.take_array(label, expected, kind, value)
        elif isinstance(expected, tuple | list):
            if not isinstance(kind, types.BaseTuple) or len(kind) != len(expected):
                return self.fail_if(True, f"{label} must be a tuple of {len(expected)}")
            for i, part in enumerate(expected):
                inner = f"argument {i}" if label == "the arguments" else f"{label}[{i}]"
                self.take(inner, part, kind[i], self.builder.extract_value(value, i))
        elif type(kind) is not type(numba.typeof(expected)):
            self.fail_if(True, f"{label} must be {expected}, but is a {kind}")
        elif expected is not None:
            number = self.context.cast(self.builder, value, kind, types.int64)
            self.fail_unless_equal(number, expected, f"{label} must be {expected}")

    def take_array(self, label: str, expected: Argument, kind: Any, value: Any) -> None:
        builder, number = self.builder, expected.port
        port = self.program.inputs[number]
        element, ndim = numba.from_dtype(port.dtype), len(port.shape)
        wanted = f"{port.dtype}{list(port.shape)}"
        if kind == element and not port.shape:
            place = cgutils.alloca_once(builder, self.context.get_data_type(kind))
            self.context.pack_value(builder, kind, value, place)
            return self.add_view(number, place, port.nbytes)
        if not (isinstance(kind, types.Array) and kind.dtype == element and kind.ndim == ndim):
            return self.fail_if(True, f"{label} must be {wanted}, but is {kind}")
        if port.is_written and not kind.mutable:
            return self.fail_if(True, f"it writes to {label}, which is read-only")
        array = self.context.make_array(kind)(self.context, builder, value)
        shape, strides = (cgutils.unpack_tuple(builder, x) for x in (array.shape, array.strides))
        for found, size in zip(shape, port.shape, strict=True):
            self.fail_unless_equal(found, size, f"{label} must be {wanted}, but has another shape")
        for found, stride, size in zip(strides, expected.strides or (), port.shape, strict=False):
            if size > 1:
                cause = f"the function depends on the strides of {label}, {expected.strides}"
                self.fail_unless_equal(found, stride, cause)
        if kind.layout == "C" or not port.nbytes:
            return self.add_view(number, array.data, port.nbytes)
        axes = kind.ndim, self.on_stack(shape), self.on_stack(strides)
        self.add_view(number, array.data, port.dtype.itemsize, *axes)

    # The call

    def add_output(self, number: int, port: Port) -> None:
        context, builder, kind = self.context, self.builder, _port_type(port)
        if not port.shape:
            self.outputs[number] = cgutils.alloca_once(builder, context.get_data_type(kind))
            return self.add_view(number, self.outputs[number], port.nbytes)
        size, itemsize = _WORD(port.nbytes), port.dtype.itemsize
        memory = context.nrt.meminfo_alloc_aligned_unchecked(builder, size, CACHE_LINE)
        self.fail_if(cgutils.is_null(builder, memory), "no memory for a result", MemoryError)
        self.allocations.append(memory)
        array = self.outputs[number] = context.make_array(kind)(context, builder)
        context.populate_array(
            array,
            data=builder.bitcast(context.nrt.meminfo_data(builder, memory), array.data.type),
            shape=list(map(_WORD, port.shape)),
            strides=[_WORD(itemsize * stride) for stride in contiguous_strides(port.shape)],
            itemsize=_WORD(itemsize),
            meminfo=memory,
        )
        self.add_view(number, array.data, port.nbytes)

    def run(self, entry_point: EntryPoint) -> None:
        builder, program = self.builder, self.program
        for number, port in enumerate(program.outputs, len(program.inputs)):
            self.add_output(number, port)
        self.views += entry_point.strided_views
        # This also keeps Numba from caching a caller, in which the addresses would be wrong later.
        entry = self.context.add_dynamic_addr(builder, entry_point.entry, "fastad")
        count = _WORD(len(self.views) // View.COUNT)
        status = builder.call(
            builder.bitcast(entry, _ENTRY.as_pointer()),
            [_WORD(entry_point.address), self.on_stack(self.views), count],
        )
        with builder.if_then(cgutils.is_not_null(builder, status), likely=False):
            self.explain_failure(status)

    def explain_failure(self, status: Any) -> None:
        builder = self.builder
        is_full = builder.icmp_signed("==", status, _WORD(Status.NO_MEMORY.value))
        self.fail_if(is_full, "no memory to copy a strided array", MemoryError)
        is_shared = builder.icmp_signed("<", status, _WORD(0))
        self.fail_if(is_shared, "an array that it writes to overlaps itself or another")
        can_fail = np.flatnonzero(np.isin(self.program.instructions[:, 0], CAN_FAIL)).tolist()
        guards = {at + 1: self.program.failure(at) for at in can_fail}
        numbers = {cause: number for number, cause in enumerate(dict.fromkeys(guards.values()))}
        table = np.zeros(max(guards, default=0) + 1, np.int32)
        table[list(guards)] = [numbers[cause] for cause in guards.values()]
        found = self.look_up(table, status)
        for cause, number in numbers.items():
            is_this = builder.icmp_signed("==", found, found.type(number))
            self.fail_if(is_this, cause)

    def look_up(self, table: np.ndarray, position: Any) -> Any:
        contents = self.context.insert_const_bytes(self.builder.module, table.tobytes())
        words = self.builder.bitcast(contents, ir.IntType(32).as_pointer())
        return self.builder.load(self.builder.gep(words, [position]), align=1)

    def result(self, tree: Any, kind: Any) -> Any:
        if isinstance(tree, tuple | list):
            return self.context.make_tuple(self.builder, kind, list(map(self.result, tree, kind)))
        if not isinstance(tree, Slot):
            return self.context.get_constant_generic(self.builder, kind, tree)
        if isinstance(kind, types.Array):
            return self.outputs[tree.port]._getvalue()
        return self.context.unpack_value(self.builder, kind, self.outputs[tree.port])
