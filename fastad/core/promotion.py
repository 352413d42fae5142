"""The dtype that an operation computes in, by torch's rules."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fastad.common.defaults import defaults
from fastad.common.dtypes import (
    BOOL,
    COMPLEX128,
    FLOAT64,
    INEXACT,
    INT64,
    complex_dtype,
    outranks,
    promote_types,
)
from fastad.core.tensor import Tensor, to_tensor

Number = bool | int | float | complex
Operand = Tensor | np.ndarray | np.generic | Number
_AS_THEY_ARE = Tensor, float, int


def to_operand(operation: str, value: Any) -> Tensor | Number:
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, np.number | np.bool):
        value = value.item()
    return value if isinstance(value, Number) else to_tensor(operation, value)


def is_weak(operands: Iterable[Tensor | Number]) -> bool:
    """Whether this is arithmetic on Python's numbers alone, some of them held in tensors."""
    flags = [operand._weak for operand in operands if isinstance(operand, Tensor)]
    return bool(flags) and all(flags)


def result_type(*operands: Tensor | Number) -> np.dtype:
    """Tensors with axes decide; those without, and then numbers, count only if of a higher kind."""
    number_float = FLOAT64 if is_weak(operands) else defaults.float
    tiers: dict[int, np.dtype] = {}
    for operand in operands:
        if isinstance(operand, Tensor):
            tier = 2 if operand._weak else 0 if operand.ndim else 1
            dtype = operand._storage.array.dtype
        else:
            tier = 2
            dtype = (
                BOOL
                if isinstance(operand, bool)
                else INT64
                if isinstance(operand, int)
                else FLOAT64
                if isinstance(operand, float)
                else COMPLEX128
            )
        if tier == 2 and dtype.kind in INEXACT:
            dtype = number_float if dtype.kind == "f" else complex_dtype(number_float)
        tiers[tier] = promote_types(tiers[tier], dtype) if tier in tiers else dtype
    result, *lesser = (tiers[tier] for tier in sorted(tiers))
    for dtype in lesser:
        if outranks(dtype, result):  # a float keeps its width as it turns complex
            result = complex_dtype(result) if result.kind == "f" else dtype
    return result
