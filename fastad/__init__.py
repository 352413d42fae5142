"""fastad: torch-style autodiff that records a function once and replays it natively.

The public API is what this module and its public modules list in `__all__`, and the attributes of
their objects that have no leading underscore. Editors and type checkers read `__init__.pyi`.
"""

# ruff: noqa: F405
import typing as _typing
from math import e, inf, nan, pi

from fastad import autograd, cuda, func, linalg, special, utils
from fastad.autograd.modes import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    no_grad,
    set_grad_enabled,
)
from fastad.common import lazy as _lazy
from fastad.common import pickles as _pickles
from fastad.common import version as _version
from fastad.common.dtypes import DType as dtype
from fastad.common.dtypes import public_dtype as _dtype
from fastad.core.tensor import Tensor
from fastad.errors import GuardError, ReplayError, ReplayWarning
from fastad.func import grad, value_and_grad, vmap
from fastad.interop import from_dlpack, load, save
from fastad.kernels.runtime.subnormals import set_flush_denormal
from fastad.kernels.runtime.threads import get_num_threads, set_num_threads
from fastad.ops import exports as _exports
from fastad.ops.exports import *  # noqa: F403

if _typing.TYPE_CHECKING:  # some editors look for them here
    from fastad.interop.aliasing import alias_as_torch
    from fastad.jit.exports import Tape, compile, cond, record, scan, while_loop

__version__ = _version.Version(_version.VERSION)

bool, uint8, int8 = _dtype("bool"), _dtype("uint8"), _dtype("int8")
int16 = short = _dtype("int16")
int32 = int = _dtype("int32")
int64 = long = _dtype("int64")
float16 = half = _dtype("float16")
float32 = float = _dtype("float32")
float64 = double = _dtype("float64")
complex64 = cfloat = _dtype("complex64")
complex128 = cdouble = _dtype("complex128")

__all__ = [
    "GuardError", "ReplayError", "ReplayWarning", "Tape", "Tensor", "accelerator", "alias_as_torch",
    "autograd", "backends", "bool", "cdouble", "cfloat", "compile", "complex64", "complex128",
    "cond", "conv1d", "conv2d", "cosine_similarity", "cuda", "distributions", "double", "dtype",
    "e", "enable_grad", "fft", "float", "float16", "float32", "float64", "from_dlpack", "func",
    "get_num_threads", "grad", "half", "inf", "inference_mode", "int", "int8", "int16", "int32",
    "int64", "is_grad_enabled", "jit", "layer_norm", "linalg", "load", "long", "max_pool2d",
    "multiprocessing", "nan", "nn", "no_grad", "optim", "pi", "record", "save", "scan", "selu",
    "set_flush_denormal", "set_grad_enabled", "set_num_threads", "short", "special", "testing",
    "uint8", "utils", "value_and_grad", "vmap", "while_loop",
]  # fmt: skip
__all__ += _exports.__all__

_LATE = (
    "_C", "accelerator", "backends", "distributions", "fft", "jit", "multiprocessing", "nn",
    "numpy", "optim", "scipy", "testing",
)  # fmt: skip
_COMPILING = "Tape", "compile", "cond", "record", "scan", "while_loop"
_LAYERS = "conv1d", "conv2d", "cosine_similarity", "layer_norm", "max_pool2d", "selu"
_lazy.answer_other_names(
    __name__,
    alias_as_torch="fastad.interop.aliasing:alias_as_torch",
    **{name: f"fastad.{name}:" for name in _LATE},
    **{name: f"fastad.jit.exports:{name}" for name in _COMPILING},
    **{name: f"fastad.nn.functional:{name}" for name in _LAYERS},
)
_pickles.publish(__name__)
_pickles.keep_released_names(in_jit=False)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
