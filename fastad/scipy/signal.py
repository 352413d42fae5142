"""`scipy.signal`. These are its functions that take tensors."""

from typing import Any

import scipy.signal
from numpy.lib.array_utils import normalize_axis_tuple

from fastad.common.aliases import otherwise_theirs
from fastad.common.dtypes import INEXACT
from fastad.core.apply import cast
from fastad.core.tensor import Tensor
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.fourier import fast_length
from fastad.interop.numpy.fourier import computed
from fastad.interop.numpy.table import Unsupported, inexact, promoted
from fastad.scipy._overriding import overrides

__all__ = ["convolve", "fftconvolve"]

_MOST_TAPS = 32  # beyond this many, the transforms take less time than the sums


def _kept(a: Tensor, b: Tensor, mode: str, axes: tuple[int, ...]) -> tuple[range, ...]:
    """The window of the full result that `mode` asks for."""
    if mode not in ("full", "same", "valid"):
        raise ValueError("acceptable mode flags are 'valid', 'same', or 'full'")
    gaps = [a.shape[i] - b.shape[i] for i in axes]
    if mode == "valid" and min(gaps, default=0) < 0 < max(gaps, default=0):
        raise ValueError(
            "For 'valid' mode, one must be at least as large as the other in every dimension"
        )
    window = []
    for axis, (m, n) in enumerate(zip(a.shape, b.shape, strict=True)):
        full = m + n - 1 if axis in axes else max(m, n)
        size = m if mode == "same" else abs(m - n) + 1 if mode == "valid" and axis in axes else full
        window.append(range((full - size) // 2, (full - size) // 2 + size))
    return tuple(window)


def _checked(in1: Tensor, in2: Tensor) -> list[Tensor]:
    if in1.ndim != in2.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    if not in1.numel() or not in2.numel() or "bool" in (in1.dtype, in2.dtype):
        raise Unsupported("is not supported with an empty or a boolean array")
    return promoted(in1, in2)


def _by_transforms(a: Tensor, b: Tensor, mode: str, axes: tuple[int, ...]) -> Tensor:
    axes = tuple(i for i in axes if 1 not in (a.shape[i], b.shape[i]))  # the rest only broadcast
    sizes = [fast_length(a.shape[i] + b.shape[i] - 1) for i in axes]
    there, back = ("fftn", "ifftn") if a.is_complex() else ("rfftn", "irfftn")
    window = _kept(a, b, mode, axes)
    if not axes:
        return p.window(a * b, param=window)
    spectrum = computed(there, a, sizes, axes, None) * computed(there, b, sizes, axes, None)
    return p.window(computed(back, spectrum, sizes, axes, None), param=window)


def _by_sums(a: Tensor, b: Tensor, mode: str) -> Tensor:
    """Each element of the result is the smaller array times a patch of the larger, reversed."""
    window, every = _kept(a, b, mode, tuple(range(a.ndim))), tuple(range(a.ndim))
    small, large = sorted((a, b), key=Tensor.numel)
    place = tuple(range(k - 1, k - 1 + n) for k, n in zip(small.shape, large.shape, strict=True))
    shape = tuple(part.start + part.stop for part in place)
    patches = p.assemble(large, param=(shape, (place,), True))
    for axis, (part, taps) in enumerate(zip(window, small.shape, strict=True)):
        patches = patches.narrow(axis, part.start, len(part) + taps - 1).unfold(axis, taps, 1)
    return p.total(patches * small.flip(every), param=tuple(a.ndim + axis for axis in every))


@overrides(scipy.signal.fftconvolve, arrays=2, takes_complex=True)
def fftconvolve(in1: Tensor, in2: Tensor, mode: str = "full", axes: Any = None) -> Tensor:
    """The convolution of two arrays over `axes`, by way of their Fourier transforms."""
    a, b = _checked(inexact(in1), inexact(in2))
    axes = normalize_axis_tuple(range(a.ndim) if axes is None else axes, a.ndim)
    if a.ndim and not axes:
        raise ValueError("when provided, axes cannot be empty")
    if any(len({a.shape[i], b.shape[i]} - {1}) > 1 for i in range(a.ndim) if i not in axes):
        raise ValueError(f"incompatible shapes for in1 and in2: {a.shape} and {b.shape}")
    return _by_transforms(a, b, mode, axes)


@overrides(scipy.signal.convolve, arrays=2, takes_complex=True)
def convolve(in1: Tensor, in2: Tensor, mode: str = "full", method: str = "auto") -> Tensor:
    """The convolution of two arrays. Integers are summed exactly, whatever the `method`."""
    a, b = _checked(in1, in2)
    if method not in ("auto", "direct", "fft"):
        raise ValueError("Acceptable method flags are 'auto', 'direct', or 'fft'.")
    is_long = method == "auto" and min(a.numel(), b.numel()) > _MOST_TAPS
    if a.dtype.kind not in INEXACT or not (is_long or method == "fft"):
        return _by_sums(a, b, mode) if a.ndim else a * b
    _kept(a, b, mode, every := tuple(range(a.ndim)))  # for its checks, which count every axis here
    return cast(_by_transforms(a, b, mode, every), a.dtype.dtype)


otherwise_theirs(__name__)
