"""CUDA kernels against NumPy, on a GPU or in the simulator."""

import itertools

import numpy as np
import pytest
from cuda_harness import STORED, applications, launch, loop_of, run

from fastad.common.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT64
from fastad.graph.primitives import basic as primitives
from fastad.graph.primitives import scans
from fastad.graph.program import MEMORY_BITS, SCALAR_OPCODES, Opcode
from fastad.graph.statements import contiguous_strides
from fastad.graph.tasks import Lookup, Loop, Nonzero, Result, Routine, Term
from fastad.kernels.cuda.generate import plan
from fastad.kernels.cuda.language.source import ABSOLUTE, Place, Scratch
from fastad.kernels.cuda.plans import indices, loop, stages
from fastad.kernels.cuda.plans import scans as scan_kernels
from fastad.kernels.cuda.plans.instructions import plan_copy, plan_guard, plan_scalars

COMBINERS = {"add": np.add, "maximum": np.maximum, "minimum": np.minimum}
WILD = [-(2**63), -1, 7, 2**31, 2**32 + 1, 2**63 - 1]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def small_gpu(monkeypatch):
    """So that small tasks are divided as large ones are, among threads few enough to simulate."""
    for module in indices, stages:
        for name, value in {"BLOCK_THREADS": 8, "BUSY_BLOCKS": 4, "FEW": 4}.items():
            monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(stages, "_SHORT_WALK", 3)
    monkeypatch.setattr(stages, "_SECTOR", 2)
    monkeypatch.setattr(loop, "_RADIX", 4)
    monkeypatch.setattr(scan_kernels, "_CHUNK", 4)


def run_task(task, *operands):
    return run(plan.__wrapped__(task), *operands, strides=getattr(task, "strides", None))


def whole_numbers(rng, shape, dtype):
    """Values whose sums are exact in any order."""
    return rng.integers(0 if dtype == BOOL else -9, 2 if dtype == BOOL else 10, shape).astype(dtype)


def assert_same(found, expected, label=""):
    np.testing.assert_array_equal(found, expected, err_msg=str(label), strict=True)
    if found.dtype.kind == "f":
        numbers = expected == expected
        assert (np.signbit(found) == np.signbit(expected))[numbers].all(), label


def edge_values(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    if dtype.kind == "f":
        # Not the largest, where an error of one bit, which libdevice allows itself, overflows.
        tiny, huge = np.finfo(dtype).smallest_subnormal, 0.75 * np.finfo(dtype).max
        ordinary = [-3, -1.5, -1, -0.3, -0.0, 0, 0.5, 0.6, 1, 2, 7.25, 300]
        return np.array([*ordinary, tiny, huge, -np.inf, np.inf, np.nan], dtype)
    limits, bits = np.iinfo(dtype), 8 * dtype.itemsize
    return np.array([limits.min, -7, -1, 0, 1, 2, 3, bits - 1, bits, 100, limits.max]).astype(dtype)


@pytest.mark.parametrize("dtype", STORED, ids=str)
def test_every_elementwise_primitive_at_the_edges(dtype, rng):
    values = edge_values(dtype)
    pairs = [each.ravel() for each in np.meshgrid(values, values)]
    for is_unary, (a, b) in {True: (values, values), False: pairs}.items():
        chosen = [each for each in applications(dtype) if (len(each[1]) == 1) == is_unary]
        mask, outs = rng.random(len(a)) < 0.5, [np.zeros(len(a), each[2]) for each in chosen]
        results = run_task(loop_of(chosen, len(a)), mask, a, b, *outs)[3:]
        for (primitive, operands, result), found in zip(chosen, results, strict=True):
            arguments = {1: [a], 2: [a, b], 3: [mask, a, b]}[len(operands)]
            with np.errstate(all="ignore"):
                expected = primitive.compute(*arguments, *[result] * (primitive is primitives.cast))
            if primitive is primitives.zeta:  # SciPy gives up on enormous orders
                found, expected = found[a < 1e30], expected[a < 1e30]
            if primitive is primitives.lgamma:  # and overflows at a subnormal number
                tiny = np.finfo(dtype).smallest_subnormal
                found, expected = (each[a != tiny] for each in (found, expected))
            if result.kind == "f" and primitive.cost > primitives.sqrt.cost:
                limits = np.finfo(dtype)
                np.testing.assert_allclose(
                    found, expected, 16 * limits.eps, limits.tiny, err_msg=primitive.name
                )
            elif primitive.selects and len(operands) == 2:  # either of two zeros is the greater
                np.testing.assert_array_equal(found, expected, primitive.name)
            else:
                if primitive is primitives.cast and result.kind in "iu" and dtype.kind == "f":
                    fits = np.abs(a.astype(FLOAT64)) < 2.0**63  # processors differ on the rest
                    found, expected = found[fits], expected[fits]
                assert_same(found, expected, f"{primitive} to {result}")


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize("name", ["sigmoid", "softplus", "logit", "digamma", "trigamma", "zeta"])
def test_the_functions_that_libdevice_lacks(name, dtype, rng):
    a = b = np.concatenate([rng.uniform(-30, 30, 40), rng.random(40), 10 ** rng.uniform(-9, 4, 20)])
    if name == "zeta":
        a = rng.integers(2, 30, len(b)) - 0.9 * (b > 0)
    a, b, primitive = a.astype(dtype), b.astype(dtype), getattr(primitives, name)
    chosen = [each for each in applications(dtype) if each[0] is primitive]
    found = run_task(loop_of(chosen, len(a)), a > 0, a, b, np.zeros_like(a))[3]
    with np.errstate(all="ignore"):
        exact = primitive.compute(*(each.astype(FLOAT64) for each in (a, b)[: len(chosen[0][1])]))
        expected, limits = exact.astype(dtype), np.finfo(dtype)
    # Digamma's terms cancel near its zeros. Each of zeta's powers magnifies a rounding by `a`.
    relative = limits.eps * (64 if name == "zeta" else 8)
    absolute = 8 * limits.eps if name == "digamma" else limits.tiny
    np.testing.assert_allclose(found, expected, relative, absolute)


def random_strides(rng, shape, without=()):
    """Any order of axes, with gaps and reversals."""
    strides, extent = [0] * len(shape), 1
    for axis in rng.permutation(len(shape)):
        if axis not in without:
            strides[axis] = extent * int(rng.choice([1, 1, 2, -1]))
            extent = abs(strides[axis]) * shape[axis]
    return tuple(strides)


def check_loop(rng, shape, dtype, reductions, strides_of=random_strides):
    """A product of a whole and a broadcast operand, which is stored and reduced."""
    repeated = [axis for axis in range(len(shape)) if rng.random() < 0.5]
    layouts = [(), repeated, (), *(axes for _, axes in reductions)]
    terms = Term("load", dtype, (0,)), Term("load", dtype, (1,)), Term("mul", dtype, (0, 1))
    results = [Result(2, 3 + i, combine) for i, (combine, _) in enumerate(reductions)]
    strides = tuple(strides_of(rng, shape, axes) for axes in layouts)
    task = Loop(shape, strides, terms, (Result(2, 2, None), *results))
    sizes = [[1 if i in axes else size for i, size in enumerate(shape)] for axes in layouts]
    a, b, *outs = (whole_numbers(rng, size, dtype) for size in sizes)
    stored, *reduced = run_task(task, a, b, *outs)[2:]
    assert_same(stored, a * b, task)
    for found, (combine, axes) in zip(reduced, reductions, strict=True):
        expected = COMBINERS[combine].reduce(a * b, axes, dtype, keepdims=True)
        np.testing.assert_array_equal(found, expected, str(task))


def in_order(rng, shape, without):
    packed = contiguous_strides([1 if i in without else size for i, size in enumerate(shape)])
    return tuple(0 if axis in without else stride for axis, stride in enumerate(packed))


@pytest.mark.parametrize("seed", range(40))
def test_random_loops(seed, small_gpu):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(2, [40, 12, 6][rank := seed % 3], rank + 1).tolist())
    dtype = rng.choice([each for each in STORED if each != FLOAT16])
    subsets = [each for n in (1, 2, 3) for each in itertools.combinations(range(len(shape)), n)]
    combiners = list(COMBINERS)[dtype == BOOL :]
    reductions = [
        (str(rng.choice(combiners)), subsets[rng.integers(len(subsets))]) for _ in range(seed % 4)
    ]
    check_loop(rng, shape, dtype, reductions)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((), []),
        ((1031,), []),
        ((4099,), [(0,)]),
        ((19, 37), [(1,), (0, 1)]),
        ((70, 11), [(0,), (1,)]),
    ],
    ids=str,
)
def test_loops_in_blocks_of_full_size(shape, axes, rng):
    check_loop(rng, shape, FLOAT32, [("add", each) for each in axes], in_order)


def test_a_loop_may_overwrite_what_it_reduces_along_two_axes(rng, small_gpu):
    terms = Term("load", FLOAT32, (0,)), Term("neg", FLOAT32, (0,))
    results = Result(1, 1, None), Result(0, 2, "add"), Result(0, 3, "add")
    task = Loop((9, 13), ((13, 1), (13, 1), (1, 0), (0, 1)), terms, results)
    a, *sums = (whole_numbers(rng, shape, FLOAT32) for shape in (task.shape, 9, 13))
    found = launch(plan.__wrapped__(task), [a, *sums], [(0, 0), (0, 0), (1, 0), (2, 0)])
    for each, expected in zip(found, (-a, a.sum(1), a.sum(0)), strict=True):
        np.testing.assert_array_equal(each, expected)


@pytest.mark.parametrize("combine", COMBINERS)
def test_a_reduction_keeps_nan_and_infinity(combine, small_gpu):
    a = np.array([[1.0] * 19, [-np.inf] * 19, [np.inf] * 19, [1.0] * 19], FLOAT32)
    a[3, 11] = np.nan
    task = Loop(
        a.shape, ((19, 1), (1, 0)), (Term("load", FLOAT32, (0,)),), (Result(0, 1, combine),)
    )
    found = run_task(task, a, np.zeros((4, 1), FLOAT32))[1]
    assert_same(found, COMBINERS[combine].reduce(a, 1, keepdims=True))


@pytest.mark.parametrize(
    "shape", [(1, 2**33), (2**20, 5000), (5000, 2**20), (3, 10**6, 3)], ids=str
)
def test_no_thread_adds_up_a_long_sum_by_itself(shape):
    strides = in_order(None, shape, ()), in_order(None, shape, (1,))
    task = Loop(shape, strides, (Term("load", FLOAT32, (0,)),), (Result(0, 1, "add"),))
    for stage in stages.stages(task, (Place(0), Place(1)), Scratch(2)):
        length = np.prod(stage.along_walked(stage.loop.shape))
        assert length <= 256 * stage.layout.lanes * stage.layout.splits


@pytest.mark.parametrize("dtype", [BOOL, np.dtype("int8"), FLOAT16, FLOAT32, INT64], ids=str)
@pytest.mark.parametrize(("tables", "count", "width"), [(1, 3, 1), (2, 19, 3), (1, 41, 1)])
@pytest.mark.parametrize("name", ["take", "put", "put_add"])
def test_lookups_with_repeated_and_wild_indices(name, tables, count, width, dtype, rng):
    table, rows = (whole_numbers(rng, (tables, size, width), dtype) for size in (7, count))
    index = rng.choice([*range(7), *WILD], count)
    clamped = np.where((index >= 0) & (index < 7), index, 6)
    task = Lookup(name, dtype, 7, count, width, tables)
    if name == "take":
        assert_same(run_task(task, rows, table, index)[0], table[:, clamped])
    else:
        expected = getattr(primitives, name).compute(table, clamped, rows, 1)
        assert_same(run_task(task, table, index, rows)[0], expected)


@pytest.mark.parametrize("size", [1, 7, 101])
def test_nonzero_stops_at_its_count(size, rng, small_gpu):
    mask = rng.random(size) < 0.7
    for count in {mask.sum(), (mask.sum() + 1) // 2}:
        found = run_task(Nonzero(size, int(count)), np.zeros(count, INT64), mask)[0]
        assert_same(found, np.flatnonzero(mask)[:count])


def check_scan(name, walk, *inputs):
    expected = getattr(scans, name).compute(*inputs, walk)
    shapes = tuple(each.shape for each in (expected, *inputs))
    task = Routine(name, walk, shapes, (expected.dtype,) * len(shapes))
    assert_same(run_task(task, np.zeros_like(expected), *inputs)[0], expected, task)


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((2,), -1), ((2, 7, 3), -2), ((2, 45), -1)], ids=str)
@pytest.mark.parametrize("name", scan_kernels.STEPS)
def test_scans(name, shape, axis, backwards, rng, small_gpu):
    walk = scans.Walk(axis, backwards)
    for dtype in sorted(getattr(scans, name).dtypes & {BOOL, FLOAT32, np.dtype("int8")}, key=str):
        terms, factors = whole_numbers(rng, shape, dtype), rng.choice([-1, 1, 1, 1, 2], shape)
        if name == "recurrence":
            check_scan(name, walk, np.delete(factors, 0, axis).astype(dtype), terms)
        else:
            check_scan(name, walk, factors.astype(dtype) if name == "cumprod" else terms)


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "cummax", "cummin"])
def test_scans_of_full_size_carry_nan_and_signed_zeros(name):
    terms = np.full(150, -0.0, FLOAT32)
    terms[70] = np.nan
    check_scan(name, scans.Walk(-1), terms)


@pytest.mark.parametrize("backwards", [False, True])
def test_a_scan_of_a_value_that_repeats_along_the_axis(backwards, small_gpu):
    once, walk = np.array([[2], [-3]], FLOAT32), scans.Walk(-1, backwards)
    expected = scans.cumsum.compute(once.repeat(70, 1), walk)
    task = Routine("cumsum", walk, (expected.shape, once.shape), (FLOAT32, FLOAT32))
    assert_same(run_task(task, np.zeros_like(expected), once)[0], expected, task)


def test_sorting_is_left_to_the_cpu():
    assert plan(Routine("argsort", False, ((3,), (3,)), (INT64, FLOAT32))) is None


def test_scalar_arithmetic_and_copies(rng):
    memories = {dtype: rng.uniform(1, 2, 6).astype(dtype) for dtype in (FLOAT32, FLOAT64)}
    before, instructions = [each.copy() for each in memories.values()], []
    for (name, dtype), opcode in [*SCALAR_OPCODES.items()] * 2:
        memory, (x, y, z) = memories[dtype], rng.permutation(6)[:3]
        slot, compute = list(memories).index(dtype), getattr(primitives, name).compute
        at = [i * dtype.itemsize << MEMORY_BITS | slot for i in range(6)]
        instructions.append((opcode, at[x], at[y], at[z]))
        memory[x] = compute(*memory[[y, z]][: compute.nin])
        if name == "mul":
            instructions.append((Opcode.COPY, at[y], at[x], dtype.itemsize))
            instructions.append((Opcode.COPY, at[1], at[3], 2 * dtype.itemsize))
            memory[y] = memory[x]
            memory[1:3] = memory[3:5]
    found = launch(plan_scalars(np.array(instructions, INT64)), before, [])
    for each, expected in zip(found, memories.values(), strict=True):
        assert_same(each, expected)


@pytest.mark.parametrize("nbytes", [1, 6, 12, 72, 2408])
@pytest.mark.parametrize("start", [0, 3, 4])
def test_a_copy_at_any_alignment(nbytes, start, rng):
    source, target = rng.integers(0, 256, (2, nbytes + 16), np.uint8)
    found = launch(plan_copy(nbytes), [target, source], [(0, 8), (1, start)])[0]
    target[8:-8] = source[start:][:nbytes]
    assert_same(found, target)


@pytest.mark.parametrize(
    ("last", "before", "after"), [(0.0, 0, 0), (0.0, 9, 9), (-0.0, 0, 5), (-0.0, 9, 5), (1.0, 2, 2)]
)
def test_a_guard_compares_bits_and_keeps_the_lowest_mark(last, before, after):
    memories = [np.array([np.nan, last]), np.array([np.nan, 0.0]), np.array([before])]
    found = launch(plan_guard(16), memories, [(0, 0), (1, 0), (2, 0), (ABSOLUTE, 5)])
    assert found[2] == [after]
