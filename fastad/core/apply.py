"""The one door for computing: promote, compute with NumPy, link for autograd, record."""

import math
from functools import lru_cache
from threading import get_ident
from typing import Any

import numpy as np

from fastad.common.defaults import defaults
from fastad.common.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INEXACT, INT64
from fastad.core.batch_rules import BATCH_RULES
from fastad.core.batched import Batched, levels_of, shared_edge
from fastad.core.complexes import RealOnly, complex_cast, on_complex, require_real
from fastad.core.devices import brought_together, computed, is_portable, transfer
from fastad.core.entries import hooked, with_hook
from fastad.core.mode import mode
from fastad.core.node import Lasting, Node
from fastad.core.promotion import Number, is_weak, result_type, to_operand
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor, constant, wrap
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import RESULT_SLOT, Family, Primitive

_VIEW, _ROUTINE = Family.VIEW, Family.ROUTINE  # a member is slow to look up
_ABSENT, _NUMBERS = object(), (float, int)
_NOTHING_SAVED: dict[int, Any] = {}  # shared, to give the garbage collector less to count
_COUNTS_BOOLS = (p.add, p.sub, p.mul, p.neg)


def apply(primitive: Primitive, *operands: Any, param: Any = None) -> Tensor:
    if primitive.family is _VIEW and not hooked:
        return _view(primitive, operands[0], param)
    if primitive.maps_floats and len(operands) < 3:
        return apply_elementwise(primitive, *operands)
    return _apply(primitive, operands, param)


def apply_to_floats(primitive: Primitive, *operands: Any, param: Any = None) -> Tensor:
    """`apply`, where the caller has seen to it that the operands need no promotion."""
    return _apply(primitive, operands, param) if hooked else _compute(primitive, operands, param)


def apply_elementwise(primitive: Primitive, a: Any, b: Any = _ABSENT) -> Tensor:
    """`apply`, with the commonest case spelled out: plain tensors of one float, and numbers."""
    if isinstance(a, Tensor) and (first := a._storage).is_plain and not a._weak:
        x, left = first.array, a._node if a._base is None else a._edge()
        dtype = x.dtype
    else:
        x, left, dtype = a, None, None if type(a) in _NUMBERS else _ABSENT
    if isinstance(b, Tensor) and (second := b._storage).is_plain and not b._weak:
        y, right = second.array, b._node if b._base is None else b._edge()
        dtype = y.dtype if dtype is None or dtype is y.dtype else None
    else:
        y, right, dtype = b, None, dtype if b is _ABSENT or type(b) in _NUMBERS else None
    if (dtype is not FLOAT32 and dtype is not FLOAT64) or mode.observer or mode.saves_copies:
        return _apply(primitive, (a,) if b is _ABSENT else (a, b), None)
    try:
        run, compute = mode.quietly, primitive.compute
        array = run(compute, x) if b is _ABSENT else run(compute, x, y)
    except ValueError:
        broadcast_shapes(primitive.name, np.shape(x), np.shape(y))
        raise
    storage = Storage(array := array if type(array) is np.ndarray else np.asarray(array))
    if (left is None and right is None) or array.dtype is BOOL or not mode.grad_enabled:
        return wrap(storage)
    slots = primitive.saves[left is not None][right is not None]
    saved = {} if slots else _NOTHING_SAVED
    if primitive is p.mul and (number := a if x is a else b if y is b else 0):
        slots, saved = (), _saved_factor(0 if x is a else 1, number)
    for slot in slots:
        if slot == RESULT_SLOT:
            saved[slot] = storage, 0
        elif slot:
            saved[slot] = b if y is b else (second, second.clock.version)
        else:
            saved[slot] = a if x is a else (first, first.clock.version)
    edges = (left,) if b is _ABSENT else (left, right)
    return wrap(storage, Node(primitive, edges, None, array.shape, dtype, saved))


@lru_cache(maxsize=256, typed=True)
def _saved_factor(slot: int, number: float) -> dict[int, Any]:
    """Shared as `_NOTHING_SAVED` is. It is never zero, whose two signs would be one key."""
    return {slot: number}


def _apply(primitive: Primitive, operands: tuple[Any, ...], param: Any) -> Tensor:
    if hooked and (entries := hooked.get(get_ident())) and entries.is_on:
        return with_hook(False, _apply, primitive, operands, param)
    if primitive.family is _VIEW:
        return _view(primitive, operands[0], param)
    if primitive is transfer:
        return _compute_anywhere(primitive, operands, param)
    if primitive.dtypes is None:
        if primitive.family is _ROUTINE:
            require_real(primitive.name, *operands)
        return _compute(primitive, operands, param)
    promoted = operands[1:] if primitive is p.where and _is_mask(operands[0]) else operands
    if _needs_no_promotion(primitive.dtypes, promoted):
        return _compute(primitive, operands, param)
    return _promote_and_compute(primitive, operands, param)


Primitive.__call__ = apply  # type: ignore[method-assign]


def _is_mask(operand: Any) -> bool:
    return type(operand) is Tensor and operand._storage.array.dtype is BOOL


def _needs_no_promotion(dtypes: frozenset[np.dtype], operands: tuple[Any, ...]) -> bool:
    """The common case: tensors of one floating dtype, and Python's numbers."""
    dtype = None
    for operand in operands:
        if isinstance(operand, Tensor) and not operand._weak:
            own = operand._storage.array.dtype
            if dtype is not None and own is not dtype:
                return False
            dtype = own
        elif type(operand) is not float and type(operand) is not int:
            return False
    return (dtype is FLOAT32 or dtype is FLOAT64) and dtype in dtypes


def _promote_and_compute(primitive: Primitive, given: tuple[Any, ...], param: Any) -> Tensor:
    assert primitive.dtypes is not None
    everything = [to_operand(primitive.name, operand) for operand in given]
    fixed, operands = (everything[:1], everything[1:]) if primitive is p.where else ([], everything)
    weak = is_weak(everything)
    dtype = working = result_type(*everything)
    if dtype.kind == "c":
        operands = [as_dtype(operand, dtype) for operand in operands]
        result = on_complex(primitive, [*fixed, *operands], param, dtype, _compute)
        result._weak = weak
        return result
    if primitive in p.COMPARISONS and dtype.kind in "iu":
        operands, dtype = _comparable(operands, dtype)
        working = dtype
    elif weak and primitive in _COUNTS_BOOLS:
        dtype = working = INT64 if dtype == BOOL else dtype  # as Python does
    elif primitive is p.sub and BOOL in map(result_type, operands):
        raise RuntimeError("sub: subtraction with a bool is not supported; use ~ or ^, or cast it")
    if dtype not in primitive.dtypes:
        if dtype == FLOAT16 and FLOAT32 in primitive.dtypes:
            working = FLOAT32
        elif primitive.dtypes == p.REAL:
            dtype = working = FLOAT64 if weak else defaults.float
        else:
            raise NotImplementedError(f"{primitive.name}: not defined for tensors of dtype {dtype}")
    if dtype != working and primitive in p.COMPARISONS:
        operands = [as_dtype(operand, dtype) for operand in operands]
    operands = [as_dtype(operand, working) for operand in operands]
    if not any(isinstance(operand, Tensor) for operand in operands):
        operands[0] = constant(mode.quietly(np.array, operands[0], working))
    result = _compute(primitive, (*fixed, *operands), param)
    if dtype != working and primitive not in p.COMPARISONS:
        result = cast(result, dtype)
    result._weak = weak
    return result


def _comparable(operands: list[Any], dtype: np.dtype) -> tuple[list[Any], np.dtype]:
    """Integers, and a dtype to compare them in, in which none of them wraps around."""
    for each in operands:
        if isinstance(each, Tensor):
            dtype = np.promote_types(dtype, each._storage.array.dtype)
    limits, exact = np.iinfo(dtype), []
    for each in operands:
        if not isinstance(each, Tensor) and not limits.min <= each <= limits.max:
            each, dtype = math.inf if each > 0 else -math.inf, FLOAT64
        exact.append(each)
    return exact, dtype


def as_dtype(operand: Tensor | Number, dtype: np.dtype) -> Any:
    """An operand of arithmetic in `dtype`. A number stays one."""
    if isinstance(operand, Tensor):
        return cast(operand, dtype)
    if dtype.kind == "c":
        return complex(operand)
    if isinstance(operand, complex):
        raise RealOnly(f"an operation that computes in {dtype}")
    if dtype.kind == "f":
        return float(mode.quietly(np.float16, operand) if dtype == FLOAT16 else operand)
    return np.int64(operand).astype(dtype)  # wraps around, as in torch


def cast(tensor: Tensor, dtype: np.dtype) -> Tensor:
    if (own := tensor._storage.array.dtype) == dtype:
        return tensor
    if own.kind == "c" or dtype.kind == "c":
        return complex_cast(tensor, dtype)
    return _compute(p.cast, (tensor,), dtype)


def narrowed(tensor: Tensor, beside: Any) -> Tensor:
    """`tensor`, for an operation that needs the dtype of the tensor `beside` it.

    Array arguments promote as in NumPy, so `pixels / 255` is float64 where code for tensors counts
    on float32. In a call where that has happened, the operation rounds rather than raise.
    """
    if mode.call and mode.call.has_widened and isinstance(beside, Tensor):
        own, other = tensor._storage.array.dtype, beside._storage.array.dtype
        if own.kind == other.kind in INEXACT and own.itemsize > other.itemsize:
            return cast(tensor, other)
    return tensor


def scaled(primitive: Primitive, tensor: Tensor, factor: Any) -> Tensor:
    """A `mul` or `div` inside an operation that saves nothing in torch, such as `mean`.

    Unlike `tensor * 2`, it allows a second backward pass.
    """
    result = apply(primitive, tensor, factor)
    node = result._node
    if node is not None and node.primitive is p.cast:  # float16 is computed in float32
        node = node.edges[0]
    if node is not None and node.saved and isinstance(factor, int | float):
        node.saved = Lasting(node.saved)
    return result


def _compute(primitive: Primitive, operands: tuple[Any, ...], param: Any) -> Tensor:
    arguments, edges, has_edge, observer = [], [], False, mode.observer
    recorder = mode.recorder if observer else None
    for operand in operands:
        if isinstance(operand, Tensor):
            if not (storage := operand._storage).is_plain:
                return _compute_anywhere(primitive, operands, param)
            arguments.append(storage.array)
            # The common case of `_edge`, spelled out because every operation comes through here.
            is_current = operand._base is None and (not recorder or storage.serial > recorder.start)
            edges.append(edge := operand._node if is_current else operand._edge())
            has_edge = has_edge or edge is not None
        else:
            arguments.append(operand)
            edges.append(None)
    if param is not None:
        arguments.append(param)
    try:
        array = np.asarray(mode.quietly(primitive.compute, *arguments))
    except ValueError:
        if primitive.family is Family.ELEMENTWISE:
            broadcast_shapes(primitive.name, *map(np.shape, arguments))
        raise
    if not array.flags.c_contiguous and _ignores_layout(primitive, arguments[0]):
        array = array.copy()
    storage, node = Storage(array), None
    line = observer.applied(primitive, operands, param, storage) if observer else None
    if has_edge and mode.grad_enabled and array.dtype.kind in INEXACT:
        saved = _saved_values(primitive, operands, edges, storage)
        node = Node(primitive, edges, param, array.shape, array.dtype, saved, line)
    return wrap(storage, node)


def linked(primitive: Primitive, operands: tuple[Any, ...], param: Any, result: Storage) -> Tensor:
    """The tensor for a result that was computed some other way, on the CPU and from tensors."""
    edges, array, node = [each._edge() for each in operands], result.array, None
    line = mode.observer.applied(primitive, operands, param, result) if mode.observer else None
    if any(edges) and mode.grad_enabled and array.dtype.kind in INEXACT:
        saved = _saved_values(primitive, operands, edges, result)
        node = Node(primitive, edges, param, array.shape, array.dtype, saved, line)
    return wrap(result, node)


def _ignores_layout(primitive: Primitive, source: Any) -> bool:
    """Where torch's result is contiguous, while NumPy's follows the strides of the source."""
    if primitive is p.clone or primitive is p.cast:
        return (0, True) in zip(source.strides, [size > 1 for size in source.shape], strict=True)
    return primitive.family is Family.REDUCTION


def in_order(tensor: Tensor) -> Tensor:
    """Contiguous, because torch's users count on `view` working. A tape drops the copy."""
    return tensor if tensor._storage.array.flags.c_contiguous else p.clone(tensor, param="C")


def _compute_anywhere(primitive: Primitive, operands: tuple[Any, ...], param: Any) -> Tensor:
    """`_compute`, for operands that may be batched, portable or on the GPU."""
    operands, observer = brought_together(primitive.name, operands), mode.observer
    levels, tensors = levels_of(operands), [each for each in operands if isinstance(each, Tensor)]
    if primitive.family is Family.ELEMENTWISE and len({each.shape for each in tensors}) > 1:
        broadcast_shapes(primitive.name, *(each.shape for each in tensors))
    edges = [shared_edge(each, levels) if isinstance(each, Tensor) else None for each in operands]
    if levels:
        whole = BATCH_RULES[primitive.family](primitive, operands, param, levels)
        storage: Storage = Batched(whole._storage, levels)
    else:
        storage = _result(primitive, operands, param, [each._storage for each in tensors])
        if observer:
            observer.applied(primitive, operands, param, storage)
    if not (any(edges) and mode.grad_enabled and storage.array.dtype.kind in INEXACT):
        return wrap(storage)
    saved, array = _saved_values(primitive, operands, edges, storage), storage.array
    line = observer.here() if observer else None
    return wrap(storage, Node(primitive, edges, param, array.shape, array.dtype, saved, line))


def _result(primitive: Primitive, operands: Any, param: Any, storages: list[Storage]) -> Storage:
    arguments = [each._storage.array if isinstance(each, Tensor) else each for each in operands]
    if primitive is transfer or any(each.is_on_gpu for each in storages):
        return Storage(computed(primitive, arguments, param))
    arguments += [] if param is None else [param]
    storage = Storage(np.asarray(mode.quietly(primitive.compute, *arguments)))
    return storage.set_portable(is_portable(storages))


def _saved_values(
    primitive: Primitive, operands: tuple[Any, ...], edges: list[Node | None], result: Storage
) -> dict[int, Any]:
    saved = {}
    for position, rule in enumerate(primitive.rules):
        if rule is not None and rule.saves and edges[position] is not None:
            for slot in rule.saves:
                if slot == RESULT_SLOT:
                    saved[slot] = result, 0
                elif isinstance(operand := operands[slot], Tensor):
                    saved[slot] = operand._storage, operand._storage.clock.version
                else:
                    saved[slot] = operand
    return _copied(saved) if mode.saves_copies else saved


def _copied(saved: dict[int, Any]) -> dict[int, Any]:
    return {
        slot: (p.clone(wrap(value[0]), param="K")._storage, 0) if type(value) is tuple else value
        for slot, value in saved.items()
    }


def _view(primitive: Primitive, source: Tensor, param: Any) -> Tensor:
    is_scattered = primitive is p.reshape and not source._storage.array.flags.c_contiguous
    if is_scattered and not can_view(source, param):
        source = _compute(p.clone, (source,), "C")
    if (parent := source._storage).is_plain:
        return source._viewed_as(
            parent.view_type(primitive.compute(parent.array, param), parent, primitive, param)
        )
    return source._viewed_as(parent.view(primitive, param))


def can_view(source: Tensor, shape: tuple[int, ...]) -> bool:
    if not source._storage.array.flags.c_contiguous:
        try:
            source._storage.layout.reshape(shape, copy=False)
        except ValueError:
            return False
    return True


def broadcast_shapes(operation: str, *shapes: tuple[int, ...]) -> tuple[int, ...]:
    if len(distinct := {*shapes} - {()}) == 1 and min(shape := distinct.pop()) >= 0:
        return tuple(shape)
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(shape) for shape in shapes if shape)
        raise RuntimeError(
            f"{operation}: shapes {listed} do not broadcast; the size of each dimension must match "
            "or be 1"
        ) from None
