"""Scan and sort kernels, at each vector width, beside pages that fault."""

import numpy as np
import pytest
import torch
from kernel_checks import assert_computes, assert_same, whole_numbers

from fastad.graph.primitives import scans

pytestmark = pytest.mark.usefixtures("vector_bits")

# Shapes and axes: no steps, no width, a ragged width, and several strips with a ragged end.
# Then rows enough to go side by side, in each direction.
WALKS = [((3, 1), -1), ((2, 37), -1), ((2, 5, 3), -2), ((4, 7, 19), -3), *[((19, 20), -1)] * 2]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("cumsum", "float32"), ("cumsum", "int8"), ("cumprod", "float64"), ("cummax", "bool")],
)
def test_scan(name, dtype, rng):
    combine = {"cumsum": np.add, "cumprod": np.multiply, "cummax": np.maximum}[name]
    for case, (shape, axis) in enumerate(WALKS):
        x, backwards = whole_numbers(rng, shape, np.dtype(dtype)), bool(case % 2)
        flipped = axis if backwards else ()
        expected = np.flip(combine.accumulate(np.flip(x, flipped), axis, dtype), flipped)
        assert_computes(getattr(scans, name), scans.Walk(axis, backwards), expected, x)


@pytest.mark.parametrize("backwards", [False, True])
def test_an_input_that_repeats_along_the_axis(backwards, rng):
    for shape, axis in WALKS[2:5]:
        terms, walk = rng.standard_normal(shape), scans.Walk(axis, backwards)
        once = terms.take([0], axis)
        links = np.delete(np.broadcast_to(once, shape), 0, axis)
        assert_computes(
            scans.recurrence, walk, scans.recurrence.compute(links, terms, walk), once, terms
        )


@pytest.mark.parametrize("backwards", [False, True])
def test_recurrence(backwards, rng):
    for shape, axis in WALKS[1:5]:
        terms = rng.standard_normal(shape)
        links = np.delete(rng.standard_normal(shape), 0, axis)
        walk = scans.Walk(axis, backwards)
        assert_computes(
            scans.recurrence, walk, scans.recurrence.compute(links, terms, walk), links, terms
        )


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_argsort(dtype, rng):
    if dtype.startswith("float"):
        tiny = np.finfo(dtype).smallest_subnormal
        special = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, tiny, -tiny], dtype)
    else:
        special = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, -1, 0], dtype)
    for size, descending in (1, False), (19, True), (32, False), (300, False), (301, True):
        wide = (rng.standard_normal(size) * 1e8).astype(dtype)
        # Digits that all the keys share are skipped: here none, all but one, and every one.
        rows = [wide, rng.choice([*special, *wide[:5]], size), rng.integers(0, 9, size), wide * 0]
        x = np.array(rows, dtype)
        expected = torch.argsort(torch.tensor(x), stable=True, descending=descending).numpy()
        assert_same(scans.argsort.compute(x, descending), expected, size)
        assert_computes(scans.argsort, descending, expected, x)
