"""The elementary functions on branch cuts, at zeros and near overflow, eagerly and replayed."""

import numpy as np
import pytest
import torch
from scipy import special

import fastad

DIRECT = "sqrt exp exp2 log log2 log10 sin cos tan sinh cosh tanh abs angle"
INVERSE = "sin cos tan sinh cosh tanh"
ORACLES = {
    **{name: getattr(np, name) for name in DIRECT.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in INVERSE.split()},
    "log1p": special.log1p,
    "expm1": special.expm1,
    "reciprocal": lambda z: 1 / z,
}


def grid(dtype):
    """Every pair of some awkward numbers, among them both zeros."""
    limits = np.finfo(dtype)
    sizes = [0, limits.tiny / 8, 1e-20, 1e-5, 0.3, 1, 1 + 2 * limits.eps, 2, 25, 1e18]
    sizes += [np.log(limits.max) + 0.2, limits.max * 0.6]
    parts = np.array([*sizes, *(-float(each) for each in sizes)], limits.dtype)
    z = np.empty((len(parts),) * 2, dtype)
    z.real, z.imag = parts[:, None], parts
    return z


def assert_near(found, expected):
    limits, is_finite = np.finfo(expected.dtype), np.isfinite(expected)
    assert found.dtype == expected.dtype and not np.isfinite(found[~is_finite]).any()
    found, expected = found[is_finite], expected[is_finite]
    size = np.maximum(abs(expected.real), abs(expected.imag))
    np.testing.assert_array_less(abs(found - expected), 200 * limits.eps * size + limits.tiny)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, "complex128") for name in ORACLES]
    + [(name, "complex64") for name in ("sqrt", "exp", "log", "tanh")],
)
def test_cuts_zeros_and_overflow(name, dtype):
    z, function = grid(dtype), getattr(fastad, name)
    z = z[z.real < 700] if name == "expm1" else z  # where SciPy's overflows early
    with np.errstate(all="ignore"):
        expected = ORACLES[name](z)
    compiled = fastad.compile(function, strict=True)
    for _ in range(2):
        assert_near(compiled(z), expected)


def test_division_does_not_overflow_on_the_way():
    a = np.array([1e300 + 1e300j, 1e-300 + 2e-300j, 1, 0])
    b = np.array([1e300 - 1e300j, 3e-300j, 0, 0])
    compiled = fastad.compile(lambda a, b: a / b, strict=True)
    with np.errstate(all="ignore"):
        for _ in range(2):
            np.testing.assert_allclose(compiled(a, b), a / b, 1e-15)


@pytest.mark.parametrize("name", ["sqrt", "log", "asin", "acos", "acosh", "atanh", "asinh", "atan"])
def test_a_gradient_on_a_cut_is_that_of_its_side(name):
    slope = fastad.grad(lambda z: (getattr(fastad, name)(z) * (2 + 1j)).real.sum())
    on, beside = (np.array([complex(-2, y), complex(-2, -y)]) for y in (0.0, 1e-30))
    if name in ("asinh", "atan"):
        on, beside = (np.array([complex(x, 2), complex(-x, 2)]) for x in (0.0, 1e-30))
    np.testing.assert_allclose(slope(on), slope(beside), 1e-14)


@pytest.mark.parametrize(
    "text",
    [
        "z.abs()",
        "z.angle()",
        "z.sgn().real",
        "(z ** 2).imag",
        "(z ** (z + 2)).real",
        "z.norm()",
        "z.abs() ** 2",
    ],
)
def test_gradients_at_zero(text):
    def gradient(library):
        z = library.tensor(np.array([0, 1 - 2j]), requires_grad=True)
        eval(text).sum().backward()
        return z.grad.resolve_conj().numpy()

    np.testing.assert_allclose(gradient(fastad), gradient(torch), 1e-13, 1e-15)


def test_where_protects_a_complex_branch():
    slope = fastad.grad(lambda z: fastad.where(z == 0, 0, z.log() / z).real.sum())
    compiled = fastad.compile(slope, strict=True)
    for _ in range(2):
        np.testing.assert_array_equal(compiled(np.array([0j, 1])), [0, 1])


@pytest.mark.parametrize("name", [*ORACLES, "sigmoid"])
def test_a_replay_has_the_same_limits(name):
    parts = np.array([0, -0.0, 0.5, -0.5, 2, -30, np.inf, -np.inf, np.nan])
    z = fastad.complex(*map(fastad.tensor, np.meshgrid(parts, parts)))
    compiled = fastad.compile(function := getattr(fastad, name), strict=True)
    compiled(z)
    found, expected = compiled(z).numpy(), function(z).numpy()
    is_signed = ~np.isnan(z.numpy()) & ~np.isnan(expected)  # C99 leaves the other signs open
    for ours, theirs in (found.real, expected.real), (found.imag, expected.imag):
        np.testing.assert_allclose(abs(ours), abs(theirs), 1e-13)
        is_free = ~is_signed | (np.isinf(z.real.numpy()) & np.isinf(z.imag.numpy()) & (ours == 0))
        assert (is_free | (np.signbit(ours) == np.signbit(theirs))).all()


@pytest.mark.parametrize("root", [np.sqrt, lambda z: z**0.8])
def test_a_frequency_of_zero_holds_a_root_constant(root):
    def loss(tau, omega):
        return np.sum(abs(1 + root(1j * omega * tau / 2)) ** 2)

    omega, slope = np.array([0.0, 1, 2]), fastad.grad(loss)
    compiled = fastad.compile(slope, strict=True)
    compiled(2.0, omega + 1)
    expected = (loss(3 + 1e-6, omega) - loss(3 - 1e-6, omega)) / 2e-6
    np.testing.assert_allclose([slope(3.0, omega), compiled(3.0, omega)], expected, 1e-7)
