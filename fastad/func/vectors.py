"""`ravel`: nested parameters as the one flat vector that SciPy's optimisers take."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastad.core.access import dtype_of
from fastad.core.arguments import standing_for
from fastad.core.calls import Call
from fastad.core.tensor import Tensor, to_tensor
from fastad.core.trees import closed, dataclasses_in, leaves, tree_map
from fastad.func.fields import floats_of, is_floating
from fastad.ops.conversion import clone
from fastad.ops.joining import cat, split
from fastad.ops.views import reshape


class _Part:
    """What a stretch of the vector turns back into."""

    def __init__(self, given: Any, tensor: Tensor) -> None:
        self.shape, self.dtype, self.device = tuple(tensor.shape), tensor.dtype, tensor.device
        self.is_tensor = isinstance(given, Tensor)
        zero = np.zeros((), dtype_of(tensor))
        self.example = zero if isinstance(given, np.ndarray | Tensor) else type(given)(zero)

    def of_array(self, values: np.ndarray) -> Any:
        array = values.reshape(self.shape).astype(np.result_type(self.example))
        if self.is_tensor:
            return to_tensor("unravel", array).to(self.device)
        return array if isinstance(self.example, np.ndarray) else type(self.example)(array)

    def of_tensor(self, values: Tensor) -> Tensor:
        tensor = clone(reshape(values, self.shape)).to(self.dtype)
        return tensor if self.is_tensor else standing_for(self.example, tensor, as_numpy=True)


class _Layout:
    def __init__(self, template: Any, parts: list[_Part]) -> None:
        self.template, self.parts = template, parts
        self.sizes = [math.prod(part.shape) for part in parts]


def _unravel(layout: _Layout, constants: tuple[Any, ...], kinds: Any, vector: Any) -> Any:
    """The constants and the `kinds` of dataclass are kept where a recording will watch them."""
    vector = vector if isinstance(vector, Tensor) else np.asarray(vector)
    if vector.shape != (size := sum(layout.sizes),):
        raise ValueError(
            f"unravel: expected a vector of length {size}, not the shape {tuple(vector.shape)}"
        )
    if isinstance(vector, Tensor):
        made = map(
            _Part.of_tensor, layout.parts, split(vector, layout.sizes) if layout.parts else ()
        )
    else:
        made = map(_Part.of_array, layout.parts, np.split(vector, np.cumsum(layout.sizes)))
    rest = iter(constants)
    return closed(tree_map(lambda varies: next(made if varies else rest), layout.template))


def ravel(tree: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The floats, arrays and tensors of `tree` as one vector, and the function that undoes that.

    The vector has the widest of their dtypes, and is a NumPy array unless one is a tensor. The
    inverse restores shapes, dtypes and types, but gives tensors for a tensor. Both make copies, and
    are differentiable. As in `grad`, None and a dataclass's other fields are constants.
    """
    call = Call((tree,), {})
    (converted,) = call.open(call.args)
    floats = floats_of("ravel", converted)
    tensors, parts, constants = [], [], []
    for tensor, given in zip(leaves(floats), map(call.original, leaves(converted)), strict=True):
        if tensor is None:
            constants.append(given)
        elif is_floating(tensor):
            tensors.append(reshape(tensor, tensor.numel()))
            parts.append(_Part(given, tensor))
        else:
            found = f"dtype {tensor.dtype}" if isinstance(tensor, Tensor) else type(tensor).__name__
            raise TypeError(f"ravel: expected floats, or arrays or tensors of them, not {found}")
    layout = _Layout(tree_map(lambda leaf: leaf is not None, floats), parts)
    kinds = tuple(fields.kind for fields in dataclasses_in(floats))
    vector = call.returned(cat(tensors)) if tensors else np.zeros(0)
    return vector, partial(_unravel, layout, tuple(constants), kinds)
