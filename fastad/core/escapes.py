"""A plain number or array has no gradient, so only `item` and `detach` may make one silently."""

from typing import NoReturn

from fastad.core.batched import ExampleRead
from fastad.core.callers import LIBRARIES, callee
from fastad.core.lines import warn
from fastad.core.mode import mode
from fastad.core.tensor import Tensor

_CONVERSIONS = ("__array__", "__complex__", "__float__")
_HAS_NO_GRADIENT = ("isnan", "isinf", "isfinite", "isclose", "floor", "ceil")
_NO_STORE = "make the array with fastad.numpy's zeros or array, or with np.zeros(shape, like=x)"
SPARSE_CURE = "for the sparse matrix S, use fastad.scipy.sparse.csr_array(S), which takes tensors"
_CURES = {
    "numpy": (
        "after `import fastad.numpy as np`, np.array([a, b]), np.asarray(x), np.r_[a, b] and "
        "np.sum([a, b]) take tensors, and np.zeros(shape) can hold them; put any other list of "
        "tensors in that np.array, and write X @ w for X.dot(w) and x for np.float64(x)"
    ),
    "scipy": (
        "import it from fastad.scipy, if docs/science.md lists it; or else write it with NumPy's "
        "functions or as an autograd.Function"
    ),
    "pandas": "convert the Series or DataFrame with .to_numpy(), and compute with that",
}


def is_differentiated(tensor: Tensor) -> bool:
    """Outside a transform, a program may well be storing its loss to plot it."""
    return mode.refusals is not None and mode.grad_enabled and tensor.requires_grad


class LostGradient(RuntimeError):
    """A tensor that requires grad is being made a plain number or array."""


def _culprit() -> tuple[str, str]:
    """What the user's code is doing, and what to do instead."""
    name, library, is_store = callee()
    if is_store:
        return "storing in a NumPy array", _NO_STORE
    if "_spbase." in name:  # the base of SciPy's sparse matrices
        return name, SPARSE_CURE
    return name or "NumPy", _CURES.get(library, _CURES["numpy"])


def refuse(kind: str) -> NoReturn:
    name, cure = _culprit()
    refusal = LostGradient(
        f"{name} makes a plain {kind} of a tensor that requires grad, which would lose its "
        f"gradient; {cure}. For no gradient, pass tensor.detach()"
    )
    if mode.refusals is not None:
        mode.refusals.append(refusal)
    raise refusal


def first_dropped(refusals: list[Exception]) -> Exception | None:
    """One that C code kept from its caller, as SciPy's `brentq` does, which goes on with -1."""
    for refusal in refusals:
        outermost = refusal.__traceback__  # Python 3.11 sets it only when a handler is reached
        if outermost is None or outermost.tb_frame.f_code.co_name in _CONVERSIONS:
            return refusal
    return None


def refuse_examples() -> NoReturn:
    name, cure = _culprit()
    raise ExampleRead(f"vmap: {name} cannot read a value that differs between examples; {cure}")


def report_number() -> None:
    """Python wants a number. Its own functions get it with a warning, since that may be a log."""
    name, library, is_store = callee()
    function = name.rpartition(".")[2]
    if is_store or library in LIBRARIES or function == "fill":
        refuse("number")
    if library != "math" or function not in _HAS_NO_GRADIENT:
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
