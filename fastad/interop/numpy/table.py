"""The table of NumPy's functions that tensors can compute, and what its entries share."""

import inspect
import operator
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastad.common.dtypes import FLOAT64, INEXACT, INT64, SIGNED_FOR, SUPPORTED
from fastad.core.access import dtype_of, stands_for_number
from fastad.core.apply import cast
from fastad.core.arguments import ArrayTensor, NumberTensor
from fastad.core.complexes import RealOnly
from fastad.core.mode import mode
from fastad.core.tensor import Function, Tensor, constant, to_tensor, undressed
from fastad.core.trees import leaves, tree_map
from fastad.ops.joining import stack
from fastad.ops.ordering import Selection
from fastad.ops.views import Count

# Keywords that ask for nothing at these values, so that an entry need not list them.
_NEUTRAL = {
    "order": ("C",), "casting": ("same_kind",), "where": (True,), "overwrite_input": (False, True),
    "subok": (False, True), "device": ("cpu",), "copy": (True,), "mode": ("raise",),
    "full": (False,), "cov": (False,), "hermitian": (False,),
}  # fmt: skip


class Unsupported(NotImplementedError, TypeError):
    """Tensors cannot compute this. NumPy still can, if no gradient is at stake."""

    def __init__(self, reason: str, cure: str = "") -> None:
        super().__init__(reason)
        self.cure = cure or "Write it with supported functions or as an autograd.Function"


class Entry(NamedTuple):
    """`compute` has NumPy's parameters, or some of them. The first few are made tensors."""

    compute: Callable[..., Any]
    arrays: int = 1
    is_view: bool = False  # its result may share memory with an argument
    is_maker: bool = False  # its result is an array, and no scalar, even if it has no axes
    is_typed: bool = False  # it finds NumPy's dtype for unsigned integers too
    takes_complex: bool = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        signature = _signature(self.compute)
        for name, value in list(kwargs.items()):
            is_unset = value is _NO_VALUE or (name == "order" and value is None)
            if is_unset or (_is_idle(name, value) and not _takes(signature, name)):
                del kwargs[name]
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise Unsupported(f"is not supported with these arguments ({error})") from None
        for name in list(signature.parameters)[: self.arrays]:
            bound.arguments[name] = array(bound.arguments[name])
        return self.compute(*bound.args, **bound.kwargs)


FUNCTIONS: dict[Any, Entry] = {}
_NO_VALUE = inspect.signature(np.sum).parameters["keepdims"].default
_signature = cache(inspect.signature)


def _takes(signature: inspect.Signature, name: str) -> bool:
    parameters = signature.parameters
    return name in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())


def _is_idle(name: str, value: Any) -> bool:
    return value is None or (isinstance(value, str | bool) and value in _NEUTRAL.get(name, ()))


def implements(*functions: Any, **traits: Any) -> Any:
    def register(compute: Function) -> Function:
        implement(dict.fromkeys(functions, compute), **traits)
        return compute

    return register


def implement(table: dict[Any, Any], **traits: Any) -> None:
    FUNCTIONS.update({key: Entry(compute, **traits) for key, compute in table.items()})


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)]


def _value(tensor: Tensor) -> Any:
    """What plain Python would have in a tensor's place."""
    values = np.asarray(tensor)
    if isinstance(tensor, NumberTensor):
        return values.item()
    return values[()] if is_scalar(tensor) else values


def is_scalar(value: Any) -> bool:
    """Whether it stands for one of NumPy's scalars, which never change."""
    return isinstance(value, ArrayTensor) and not value._is_array


def note_read(array: np.ndarray) -> None:
    """NumPy itself computes with the array, so a tape does not follow its values."""
    recorder: Any = mode.recorder
    if recorder:
        recorder.arrays.note_read(array)


def with_arrays(
    function: Any, args: Any, kwargs: Any, convert: Callable[[Tensor], Any] = _value
) -> Any:
    """Call one of NumPy's functions on the values of tensors, which a recording guards."""

    def converted(tree: Any) -> Any:
        if not tensors_in(tree):
            return tree
        return tree_map(lambda leaf: convert(leaf) if isinstance(leaf, Tensor) else leaf, tree)

    return function(*map(converted, args), **{key: converted(kwargs[key]) for key in kwargs})


def unsupported_dtype(dtype: np.dtype) -> Unsupported:
    cure = "Convert the array with .astype(np.int64) or .astype(float)" * (dtype.kind == "u")
    return Unsupported(f"is not supported with dtype {dtype}", cure)


def supported(dtype: Any) -> np.dtype:
    if (dtype := np.dtype(dtype).newbyteorder("=")) not in SUPPORTED:
        raise unsupported_dtype(dtype)
    return dtype


def unsigned_dtype(value: Any) -> np.dtype | None:
    """The dtype of an operand, if it is one of the unsigned ones that no tensor has."""
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype if value.dtype.kind == "u" and value.itemsize in SIGNED_FOR else None
    return value._unsigned if isinstance(value, ArrayTensor) else None


def is_pandas(value: Any) -> bool:
    return hasattr(value, "__pandas_priority__") and not isinstance(value, Tensor)


def without_labels(value: Any) -> Any:
    """The values alone of what pandas has, for where its labels can play no part."""
    return np.asarray(value) if is_pandas(value) else value


def array(value: Any, dtype: Any = None) -> Tensor:
    """What `np.asarray` would give, but with its gradient, and live on a tape.

    Unsigned integers are widened. `as_arrays` refuses a result that they might have wrapped in.
    """
    if isinstance(value, Tensor):
        tensor = undressed(value)
        if stands_for_number(tensor):
            tensor = tensor.clone()  # which promotes by its dtype
    elif isinstance(value, Selection):
        raise TypeError(
            "a tensor's max, min, sort and median along an axis give (values, indices), as in "
            "torch; for the values alone, write np.max(x, axis) and so on"
        )
    elif isinstance(value, list | tuple) and tensors_in(value):
        tensor = stack(promoted(*map(array, value)))
    elif type(value) in (np.ndarray, np.memmap) and unsigned_dtype(value) is None:
        supported(value.dtype)
        tensor = to_tensor("numpy", value)
    elif type(value) in (np.ndarray, np.memmap) or not hasattr(value, "__array_ufunc__"):
        tensor = _copied(value, dtype)
    else:
        cure = ".to_numpy()" if is_pandas(value) else "np.asarray"
        raise Unsupported(
            f"is not supported with a {type(value).__name__}",
            f"Convert it with {cure}{', and write `@` for its `*`' * isinstance(value, np.matrix)}",
        )
    return tensor if dtype is None else cast(tensor, supported(dtype))


def _copied(value: Any, dtype: Any) -> Tensor:
    for leaf in leaves(value) if mode.recorder else ():
        if isinstance(leaf, np.ndarray):
            note_read(leaf)
    if dtype is not None and np.dtype(dtype).kind not in "bc" and np.iscomplexobj(value):
        raise RealOnly(f"an array of {np.dtype(dtype)}")
    try:
        made = np.array(value, None if dtype is None else supported(dtype))
    except OverflowError as error:
        raise Unsupported(f"is not supported with such an integer ({error})") from None
    if unsigned_dtype(made) is not None and made.max(initial=0) < 2**63:
        made = made.astype(SIGNED_FOR[made.itemsize])
    return constant(made.astype(supported(made.dtype), copy=False))


def ints(value: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, value if np.ndim(value) else (value,)))


def positions(value: Any) -> Tensor:
    index = array(value)
    if index.dtype.kind in INEXACT and index.numel():
        raise TypeError(f"indices must be integers, not {index.dtype}")
    return cast(index, INT64)


def promoter(value: Any) -> Any:
    """An operand's dtype, or if it is a Python number, a zero that promotes as it does."""
    if type(value) in (bool, int, float, complex):
        return type(value)()
    if not isinstance(value, Tensor):
        return value.dtype
    if stands_for_number(value) and not isinstance(value, ArrayTensor):
        return dtype_of(value).type().item()
    return dtype_of(value) if (unsigned := unsigned_dtype(value)) is None else unsigned


def operands(*values: Any) -> list[Any]:
    """Each value as something that `promoter` takes. Python's numbers have no dtype yet."""
    given = [int(value) if isinstance(value, Count) else value for value in values]
    return [value if _has_promoter(value) else array(value) for value in given]


def _has_promoter(value: Any) -> bool:
    return type(value) in (bool, int, float, complex, np.ndarray) or isinstance(
        value, Tensor | np.number
    )


def promoted(*values: Any) -> list[Tensor]:
    """Tensors of one dtype, by NumPy's rules."""
    given = operands(*values)
    dtype = np.result_type(*map(promoter, given))
    return [array(value, dtype) for value in given]


def inexact(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype.kind in INEXACT else cast(tensor, FLOAT64)


def only(name: str, value: Any, *allowed: Any) -> None:
    if not isinstance(value, str | int | None) or value not in allowed:
        raise Unsupported(f"is not supported with {name}={value!r}")
