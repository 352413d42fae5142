"""fastad: torch-style autodiff that records a function once and replays it natively.

The public API is what this module, `autograd`, `func`, `jit` and `nn.functional` list in
`__all__`, and the attributes of their objects that have no leading underscore.
"""

# ruff: noqa: I001
# fmt: off
from math import e, inf, nan, pi

from fastad import autograd, func, jit, nn
from fastad.autograd.modes import enable_grad, is_grad_enabled, no_grad
from fastad.core.tensor import Tensor
from fastad.dtypes import DType as dtype
from fastad.dtypes import public_dtype as _dtype
from fastad.errors import GuardError, ReplayError, ReplayWarning
from fastad.func import grad, value_and_grad
from fastad.jit.compiled import compile
from fastad.jit.tapes import Tape, record
from fastad.kernels.threads import get_num_threads, set_num_threads
from fastad.ops import indexing as _indexing  # noqa: F401  (these two only attach methods)
from fastad.ops import operators as _operators  # noqa: F401
from fastad.ops.conversion import (
    as_tensor, clone, detach, from_numpy, is_floating_point, is_tensor, tensor,
)
from fastad.ops.creation import (
    arange, empty, empty_like, eye, full, full_like, linspace, ones, ones_like, zeros, zeros_like,
)
from fastad.ops.elementwise import (
    abs, acos, add, asin, atan, atan2, bitwise_and, bitwise_not, bitwise_or, bitwise_xor, ceil,
    clamp, clip, cos, cosh, div, eq, erf, exp, expm1, floor, floor_divide, fmod, ge, gt, isfinite,
    isinf, isnan, le, log, log10, log1p, log2, logical_and, logical_not, logical_or, logical_xor,
    lt, masked_fill, maximum, minimum, mul, ne, neg, pow, reciprocal, relu, remainder, round, rsqrt,
    sigmoid, sign, sin, sinh, sqrt, square, sub, tan, tanh, trunc, where,
)
from fastad.ops.joining import cat, concat, concatenate, stack
from fastad.ops.lookup import gather, index_select
from fastad.ops.products import bmm, dot, matmul, mm, mv, outer
from fastad.ops.random import manual_seed, rand, rand_like, randint, randn, randn_like
from fastad.ops.reductions import (
    all, amax, amin, any, argmax, argmin, log_softmax, logsumexp, max, mean, min, prod, softmax,
    std, sum, var,
)
from fastad.ops.views import (
    broadcast_to, chunk, flatten, flip, narrow, numel, permute, reshape, select, split, squeeze, t,
    transpose, unbind, unsqueeze,
)

bool, uint8, int8 = _dtype("bool"), _dtype("uint8"), _dtype("int8")
int16 = short = _dtype("int16")
int32 = int = _dtype("int32")
int64 = long = _dtype("int64")
float16 = half = _dtype("float16")
float32 = float = _dtype("float32")
float64 = double = _dtype("float64")

__all__ = [  # noqa: RUF022
    "GuardError", "ReplayError", "ReplayWarning", "Tape", "Tensor", "abs", "acos", "add", "all",
    "amax", "amin", "any", "arange", "argmax", "argmin", "as_tensor", "asin", "atan", "atan2",
    "autograd", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "bmm", "bool",
    "broadcast_to", "cat", "ceil", "chunk", "clamp", "clip", "clone", "compile", "concat",
    "concatenate", "cos", "cosh", "detach", "div", "dot", "double", "dtype", "e", "empty",
    "empty_like", "enable_grad", "eq", "erf", "exp", "expm1", "eye", "flatten", "flip", "float",
    "float16", "float32", "float64", "floor", "floor_divide", "fmod", "from_numpy", "full",
    "full_like", "func", "gather", "ge", "get_num_threads", "grad", "gt", "half", "index_select",
    "inf", "int", "int16", "int32", "int64", "int8", "is_floating_point", "is_grad_enabled",
    "is_tensor", "isfinite", "isinf", "isnan", "jit", "le", "linspace", "log", "log10", "log1p",
    "log2", "log_softmax", "logical_and", "logical_not", "logical_or", "logical_xor", "logsumexp",
    "long", "lt", "manual_seed", "masked_fill", "matmul", "max", "maximum", "mean", "min",
    "minimum", "mm", "mul", "mv", "nan", "narrow", "ne", "neg", "nn", "no_grad", "numel", "ones",
    "ones_like", "outer", "permute", "pi", "pow", "prod", "rand", "rand_like", "randint", "randn",
    "randn_like", "reciprocal", "record", "relu", "remainder", "reshape", "round", "rsqrt",
    "select", "set_num_threads", "short", "sigmoid", "sign", "sin", "sinh", "softmax", "split",
    "sqrt", "square", "squeeze", "stack", "std", "sub", "sum", "t", "tan", "tanh", "tensor",
    "transpose", "trunc", "uint8", "unbind", "unsqueeze", "value_and_grad", "var", "where", "zeros",
    "zeros_like",
]
