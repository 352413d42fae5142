"""Holds an elementwise function, with two derivatives, to one that is written with mpmath."""

import mpmath as mp
import numpy as np

import fastad


def with_derivatives(function, fixed=0):
    """A function that gives the value, and two derivatives in each argument but the first few.

    Its last two rows scale all those arguments at once, which brings in the mixed derivatives.
    """

    def run(*arguments):
        varied = [each.detach().requires_grad_() for each in arguments[fixed:]]
        value = function(*arguments[:fixed], *varied)

        def slopes(y):
            y = y + 0 * sum(each.nan_to_num(0, 0, 0) for each in varied)  # it may be a constant
            return fastad.autograd.grad(y.sum(), varied, create_graph=True)

        def scaled(parts):
            return sum(part * x.detach() for part, x in zip(parts, varied, strict=True))

        rows, first = [value], slopes(value)
        for i, slope in enumerate(first):
            rows += [slope, slopes(slope)[i]]
        if varied[1:]:
            rows += [scaled(first), scaled(slopes(scaled(first)))]
        return fastad.stack([row.detach() for row in rows], -1)

    return run


def exact(formula, point, fixed=0):
    """The same by differences, and the size of each that the value's own rounding would blur."""
    with mp.workdps(100):
        point, h = [mp.mpf(float(each)) for each in point], mp.mpf(10) ** -26
        varied, value = range(fixed, len(point)), formula(*point)

        def differences(units):
            up, down = (
                formula(*(x + step * units.get(i, 0) for i, x in enumerate(point)))
                for step in (h, -h)
            )
            return np.array([(up - down) / (2 * h), (up - 2 * value + down) / h**2])

        results, sizes, total = [value], [0], 0
        for i in varied:
            parts, units = differences({i: (unit := point[i] or 1)}), [unit, unit**2]
            size = np.array([abs(value), abs(parts[0]) + abs(value)])
            results += [*parts / units]
            sizes += [*abs(size / units)]
            total += size + abs(parts)
        if len(varied) > 1:
            results += [*differences({i: point[i] for i in varied})]
            sizes += [*total]
        return [float(each) for each in results], [float(each) for each in sizes]


def assert_exact(function, formula, points, fixed=0, tolerance=1e-11, is_replayed=True):
    points = np.array(points, float).reshape(len(points), -1)
    expected, sizes = np.array([exact(formula, each, fixed) for each in points]).swapaxes(0, 1)
    run, columns = with_derivatives(function, fixed), [*map(fastad.tensor, points.T)]
    results = [run(*columns)]
    if is_replayed:
        compiled = fastad.compile(run, strict=True)
        results.append([compiled(*columns), compiled(*columns)][1])
        assert compiled.recordings == 1
    for result in results:
        allowed = tolerance * (abs(expected) + sizes / 100) + 1e-300
        wrong = np.argwhere(~(abs(result.numpy() - expected) <= allowed)).tolist()
        assert not wrong, "\n".join(
            f"{points[i]}, row {j}: {result[i, j].item()}, not {expected[i, j]}" for i, j in wrong
        )


def _fraction(numerator):
    """1 / (1 + numerator(1) / (1 + numerator(2) / ...)), from its convergents."""
    ratio, inverse, value, k = mp.mpf(1), 0, mp.mpf(1), 0
    while True:
        before = value
        for term in numerator(k := k + 1), numerator(k := k + 1):
            ratio, inverse = 1 + term / ratio, 1 / (1 + term * inverse)
            value *= ratio * inverse
        if abs(value / before - 1) < mp.eps * 1000:
            return 1 / value


def gamma_sides(a, x):
    """The lower and upper masses. mpmath's own give up on large arguments."""
    if a < 1000:
        return tuple(mp.gammainc(a, *ends, regularized=True) for ends in [(0, x), (x, mp.inf)])
    height = mp.exp(a * mp.log(x) - x - mp.loggamma(a))

    def below(k):
        return (-(a + k // 2) if k % 2 else k // 2) * x / ((a + k - 1) * (a + k))

    def above(k):
        return -k * (k - a) / ((x - a + 2 * k - 1) * (x - a + 2 * k + 1))

    if x < a:
        return (lower := height * _fraction(below) / a), 1 - lower
    return 1 - (upper := height * _fraction(above) / (x - a + 1)), upper


def beta_sides(a, b, x):
    if x > (a + 1) / (a + b + 2):
        return beta_sides(b, a, 1 - x)[::-1]

    def numerator(k):
        m = k // 2
        return (-(a + m) * (a + b + m) if k % 2 else m * (b - m)) * x / ((a + k - 1) * (a + k))

    logs = mp.loggamma(a + b) - mp.loggamma(a) - mp.loggamma(b)
    lower = mp.exp(a * mp.log(x) + b * mp.log1p(-x) + logs) * _fraction(numerator) / a
    return lower, 1 - lower


def log_side(sides, is_lower):
    own, other = sides if is_lower else sides[::-1]
    return mp.log(own) if own < other else mp.log1p(-other)
