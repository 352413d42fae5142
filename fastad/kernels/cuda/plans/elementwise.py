"""Each elementwise primitive as a Python expression, in the words that a `Source` allows.

An argument may be written more than once, so it should be a name. A result has exactly the type
that `type_name` gives for its dtype. Cheap primitives round as NumPy's do, and are never fused:
one value may be computed in two kernels, and then compared with itself.
"""

import math
from collections.abc import Sequence

import numpy as np

from fastad.common.dtypes import BOOL, FLOAT16, FLOAT32, INT64
from fastad.graph.tasks import Term
from fastad.kernels.cuda.language.simulated import LIBDEVICE
from fastad.kernels.cuda.language.source import type_name

# The arguments are {0}, {1} and {2}, and their type is {T}.
_COMMON = {
    "eq": "({0} == {1})",
    "ne": "({0} != {1})",
    "lt": "({0} < {1})",
    "le": "({0} <= {1})",
    "gt": "({0} > {1})",
    "ge": "({0} >= {1})",
    "where": "select({0}, {1}, {2})",
    "and": "{T}({0} & {1})",
    "or": "{T}({0} | {1})",
    "xor": "{T}({0} ^ {1})",
    "relu": "select({0} <= {T}(0), {T}(0), {0})",
    "sign": "select({0} < {T}(0), {minus_one}, select({0} > {T}(0), {T}(1), {T}(0)))",
}
_WRITTEN_OUT = ("sigmoid", "softplus", "logit", "digamma", "trigamma", "zeta")
_FLOATS = {
    **_COMMON,
    **{primitive.name: name + "({all})" for primitive, name in LIBDEVICE.items()},
    **{name: name + "({all})" for name in _WRITTEN_OUT},
    "neg": "(-{0})",
    "add": "({0} + {1})",
    "sub": "({0} - {1})",
    "mul": "product({0}, {1})",
    "div": "({0} / {1})",
    "zero_wins": "select({0} == {T}(0), {0}, product({0}, {1}))",
    "maximum": "select(({0} > {1}) | ({0} != {0}), {0}, {1})",
    "minimum": "select(({0} < {1}) | ({0} != {0}), {0}, {1})",
}
_INTEGERS = {
    **_COMMON,
    "neg": "{T}({T}(0) - {0})",
    "abs": "select({0} < {T}(0), {T}({T}(0) - {0}), {0})",
    "add": "{T}({0} + {1})",
    "sub": "{T}({0} - {1})",
    "mul": "{T}({0} * {1})",
    "maximum": "select({0} > {1}, {0}, {1})",
    "minimum": "select({0} < {1}, {0}, {1})",
    "invert": "{T}(~{0})",
    "quotient": "{T}(quotient(int64({0}), int64({1})))",
    "fmod": "{T}(remainder(int64({0}), int64({1})))",
    "pow": "{T}(integer_power(int64({0}), int64({1})))",
    "left_shift": "{T}(left_shift(int64({0}), int64({1})))",
    "right_shift": "{T}(right_shift(int64({0}), int64({1})))",
    "philox": "philox({0}, {1})",
}
_BOOLS = {
    **_COMMON,
    **dict.fromkeys(("add", "maximum"), _COMMON["or"]),
    **dict.fromkeys(("mul", "minimum"), _COMMON["and"]),
    "invert": "({0} ^ bool_(True))",
}
_HALVES = {"where": _COMMON["where"], "add": "narrow_half(widen_half({0}) + widen_half({1}))"}
_BY_KIND = {"f": _FLOATS, "i": _INTEGERS, "u": _INTEGERS, "b": _BOOLS}


def expression(term: Term, terms: Sequence[Term], names: Sequence[str]) -> str:
    """The source of a term that is not a load. `names[i]` holds the value of `terms[i]`."""
    if term.name == "constant":
        return literal(term.arguments[0], term.dtype)
    arguments, dtype = [names[i] for i in term.arguments], terms[term.arguments[-1]].dtype
    if term.name == "cast":
        return convert(arguments[0], dtype, term.dtype)
    return operation(term.name, dtype, *arguments)


def operation(name: str, dtype: np.dtype, *arguments: str) -> str:
    """The primitive `name`, whose last argument is of `dtype`."""
    template = (_HALVES if dtype == FLOAT16 else _BY_KIND[dtype.kind])[name]
    minus_one = literal(0 if dtype.kind in "ub" else -1, dtype)
    everything = ", ".join(arguments)
    return template.format(*arguments, all=everything, T=type_name(dtype), minus_one=minus_one)


def literal(value: float, dtype: np.dtype) -> str:
    """The source of a value of `dtype`, which must not be NaN."""
    if dtype == FLOAT16:
        return f"uint16({np.float16(value).view(np.uint16)})"
    number = dtype.type(value).item()
    return f"{type_name(dtype)}({repr(number).replace(repr(math.inf), 'math.inf')})"


def convert(value: str, source: np.dtype, target: np.dtype) -> str:
    """The cast primitive. A float reaches any integer type by way of int64, and then wraps."""
    if source == target:
        return value
    if source == FLOAT16:
        return convert(f"widen_half({value})", FLOAT32, target)
    if target == FLOAT16:
        return f"narrow_half({convert(value, source, FLOAT32)})"
    if target == BOOL:
        return f"({value} != {literal(0, source)})"
    if source == BOOL:
        return f"select({value}, {literal(1, target)}, {literal(0, target)})"
    if source.kind == "f" and target.kind != "f":
        limit = literal(2.0**63, source)
        return convert(f"int64(select(fabs({value}) < {limit}, {value}, -{limit}))", INT64, target)
    return f"{type_name(target)}({value})"
