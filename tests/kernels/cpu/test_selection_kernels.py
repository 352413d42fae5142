"""Selection against a stable sort, on orders that are hard for it, beside pages that fault."""

import numpy as np
import pytest
from fences import call
from kernel_checks import assert_computes, assert_same, routine_for

from fastad.graph.primitives import scans, selection
from fastad.kernels.cpu import selection as kernels
from fastad.kernels.cpu.emit import emit
from fastad.kernels.cpu.native import Kernel, assemble
from fastad.kernels.cpu.target import host


def hard_rows(rng, size, dtype):
    if dtype.startswith("float"):
        tiny = np.finfo(dtype).smallest_subnormal
        special = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, tiny, -tiny], dtype)
    else:
        special = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, -1, 0], dtype)
    wide, places = (rng.standard_normal(size) * 1e8).astype(dtype), np.arange(size)
    # The places that are sampled hold the largest keys, so that the first bounds miss.
    misleading = places.copy()
    misleading[(places[: size // 32] * 0x9E3779B9 & 0xFFFFFFFF) * size >> 32] += size
    rows = [
        wide,
        np.sort(wide),
        np.sort(wide)[::-1],
        abs(places - size // 2),
        places % 2,
        misleading,
    ]
    rows += [
        rng.choice(special, size),
        np.maximum(wide, 0),
        *(np.full(size, x) for x in special[:2]),
    ]
    return np.array([row.astype(dtype) for row in rows])


def check(primitive, param, expected, *inputs):
    assert_same(primitive.evaluate(inputs, param), expected, primitive)
    assert_computes(primitive, param, expected, *inputs)


@pytest.mark.usefixtures("vector_bits")
@pytest.mark.parametrize(
    ("dtype", "size", "count", "descending"),
    [
        ("float32", 30_011, 10, True),
        ("float64", 5001, 2400, False),
        ("int64", 37, 3, True),
        ("float64", 4999, 32, False),
    ],
)
def test_selection_gives_a_part_of_the_stable_order(dtype, size, count, descending, rng):
    x = hard_rows(rng, size, dtype)
    ranks = rng.integers(size, size=(len(x), 8))
    ranks[:, :4] = -5, size // 2, size - 1, 2**40
    order = scans.argsort.compute(x, False)
    check(selection.ranked, None, np.take_along_axis(order, ranks.clip(0, size - 1), 1), x, ranks)
    first = np.sort(scans.argsort.compute(x, descending)[:, :count])
    check(selection.leading, (count, descending), first, x)


def test_halving_the_range_finds_the_key_with_no_guesses(rng, monkeypatch):
    monkeypatch.setattr(kernels, "_GUESSES", 0)
    monkeypatch.setattr(kernels, "_guess_bounds", lambda *_: None)
    x = hard_rows(rng, 9000, "float64")
    ranks = rng.integers(9000, size=(len(x), 3))
    found = np.zeros_like(ranks)
    task = routine_for(selection.ranked, None, found, x, ranks)
    call(Kernel(assemble(emit(task, host()), host())), found, x, ranks)
    assert_same(found, np.take_along_axis(scans.argsort.compute(x, False), ranks, 1), task)
