"""Compares a function of columns, and two derivatives in each, with a formula in mpmath."""

import mpmath as mp
import numpy as np

import fastad


def with_derivatives(function, counts):
    """The value, and in each argument but the counts the first and second derivatives."""

    def run(*columns):
        results = [value := function(*columns)]
        for column in columns[counts:]:
            (slope,) = fastad.autograd.grad(value.sum(), column, create_graph=True)
            total = slope.sum() + 0 * column.sum()  # the slope may be constant
            results += [slope, *fastad.autograd.grad(total, column, retain_graph=True)]
        return fastad.stack(results, -1).detach()

    return run


def exact(formula, point, counts, is_relative):
    """The same by differences in 150 digits, and the sizes that errors are measured against."""
    with mp.workdps(150):
        point = [mp.mpf(float(each)) for each in point]
        results, units = [value := formula(*point)], [min(1, abs(value)) if is_relative else 1]
        for i in range(counts, len(point)):
            h = (size := abs(point[i]) or 1) * mp.mpf(10) ** -40
            up, down = (formula(*point[:i], point[i] + s, *point[i + 1 :]) for s in (h, -h))
            results += [(up - down) / (2 * h), (up - 2 * value + down) / h**2]
            units += [units[0] / size, units[0] / size**2]
        return [float(each) for each in results], [float(each) for each in units]


def assert_digits(function, formula, points, dtype, tolerance, counts=0, **options):
    """If it `is_relative`, a small value must keep its digits too. If it `replays`, that must."""
    points, is_relative = np.array(points, dtype), options.get("is_relative", False)
    rows = [exact(formula, each, counts, is_relative) for each in points]
    expected, units = np.array(rows).swapaxes(0, 1)
    run = with_derivatives(function, counts)
    columns = [fastad.tensor(each, requires_grad=True) for each in points.T]
    results = [run(*columns)]
    if options.get("replays"):
        compiled = fastad.compile(run, strict=True)
        results += [compiled(*columns), compiled(*columns)]
        assert compiled.recordings == 1
    allowed = tolerance * (abs(expected) + units)
    allowed[:, 1:] += 1e-22
    for result in map(fastad.Tensor.numpy, results):
        assert result.dtype == dtype
        wrong = np.argwhere(~(abs(result - expected) <= allowed)).tolist()
        assert not wrong, str([(*points[i], j, result[i, j], expected[i, j]) for i, j in wrong])
