"""The FFT and what is built on it, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.fft
import scipy.signal

import fastad
from fastad.interop.numpy.fourier import ALONG_MANY, ALONG_ONE
from fastad.scipy import fft, signal

rng = np.random.default_rng(0)


def draws(*shape, dtype=complex):
    values = rng.normal(size=(*shape, 2)) @ [1, 1j]
    return (values if np.dtype(dtype).kind == "c" else values.real * 3).astype(dtype)


def assert_near(found, expected):
    assert found.dtype == expected.dtype and found.shape == expected.shape
    rounding = np.finfo(expected.dtype).eps if expected.dtype.kind in "fc" else 0
    assert abs(found - expected).max() <= 20 * rounding * abs(expected).max()


def replayed(function, *arrays):
    compiled = fastad.compile(function, strict=True)
    compiled(*(np.zeros_like(each) for each in arrays))
    result = compiled(*arrays)
    assert compiled.recordings == 1
    return result


def transformed(function, *arrays):
    """By tensors, since NumPy would compute for itself where nothing is at stake."""
    return fastad.vmap(function)(*(each[None] for each in arrays))[0]


def test_every_length_to_130():
    z, lengths = draws(130), range(1, 131)
    spectra = replayed(lambda z: [np.fft.fft(z[:n]) for n in lengths], z)
    for n, spectrum in zip(lengths, spectra, strict=True):
        assert_near(spectrum, np.fft.fft(z[:n]))
        for name, x in ("ifft", z), ("rfft", z.real), ("irfft", z):
            assert_near(getattr(fastad.fft, name)(x, n).numpy(), getattr(np.fft, name)(x, n))


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((65537,), 0, "complex128"), ((10007,), 0, "complex64"), ((3, 1024), 1, "complex64"),
        ((2, 48, 19), 1, "complex128"), ((29, 3), 0, "complex64"), ((8, 2), 0, "complex128"),
    ],
)  # fmt: skip
def test_large_primes_and_inner_axes(shape, axis, dtype):
    z = draws(*shape, dtype=dtype)
    assert_near(replayed(lambda z: np.fft.ifft(z, axis=axis), z), np.fft.ifft(z, axis=axis))


@pytest.mark.parametrize("norm", [None, "backward", "ortho", "forward"])
@pytest.mark.parametrize("name", [*ALONG_ONE, *ALONG_MANY])
def test_each_transform_and_norm(name, norm):
    is_real = name.startswith(("rfft", "ihfft"))
    options = [(None, -1), (7, 0)] if name.endswith("fft") else [(None, (0, 1)), ((5, 4), (2, 0))]
    for dtype in ("float32", "int64") if is_real else ("complex64", "complex128", "int64"):
        x = draws(3, 4, 6, dtype=dtype)
        for ours, theirs in (np.fft, np.fft), (fft, scipy.fft):
            for given in options:
                found = transformed(lambda x: getattr(ours, name)(x, *given, norm), x)  # noqa: B023
                assert_near(found, getattr(theirs, name)(x, *given, norm))


@pytest.mark.parametrize("name", ["fft", "rfft", "ihfft", "fft2", "rfft2"])
@pytest.mark.parametrize("shape", [(4, 6), (58, 31), (3, 58)])
def test_a_negative_mean_has_one_phase(name, shape):
    x = draws(*shape, dtype=float) - 9 - 9 * (-1) ** np.arange(shape[1])
    mirrors = [0] if shape[1] % 2 else [0, shape[1] // 2]

    def phases(x):
        return np.angle(getattr(np.fft, name)(x))[0, mirrors]

    for found in replayed(phases, x), transformed(phases, x):
        assert (found == (-np.pi if name == "ihfft" else np.pi)).all()


def test_shifts_and_frequencies():
    z = draws(4, 5)
    assert_near(transformed(np.fft.fftshift, z), np.fft.fftshift(z))
    assert_near(transformed(lambda z: fft.ifftshift(z, 1), z), np.fft.ifftshift(z, 1))
    assert fastad.grad(lambda d: np.fft.fftfreq(5, d)[1])(0.5) == pytest.approx(-0.8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fft(x, 0)", "number of data points"), ("fft(x, norm='unit')", "norm must be"),
        ("rfft(x * 1j)", "real input"), ("irfft(x[:, :1])", "number of data points"),
        ("fftn(x, dim=(0, 0))", "distinct"), ("fft2(x, (2,))", "one size for each"),
        ("fft(x, -1)", "number of data points"),
        ("fft(x.half())", "float16"), ("fft(x[0, 0])", "dimensions"),
    ],
)  # fmt: skip
def test_bad_arguments(text, message):
    with pytest.raises(RuntimeError, match=message):
        eval(f"fastad.fft.{text}", {"fastad": fastad, "x": fastad.ones(2, 3)})


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(
    "shapes", [((9,), (4,)), ((3,), (8,)), ((50,), (40,)), ((6, 5), (3, 2)), ((4, 1), (5, 3))]
)
def test_convolutions(shapes, mode):
    for dtype in "float64", "complex64", "int64":
        a, b = (draws(*shape, dtype=dtype) for shape in shapes)
        calls = [("convolve", (mode, method)) for method in ("auto", "direct", "fft")]
        for name, options in [*calls, ("fftconvolve", (mode,))]:
            found = transformed(lambda a, b: getattr(signal, name)(a, b, *options), a, b)  # noqa: B023
            assert_near(found, getattr(scipy.signal, name)(a, b, *options))


def test_a_convolution_over_some_axes_replays_with_its_gradient():
    a, b = draws(3, 7, dtype=float), draws(1, 4, dtype=float)
    assert_near(
        transformed(lambda a, b: signal.fftconvolve(a, b, "same", 1), a, b),
        scipy.signal.fftconvolve(a, b, "same", 1),
    )
    slope = fastad.grad(lambda a, b: signal.fftconvolve(a, b, axes=1).sum())
    assert_near(replayed(slope, a, b), np.full(a.shape, b.sum()))
