"""Random draws. The generator is a key and a counter, which a tape treats like any tensors."""

import math
import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastad.core.apply import cast
from fastad.core.locks import Lock
from fastad.core.mode import mode
from fastad.core.tensor import Tensor, constant
from fastad.dtypes import FLOAT32, FLOAT64, INT64
from fastad.graph import primitives as p
from fastad.graph.tasks import Shape
from fastad.ops.arguments import to_int, to_shape
from fastad.ops.conversion import chosen_dtype
from fastad.ops.creation import like

__all__ = ["manual_seed", "rand", "rand_like", "randint", "randn", "randn_like"]

_key, _counter = constant(np.array(secrets.randbits(63))), constant(np.array(0))
_drawing = Lock()


def manual_seed(seed: int) -> None:
    """Make the draws that follow repeatable. They are not the draws that torch makes."""
    with _drawing.inner:
        _key.fill_((to_int("manual_seed", seed) + 2**63) % 2**64 - 2**63)
        _counter.zero_()


def _bits(shape: Shape) -> Tensor:
    """64 random bits for each element."""
    offsets = constant(np.arange(math.prod(shape)).reshape(shape))
    if mode.recorder:
        mode.recorder.needs(_drawing)
    with _drawing.inner:
        key, counters = _key.clone(), _counter + offsets
        _counter.add_(offsets.numel())
    return p.philox(key, counters)


def _uniform(shape: Shape, dtype: np.dtype) -> Tensor:
    """In [0, 1), on a grid that the dtype holds exactly."""
    steps = 2 ** (np.finfo(dtype).nmant + 1)
    return cast(_bits(shape) & steps - 1, dtype) / steps


def _floating(operation: str, dtype: Any, device: Any) -> np.dtype:
    if (dtype := chosen_dtype(operation, dtype, device, FLOAT32)).kind != "f":
        raise NotImplementedError(f"{operation}: expected a floating point dtype, but got {dtype}")
    return dtype


def rand(
    *sizes: Any,
    size: Any = None,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    dtype = _floating("rand", dtype, device)
    return _uniform(to_shape("rand", sizes, size), dtype).requires_grad_(requires_grad)


def randn(
    *sizes: Any,
    size: Any = None,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """By the Box-Muller transform, in float64 so that narrower dtypes keep their tails."""
    dtype = _floating("randn", dtype, device)
    first, second = _uniform((2, *to_shape("randn", sizes, size)), FLOAT64).unbind()
    normal = p.sqrt(-2 * p.log(1 - first)) * p.cos(2 * math.pi * second)
    return cast(normal, dtype).requires_grad_(requires_grad)


def randint(
    low: Any = 0,
    high: Any = None,
    size: Sequence[int] | None = None,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """`randint(high, size)` or `randint(low, high, size)`."""
    if size is None or high is None:
        low, high, size = 0, low, high if size is None else size
    low, high = to_int("randint", low), to_int("randint", high)
    dtype = chosen_dtype("randint", dtype, device, INT64)
    if not 0 < high - low < 2**63:
        raise RuntimeError(f"randint: expected low < high, within 2**63, but got {low} and {high}")
    if not all(mode.quietly(np.int64(end).astype, dtype).item() == end for end in (low, high - 1)):
        raise RuntimeError(f"randint: the range from {low} to {high} does not fit in {dtype}")
    draws = p.fmod(_bits(to_shape("randint", (size,))) & 2**63 - 1, high - low) + low
    return cast(draws, dtype).requires_grad_(requires_grad)


rand_like, randn_like = like(rand), like(randn)
