"""A plain number or array has no gradient, so only `item` and `detach` may make one silently."""

from typing import NoReturn

from fastad.core.callers import LIBRARIES, callee
from fastad.core.lines import warn
from fastad.core.mode import mode
from fastad.core.tensor import Tensor

_HAS_NO_GRADIENT = ("isnan", "isinf", "isfinite", "isclose", "floor", "ceil")
_NO_STORE = "make the array with np.zeros(shape, like=x), or collect the parts and np.stack them"
_CURES = {
    "numpy": (
        "write np.stack([a, b]) for np.array([a, b]), X @ w for X.dot(w), x for np.asarray(x) and "
        "np.float64(x), and np.zeros(shape, like=x) for an array to fill"
    ),
    "scipy": (
        "write it with NumPy's functions, fastad.special, fastad.linalg or fastad.distributions, "
        "or wrap it in an autograd.Function; for a sparse matrix, use S.toarray()"
    ),
    "pandas": "convert the Series or DataFrame with .to_numpy(), and compute with that",
}


def is_differentiated(tensor: Tensor) -> bool:
    """Outside a transform, a program may well be storing its loss to plot it."""
    return mode.differentiating and mode.grad_enabled and tensor.requires_grad


def refuse(kind: str) -> NoReturn:
    """Raise, since a tensor that requires grad is being made a plain number or array."""
    name, library, is_store = callee()
    cure = _NO_STORE if is_store else _CURES.get(library, _CURES["numpy"])
    raise RuntimeError(
        f"{name or 'NumPy'} makes a plain {kind} of a tensor that requires grad, which would lose "
        f"its gradient; {cure}. For no gradient, pass tensor.detach()"
    )


def report_number() -> None:
    """Python wants a number. Its own functions get it with a warning, since that may be a log."""
    name, library, is_store = callee()
    if is_store or library in LIBRARIES or name.endswith(".fill"):
        refuse("number")
    if library != "math" or name.rpartition(".")[2] not in _HAS_NO_GRADIENT:
        warn(
            f"{name or 'this line'} makes a plain number of a tensor, which has no gradient; use "
            "the tensor itself and NumPy's functions, or if no gradient is wanted, x.item()"
        )


def report(tensor: Tensor, operation: str, cure: str) -> None:
    """Warn if `operation`, which copies a tensor's values alone, loses a transform's gradient."""
    if is_differentiated(tensor):
        warn(
            f"{operation}: the result has no gradient; {cure}, or if no gradient is wanted, "
            "detach the tensor first"
        )
