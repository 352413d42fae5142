"""The words of `simulated.py` as a GPU runs them. Each is an instruction or two, or libdevice's."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.extending import intrinsic

from fastad.kernels.cuda.language.simulated import LIBDEVICE

_GLOBAL_MEMORY = 1
_WORD, _LONG = ir.IntType(32), ir.IntType(64)


def _emitting(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, arguments: emit(builder, *arguments)


def _call(builder: Any, name: str, *arguments: Any) -> Any:
    """A call of the function `name`, whose result has the type of its last argument."""
    kind = ir.FunctionType(arguments[-1].type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _uniform(count: int, generate: Callable[..., Any]) -> Any:
    """A function whose arguments and result all have the type of the first."""

    def typed(first: Any) -> Any:
        kind = types.unliteral(first)
        return kind(*[kind] * count), generate

    # Numba reads the number of arguments from the function's own signature.
    by_count = {
        1: lambda typing, a: typed(a),
        2: lambda typing, a, b: typed(a),
        3: lambda typing, a, b, c: typed(a),
    }
    return intrinsic(by_count[count])


def _compiling(function: Any) -> Callable[..., Any]:
    """What generates a call of `function`. Numba's own device functions would need a driver."""
    return lambda context, builder, *call: context.compile_internal(builder, function, *call)


def device_function(function: Any) -> Any:
    return _uniform(function.__code__.co_argcount, _compiling(function))


def accumulator(function: Any) -> Any:
    generate = _compiling(function)
    return intrinsic(lambda typing, sums, a, i, b, j: (sums(sums, a, i, b, j), generate))


def _libdevice(double: str, single: str, count: int) -> Any:
    def emit(builder: Any, *values: Any) -> Any:
        name = single if values[0].type == ir.FloatType() else double
        return _call(builder, f"__nv_{name}", *values)

    return _uniform(count, _emitting(emit))


@intrinsic
def pointer(typing: Any, address: Any, kind: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # By way of the global space, so that loads need not ask which space an address is in.
        generic = context.get_value_type(signature.return_type)
        in_global = builder.inttoptr(arguments[0], generic.pointee.as_pointer(_GLOBAL_MEMORY))
        return builder.addrspacecast(in_global, generic)

    return types.CPointer(kind.instance_type)(types.int64, kind), generate


@intrinsic
def small(typing: Any, index: Any) -> Any:
    def emit(builder: Any, index: Any) -> Any:
        return builder.zext(builder.trunc(index, _WORD), _LONG)

    return types.int64(types.int64), _emitting(emit)


@intrinsic
def select(typing: Any, condition: Any, first: Any, second: Any) -> Any:
    kind = types.unliteral(first)
    return kind(types.boolean, kind, kind), _emitting(ir.IRBuilder.select)


def _conversion(source: Any, target: Any, instruction: str, registers: str) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(context.get_value_type(target), [arguments[0].type])
        return builder.asm(kind, f"{instruction} $0, $1;", registers, arguments, side_effect=False)

    return intrinsic(lambda typing, value: (target(source), generate))


def _atomic(operation: str) -> Any:
    def typed(typing: Any, memory: Any, index: Any, value: Any) -> Any:
        def emit(builder: Any, start: Any, index: Any, value: Any) -> None:
            element = builder.gep(start, [index])
            if isinstance(memory.dtype, types.Float):
                bits = memory.dtype.bitwidth
                _call(builder, f"llvm.nvvm.atomic.load.add.f{bits}.p0f{bits}", element, value)
            else:
                builder.atomic_rmw(operation, element, value, "monotonic")

        return types.void(memory, types.int64, memory.dtype), _emitting(emit)

    return intrinsic(typed)


VOCABULARY: dict[str, Any] = {
    "ALIGNMENT": 16,
    "accumulator": accumulator,
    **{word.__name__: word for word in (pointer, small, select)},
    "widen_half": _conversion(types.uint16, types.float32, "cvt.f32.f16", "=f,h"),
    "narrow_half": _conversion(types.float32, types.uint16, "cvt.rn.f16.f32", "=h,f"),
    "like": _uniform(2, _emitting(lambda builder, value, number: number)),
    "product": _libdevice("dmul_rn", "fmul_rn", 2),
    "fma": _libdevice("fma", "fmaf", 3),
    "sinpi": _libdevice("sinpi", "sinpif", 1),
    "atomic_add": _atomic("add"),
    "atomic_max": _atomic("max"),
    **{name: _libdevice(name, f"{name}f", len(each.rules)) for each, name in LIBDEVICE.items()},
}
