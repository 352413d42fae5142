"""Numba functions of raw addresses, and how to turn one into code that needs no Numba to run."""

from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastad.kernels.cpu.emitter import ENTRY

_WORD = ir.IntType(64)

jitted = numba.njit(
    forceinline=True,
    error_model="numpy",
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    _nrt=False,
)

move = types.ExternalFunction("memmove", types.int64(types.int64, types.int64, types.int64))
compare = types.ExternalFunction("memcmp", types.int32(types.int64, types.int64, types.int64))


@intrinsic
def read(typing: Any, address: Any, kind: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element = context.get_value_type(signature.return_type)
        return builder.load(builder.inttoptr(arguments[0], element.as_pointer()), align=1)

    return kind.instance_type(types.int64, kind), generate


@intrinsic
def write(typing: Any, address: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.inttoptr(arguments[0], arguments[1].type.as_pointer())
        builder.store(arguments[1], pointer, align=1)

    return types.void(types.int64, value), generate


@intrinsic
def word(typing: Any, address: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = builder.inttoptr(arguments[0], _WORD.as_pointer())
        return builder.load(builder.gep(words, [arguments[1]]))

    return types.int64(types.int64, types.int64), generate


@intrinsic
def call(typing: Any, kernel: Any, first: Any, second: Any, third: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        function = ir.FunctionType(ir.VoidType(), [_WORD] * 3).as_pointer()
        builder.call(builder.inttoptr(arguments[0], function), arguments[1:])

    return types.void(*[types.int64] * 4), generate


@intrinsic
def exchange(typing: Any, address: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = builder.inttoptr(arguments[0], _WORD.as_pointer())
        return builder.atomic_rmw("xchg", word, arguments[1], "acq_rel")

    return types.int64(types.int64, types.int64), generate


@intrinsic
def release(typing: Any, lock: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word = builder.inttoptr(arguments[0], _WORD.as_pointer())
        builder.store_atomic(_WORD(0), word, "release", 8)

    return types.void(types.int64), generate


def as_source(function: Any) -> str:
    """The LLVM IR of a `jitted` function of three integers, with a kernel's entry point."""
    signature = (types.int64,) * 3
    function.compile(signature)
    name = function.overloads[signature].fndesc.llvm_func_name
    source = function.inspect_llvm(signature).replace("alwaysinline", "alwaysinline nounwind")
    # Numba passes places for the result and for an exception, which these functions never raise.
    return f"""{source}
define i64 @{ENTRY}(i64 %a, i64 %b, i64 %c) nounwind {{
  %result = alloca i64
  %exception = alloca ptr
  call i32 @"{name}"(ptr %result, ptr %exception, i64 %a, i64 %b, i64 %c)
  %status = load i64, ptr %result
  ret i64 %status
}}
"""
