"""The matrix product kernel against NumPy, with every operand next to a page that faults."""

import dataclasses
from functools import partial

import numpy as np
import pytest
from fences import call, fenced
from kernel_checks import TARGETS, kernel_of

from fastad.graph.tasks import Product
from fastad.kernels.cpu.emitter import Emitter
from fastad.kernels.cpu.product import emit_product
from fastad.kernels.cpu.target import host

LAYOUTS = {
    "plain": lambda rows, columns: (columns, 1),
    "transposed": lambda rows, columns: (1, rows),
    "sliced": lambda rows, columns: (columns + 3, 1),
    "sliced transposed": lambda rows, columns: (1, rows + 5),
    "stepped": lambda rows, columns: (3 * columns, 2),
    "reversed rows": lambda rows, columns: (-columns, 1),
    "reversed columns": lambda rows, columns: (columns, -1),
    "reversed transposed": lambda rows, columns: (1, -rows),
    "repeated row": lambda rows, columns: (0, 1),
    "repeated column": lambda rows, columns: (1, 0),
    "repeated element": lambda rows, columns: (0, 0),
}

every_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
every_dtype = pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8")], ids=str)


def compile_product(task, target):
    emitter = Emitter(target)
    emit_product(emitter, task)
    return partial(call, kernel_of(emitter.finish(), target))


def check(task, target, parts=(1, 1)):
    run, results = compile_product(task, target), []
    out_shape = (*task.batch, task.m, task.n)
    out_strides = [int(np.prod(out_shape[axis + 1 :])) for axis in range(len(out_shape))]
    for at_end, count in zip([False, True], parts, strict=True):
        rng = np.random.default_rng(0)
        out = fenced(out_shape, out_strides, task.dtype, at_end)
        left = fenced((*task.batch, task.m, task.k), task.left_strides, task.dtype, at_end)
        right = fenced((*task.batch, task.k, task.n), task.right_strides, task.dtype, at_end)
        left[...], right[...] = rng.standard_normal(left.shape), rng.standard_normal(right.shape)
        before = rng.standard_normal(out_shape).astype(task.dtype) * task.accumulates
        if task.accumulates:
            out[...] = before
        run(out, left, right, parts=count)
        left, right = left.astype(np.float64), right.astype(np.float64)
        tolerance = 64 * np.finfo(task.dtype).eps * (abs(before) + abs(left) @ abs(right))
        is_close = bool((abs(out - (before + left @ right)) <= tolerance).all())
        assert is_close, task
        results.append(out.tobytes())
    assert results[0] == results[1], "the result depends on alignment or on the number of parts"


def product(dtype, m, k, n, left="plain", right="plain"):
    return Product(dtype, (), m, n, k, LAYOUTS[left](m, k), LAYOUTS[right](k, n))


@every_target
@every_dtype
def test_every_layout_at_ragged_sizes(target, dtype):
    rng = np.random.default_rng([target.vector_bits, target.registers, dtype.itemsize])
    for left, right in zip(LAYOUTS, rng.permutation(list(LAYOUTS)), strict=True):
        m, k, n = (int(rng.integers(1, rng.choice([8, 30, 90]))) for _ in range(3))
        check(product(dtype, m, k, n, left, right), target)


@every_target
@every_dtype
@pytest.mark.parametrize(
    "case",
    [
        (1, 1, 1),
        (37, 3, 45, "plain", "transposed"),
        (3, 1201, 1031),
        (301, 1031, 263),
        (131, 523, 1043),
        (131, 523, 531, "transposed", "plain"),
        (211, 771, 277, "plain", "transposed"),
        (7, 523, 301, "plain", "transposed"),
        (1043, 523, 3, "transposed", "plain"),
    ],
    ids=str,
)
def test_blocked_packed_and_flipped_products(target, dtype, case):
    check(product(dtype, *case), target)


@every_target
@every_dtype
def test_batches_step_broadcast_and_reverse(target, dtype):
    check(Product(dtype, (3, 1, 2), 9, 10, 7, (0, 5, -63, 7, 1), (70, 0, 0, 1, 7)), target)


@every_target
@pytest.mark.parametrize(
    ("case", "parts"),
    [
        ((np.dtype("f4"), 3, 5, 7), 4),
        ((np.dtype("f4"), 101, 523, 19), 3),
        ((np.dtype("f8"), 7, 523, 301, "plain", "transposed"), 100),
        ((np.dtype("f4"), 19, 515, 1043), 2),
        ((np.dtype("f8"), 531, 131, 3, "transposed", "plain"), 7),
    ],
    ids=str,
)
def test_parts_add_each_element_to_the_output_once(target, case, parts):
    task = dataclasses.replace(product(*case), accumulates=True, parallel=True)
    check(task, target, (1, parts))


@every_target
@pytest.mark.parametrize("accumulates", [False, True])
def test_parts_divide_a_batch(target, accumulates):
    strides = (0, 63, 7, 1), (70, 0, 1, 7)
    check(Product(np.dtype("f4"), (3, 2), 9, 10, 7, *strides, accumulates, True), target, (4, 7))


@every_target
@every_dtype
@pytest.mark.parametrize(("m", "k"), [(3, 5000), (5001, 7), (5001, 5120)])
def test_scratch_fits_a_small_stack(target, dtype, m, k):
    emitter, sizes = Emitter(target), []
    allocate = emitter.scratch
    emitter.scratch = lambda count, dtype: sizes.append(count) or allocate(count, dtype)
    emit_product(emitter, product(dtype, m, k, 20011, "transposed", "stepped"))
    assert sum(sizes) * dtype.itemsize <= 256 * 1024


def test_a_long_float32_sum_stays_accurate():
    k = 10**6
    left, right = np.full((2, k), 0.1, np.float32), np.ones((k, 3), np.float32)
    out = np.empty((2, 3), np.float32)
    compile_product(product(out.dtype, 2, k, 3), host())(out, left, right)
    np.testing.assert_allclose(out, 0.1 * k, rtol=1e-4)


@pytest.mark.parametrize("layout", ["plain", "transposed"])
def test_infinities_and_nans_stay_in_their_row_and_column(layout):
    left, right = np.ones((7, 5), np.float32), np.ones((5, 11), np.float32)
    right = right if layout == "plain" else np.asfortranarray(right)
    left[6, 4], right[4, 10] = np.inf, np.nan
    out, expected = np.empty((7, 11), np.float32), np.full((7, 11), 5.0)
    expected[6], expected[:, 10] = np.inf, np.nan
    compile_product(product(out.dtype, 7, 5, 11, right=layout), host())(out, left, right)
    np.testing.assert_array_equal(out, expected)
