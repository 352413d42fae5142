"""NumPy hands its calls to tensors here, and they go one of three ways.

An operator is the tensor's own, with torch's meaning. A function is left to NumPy, and gives
arrays, unless that would lose a gradient, a batch, a device or a place on a tape. Then an entry
of the table computes it with tensors.
"""

import dis
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, cast

import numpy as np

from fastad.autograd.anomaly import Detector
from fastad.autograd.derivative import building_graph
from fastad.autograd.modes import grad_mode
from fastad.common.devices import CPU
from fastad.core.access import as_number, is_older, is_view, stands_for_number
from fastad.core.arguments import ArrayTensor
from fastad.core.batched import levels_of
from fastad.core.calls import Call
from fastad.core.mode import mode, next_serial
from fastad.core.tensor import Tensor, method
from fastad.core.trees import leaves, tree_map
from fastad.interop.numpy.callers import array_call, running
from fastad.interop.numpy.making import copy_to, writable
from fastad.interop.numpy.table import (
    FUNCTIONS,
    Entry,
    Unsupported,
    tensors_in,
    with_arrays,
)
from fastad.interop.numpy.ufuncs import ufunc_entry
from fastad.linalg import LinAlgError

ARITHMETIC: dict[str, Any] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power,
    "floordiv": np.floor_divide, "mod": np.remainder, "matmul": np.matmul, "and": np.bitwise_and,
    "or": np.bitwise_or, "xor": np.bitwise_xor, "lshift": np.left_shift, "rshift": np.right_shift,
}  # fmt: skip
COMPARISONS: dict[str, Any] = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater,
    "ge": np.greater_equal,
}  # fmt: skip
# The tensor's method for `array <operator> tensor`.
_REFLECTED = {ufunc: f"__r{name}__" for name, ufunc in ARITHMETIC.items()} | {
    ufunc: f"__{name.translate(str.maketrans('lg', 'gl'))}__" for name, ufunc in COMPARISONS.items()
}
_OPERATOR_CODES = {dis.opmap["BINARY_OP"], dis.opmap["COMPARE_OP"]}
_READS_NO_VALUES = {
    np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj, np.can_cast,
    np.tril_indices_from, np.triu_indices_from, np.diag_indices_from,
}  # fmt: skip
# These are called as `np.zeros(3, like=tensor)`, and their entries take that tensor first.
_TAKES_LIKE = {np.array, np.asarray, np.asanyarray, np.zeros, np.ones, np.empty, np.full, np.eye}


@method
def __array_ufunc__(self: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    """The result of a NumPy ufunc, which is a tensor if an array would lose a gradient."""
    caller = sys._getframe(1)
    if method == "__call__" and _is_operator(ufunc, inputs, kwargs, caller):
        left, right = inputs
        # Torch would reject a design matrix of integers, say.
        if ufunc is np.matmul and right.dtype != left.dtype and array_call(caller):
            return call_ufunc(ufunc, method, inputs, kwargs)
        if not isinstance(right, ArrayTensor):
            is_scalar = not left.ndim and ufunc in COMPARISONS.values()  # NumPy made it an array
            return getattr(right, _REFLECTED[ufunc])(left[()] if is_scalar else left)
        if kwargs and _is_private(left, caller):  # so `total += np.exp(x)` can make a new total
            total = np.array(left, like=right)
            return ufunc(total, right, out=total)
    return call_ufunc(ufunc, method, inputs, kwargs)


def _is_operator(ufunc: np.ufunc, inputs: Any, kwargs: dict[str, Any], caller: FrameType) -> bool:
    """NumPy spells `array * tensor` and `array *= tensor` as calls, so only the caller can tell.

    Operators also come through `sum` and `operator.mul`, so a call has to name its ufunc.
    """
    if ufunc not in _REFLECTED or not isinstance(inputs[0], np.ndarray | np.generic):
        return False
    if not isinstance(inputs[1], Tensor):
        return False
    code = caller.f_code
    if code.co_code[caller.f_lasti] in _OPERATOR_CODES:
        return True
    if kwargs and (kwargs.keys() != {"out"} or kwargs["out"][0] is not inputs[0]):
        return False
    is_named = any(vars(np).get(name) is ufunc for name in code.co_names)
    return not is_named or "operator" in code.co_names


def _is_private(array: np.ndarray, caller: FrameType) -> bool:
    """Whether one variable of the caller's own is all that seems to refer to an array."""
    code, recorder = caller.f_code, cast(Any, mode.recorder)
    names = [
        name
        for name, value in caller.f_locals.items()
        for leaf in leaves(value)
        if leaf is array or (isinstance(leaf, np.ndarray) and leaf.base is array)
    ]
    is_given = not set(names).isdisjoint(code.co_varnames[: code.co_argcount])
    is_shared = array.base is not None or (recorder and recorder.arrays.is_reachable(array))
    return len(names) == 1 and caller.f_locals[names[0]] is array and not is_given and not is_shared


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    def compute(*args: Any, **options: Any) -> Any:
        defaults = {"axis": 0} if method in ("reduce", "accumulate") else {}
        return _computed(ufunc_entry(ufunc, method), args, defaults | options, method == "__call__")

    name = ufunc.__name__ + ("" if method == "__call__" else f".{method}")
    return _dispatch(name, getattr(ufunc, method), compute, inputs, kwargs)


@method
def __array_function__(self: Tensor, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """The result of a NumPy function, which is a tensor if an array would lose a gradient."""
    if func in _READS_NO_VALUES:
        return with_arrays(
            func, args, kwargs, lambda t: np.broadcast_to(t.dtype.dtype.type(), t.shape)
        )
    if func in (np.squeeze, np.swapaxes) and type(self) is not ArrayTensor:
        return FUNCTIONS[func](*args, **kwargs)  # NumPy leaves these two to an object's methods
    like = [self] if func in _TAKES_LIKE else []

    def compute(*args: Any, **options: Any) -> Any:
        if func not in FUNCTIONS:
            raise Unsupported("is not supported")
        return _computed(FUNCTIONS[func], (*like, *args), options)

    # For tensors in a sequence that is no list or tuple, which would come back here for ever.
    own = func if tensors_in((args, kwargs)) else getattr(func, "_implementation", func)
    name = f"{func.__module__}.{func.__name__}"
    return _dispatch(name, own, compute, args, kwargs, self)


def _dispatch(
    name: str,
    numpys: Callable[..., Any],
    compute: Callable[..., Any],
    args: Any,
    kwargs: dict[str, Any],
    *others: Tensor,
) -> Any:
    is_at_stake = any(map(_is_beyond_numpy, tensors_in((args, kwargs, others))))
    recorder: Any = mode.recorder
    if is_at_stake or (mode.observer and _is_followed(recorder)) or tensors_in(kwargs.get("out")):
        try:
            return compute(*args, **kwargs)
        except LinAlgError as error:
            raise np.linalg.LinAlgError(str(error)) from None
        except Unsupported as error:
            if is_at_stake and any(map(_has_own_override, leaves((args, kwargs)))):
                return NotImplemented  # NumPy then asks that type
            if is_at_stake:
                raise Unsupported(
                    f"{name} {error} when a tensor requires grad, is under vmap or is on a GPU. "
                    "Write it with supported functions or as an autograd.Function; or, to do "
                    "without a gradient, pass tensor.detach().cpu()"
                ) from None
    for leaf in leaves((args, kwargs)) if recorder else ():
        if isinstance(leaf, np.ndarray):  # an entry may have taken it before it gave up
            recorder.arrays.note_read(leaf)
    return with_arrays(numpys, args, kwargs)


def _has_own_override(operand: Any) -> bool:
    """Whether it is another library's array, which takes part in NumPy's protocols too."""
    return not isinstance(operand, Tensor) and any(
        getattr(type(operand), name, None) not in (None, getattr(np.ndarray, name))
        for name in ("__array_ufunc__", "__array_function__")
    )


def _is_followed(recorder: Any) -> bool:
    """A user's `Function` is where NumPy itself is meant to compute, also in a replay."""
    if recorder:
        return not recorder.functions.scope
    frame = sys._getframe()
    return bool(running(Call.run, frame)) and not running(Detector.calls, frame)


def _is_beyond_numpy(tensor: Tensor) -> bool:
    needs_grad = mode.grad_enabled and tensor.requires_grad
    return needs_grad or bool(levels_of([tensor])) or tensor.device != CPU


def _computed(entry: Entry, args: Any, kwargs: dict[str, Any], masks_out: bool = False) -> Any:
    out = kwargs.pop("out", None)
    if out is None:
        return as_arrays(entry, args, kwargs)
    targets = [writable(each) for each in leaves(out)]
    where = kwargs.pop("where", True) if masks_out else True
    for target, result in zip(targets, leaves(as_arrays(entry, args, kwargs)), strict=True):
        copy_to(target, result, where=where)
    return targets[0] if len(targets) == 1 else tuple(targets)


def as_arrays(entry: Entry, args: Any, kwargs: dict[str, Any]) -> Any:
    """The entry's results as `ArrayTensor`s, which may be written to as freely as arrays."""
    start, is_enabled = next_serial(), mode.grad_enabled
    with building_graph(for_forward_mode=True), grad_mode(is_enabled):  # this saves copies
        results = entry(*args, **kwargs)
    given = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Tensor | np.ndarray)]
    from_numbers = all(map(stands_for_number, given))

    def dressed(result: Any) -> Any:
        if not isinstance(result, Tensor):
            return result
        if entry.is_view and result.ndim:
            result = result.view(result.shape) if is_older(result, start) else result
        elif is_older(result, start) or is_view(result):
            result = result.clone()
        # As NumPy's scalars do, a function of float arguments promotes as a number beside tensors.
        as_number(result, from_numbers and not result.ndim).__class__ = ArrayTensor
        return result

    return tree_map(dressed, results)
