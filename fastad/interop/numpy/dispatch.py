"""NumPy hands its calls to tensors here, and they go one of three ways.

An operator is the tensor's own. A function is left to NumPy, and gives arrays, unless that would
lose a gradient, a batch, a device or a place on a tape. Then an entry of the table computes it
with tensors.
"""

import dis
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from fastad.common.devices import CPU
from fastad.common.lazy import imported
from fastad.core.access import as_number, dtype_of, is_older, is_view, stands_for_number
from fastad.core.arguments import ArgumentTensor, ArrayTensor, NumberTensor
from fastad.core.batched import levels_of
from fastad.core.complexes import RealOnly, require_real
from fastad.core.entries import hooked, with_hook
from fastad.core.mode import mode, next_serial, switched
from fastad.core.tensor import StandIn, Tensor, method, undressed
from fastad.core.trees import leaves, tree_map
from fastad.interop.numpy.augmented import is_private
from fastad.interop.numpy.making import copy_to, writable
from fastad.interop.numpy.table import (
    FUNCTIONS,
    Entry,
    Unsupported,
    array,
    is_pandas,
    is_scalar,
    note_read,
    tensors_in,
    unsigned_dtype,
    unsupported_dtype,
    with_arrays,
)
from fastad.interop.numpy.ufuncs import ARITHMETIC, COMPARISONS, ufunc_entry
from fastad.linalg import LinAlgError

# The tensor's method for `array <operator> tensor`.
REFLECTED = {ufunc: f"__r{name}__" for name, ufunc in ARITHMETIC.items()} | {
    ufunc: f"__{name.translate(str.maketrans('lg', 'gl'))}__" for name, ufunc in COMPARISONS.items()
}
_OPERATOR_CODES = {dis.opmap["BINARY_OP"], dis.opmap["COMPARE_OP"]}
# Operands that bring no code of the user's, so that a recording need not watch an entry run.
_CODELESS = {Tensor, ArrayTensor, ArgumentTensor, NumberTensor, bool, int, float, type(None)}
_READS_NO_VALUES = {
    np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj, np.can_cast,
    np.tril_indices_from, np.triu_indices_from, np.diag_indices_from,
}  # fmt: skip
# These give positions, truths or text, so NumPy may compute them whatever requires grad.
_HAS_NO_DERIVATIVE = {
    np.argpartition, np.array2string, np.array_equiv, np.array_repr, np.array_str, np.digitize,
    np.isin, np.lexsort, np.nanargmax, np.nanargmin,
}  # fmt: skip
# These are called as `np.zeros(3, like=tensor)`, and their entries take that tensor first.
TAKES_LIKE = {
    np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.zeros, np.ones, np.empty, np.full,
    np.eye, np.identity,
}  # fmt: skip


@method
def __array_ufunc__(self: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    """The result of a NumPy ufunc, which is a tensor if an array would lose a gradient."""
    caller = sys._getframe(1)
    if method == "__call__" and _is_operator(ufunc, inputs, kwargs, caller):
        if not kwargs:
            return _operated(ufunc, *inputs)
        if _is_rebound(ufunc, inputs, caller):
            return _operated_in_place(ufunc, *inputs)
    return call_ufunc(ufunc, method, inputs, kwargs)


def _is_operator(ufunc: np.ufunc, inputs: Any, kwargs: dict[str, Any], caller: FrameType) -> bool:
    """NumPy spells `array * tensor` and `array *= tensor` as calls, so only the caller can tell.

    With a stand-in, the values are NumPy's either way. A plain tensor's operators have torch's
    meaning also through `sum` and `operator.mul`, so a call on one has to name its ufunc.
    """
    if ufunc not in REFLECTED or not isinstance(inputs[0], np.ndarray | np.generic):
        return False
    if not isinstance(inputs[1], Tensor):
        return False
    code = caller.f_code
    if code.co_code[caller.f_lasti] in _OPERATOR_CODES:
        return True
    if kwargs or isinstance(inputs[1], StandIn):
        return False
    is_named = any(vars(np).get(name) is ufunc for name in code.co_names)
    return not is_named or "operator" in code.co_names


def _operated(ufunc: np.ufunc, left: Any, right: Tensor) -> Any:
    was_scalar = not left.ndim and ufunc in COMPARISONS.values()  # NumPy made it an array
    return getattr(right, REFLECTED[ufunc])(left[()] if was_scalar else left)


def _is_rebound(ufunc: np.ufunc, inputs: Any, caller: FrameType) -> bool:
    """Whether `array += tensor` is to give a new tensor. Otherwise it writes, or it raises."""
    if isinstance(inputs[1], StandIn):
        return _needs_tensors(inputs[1:]) and is_private(inputs, caller)
    cannot_hold = not np.can_cast(dtype_of(inputs[1]), inputs[0].dtype, "same_kind")
    return is_private(inputs, caller) or (cannot_hold and not mode.call)


def _operated_in_place(ufunc: np.ufunc, left: np.ndarray, right: Tensor) -> Any:
    if not isinstance(right, StandIn):
        return _operated(ufunc, left, right)
    if type(left) is not np.ndarray or unsigned_dtype(left) is not None:
        return call_ufunc(ufunc, "__call__", (left, right), {"out": (left,)})
    kind = ArrayTensor if type(right) is ArrayTensor else ArgumentTensor
    total = kind(array(left).clone(), is_array=True)
    return getattr(total, f"__i{REFLECTED[ufunc][3:]}")(right)


def _name_of(ufunc: np.ufunc) -> str:
    for home in ("numpy", "scipy.special"):
        if getattr(sys.modules.get(home), ufunc.__name__, None) is ufunc:
            return f"{home}.{ufunc.__name__}"
    return ufunc.__name__


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    def compute(*args: Any, **options: Any) -> Any:
        defaults = {"axis": 0} if method in ("reduce", "accumulate") else {}
        return computed(ufunc_entry(ufunc, method), args, defaults | options, method == "__call__")

    name = _name_of(ufunc) + ("" if method == "__call__" else f".{method}")
    return dispatch(name, getattr(ufunc, method), compute, inputs, kwargs)


@method
def __array_function__(self: Tensor, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """The result of a NumPy function, which is a tensor if an array would lose a gradient."""
    if func in _READS_NO_VALUES:
        return with_arrays(func, args, kwargs, _placeholder)
    if func in _HAS_NO_DERIVATIVE and mode.grad_enabled:
        with switched(grad_enabled=False):
            return func(*args, **kwargs)
    if func in (np.squeeze, np.swapaxes) and not isinstance(self, StandIn):
        return FUNCTIONS[func](*args, **kwargs)  # NumPy leaves these two to an object's methods
    like = [undressed(self)] if func in TAKES_LIKE else []

    def compute(*args: Any, **options: Any) -> Any:
        if func not in FUNCTIONS and func.__module__ == "numpy.fft":
            imported("fastad.interop.numpy.fourier:")
        if func not in FUNCTIONS:
            raise Unsupported("is not supported")
        return computed(FUNCTIONS[func], (*like, *args), options)

    # For tensors in a sequence that is no list or tuple, which would come back here for ever.
    own = func if tensors_in((args, kwargs)) else getattr(func, "_implementation", func)
    return dispatch(f"{func.__module__}.{func.__name__}", own, compute, args, kwargs, self)


def _placeholder(tensor: Tensor) -> np.ndarray:
    return np.broadcast_to(np.dtype(tensor.dtype).type(), tensor.shape)


def dispatch(
    name: str,
    numpys: Callable[..., Any],
    compute: Callable[..., Any],
    args: Any,
    kwargs: dict[str, Any],
    *others: Tensor,
    prefers_tensors: bool = False,
) -> Any:
    """The result of `compute` on tensors, or else of `numpys` on their values."""
    tensors = tensors_in((args, kwargs, others))
    if prefers_tensors or _needs_tensors(tensors) or tensors_in(kwargs.get("out")):
        try:
            return compute(*args, **kwargs)
        except LinAlgError as error:
            raise np.linalg.LinAlgError(str(error)) from None
        except (Unsupported, RealOnly) as refusal:
            cause = refusal if isinstance(refusal, Unsupported) else _without_complex()
            if any(map(is_beyond_numpy, tensors)):
                if not prefers_tensors and any(map(_has_own_override, leaves((args, kwargs)))):
                    return NotImplemented  # NumPy then asks that type
                raise Unsupported(
                    f"{name} {cause} when a tensor requires grad, is under vmap or is on a GPU. "
                    f"{cause.cure}; or, to do without a gradient, pass tensor.detach().cpu()"
                ) from None
    for leaf in leaves((args, kwargs)) if mode.recorder else ():
        if isinstance(leaf, np.ndarray):  # an entry may have taken it before it gave up
            note_read(leaf)
    return with_arrays(numpys, args, kwargs)


def _without_complex() -> Unsupported:
    return Unsupported("is not supported with complex numbers", "Take .real, .imag or abs() first")


def _has_own_override(operand: Any) -> bool:
    """Whether it is another library's array, which takes part in NumPy's protocols too.

    pandas would only decline in turn, and NumPy's error then names no cure.
    """
    return not (isinstance(operand, Tensor) or is_pandas(operand)) and any(
        getattr(type(operand), name, None) not in (None, getattr(np.ndarray, name))
        for name in ("__array_ufunc__", "__array_function__")
    )


def _needs_tensors(tensors: Any) -> bool:
    """Within a transform, a result may yet be written to, or be a view of what is.

    A user's `Function` is where NumPy itself is meant to compute, also in a replay.
    """
    recorder: Any = mode.recorder
    if recorder:
        is_followed = not recorder.functions.scope
    else:
        has_stand_in = any(isinstance(each, StandIn) for each in tensors)
        is_followed = bool(mode.call and (has_stand_in or mode.observer))
    return is_followed or any(map(is_beyond_numpy, tensors))


def is_beyond_numpy(tensor: Tensor) -> bool:
    needs_grad = mode.grad_enabled and tensor.requires_grad
    return needs_grad or bool(levels_of([tensor])) or tensor.device != CPU


def computed(
    entry: Entry,
    args: Any,
    kwargs: dict[str, Any],
    masks_out: bool = False,
    kind: type[ArrayTensor] = ArrayTensor,
) -> Any:
    """The entry's results, which are written to `out` if that is among the keywords."""
    out = kwargs.pop("out", None)
    if out is None:
        return as_arrays(entry, args, kwargs, kind)
    targets = list(leaves(out))
    for target in targets:
        writable(target)
    where = kwargs.pop("where", True) if masks_out else True
    for target, result in zip(targets, leaves(as_arrays(entry, args, kwargs)), strict=True):
        saving_copies(copy_to, target, result, where=where)
    return targets[0] if len(targets) == 1 else tuple(targets)


def saving_copies(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function whose operands and results may be written to as freely as arrays."""
    before, mode.saves_copies = mode.saves_copies, True
    try:
        return function(*args, **kwargs)
    finally:
        mode.saves_copies = before


def as_arrays(
    entry: Entry, args: Any, kwargs: dict[str, Any], kind: type[ArrayTensor] = ArrayTensor
) -> Any:
    """The entry's results, as stand-ins for the arrays and scalars that NumPy would give."""
    if hooked and _CODELESS.issuperset(map(type, (*args, *kwargs.values()))):
        return with_hook(False, _as_arrays, entry, args, kwargs, kind)
    return _as_arrays(entry, args, kwargs, kind)


def _as_arrays(entry: Entry, args: Any, kwargs: dict[str, Any], kind: type[ArrayTensor]) -> Any:
    given = list(leaves((args, kwargs) if kwargs else args))
    from_numbers = all(
        stands_for_number(each) for each in given if isinstance(each, Tensor | np.ndarray)
    )
    unsigned = next((dtype for each in given if (dtype := unsigned_dtype(each)) is not None), None)
    start = next_serial()
    try:
        if not entry.takes_complex:
            require_real("", *given)
        results = saving_copies(entry, *args, **kwargs)
    except RealOnly:
        raise _without_complex() from None
    may_share = entry.is_view and not any(map(is_scalar, args))

    def dressed(result: Any) -> Any:
        if not isinstance(result, Tensor):
            return result
        is_shared = is_older(result, start, in_memory=True)
        if (is_shared and not may_share) or (is_view(result) and not entry.is_view):
            result, is_shared = result.clone(), False
        elif is_older(result, start):
            result = result.view(result.shape)
        # As NumPy's scalars do, a function of float arguments promotes as a number beside tensors.
        as_number(result, from_numbers and not result.ndim and not entry.is_maker)
        if unsigned is None or dtype_of(result).kind not in "iu":
            return kind(result, is_shared or entry.is_maker)
        if not entry.is_typed and not (entry.is_view and entry.arrays and not entry.is_maker):
            raise unsupported_dtype(unsigned)
        return kind(result, is_shared, None if entry.is_typed else unsigned)

    return tree_map(dressed, results)
