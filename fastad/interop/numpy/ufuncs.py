"""NumPy's and SciPy's ufuncs, and their methods. Each ufunc itself says which dtypes it uses."""

import operator
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from fastad import linalg
from fastad.common.dtypes import BOOL, INEXACT, SIGNED_FOR, outranks
from fastad.core.access import dtype_of
from fastad.core.apply import cast
from fastad.core.tensor import Tensor
from fastad.graph.primitives import basic as p
from fastad.interop.numpy import scipy_ufuncs
from fastad.interop.numpy.linalg import paired
from fastad.interop.numpy.making import writable
from fastad.interop.numpy.reductions import cumulative, extreme, total, truth
from fastad.interop.numpy.table import (
    Entry,
    Unsupported,
    array,
    operands,
    positions,
    promoter,
    supported,
)
from fastad.ops import ordering, reductions, scans, statistics
from fastad.ops.exponents import frexp, ldexp, nextafter

ARITHMETIC: dict[str, Any] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power,
    "floordiv": np.floor_divide, "mod": np.remainder, "matmul": np.matmul, "and": np.bitwise_and,
    "or": np.bitwise_or, "xor": np.bitwise_xor, "lshift": np.left_shift, "rshift": np.right_shift,
}  # fmt: skip
COMPARISONS: dict[str, Any] = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater,
    "ge": np.greater_equal,
}  # fmt: skip


def _attributes(owner: Any, same: str, **renamed: str) -> dict[str, Callable[..., Any]]:
    names = {name: name for name in same.split()} | renamed
    return {name: getattr(owner, ours) for name, ours in names.items()}


def _floats(x: Tensor) -> Tensor:
    return array(x, np.result_type(x.dtype.dtype, np.float16))


def _cbrt(x: Tensor) -> Tensor:
    return p.copysign(x.abs() ** (1 / 3), x.detach())


def _whole(round: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: round(x) if x.dtype.kind in INEXACT else x


_NUMPY: dict[str, Any] = _attributes(
    Tensor, """add subtract multiply divide floor_divide remainder fmod float_power negative
    positive square sqrt exp exp2 expm1 log log2 log10 log1p logaddexp logaddexp2 sin cos tan
    arcsin arccos arctan arctan2 hypot sinh cosh tanh arcsinh arccosh arctanh deg2rad rad2deg
    maximum minimum fmax fmin copysign signbit isnan isinf isfinite less less_equal greater
    greater_equal not_equal logical_and logical_or logical_xor logical_not bitwise_and bitwise_or
    bitwise_xor""",
    power="pow", equal="eq", fabs="abs", rint="round", radians="deg2rad", degrees="rad2deg",
    invert="bitwise_not", left_shift="bitwise_left_shift", right_shift="bitwise_right_shift",
) | {
    "absolute": lambda x: x if x.dtype == "bool" else x.abs(),
    "reciprocal": lambda x: cast(1 / x, x.dtype.dtype),
    "sign": lambda x: p.where(x != x, x, x.sgn()),
    "heaviside": lambda x, at_zero: p.where(x != x, x, x.heaviside(at_zero)),
    "floor": _whole(p.floor), "ceil": _whole(p.ceil), "trunc": _whole(p.trunc),
    "cbrt": _cbrt,
    "frexp": lambda x: tuple(frexp(x)), "ldexp": ldexp, "nextafter": nextafter,
    "conjugate": Tensor.conj,
    "divmod": lambda a, b: (a // b, a % b),
    "modf": lambda x: (p.copysign(p.where(x.isinf(), 0, x.frac()), x.detach()), x.trunc()),
    "matmul": paired(operator.matmul),
    "vecdot": linalg.vecdot,
    "matvec": lambda a, v: (a @ v[..., None])[..., 0],
    "vecmat": lambda v, a: (v.conj()[..., None, :] @ a)[..., 0, :],
}  # fmt: skip

_SCIPY = scipy_ufuncs.FORMULAS | {"cbrt": _cbrt}

_REDUCTIONS: dict[Any, Callable[..., Tensor]] = {
    np.add: partial(total, reductions.sum, operator.add, 0),
    np.multiply: partial(total, reductions.prod, operator.mul, 1),
    np.maximum: partial(extreme, ordering.amax, p.maximum),
    np.minimum: partial(extreme, ordering.amin, p.minimum),
    np.logical_and: partial(truth, reductions.all),
    np.logical_or: partial(truth, reductions.any),
    np.logaddexp: lambda a, axis, keepdims=False: extreme(
        statistics.logsumexp, None, _floats(a), axis, keepdims=keepdims
    ),
}
_SCANS: dict[Any, Callable[..., Tensor]] = {
    np.add: partial(cumulative, scans.cumsum),
    np.multiply: partial(cumulative, scans.cumprod),
    np.maximum: lambda a, axis: a.cummax(axis).values,
    np.minimum: lambda a, axis: a.cummin(axis).values,
    np.logaddexp: lambda a, axis: _floats(a).logcumsumexp(axis),
}


def _formula(ufunc: np.ufunc) -> Callable[..., Any]:
    """Anyone can make a ufunc called `exp`, so the name alone proves nothing."""
    name = ufunc.__name__
    for module, table in ((np, _NUMPY), (sys.modules.get("scipy.special"), _SCIPY)):
        if name in table and getattr(module, name, None) is ufunc:
            return table[name]
    raise Unsupported("is not supported")


def _call(ufunc: np.ufunc, /, *inputs: Any, dtype: Any = None) -> Any:
    formula, given = _formula(ufunc), operands(*inputs)
    kinds = [_loop_kind(promoter(value)) for value in given]
    chosen = {} if dtype is None else {"signature": (None,) * ufunc.nin + (np.dtype(dtype),)}
    dtypes = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), **chosen)  # type: ignore[arg-type]
    if ufunc is np.power and type(given[1]) in (int, float):  # a number's derivative is simpler
        return array(given[0], dtypes[0]) ** given[1]
    if dtypes[-1] == BOOL:  # nothing can wrap around, and an integer may be out of range
        dtypes = tuple(
            SIGNED_FOR.get(each.itemsize, each) if each.kind == "u" else each for each in dtypes
        )
        if ufunc in COMPARISONS.values() and type(given[1]) is int and dtypes[0].kind in "iu":
            return formula(array(given[0], dtypes[0]), given[1])
    return formula(*(array(*pair) for pair in zip(given, map(supported, dtypes), strict=False)))


def _loop_kind(promoter: Any) -> Any:
    if isinstance(promoter, bool):
        return np.dtype(bool)
    return promoter if isinstance(promoter, np.dtype) else type(promoter)


def _outer(ufunc: np.ufunc, a: Tensor, b: Tensor, *, dtype: Any = None) -> Any:
    return _call(ufunc, a.reshape(*a.shape, *[1] * b.ndim) if a.ndim else a, b, dtype=dtype)


def _add_at(a: Any, indices: Any, b: Any) -> None:
    a, picks = writable(a), indices if isinstance(indices, tuple) else (indices,)
    if any(isinstance(pick, slice | None) or pick is ... for pick in picks):
        raise Unsupported("is not supported with slices")
    if outranks(dtype := dtype_of(array(b)), dtype_of(a)):
        raise Unsupported(f"is not supported with {dtype} for an array of {dtype_of(a)}")
    index = [pick if getattr(pick, "dtype", None) == "bool" else positions(pick) for pick in picks]
    a.copy_(a.index_put(tuple(index), array(b, a.dtype), accumulate=True))


@cache
def ufunc_entry(ufunc: np.ufunc, method: str) -> Entry:
    """NumPy's own are primitives or little more, which refuse complex numbers if they must."""
    is_numpys = getattr(np, ufunc.__name__, None) is ufunc
    return _entry(ufunc, method)._replace(takes_complex=is_numpys)


def _entry(ufunc: np.ufunc, method: str) -> Entry:
    _formula(ufunc)
    if method == "__call__":
        return Entry(partial(_call, ufunc), arrays=0, is_typed=True)
    if method == "outer":
        return Entry(partial(_outer, ufunc), arrays=2)
    if method == "at" and ufunc is np.add:
        return Entry(_add_at, arrays=0)
    if method == "at" and ufunc is np.subtract:
        return Entry(lambda a, indices, b: _add_at(a, indices, -array(b)), arrays=0)
    if method == "reduce" and ufunc in _REDUCTIONS:
        return Entry(_REDUCTIONS[ufunc])
    if method == "accumulate" and ufunc in _SCANS:
        return Entry(_SCANS[ufunc])
    raise Unsupported("is not supported")
