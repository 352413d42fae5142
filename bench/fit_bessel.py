"""Derive the polynomials of the Bessel functions.

    python bench/fit_bessel.py

rewrites fastad/ops/bessel_coefficients.py, and prints the error of each fit in ulp, before its
coefficients are rounded. Each has a term or two more than its values need, for its derivatives.
"""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import mpmath as mp
from fit_polynomials import Fit, fitted

OUTPUT = Path(__file__).parents[1] / "fastad/ops/bessel_coefficients.py"


def both(formula: str, terms: tuple[int, int], end: float, exact: Callable, **more) -> tuple:
    """A formula and its two fits over a variable from 0 to `end`."""
    exact, more = cache(exact), more | {"is_differentiated": True}
    fits = (Fit(count, (0, end), exact, lambda u: 0, lambda u: 1, **more) for count in terms)
    return formula, *fits


def near(bessel: Callable, n: int, square: mp.mpf) -> mp.mpf:
    return bessel(n, mp.sqrt(square)) / mp.sqrt(square) ** n


def far_i(n: int, u: mp.mpf) -> mp.mpf:
    return mp.besseli(n, 1 / u) * mp.exp(-1 / u) / mp.sqrt(u)


def near_k(n: int, square: mp.mpf) -> mp.mpf:
    x = mp.sqrt(square)
    return (mp.besselk(n, x) + (-1) ** n * mp.log(x) * mp.besseli(n, x)) * x**n


def far_k(n: int, u: mp.mpf) -> mp.mpf:
    """By the trapezoid rule, good to 40 digits and far faster than mpmath's own function."""
    x = 1 / u - 1
    points = [k / mp.sqrt(x) / 12 for k in range(1, 180)]
    return (0.5 + mp.fsum(mp.exp(x - x * mp.cosh(t)) * mp.cosh(n * t) for t in points)) / 12


def wave(n: int, is_sine: bool, u: mp.mpf) -> mp.mpf:
    """The slowly varying factors of Hankel's expansion."""
    x = u**-0.5
    factor = mp.hankel1(n, x) * mp.expj((2 * n + 1) * mp.pi / 4 - x) * mp.sqrt(x / 2)
    return factor.imag * x if is_sine else factor.real


def fits(n: int) -> dict[str, tuple]:
    power, phase = "x " * n, f"x - {'3 ' * n}pi / 4"
    # fmt: off
    return {
        f"I{n}": both(f"I{n}(x) = {power}P(x^2), for |x| <= 12",
                      (13, 21), 144, partial(near, mp.besseli, n)),
        f"FAR_I{n}": both(f"I{n}(x) = exp(x) P(1 / x) / sqrt(x), for x >= 12",
                          (6, 18), 1 / 12, partial(far_i, n)),
        f"K{n}": both(f"K{n}(x) = P(x^2){' / x +' if n else ' -'} log(x) I{n}(x), for x <= 1",
                      (6, 10), 1, partial(near_k, n), scale=lambda u: 1),
        f"FAR_K{n}": both(f"K{n}(x) = exp(-x) P(1 / (x + 1) - 1/4) / sqrt(x), for x >= 1",
                          (11, 28), 0.5, partial(far_k, n), variable=lambda u: u - 0.25),
        f"J{n}": both(f"J{n}(x) = {power}P(x^2 - 32), for |x| <= 8",
                      (12, 18), 64, partial(near, mp.besselj, n),
                      variable=lambda u: u - 32, scale=lambda u: 8**-n),
        f"COS_J{n}": both(f"J{n}(x) = sqrt(2 / x) (P(x^-2) cos(t) - Q(x^-2) sin(t) / x), "
                          f"for x >= 8 and t = {phase}", (4, 13), 1 / 64, partial(wave, n, False)),
        f"SIN_J{n}": both("Its Q", (4, 13), 1 / 64, partial(wave, n, True)),
    }
    # fmt: on


if __name__ == "__main__":
    OUTPUT.write_text("\n".join([*fitted("fit_bessel.py", fits(0) | fits(1)), ""]))
