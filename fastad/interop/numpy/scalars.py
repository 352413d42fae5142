"""NumPy and SciPy take a number from a tensor with `float`, which would lose its gradient."""

import dis
import sys
import warnings
from types import FrameType
from typing import Any

import numpy as np

from fastad.core.mode import mode
from fastad.core.tensor import Tensor, method
from fastad.func.differentiation import Differentiation
from fastad.interop.numpy.callers import callee, is_numpy_code, running
from fastad.ops import reading

_LIBRARIES = ("numpy", "scipy")
_HAS_NO_GRADIENT = ("isnan", "isinf", "isfinite", "isclose", "floor", "ceil")
_plain_float = reading.__float__
_plain_array = Tensor.__array__


@method
def __float__(self: Tensor) -> float:
    if mode.grad_enabled and self.requires_grad:
        _check_conversion(sys._getframe(1))
    return _plain_float(self)


@method
def __array__(self: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    """`np.float64(x)` comes here next if `float` raises, and drops that error."""
    if not self.ndim and mode.grad_enabled and self.requires_grad:
        caller = sys._getframe(1)
        if callee(caller)[1].startswith(("float", "double")):
            _check_conversion(caller)
    return _plain_array(self, dtype, copy)


def _check_conversion(caller: FrameType) -> None:
    """Outside a transform, a program may well be storing its loss to plot it."""
    if not running(Differentiation.__init__, caller):
        return
    if caller.f_code.co_code[caller.f_lasti] == dis.opmap["STORE_SUBSCR"]:
        raise RuntimeError(
            "a NumPy array cannot hold a tensor's gradient; make the array with "
            "np.zeros(shape, like=x), or collect the parts and np.stack them"
        )
    library, name = callee(caller)
    home = caller.f_globals.get("__name__", "").partition(".")[0]
    if library in _LIBRARIES or home in _LIBRARIES or name == "fill":
        raise RuntimeError(
            "NumPy or SciPy is making a plain number of a tensor, as np.float64(x) does, which "
            "would lose its gradient; use x itself, x.astype(np.float64), or for no gradient, "
            "x.item()"
        )
    is_maths = library == "math" and name not in _HAS_NO_GRADIENT
    if is_maths or (name == "float" and is_numpy_code(caller)):
        warnings.warn(
            f"{name}(x) gives a plain number, which has no gradient; use x itself and NumPy's "
            "functions, or if no gradient is wanted, x.item()",
            stacklevel=3,
        )
