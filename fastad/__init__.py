"""fastad: torch-style autodiff that records a function once and replays it natively.

The public API is what this module and its public modules list in `__all__`, and the attributes of
their objects that have no leading underscore.
"""

# ruff: noqa: F403
import sys as _sys
from math import e, inf, nan, pi
from typing import TYPE_CHECKING as _TYPE_CHECKING

from fastad import autograd, backends, cuda, func, jit, linalg, special
from fastad.autograd.modes import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    no_grad,
    set_grad_enabled,
)
from fastad.common import lazy as _lazy
from fastad.common import pickles as _pickles
from fastad.common.dtypes import DType as dtype
from fastad.common.dtypes import public_dtype as _dtype
from fastad.core.tensor import Tensor
from fastad.errors import GuardError, ReplayError, ReplayWarning
from fastad.func import grad, value_and_grad, vmap
from fastad.interop import *
from fastad.jit.decorators import compile
from fastad.jit.record import Tape, record
from fastad.kernels.runtime.threads import get_num_threads, set_num_threads
from fastad.ops import indexing as _indexing  # noqa: F401  (these only attach methods)
from fastad.ops import operators as _operators  # noqa: F401
from fastad.ops import reading as _reading  # noqa: F401
from fastad.ops import rebinding as _rebinding  # noqa: F401
from fastad.ops.choosing import *
from fastad.ops.comparisons import *
from fastad.ops.conversion import *
from fastad.ops.creation import *
from fastad.ops.diagonals import *
from fastad.ops.einsum import *
from fastad.ops.elementwise import *
from fastad.ops.environment import *
from fastad.ops.joining import *
from fastad.ops.lookup import *
from fastad.ops.matrices import *
from fastad.ops.norms import *
from fastad.ops.ordering import *
from fastad.ops.products import *
from fastad.ops.random import *
from fastad.ops.rearranging import *
from fastad.ops.reductions import *
from fastad.ops.sampling import *
from fastad.ops.scans import *
from fastad.ops.scatter import *
from fastad.ops.special import *
from fastad.ops.statistics import *
from fastad.ops.views import *

if _TYPE_CHECKING:
    from fastad import distributions, nn, optim, testing
    from fastad.nn.functional import conv1d, conv2d, cosine_similarity, layer_norm, max_pool2d, selu

bool, uint8, int8 = _dtype("bool"), _dtype("uint8"), _dtype("int8")
int16 = short = _dtype("int16")
int32 = int = _dtype("int32")
int64 = long = _dtype("int64")
float16 = half = _dtype("float16")
float32 = float = _dtype("float32")
float64 = double = _dtype("float64")

__all__ = [  # noqa: RUF022
    "GuardError", "ReplayError", "ReplayWarning", "Tape", "Tensor", "autograd", "backends", "bool",
    "compile", "conv1d", "conv2d", "cosine_similarity", "cuda", "distributions", "double", "dtype",
    "e", "enable_grad", "float", "float16", "float32", "float64", "func", "get_num_threads", "grad",
    "half", "inf", "inference_mode", "int", "int16", "int32", "int64", "int8", "is_grad_enabled",
    "jit", "layer_norm", "linalg", "long", "max_pool2d", "nan", "nn", "no_grad", "optim", "pi",
    "record", "selu", "set_grad_enabled", "set_num_threads", "short", "special", "testing", "uint8",
    "value_and_grad", "vmap",
]  # fmt: skip
for _name, _module in sorted(_sys.modules.items()):
    if _name.startswith("fastad.ops.") or _name == "fastad.interop":
        __all__ += getattr(_module, "__all__", [])

_LAYERS = "conv1d", "conv2d", "cosine_similarity", "layer_norm", "max_pool2d", "selu"
__getattr__ = _lazy.other_names(
    __name__,
    **{name: f"fastad.{name}:" for name in ("distributions", "nn", "optim", "testing")},
    **{name: f"fastad.nn.functional:{name}" for name in _LAYERS},
)
_pickles.publish(__name__)
_pickles.keep_released_names()


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
