"""Dropout, of elements or of whole channels."""

from fastad.common.dtypes import FLOAT32
from fastad.core.apply import cast
from fastad.core.tensor import Tensor, to_tensor
from fastad.nn.functional.activations import stored
from fastad.nn.functional.arguments import to_images
from fastad.ops.random import rand
from fastad.ops.reductions import in_working_dtype


def _dropped(
    operation: str, input: Tensor, p: float, training: bool, inplace: bool, shared_axes: int = 0
) -> Tensor:
    """One draw decides for all the elements along the last `shared_axes`."""
    if not 0 <= p <= 1:
        raise ValueError(f"{operation}: the probability must be between 0 and 1, but got {p}")
    if not training or p == 0:
        return input
    x, dtype = in_working_dtype(operation, input)
    shape = x.shape[: x.ndim - shared_axes] + (1,) * shared_axes
    kept = (rand(shape, dtype=FLOAT32, device=x.device) >= p).to(x.dtype)
    return stored(input, cast(x * (kept if p == 1 else kept * (1 / (1 - p))), dtype), inplace)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """If `training`, the input with each element zeroed by the chance `p`, or else over `1 - p`."""
    return _dropped("dropout", to_tensor("dropout", input), p, training, inplace)


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels, in (batch, channels, length) or (channels, length)."""
    return _dropped("dropout1d", to_images("dropout1d", input, 1), p, training, inplace, 1)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels, which as in torch are the second axis even of a 3-D input."""
    x = to_tensor("dropout2d", input)
    if x.ndim < 2:
        raise RuntimeError(f"dropout2d: expected at least 2 dimensions, but got shape {x.shape}")
    return _dropped("dropout2d", x, p, training, inplace, x.ndim - 2)
