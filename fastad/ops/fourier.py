"""Discrete Fourier transforms, each made of complex ones along one axis."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastad.common.defaults import defaults
from fastad.common.dtypes import FLOAT16, INEXACT, complex_dtype
from fastad.core.access import dtype_of
from fastad.core.apply import cast, scaled
from fastad.core.complexes import is_complex
from fastad.core.devices import settled
from fastad.core.tensor import Tensor, constant, to_tensor
from fastad.graph.primitives import basic as p
from fastad.graph.primitives import complexes as c
from fastad.graph.primitives import fourier as f
from fastad.ops.arguments import Dims, to_axis, to_int
from fastad.ops.conversion import chosen_dtype
from fastad.ops.naming import named

Sizes = Sequence[int] | None
Lengths = dict[int, int]  # of the signal along each axis, in the order that the user gave
# Of the operation's name, its input, the lengths, whether it is the inverse, and the norm.
Form = Callable[[str, Tensor, Lengths, bool, str | None], Tensor]


def _inexact(operation: str, input: Tensor) -> Tensor:
    x = to_tensor(operation, input)
    if x.dtype == FLOAT16:
        raise RuntimeError(f"{operation}: float16 is not supported; convert it with .float()")
    return x if dtype_of(x).kind in INEXACT else cast(x, defaults.float)


def _lengths(operation: str, x: Tensor, sizes: Sizes, dim: Dims, is_half: bool) -> Lengths:
    """If the input `is_half` of a spectrum, its last axis stands for an even length."""
    if dim is None:
        dim = range(-x.ndim if sizes is None else -len(sizes), 0)
    axes = [to_axis(operation, i, x.ndim) for i in (dim if isinstance(dim, Sequence) else [dim])]
    given = [-1] * len(axes) if sizes is None else [to_int(operation, size) for size in sizes]
    if len(given) != len(axes) or len(set(axes)) != len(axes) or (axes and not x.ndim):
        raise RuntimeError(
            f"{operation}: expected distinct dimensions of {x.shape}, and one size for each, but "
            f"got dim={dim} and s={sizes}"
        )
    own = [2 * x.shape[i] - 2 if is_half and i == axes[-1] else x.shape[i] for i in axes]
    lengths = [default if size == -1 else size for size, default in zip(given, own, strict=True)]
    if min(lengths, default=1) < 1:
        raise RuntimeError(f"{operation}: invalid number of data points ({min(lengths)}) specified")
    return dict(zip(axes, lengths, strict=True))


def _resized(x: Tensor, axis: int, length: int) -> Tensor:
    """Cut, or padded with zeros."""
    if length <= x.shape[axis]:
        return x if length == x.shape[axis] else x.narrow(axis, 0, length)
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    return p.assemble(x, param=(shape, (tuple(map(range, x.shape)),), True))


def _complete(name: str, x: Tensor, lengths: Lengths, inverse: bool, norm: str | None) -> Tensor:
    if norm not in (None, "backward", "ortho", "forward"):
        raise RuntimeError(f"{name}: norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    power = 0.5 if norm == "ortho" else float((norm == "forward") != inverse)
    z = cast(x, complex_dtype(dtype_of(x)))
    for axis, length in reversed(lengths.items()):
        transform = f.Transform(axis - z.ndim, inverse, length**-power)
        z = f.fft(_resized(z, axis, length), param=transform)
    return z.clone() if z is x else z


def _real_at_mirrors(z: Tensor, lengths: Lengths, zero: float = 0.0) -> Tensor:
    """In a real signal's spectrum, each frequency that is its own mirror image is real.

    Rounding would leave a trace there, whose sign decides between the angles pi and -pi.
    """
    window = list(map(range, z.shape))
    for axis, length in lengths.items():
        window[axis] = range(1) if length % 2 else range(0, length // 2 + 1, length // 2)
    real = p.window(z, param=tuple(window)).real
    return p.update(z, c.join(real, real.new_full((), zero)), param=tuple(window))


def _whole(name: str, x: Tensor, lengths: Lengths, inverse: bool, norm: str | None) -> Tensor:
    z = _complete(name, x, lengths, inverse, norm)
    return z if is_complex(x) else _real_at_mirrors(z, lengths)


def _split_last(name: str, lengths: Lengths) -> tuple[Lengths, int, int]:
    if not lengths:
        raise RuntimeError(f"{name}: it must transform at least one dimension")
    *others, (axis, length) = lengths.items()
    return dict(others), axis, length


def _to_half(name: str, x: Tensor, lengths: Lengths, inverse: bool, norm: str | None) -> Tensor:
    if is_complex(x):
        raise RuntimeError(f"{name}: expected a real input, but got {x.dtype}")
    others, axis, length = _split_last(name, lengths)
    half = _complete(name, x, {axis: length}, inverse, norm).narrow(axis, 0, length // 2 + 1)
    half = _complete(name, half, others, inverse, norm) if others else half
    return _real_at_mirrors(half, lengths, -0.0 if inverse else 0.0)  # `ihfft` is a conjugate


def _from_half(name: str, x: Tensor, lengths: Lengths, inverse: bool, norm: str | None) -> Tensor:
    """Each frequency that has a mirror image counts twice, and the imaginary parts cancel."""
    others, axis, length = _split_last(name, lengths)
    half = _complete(name, _resized(x, axis, length // 2 + 1), others, inverse, norm)
    places = np.arange(length // 2 + 1).reshape(-1, *[1] * (x.ndim - 1 - axis))
    is_paired = constant(2 * places % length != 0)
    doubled = c.join(
        p.where(is_paired, scaled(p.mul, half.real, 2), half.real),
        p.where(is_paired, scaled(p.mul, half.imag, 2), 0),
    )
    return _complete(name, doubled, {axis: length}, inverse, norm).real.clone()


def _transform(name: str, form: Form, inverse: bool) -> Callable[..., Tensor]:
    def transform(input: Tensor, sizes: Sizes, dim: Dims, norm: str | None) -> Tensor:
        x = _inexact(name, input)
        return form(name, x, _lengths(name, x, sizes, dim, form is _from_half), inverse, norm)

    return transform


def _along_one(name: str, form: Form, inverse: bool, doc: str) -> Callable[..., Tensor]:
    compute = _transform(f"fft.{name}", form, inverse)

    def transform(
        input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None
    ) -> Tensor:
        if n is not None and to_int(f"fft.{name}", n) < 1:
            raise RuntimeError(f"fft.{name}: invalid number of data points ({n}) specified")
        return compute(input, None if n is None else [n], [dim], norm)

    return named(name, transform, f"{doc} along `dim`, for a signal of length `n`.")


def _along_two(name: str, form: Form, inverse: bool, doc: str) -> Callable[..., Tensor]:
    compute = _transform(f"fft.{name}", form, inverse)

    def transform(
        input: Tensor, s: Sizes = None, dim: Dims = (-2, -1), norm: str | None = None
    ) -> Tensor:
        return compute(input, s, dim, norm)

    return named(name, transform, f"{doc} over the last two axes, for a signal of size `s`.")


def _along_all(name: str, form: Form, inverse: bool, doc: str) -> Callable[..., Tensor]:
    compute = _transform(f"fft.{name}", form, inverse)

    def transform(
        input: Tensor, s: Sizes = None, dim: Dims = None, norm: str | None = None
    ) -> Tensor:
        return compute(input, s, dim, norm)

    return named(name, transform, f"{doc} over `dim` or all axes, for a signal of size `s`.")


def _three(name: str, *definition: Any) -> tuple[Callable[..., Tensor], ...]:
    makers = {"": _along_one, "2": _along_two, "n": _along_all}
    return tuple(make(name + suffix, *definition) for suffix, make in makers.items())


fft, fft2, fftn = _three("fft", _whole, False, "The Fourier transform")
ifft, ifft2, ifftn = _three("ifft", _whole, True, "The inverse Fourier transform")
rfft, rfft2, rfftn = _three("rfft", _to_half, False, "Half of the transform of a real signal")
irfft, irfft2, irfftn = _three("irfft", _from_half, True, "The real inverse of half a transform")
hfft = _along_one("hfft", _from_half, False, "The real transform of half a Hermitian signal")
ihfft = _along_one("ihfft", _to_half, True, "Half of the inverse transform of a real spectrum")


def _shifted(operation: str, input: Tensor, dim: Dims, sign: int) -> Tensor:
    x = to_tensor(operation, input)
    dims = range(x.ndim) if dim is None else dim if isinstance(dim, Sequence) else [dim]
    axes = [to_axis(operation, each, x.ndim) for each in dims]
    return x.roll([sign * (x.shape[i] // 2) for i in axes], axes) if axes else x.clone()


def fftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """A spectrum with its frequencies in rising order along `dim`, by default along every axis."""
    return _shifted("fft.fftshift", input, dim, 1)


def ifftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted("fft.ifftshift", input, dim, -1)


def _frequencies(name: str, n: int, d: Any, dtype: Any, device: Any, requires_grad: bool) -> Tensor:
    n, dtype = to_int(name, n), chosen_dtype(name, dtype, defaults.float)
    if n < 0 or dtype.kind not in INEXACT:
        raise RuntimeError(f"{name}: expected n >= 0 and a floating dtype, not {n} and {dtype}")
    counts = np.arange(n // 2 + 1) if name == "rfftfreq" else np.r_[: (n + 1) // 2, -(n // 2) : 0]
    made = settled(name, cast(constant(counts.astype(float)) / (n * d), dtype), device)
    return made.requires_grad_() if requires_grad else made


def fftfreq(
    n: int, d: Any = 1.0, *, dtype: Any = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """The frequencies in the `fft` of `n` samples that are `d` apart."""
    return _frequencies("fftfreq", n, d, dtype, device, requires_grad)


def rfftfreq(
    n: int, d: Any = 1.0, *, dtype: Any = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """The frequencies in the `rfft` of `n` samples that are `d` apart."""
    return _frequencies("rfftfreq", n, d, dtype, device, requires_grad)
