"""On complex inputs, each row of the table gives torch's answer and derivatives, or refuses."""

import ast
import functools
import re
import zlib

import numpy as np
import pytest
import torch
from complex_checks import assert_close, complex_inputs, with_derivatives
from operations import ROWS, function_of, leaves
from table import each

import fastad

pytestmark = pytest.mark.filterwarnings("ignore")

# These must work. Rows of the table may refuse, if they say why.
# fmt: off
COMPLEX_ROWS = [
    *each("""neg abs angle conj real imag sgn reciprocal square sqrt rsqrt exp exp2 expm1 log log1p
        log2 log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh sigmoid
        view_as_real""", "t.{}(small)"),
    "x * y - v / (x + 2j), 1j / x, x ** 3, x ** -2, x ** 0, small ** 1.7, 2 ** small, x ** small",
    "x * x.real, x.imag + v, x.abs() * 1j, (x.real > 0) * y, x == y, x != x, x.to(t.complex64)",
    "t.complex(x.imag, v.real), t.polar(x.abs(), y.real), t.view_as_complex(t.view_as_real(x) * 2)",
    "x.sum(0), x.mean(), x.prod(1), small.repeat(1, 4).prod(), x.cumsum(1), small.cumprod(1)",
    "x.var(1), x.std(), x.norm(), x.norm(1, 0), t.linalg.norm(x, 2), t.linalg.vector_norm(x, 3)",
    "x.T.reshape(-1)[1::2], x[i % 2], x[mask], t.cat([x, y]), t.stack([x, y], 1), x.flip(1), x.mH",
    "t.where(mask, x, 1j), x.masked_fill(keep, 2 - 1j), x.index_add(1, picks[0], y[:, 1:])",
    "z = x.clone(); z.real.mul_(2); z.imag[0] = v.real; z[1].real = v.imag; z[0, 1] *= 1j; z",
    "z = x.clone(); part = z.imag; z.mul_(y); t.view_as_real(z)[0, 0, 1] = 3; z, part",
    "z = cube.real[..., :2].contiguous(); t.view_as_complex(z).mul_(x); z",
    "x @ matrix / 8, x @ v, t.vdot(v, y[0]), t.linalg.vecdot(x, y), t.einsum('ij,kj', small, x)",
    "F.conv1d(small[None], y[None, :, :2] / 2)",
    "t.linalg.solve(regular, v), t.linalg.solve(regulars, small[None], left=False)",
    "t.linalg.solve_triangular(regular + 2, small.T, upper=True), t.linalg.pinv(slim)",
    "t.det(regulars), t.slogdet(regular), t.logdet(regular), regular.inverse()",
    "t.matrix_exp(regulars)",
    "a = definites + definites.mH; t.linalg.cholesky(a), t.linalg.cholesky(a[0], upper=True)",
    "w, q = t.linalg.eigh(definites); w, q.abs(), q * w[:, None].exp() @ q.mH",
    "u, w, vh = t.linalg.svd(slim, False); w, u @ vh, t.linalg.svd(slim.mT).U.abs()",
    *each("fft ifft irfft hfft", "t.fft.{0}(small), t.fft.{0}(cube / 9, 5, 1, 'ortho')"),
    *each("rfft ihfft", "t.fft.{0}(small.real, 4), t.fft.{0}(cube.imag, dim=1, norm='forward')"),
    *each("fft2 ifft2 irfft2 fftn ifftn irfftn",
          "t.fft.{0}(cube / 9), t.fft.{0}(small, (3, 2), (1, 0))"),
    *each("rfft2 rfftn", "t.fft.{}(cube.real / 9, norm='ortho')"),
    "t.linspace(1, 2j, 4), t.logspace(1j, 0.5, 3, dtype=t.complex128) * v[:1]",
    "t.fft.fftshift(cube), t.fft.ifftshift(x, 1), t.fft.fftfreq(5, 0.1), t.fft.rfftfreq(4)",
]
# fmt: on
# Torch's gradient is not Hermitian if the loss reads the zeros in the imaginary diagonal.
DIFFERENT = r"cholesky(_ex)?\(definite"
# Torch refuses these, though they mean something.
BEYOND_TORCH = (
    r"abs(olute)?_\(|nan_to_num|nansum|nanmean|embedding|interpolate|bilinear|_scatter|_reduce"
)


def expressions(row):
    *statements, result = row.split("; ")
    node = ast.parse(result, mode="eval").body
    parts = map(ast.unparse, node.elts) if isinstance(node, ast.Tuple) else [result]
    return ["; ".join([*statements, part]) for part in parts]


def outcome(row, library, order, dtype="complex128"):
    try:
        return with_derivatives(row, library, order)(*complex_inputs(row, library, 0, dtype))
    except Exception as error:
        return error


@functools.cache
def torchs(row):
    """The highest order of derivatives that torch gives, and its results."""
    for order in 2, 1, 0:
        if not isinstance(expected := outcome(row, torch, order), Exception):
            break
    return order, expected


@pytest.mark.parametrize("row", ROWS)
def test_a_row_gives_torchs_answer_or_refuses(row):
    for expression in expressions(row):
        order, expected = torchs(expression)
        if isinstance(ours := outcome(expression, fastad, order), Exception):
            assert isinstance(ours, RuntimeError | TypeError) and "complex" in str(ours), expression
        elif isinstance(expected, Exception):
            assert re.search(BEYOND_TORCH, expression)
        elif not re.search(DIFFERENT, expression):
            assert_close(ours, expected)


every_row = pytest.mark.parametrize("row", COMPLEX_ROWS)


@every_row
def test_values_and_two_derivatives(row):
    order, expected = torchs(row)
    assert order == 2
    assert_close(with_derivatives(row, fastad, 2)(*complex_inputs(row, fastad)), expected)
    assert_close(outcome(row, fastad, 1, "complex64"), outcome(row, torch, 1, "complex64"))


@pytest.mark.parametrize("row", COMPLEX_ROWS[30:])  # `test_complex_functions` replays the rest
def test_replayed_gradients(row):
    dtype = ("complex64", "complex128")[zlib.crc32(row.encode()) % 4 > 0]
    compiled = fastad.compile(function := with_derivatives(row, fastad, 1), strict=True)
    compiled(*complex_inputs(row, fastad, 1, dtype))
    ours, expected = (each(*complex_inputs(row, fastad, 0, dtype)) for each in (compiled, function))
    assert_close(ours, expected)
    assert compiled.recordings == 1


@every_row
def test_vmap_and_forward_mode(row):
    row = row.replace(" x[mask],", "")
    first, second = (complex_inputs(row, fastad, seed, requires_grad=False) for seed in (0, 1))
    function = function_of(row, fastad)
    batch = fastad.vmap(function)(*map(fastad.stack, zip(first, second, strict=True)))
    assert_close([each[1] for each in leaves(batch)], function(*second))

    def along(step):
        pairs = zip(first, second, strict=True)
        results = leaves(function(*(a + step * b if a.is_complex() else a for a, b in pairs)))
        return [each for each in results if each.dtype in (fastad.complex128, fastad.float64)]

    zero = fastad.zeros((), dtype=fastad.float64)
    pairs = zip(along(zero + 1e-6), along(zero - 1e-6), strict=True)
    slopes = fastad.func.jvp(along, (zero,), (zero + 1,))[1]
    assert_close(slopes, [(high - low) / 2e-6 for high, low in pairs], 1e-5)


def test_promotion_is_torchs():
    def operands(library):
        names = "bool", "int32", "float32", "float64", "complex64", "complex128"
        shapes = (), (1,)
        return [1, 2.0, 1j, *(library.tensor(np.ones(s, name)) for name in names for s in shapes)]

    pairs = list(zip(operands(fastad), operands(torch), strict=True))
    for a, theirs in pairs[3:]:
        for b, other in pairs:
            assert_close(a * b, theirs * other)
            assert fastad.result_type(b, a) == str(torch.result_type(other, theirs))[6:]
