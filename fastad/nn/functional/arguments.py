"""Reading the arguments that several layers share."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import numpy as np

from fastad.core.access import dtype_of
from fastad.core.tensor import Tensor, to_tensor
from fastad.graph.tasks import Shape
from fastad.ops.arguments import to_ints
from fastad.ops.naming import named
from fastad.ops.reductions import in_working_dtype

Sizes = int | Sequence[int]


def of_rank(rank: int, general: Callable[..., Any]) -> Callable[..., Any]:
    """The public function for so many axes: `conv2d` from `_conv`, given that name and the rank."""
    name = f"{general.__name__[1:]}{rank}d"

    @wraps(general)
    def layer(*args: Any, **kwargs: Any) -> Any:
        return general(name, rank, *args, **kwargs)

    vars(layer)["__signature__"] = inspect.signature(partial(general, name, rank))
    return named(name, layer, general.__doc__ and general.__doc__.format(rank=rank))


def per_axis(operation: str, name: str, value: Any, rank: int, least: int = 1) -> Shape:
    """A size for each of `rank` axes, from those or from one for all."""
    sizes = to_ints(operation, (value,))
    if len(sizes) not in (1, rank):
        raise RuntimeError(f"{operation}: {name} must be one integer or {rank}, but got {value}")
    if min(sizes) < least:
        raise RuntimeError(f"{operation}: {name} must be at least {least}, but got {value}")
    return sizes * (rank // len(sizes))


def to_images(operation: str, input: Tensor, rank: int) -> Tensor:
    """Channels of `rank` axes of pixels, with or without a batch axis before them."""
    x = to_tensor(operation, input)
    if x.ndim - rank not in (1, 2):
        raise RuntimeError(
            f"{operation}: expected an input of {rank + 1} (unbatched) or {rank + 2} (batched) "
            f"dimensions, but got shape {x.shape}"
        )
    return x


def as_numbers(operation: str, x: Tensor, or_complex: bool = False) -> tuple[Tensor, np.dtype]:
    """As `in_working_dtype`, but integers pass too."""
    dtype = dtype_of(x)
    return (x, dtype) if dtype.kind in "iu" else in_working_dtype(operation, x, or_complex)


def to_parameter(operation: str, name: str, value: Tensor, shape: Shape, *dtypes: Any) -> Tensor:
    tensor = to_tensor(operation, value)
    if tensor.shape != shape:
        raise RuntimeError(f"{operation}: expected {name} of shape {shape}, but got {tensor.shape}")
    if tensor.dtype not in dtypes:
        raise RuntimeError(f"{operation}: expected {name} of dtype {dtypes[0]}, not {tensor.dtype}")
    return tensor
