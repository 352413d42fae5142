"""Derive the polynomials and constants of the CPU's vector maths.

    python bench/fit_polynomials.py

rewrites fastad/kernels/cpu/maths/coefficients.py, and prints the error of each fit in ulp.
fit_bessel.py does the same for the Bessel functions.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mpmath as mp
import numpy as np

OUTPUT = Path(__file__).parents[1] / "fastad/kernels/cpu/maths/coefficients.py"
SINGLE, DOUBLE = np.float32, np.float64
mp.mp.prec = 256
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.5)


class Fit(NamedTuple):
    """The polynomial P for which `start(x) + factor(x) * P(variable(x))` is nearest `exact(x)`."""

    terms: int
    interval: tuple[float, float]
    exact: Callable
    start: Callable
    factor: Callable
    variable: Callable = lambda x: x
    scale: Callable | None = None  # What errors are relative to, if not `exact`.
    is_differentiated: bool = False


def odd(terms: int, end: float, exact: Callable) -> Fit:
    return Fit(terms, (0, end), exact, lambda x: x, lambda x: x**3, lambda x: x**2)


def after_x(terms: int, interval: tuple[float, float], exact: Callable) -> Fit:
    return Fit(terms, interval, exact, lambda x: x, lambda x: x**2)


def twice_atanh(terms: int, end: float) -> Fit:
    return odd(terms, end, lambda s: 2 * mp.atanh(s))._replace(start=lambda s: 2 * s)


def cosine(terms: int) -> Fit:
    return Fit(terms, (0, 0.79), mp.cos, lambda x: 1, lambda x: x**2, lambda x: x**2)


def small_erf(terms: int) -> Fit:
    return odd(terms, 1, mp.erf)._replace(factor=lambda x: x)


def log_erfc(terms: int, end: float) -> Fit:
    return Fit(
        terms,
        (1, end),
        exact=lambda x: mp.log(mp.erfc(x)),
        start=lambda x: 0,
        factor=lambda x: 1,
        variable=lambda x: x - 1,
        scale=lambda x: mp.erf(x) / mp.erfc(x),
    )


def erfcx(terms: int) -> Fit:
    def exact(t: mp.mpf) -> mp.mpf:
        x = 3 * t / (1 - t)
        return mp.exp(x * x) * mp.erfc(x) * (x + 0.5)

    return Fit(terms, (0, 1), exact, lambda t: 0.5, lambda t: t, lambda t: 2 * t - 1)


def inverse_ratio(w: mp.mpf) -> mp.mpf:
    """erfinv(x) / x, where w = -log(1 - x^2)."""
    x = mp.sqrt(-mp.expm1(-w))
    log_tail = -w - mp.log1p(x)  # of 1 - x
    return mp.findroot(lambda y: mp.log(mp.erfc(y)) - log_tail, mp.sqrt(w)) / x


def near_erfinv(terms: int) -> Fit:
    return Fit(terms, (0, 6.25), inverse_ratio, lambda w: 0, lambda w: 1, lambda w: w - 3.125)


def far_erfinv(terms: int, start: float, end: float, centre: float) -> Fit:
    """Over v = w^(-1/4)."""
    return Fit(
        terms,
        (end**-0.25, start**-0.25),
        exact=lambda v: inverse_ratio(v**-4),
        start=lambda v: v**-2,
        factor=lambda v: v**-2,
        variable=lambda v: v - centre,
    )


def near_lgamma(terms: int) -> Fit:
    return Fit(
        terms, (1, 3), mp.loggamma, lambda x: 0, lambda x: (x - 1) * (x - 2), lambda x: x - 2
    )


def up_to_three(terms: int, order: int, start: Callable, factor: Callable) -> Fit:
    return Fit(terms, (0, 3), lambda x: mp.psi(order, x), start, factor, lambda x: x - 1.5)


def near_digamma(terms: int) -> Fit:
    def factor(x: mp.mpf) -> mp.mpf:
        return (x - DIGAMMA_ROOT) / (x + 1)

    return up_to_three(terms, 0, lambda x: factor(x) / x / DIGAMMA_ROOT, factor)


def beyond_three(terms: int, exact: Callable, start: Callable, power: int) -> Fit:
    """exact(x) = start(x) + x^-power P(u), over u = 1 / x^2."""
    return Fit(
        terms,
        (0, 1 / 9),
        exact=lambda u: exact(u**-0.5),
        start=lambda u: start(u**-0.5),
        factor=lambda u: u ** (power / 2),
    )


def stirling(x: mp.mpf) -> mp.mpf:
    return (x - 0.5) * mp.log(x) - x + mp.log(2 * mp.pi) / 2


PRECISE_LOG = twice_atanh(7, 0.1716)._replace(
    start=lambda s: 2 * s + 2 * s**3 / 3, factor=lambda s: s**5
)

# Each name has its formula, then its fits in float32 and float64.
FITS = {
    "EXP": (
        "exp(x) = 1 + x + x^2 P(x), for |x| <= log(2) / 2",
        *(after_x(terms, (-0.3467, 0.3467), mp.expm1) for terms in (5, 10)),
    ),
    "SINH": ("sinh(x) = x + x^3 P(x^2), for |x| <= 1", odd(3, 1, mp.sinh), odd(7, 1, mp.sinh)),
    "LOG": (
        "log(1 + x) for sqrt(1/2) <= 1 + x <= sqrt(2), in the forms of `log1p_near_zero`",
        after_x(8, (-0.2929, 0.4143), mp.log1p),
        twice_atanh(7, 0.1716),
    ),
    "SOFTPLUS": ("The same for 0 <= x <= 1", after_x(9, (0, 1), mp.log1p), twice_atanh(10, 0.3334)),
    "PRECISE_LOG": ("2 atanh(s) = 2 s + 2/3 s^3 + s^5 P(s^2), for |s| < 0.1716", None, PRECISE_LOG),
    "SIN": (
        "sin(x) = x + x^3 P(x^2), for |x| <= pi / 4",
        *(odd(terms, 0.79, mp.sin) for terms in (3, 6)),
    ),
    "COS": ("cos(x) = 1 + x^2 P(x^2), for |x| <= pi / 4", cosine(4), cosine(7)),
    "TAN": (
        "tan(x) = x + x^3 P(x^2), for |x| <= pi / 4",
        *(odd(terms, 0.79, mp.tan) for terms in (6, 14)),
    ),
    "ASIN": (
        "asin(x) = x + x^3 P(x^2), for |x| <= 1/2",
        *(odd(terms, 0.5, mp.asin) for terms in (5, 12)),
    ),
    "ATAN": ("atan(x) = x + x^3 P(x^2), for |x| <= 1", odd(8, 1, mp.atan), odd(20, 1, mp.atan)),
    "ERF": ("erf(x) = x + x P(x^2), for |x| <= 1", small_erf(7), small_erf(12)),
    "LOG_ERFC": (
        "log(1 - erf(x)) = P(x - 1), for x from 1 to 4 (float32) or 6 (float64)",
        log_erfc(7, 4),
        log_erfc(17, 6),
    ),
    "ERFCX": ("(x + 1/2) erfcx(x) = 1/2 + t P(2 t - 1), for t = x / (x + 3)", erfcx(11), erfcx(24)),
    "ERFINV": (
        "erfinv(x) = x P(w - 3.125), for w = -log(1 - x^2) <= 6.25",
        *(near_erfinv(terms) for terms in (11, 24)),
    ),
    "FAR_ERFINV": (
        "erfinv(x) = x sqrt(w) (1 + P(w^(-1/4) - 17/32)), for 6.25 <= w <= 25",
        *(far_erfinv(terms, 6.25, 25, 17 / 32) for terms in (9, 23)),
    ),
    "FARTHEST_ERFINV": (
        "The same with P(w^(-1/4) - 5/16), for w from 25 to as far as the denormals reach",
        far_erfinv(5, 25, 104, 5 / 16),
        far_erfinv(23, 25, 745, 5 / 16),
    ),
    "LGAMMA": (
        "lgamma(x) = (x - 1) (x - 2) P(x - 2), for 1 <= x <= 3",
        *(near_lgamma(terms) for terms in (12, 27)),
    ),
    "STIRLING": (
        "lgamma(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x, for x >= 3",
        *(beyond_three(terms, mp.loggamma, stirling, 1) for terms in (3, 10)),
    ),
    "DIGAMMA": (
        "digamma(x) = (x - r) (1 / r + x P(x - 3/2)) / (x^2 + x), for 0 <= x <= 3 and the zero r",
        *(near_digamma(terms) for terms in (10, 24)),
    ),
    "FAR_DIGAMMA": (
        "digamma(x) = log(x) - 1 / (2 x) + P(1 / x^2) / x^2, for x >= 3",
        *(beyond_three(terms, mp.digamma, lambda x: mp.log(x) - 0.5 / x, 2) for terms in (3, 10)),
    ),
    "TRIGAMMA": (
        "trigamma(x) = 1 / x^2 + P(x - 3/2) / (x + 1)^2, for 0 <= x <= 3",
        *(up_to_three(terms, 1, lambda x: x**-2, lambda x: (x + 1) ** -2) for terms in (11, 25)),
    ),
    "FAR_TRIGAMMA": (
        "trigamma(x) = 1 / x + 1 / (2 x^2) + P(1 / x^2) / x^3, for x >= 3",
        *(
            beyond_three(terms, lambda x: mp.psi(1, x), lambda x: (x + 0.5) / x**2, 3)
            for terms in (4, 12)
        ),
    ),
}


def solve(fit: Fit, dtype: type) -> tuple[list[float], float]:
    """Coefficients from the constant up, and their worst error in units of the last place.

    Least squares at Chebyshev nodes comes close to the best fit. Coefficients are rounded one at a
    time, so that the later ones can make up for it, unless their ripple would spoil derivatives.
    """
    low, high = fit.interval
    count = 8 * fit.terms
    angles = [mp.pi * (node + 0.5) / count for node in range(count)]
    points = [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]
    scale = fit.scale or fit.exact
    errors = mp.matrix([(fit.exact(x) - fit.start(x)) / scale(x) for x in points])
    basis = mp.matrix(
        [
            [fit.factor(x) * fit.variable(x) ** k / scale(x) for k in range(fit.terms)]
            for x in points
        ]
    )
    normal = basis.T * basis
    coefficients = []
    for k in range(fit.terms):
        best = mp.lu_solve(normal[k:, k:], basis[:, k:].T * errors)
        coefficients.append(float(dtype(best[0])))
        errors -= basis[:, k] * (best[0] if fit.is_differentiated else coefficients[-1])
    return coefficients, float(mp.norm(errors, mp.inf)) / np.finfo(dtype).epsneg


def split(value: mp.mpf, parts: int, dtype: type) -> list[float]:
    """Floats of falling size whose sum is `value`."""
    floats: list[float] = []
    for _ in range(parts):
        floats.append(float(dtype(value - mp.fsum(floats))))
    return floats


def table(name: str, comment: str, rows: dict[type, list[float]]) -> list[str]:
    lines = ["", f"# {comment}", f"{name} = {{"]
    for dtype, numbers in rows.items():
        lines.append(f"    {np.finfo(dtype).bits}: (")
        for first in range(0, len(numbers), 3):
            lines.append(" " * 8 + " ".join(f"{n!r}," for n in numbers[first : first + 3]))
        lines.append("    ),")
    return [*lines, "}"]


def fitted(script: str, fits_by_name: dict[str, tuple]) -> list[str]:
    """The lines of a module of tables."""
    lines = [
        f'"""Written by bench/{script}. Each table is keyed by the bits in a float.',
        "",
        "A polynomial P starts with its constant term.",
        '"""',
        "",
        "# fmt: off",
    ]
    for name, (formula, *fits) in fits_by_name.items():
        rows = {}
        for dtype, fit in zip((SINGLE, DOUBLE), fits, strict=True):
            if fit:
                rows[dtype], error = solve(fit, dtype)
                print(f"{name:12} {dtype.__name__} {error:.4f}")
        lines += table(name, formula, rows)
    return lines


def main() -> None:
    lines = fitted("fit_polynomials.py", FITS)
    for name, formula, value, parts in [
        ("LN_2", "log(2)", mp.log(2), 2),
        ("LOG10_2", "log10(2)", mp.log10(2), 2),
        ("HALF_PI", "pi / 2", mp.pi / 2, 3),
        ("DIGAMMA_ROOT", "The positive zero of digamma", DIGAMMA_ROOT, 2),
    ]:
        rows = {dtype: split(value, parts, dtype) for dtype in (SINGLE, DOUBLE)}
        lines += table(name, f"{formula}, as a sum", rows)
    bernoulli = [float(mp.bernoulli(k) / mp.factorial(k)) for k in range(2, 22, 2)]
    lines += table("EULER_MACLAURIN", "B(k) / k! for even k, from 2", {DOUBLE: bernoulli})
    with mp.workprec(1400):
        digits = f"{int(mp.ldexp(2 / mp.pi, 1200)):x}"
    lines += ["", "# The hexadecimal digits of 2 / pi", "TWO_OVER_PI = ("]
    lines += [f'    "{digits[first : first + 75]}"' for first in range(0, len(digits), 75)]
    OUTPUT.write_text("\n".join([*lines, ")", ""]))


if __name__ == "__main__":
    main()
