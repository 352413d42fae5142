"""The private functions that released pickles call. `common.pickles` leads their names here."""

from typing import Any

import numpy as np

from fastad.core.tensor import Tensor
from fastad.core.transform import Transform
from fastad.ops.conversion import tensor


def _unpickle(array: np.ndarray, requires_grad: bool, grad: Any, device: str = "cpu") -> Tensor:
    made = tensor(array, device=device, requires_grad=requires_grad)
    made.grad = grad
    return made


def _remade(compiled: Any, examples: tuple[Any, ...]) -> Any:
    return compiled.native(*examples)


def _found_or_blank(marker: Any, kind: type[Transform]) -> Transform:
    """A marker that was saved by name is now one that finds its transform. A copy finds nothing."""
    found = marker()
    return kind.__new__(kind) if found is None else found
