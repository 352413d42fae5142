"""NumPy's polynomials, whose coefficients start with the highest power."""

from typing import Any

import numpy as np

from fastad.common.dtypes import FLOAT64
from fastad.core.access import dtype_of
from fastad.core.apply import cast
from fastad.core.tensor import Tensor, constant
from fastad.interop.numpy.table import (
    FUNCTIONS,
    Unsupported,
    array,
    implement,
    implements,
    inexact,
    promoted,
)
from fastad.ops.joining import cat, stack


@implements(np.polyval, arrays=2)
def _polyval(p: Tensor, x: Tensor) -> Tensor:
    p, x = promoted(p, x)
    value = x.new_zeros(x.shape)
    for coefficient in p.unbind():
        value = value * x + coefficient
    return value


@implements(np.vander)
def _vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    if x.ndim != 1 or N == 0:
        raise Unsupported("is only supported for a vector and at least one column")
    x = array(x, np.promote_types(dtype_of(x), int))
    powers = [x**power for power in range(len(x) if N is None else N)]
    return stack(powers if increasing else powers[::-1], -1)


@implements(np.polyfit, arrays=2)
def _polyfit(x: Tensor, y: Tensor, deg: int, rcond: Any = None, *, w: Any = None) -> Tensor:
    if x.ndim != 1 or y.ndim not in (1, 2) or len(x) != len(y):
        raise TypeError(f"polyfit: x of shape {x.shape} does not fit y of shape {y.shape}")
    if rcond is None:
        rcond = len(x) * float(np.finfo(dtype_of(inexact(x))).eps)
    design, columns = _vander(cast(x, FLOAT64), deg + 1), cast(y, FLOAT64).reshape(len(y), -1)
    if w is not None:
        design, columns = (each * array(w, FLOAT64)[:, None] for each in (design, columns))
    scales = design.detach().square().sum(0).sqrt()  # so that the cut-off treats powers alike
    solution = FUNCTIONS[np.linalg.lstsq](design / scales, columns, rcond)[0]
    return (solution / scales[:, None]).reshape(deg + 1, *y.shape[1:])


def _with_powers(p: Tensor) -> list[Tensor]:
    return promoted(p, constant(np.arange(len(p), 0, -1)))


@implements(np.polyder)
def _polyder(p: Tensor, m: int = 1) -> Tensor:
    if m < 0:
        raise ValueError("polyder: the order must not be negative")
    for _ in range(m):
        coefficients, powers = _with_powers(p[:-1])
        p = coefficients * powers
    return p


@implements(np.polyint)
def _polyint(p: Tensor) -> Tensor:
    coefficients, powers = map(inexact, _with_powers(p))
    return cat([coefficients / powers, powers.new_zeros(1)])


def _aligned(*polynomials: Tensor) -> list[Tensor]:
    size = max(each.numel() for each in polynomials)
    parts = promoted(*polynomials)
    return [cat([each.new_zeros(size - each.numel()), each.flatten()]) for each in parts]


implement({
    np.polyadd: lambda a1, a2: Tensor.add(*_aligned(a1, a2)),
    np.polysub: lambda a1, a2: Tensor.sub(*_aligned(a1, a2)),
}, arrays=2)  # fmt: skip
