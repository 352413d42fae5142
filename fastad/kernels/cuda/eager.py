"""One primitive at a time on the GPU, each by a program of one row."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fastad.graph.primitives import basic as p
from fastad.graph.primitives.complexes import REAL_TWINS
from fastad.graph.primitives.primitive import Primitive
from fastad.graph.primitives.reference import POWER_SHORTCUTS
from fastad.graph.tape import FlatTape
from fastad.kernels.cuda.array import DeviceArray
from fastad.kernels.cuda.replay import Replayer
from fastad.kernels.cuda.schedule import build_gpu_program
from fastad.kernels.cuda.shapes import real_strides, result_dtype, result_shape

_KEPT_BYTES = 1 << 14  # a program that needs more memory than this returns it after each call
_ARRAYS = (DeviceArray, np.ndarray)


def compute(primitive: Primitive, operands: Sequence[Any], param: Any) -> DeviceArray:
    """The primitive of operands that are promoted already. Numbers take the last array's dtype."""
    if primitive is p.clone:
        return _clone(_on_device(operands[0]), param)
    arrays = [each if isinstance(each, _ARRAYS) else _number(each, operands) for each in operands]
    forms = [a.form[:3] if type(a) is DeviceArray else (a.shape, a.dtype, None) for a in arrays]
    exponent = _plain_exponent(arrays[1]) if primitive is p.power else None
    replayer = _replayer(primitive, param, exponent, *forms)
    if replayer is None:
        on_host = [each.to_host() if isinstance(each, DeviceArray) else each for each in arrays]
        with np.errstate(all="ignore"):
            return DeviceArray.from_host(primitive.evaluate(on_host, param))
    shape, dtype, _ = replayer.program.outputs[0]
    replayer.run([*arrays, result := DeviceArray.empty(shape, dtype)])
    return result


def store(target: DeviceArray, value: DeviceArray | np.ndarray) -> None:
    """Write a value of the target's dtype that broadcasts to its shape. The two may overlap."""
    if not target.flags.writeable or value.dtype != target.dtype:
        raise ValueError(f"cannot write {value.dtype} to this read-only or {target.dtype} array")
    source = _on_device(value)
    if np.may_share_memory(target.layout, source.layout):
        source = source.copy()
    if source.shape != target.shape:
        source = source.viewed(lambda layout: np.broadcast_to(layout, target.shape))
    target.copy_from(source)


def _on_device(array: DeviceArray | np.ndarray) -> DeviceArray:
    return array if isinstance(array, DeviceArray) else DeviceArray.from_host(array)


def _clone(source: DeviceArray, order: str) -> DeviceArray:
    """A copy in the order "C", or else with the axes in the order that they have in memory."""
    if order == "C" or source.flags.c_contiguous:
        return source.copy()
    axes = tuple(sorted(range(source.ndim), key=lambda axis: -abs(source.strides[axis])))
    copy = source.viewed(lambda layout: layout.transpose(axes)).copy()
    return copy.viewed(lambda layout: layout.transpose(p.inverse_order(axes)))


@np.errstate(all="ignore")
def _number(number: Any, operands: Sequence[Any]) -> np.ndarray:
    model = next(each for each in reversed(operands) if isinstance(each, _ARRAYS))
    return np.array(number, model.dtype)


def _plain_exponent(exponent: Any) -> float | None:
    """The exponent, if the CPU and a replay take a shortcut for it, which rounds differently."""
    is_number = isinstance(exponent, np.ndarray) and not exponent.shape
    return float(exponent) if is_number and float(exponent) in POWER_SHORTCUTS else None


@lru_cache(maxsize=1024)
def _replayer(primitive: Primitive, param: Any, exponent: Any, *forms: Any) -> Replayer | None:
    """The program of one row, or None if only NumPy knows the shape of its result.

    An operand's form is its shape, its dtype, and its strides if it is on the GPU.
    """
    shapes, dtypes, strides = zip(*forms, strict=True)
    real = REAL_TWINS.get(primitive, primitive)
    if (shape := result_shape(real, shapes, param)) is None:
        return None
    tape = FlatTape()
    rows = list(map(tape.add_input, shapes, dtypes))
    if exponent is not None:
        rows[1] = tape.add_constant(np.array(exponent, dtypes[1]))
    dtype = result_dtype(real, dtypes, param)
    tape.outputs = [tape.append(primitive, rows, param, shape, dtype)]
    on_device = [each is not None for each in strides]
    layouts = {i: real_strides(*form) for i, form in enumerate(forms) if on_device[i]}
    replayer = Replayer(build_gpu_program(tape, layouts), [*on_device, True])
    replayer.keeps_frames = replayer.frame_bytes <= _KEPT_BYTES
    return replayer
