"""Images at another resolution. Which pixels each new one blends follows from the shapes alone."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastad.core.apply import cast
from fastad.core.tensor import Tensor, constant, to_tensor
from fastad.nn.functional.arguments import Sizes, per_axis
from fastad.ops.lookup import take_on
from fastad.ops.reductions import in_working_dtype

_LINEAR_MODES = {1: "linear", 2: "bilinear", 3: "trilinear"}


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    """The input with its axes after the channels resized to `size`, or by `scale_factor`.

    Of torch's modes it has "nearest", "linear", "bilinear" and "trilinear", and no `antialias`.
    """
    x = to_tensor("interpolate", input)
    sizes = x.shape[2:]
    if len(sizes) not in _LINEAR_MODES or mode not in ("nearest", _LINEAR_MODES[len(sizes)]):
        raise NotImplementedError(
            "interpolate: expected mode 'nearest', or 'linear', 'bilinear' or 'trilinear' for 3, 4 "
            f"or 5 dimensions, but got {mode!r} for shape {x.shape}"
        )
    if mode == "nearest" and align_corners is not None:
        raise ValueError("interpolate: align_corners has no meaning in mode 'nearest'")
    counts, factors = _targets(sizes, size, scale_factor)
    for axis, (old, new, factor) in enumerate(zip(sizes, counts, factors, strict=True), 2):
        step = old / new if factor is None or recompute_scale_factor else 1 / factor
        if mode == "nearest":
            x = _nearest(x, axis, new, step)
        elif align_corners or old == new:
            x = _blended(x, axis, np.linspace(0, old - 1, new))
        else:
            x = _blended(x, axis, (np.arange(new) + 0.5) * step - 0.5)
    return x


def _targets(sizes: Sequence[int], size: Any, scale: Any) -> tuple[Sequence[int], Sequence[Any]]:
    """The new size of each axis, and the factor that gave it if there is one."""
    if (size is None) == (scale is None):
        raise ValueError("interpolate: expected either size or scale_factor")
    if 0 in sizes:
        raise RuntimeError(f"interpolate: expected at least one pixel, but got {sizes}")
    factors: list[Any] = [None] * len(sizes)
    if size is None:
        factors = [*map(float, scale if isinstance(scale, Sequence) else [scale] * len(sizes))]
        if len(factors) != len(sizes):
            raise ValueError(f"interpolate: expected one scale_factor or {len(sizes)}, not {scale}")
        size = [math.floor(old * factor) for old, factor in zip(sizes, factors, strict=True)]
    return per_axis("interpolate", "size", size, len(sizes)), factors


def _nearest(x: Tensor, axis: int, count: int, step: float) -> Tensor:
    if count == x.shape[axis] / step and count % x.shape[axis] == 0:
        return x.repeat_interleave(count // x.shape[axis], axis)  # fuses, as a lookup does not
    # In float32, as in torch, since the rounding decides which pixel is taken.
    places = (np.arange(count, dtype=np.float32) * np.float32(step)).astype(np.int64)
    return take_on(x, axis, constant(np.minimum(places, x.shape[axis] - 1)))


def _blended(input: Tensor, axis: int, places: np.ndarray) -> Tensor:
    x, dtype = in_working_dtype("interpolate", input)
    places = places.clip(0, x.shape[axis] - 1)
    below, above = (
        take_on(x, axis, constant(rounded(places).astype(np.int64)))
        for rounded in (np.floor, np.ceil)
    )
    shares = constant((places % 1).reshape(-1, *[1] * (x.ndim - 1 - axis))).to(x.dtype)
    return cast((1 - shares) * below + shares * above, dtype)
