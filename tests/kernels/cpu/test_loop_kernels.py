"""Loop and lookup kernels against NumPy, at each vector width, beside pages that fault."""

import itertools

import numpy as np
import pytest
from fences import call, fenced
from kernel_checks import assert_same, fenced_copy, run, whole_numbers
from random_programs import generate

import fastad
from fastad.common.dtypes import BOOL, COMPLEX, FLOAT16, FLOAT32, FLOAT64, INT64, SUPPORTED
from fastad.graph.statements import contiguous_strides
from fastad.graph.tasks import Blocks, Lookup, Loop, Nonzero, Result, Term
from fastad.kernels.cpu import target
from fastad.kernels.cpu.loading import load_kernel
from fastad.kernels.cpu.nest import plan_nest

pytestmark = pytest.mark.usefixtures("vector_bits")

STORED = sorted(SUPPORTED - COMPLEX, key=str)  # kernels see only real pairs
COMPUTED = [dtype for dtype in STORED if dtype != FLOAT16]
COMBINERS = {"add": np.add, "maximum": np.maximum, "minimum": np.minimum}
WILD = [-(2**63), -(2**40), -8, -1, 7, 8, 2**31, 2**32 + 1, 2**61, 2**63 - 1]
LAYOUTS = {
    "plain": lambda rows, columns: (columns, 1),
    "transposed": lambda rows, columns: (1, rows),
    "sliced": lambda rows, columns: (columns + 3, 1),
    "stepped": lambda rows, columns: (3 * columns, 2),
    "reversed": lambda rows, columns: (-columns, -1),
}
REPEATS = [(0, 1), (1, 0), (0, 0)]


def check_reductions(x, reductions, strides=None):
    """One loop over `x` with a result for each (combiner, axes)."""
    expected = [
        COMBINERS[name].reduce(x, axes, x.dtype, keepdims=True) for name, axes in reductions
    ]
    spread = [
        tuple(0 if i in axes else each for i, each in enumerate(contiguous_strides(y.shape)))
        for y, (_, axes) in zip(expected, reductions, strict=True)
    ]
    results = tuple(Result(0, i, name) for i, (name, _) in enumerate(reductions, 1))
    strides = (strides or contiguous_strides(x.shape), *spread)
    loop = Loop(x.shape, strides, (Term("load", x.dtype, (0,)),), results)
    _, *found = run(loop, x, *(np.full_like(y, 77) for y in expected))
    for ours, theirs in zip(found, expected, strict=True):
        assert_same(ours, theirs, loop)


def every_choice_of_axes(ndim):
    return [axes for n in range(ndim) for axes in itertools.combinations(range(ndim), n + 1)]


@pytest.mark.parametrize("size", [1, 2, 3, 7, 15, 16, 17, 33, 63, 64, 65, 129, 257, 1000])
def test_a_fused_loop_with_results_of_three_dtypes(rng, size):
    terms = (
        Term("load", FLOAT32, (0,)),
        Term("load", FLOAT64, (1,)),
        Term("cast", FLOAT64, (0,)),
        Term("mul", FLOAT64, (1, 2)),
        Term("constant", FLOAT64, (0,)),
        Term("gt", BOOL, (3, 4)),
        Term("where", FLOAT64, (5, 3, 1)),
        Term("cast", FLOAT16, (0,)),
    )
    results = (Result(5, 2, None), Result(6, 3, None), Result(7, 4, None))
    loop = Loop((size,), ((1,),) * 5, terms, results)
    a, b = rng.standard_normal(size, FLOAT32), rng.standard_normal(size)
    expected = a * b > 0, np.where(a * b > 0, a * b, b), a.astype(FLOAT16)
    _, _, *found = run(loop, a, b, *map(np.zeros_like, expected))
    for ours, theirs in zip(found, expected, strict=True):
        assert_same(ours, theirs, loop)


@pytest.mark.parametrize("dtype", COMPUTED, ids=str)
def test_strided_transposed_and_repeated_operands(rng, dtype):
    terms = (Term("load", dtype, (0,)), Term("load", dtype, (1,)), Term("add", dtype, (0, 1)))
    for first, out in zip(LAYOUTS.values(), rng.permutation(list(LAYOUTS)), strict=True):
        shape = tuple(rng.choice([2, 3, 9, 17, 70], 2).tolist())
        second = [*REPEATS, first(*shape)][rng.integers(4)]
        loop = Loop(
            shape, (first(*shape), second, LAYOUTS[out](*shape)), terms, (Result(2, 2, None),)
        )
        a, b, found = run(loop, *(whole_numbers(rng, shape, dtype) for _ in range(3)))
        assert_same(found, a + b, loop)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_whole_and_ragged_squares_of_transposed_operands(rng, dtype):
    shape, along, down = (37, 50), (50, 1), (1, 37)
    loads = [Term("load", dtype, (i,)) for i in range(4)]
    terms = *loads, Term("add", dtype, (0, 1)), Term("mul", dtype, (2, 3))
    # Whichever axis is in the vectors, one operand is both read and written across them.
    loop = Loop(shape, (along, down, down, along), terms, (Result(4, 0, None), Result(5, 2, None)))
    a, b, c, d = (whole_numbers(rng, shape, dtype) for _ in range(4))
    for found, expected in zip(run(loop, a, b, c, d), (a + b, b, c * d, d), strict=True):
        assert_same(found, expected, loop)


@pytest.mark.parametrize("dtype", STORED, ids=str)
def test_a_strided_store_leaves_the_gaps_alone(rng, dtype):
    loop = Loop((37,), ((1,), (2,)), (Term("load", dtype, (0,)),), (Result(0, 1, None),))
    source, found = whole_numbers(rng, 37, dtype), whole_numbers(rng, 73, dtype)
    expected = found.copy()
    expected[::2] = source
    call(load_kernel(loop), source, found)
    assert_same(found, expected, loop)


@pytest.mark.parametrize("shape", [(2, 3, 5), (5, 70, 3), (3, 2, 259), (131, 2, 2)], ids=str)
def test_sums_over_every_choice_of_axes_alone_and_in_one_loop(rng, shape):
    x, sums = whole_numbers(rng, shape, FLOAT32), [("add", a) for a in every_choice_of_axes(3)]
    for each in sums:
        check_reductions(x, [each])
    check_reductions(x, sums)


@pytest.mark.parametrize("dtype", COMPUTED, ids=str)
@pytest.mark.parametrize("shape", [(3, 7), (5, 150)], ids=str)
def test_every_reduction_of_every_dtype(rng, dtype, shape):
    x = whole_numbers(rng, shape, dtype)
    x[0], x[1] = -9 if dtype.kind in "if" else 0, 9  # where a wrong identity would show
    names = ["maximum", "minimum"] if dtype == BOOL else COMBINERS
    check_reductions(x, list(itertools.product(names, every_choice_of_axes(2))))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_reductions_of_strided_operands(rng, layout):
    x = whole_numbers(rng, (19, 45), FLOAT64)
    for axes in every_choice_of_axes(2):
        check_reductions(x, [("add", axes), ("maximum", axes)], LAYOUTS[layout](*x.shape))


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_a_special_value_reaches_its_reductions_from_any_lane(rng, dtype, special):
    for column in range(0, 150, 7):
        x = whole_numbers(rng, (5, 150), dtype)
        x[column % 5, column] = special
        check_reductions(x, list(itertools.product(COMBINERS, every_choice_of_axes(2))))


@pytest.mark.parametrize("rows", [7, 17, 32])
@pytest.mark.parametrize("layout", ["plain", "transposed"])
def test_strips_of_any_height_store_and_sum_each_row_once(rng, rows, layout):
    shape = (2, rows, 203)
    strides = (rows * 203, *LAYOUTS[layout](rows, 203)), *[contiguous_strides(shape)] * 2, (0, 0, 1)
    terms = (Term("load", FLOAT32, (0,)), Term("load", FLOAT32, (1,)), Term("mul", FLOAT32, (0, 1)))
    results = (Result(2, 2, None), Result(3, 3, "add"))
    loop = Loop(shape, strides, (*terms, Term("cast", FLOAT64, (2,))), results)
    assert plan_nest(loop, target.host()).strip > 1
    operands = [whole_numbers(rng, shape, FLOAT32) for _ in range(3)]
    a, b, products, sums = run(loop, *operands, np.full((1, 1, 203), 77.0))
    assert_same(products, a * b, loop)
    assert_same(sums, (a * b).sum((0, 1), FLOAT64, keepdims=True), loop)


@pytest.mark.parametrize(
    ("shape", "axis", "count"),
    [((3, 259), 1, 4), ((3, 256), 1, 4), ((21, 135), 0, 4), ((1031, 3), 0, 16), ((5, 7), 0, 5)],
    ids=str,
)
@pytest.mark.parametrize("at_end", [False, True])
def test_blocks_leave_partial_sums_whatever_the_number_of_parts(rng, shape, axis, count, at_end):
    rows, columns = shape
    # The sums along the rows, along the columns and of all, each with room for every block.
    strides = (columns, 1), (columns, 1), (1, 0), (0, 1), (0, 0)
    apart = (0, 0, rows * (axis == 1), columns * (axis == 0), 1)
    results = (Result(0, 1, None), *(Result(0, operand, "add") for operand in (2, 3, 4)))
    loop = Loop(shape, strides, (Term("load", FLOAT32, (0,)),), results, Blocks(axis, count, apart))
    x = fenced_copy(whole_numbers(rng, shape, FLOAT32), at_end)
    rooms = shape, (count if axis else 1, rows), (1 if axis else count, columns), (count, 1)
    for parts in 1, 3, 100:
        copy, *partials = (fenced(s, contiguous_strides(s), FLOAT32, at_end) for s in rooms)
        call(load_kernel(loop), x, copy, *partials, parts=parts)
        assert_same(copy, x, loop)
        for partial, expected in zip(partials, [x.sum(1), x.sum(0), x.sum()[None]], strict=True):
            assert_same(partial.sum(0), expected, loop)


@pytest.mark.parametrize("width", [1, 19])
@pytest.mark.parametrize("name", ["take", "put", "put_add"])
def test_several_tables_share_an_index_and_a_wild_one_stays_in_its_table(rng, name, width):
    task, index = Lookup(name, FLOAT32, 7, 5, width, tables=3), np.array([6, 0, 2**40, 0, -8])
    clamped = [6, 0, 6, 0, 6]
    tables, rows = (whole_numbers(rng, (3, size, width), FLOAT32) for size in (7, 5))
    if name == "take":
        assert_same(run(task, rows, tables, index)[0], tables[:, clamped], task)
        return
    found = run(task, tables, index, rows)[0]
    for i, position in enumerate(clamped):
        tables[:, position] = rows[:, i] + (tables[:, position] if name == "put_add" else 0)
    assert_same(found, tables, task)


@pytest.mark.parametrize("dtype", STORED, ids=str)
def test_take_and_put(rng, dtype):
    for name, width in itertools.product(["take", "put", "put_add"], [1, 5, 67]):
        if name == "put_add" and dtype.kind == "b":
            continue
        task, index = Lookup(name, dtype, 7, 11, width), rng.integers(0, 7, 11)
        table, rows = whole_numbers(rng, (7, width), dtype), whole_numbers(rng, (11, width), dtype)
        if name == "take":
            assert_same(run(task, rows, table, index)[0], table[index], task)
            continue
        found = run(task, table, index, rows)[0]
        for position, row in zip(index, rows, strict=True):
            table[position] = row + table[position] if name == "put_add" else row
        assert_same(found, table, task)


def test_many_single_elements_are_moved_in_order(rng):
    table, rows, index = rng.random((2, 7)), rng.random((2, 77)), rng.integers(0, 7, 77)
    take, put = (Lookup(name, FLOAT64, 7, 77, 1, tables=2) for name in ("take", "put"))
    assert_same(run(take, rows, table, index)[0], table[:, index], take)
    found = run(put, table, index, rows)[0]
    table[:, index] = rows
    assert_same(found, table, put)


@pytest.mark.parametrize("width", [1, 19])
def test_wild_indices_stay_in_the_table(rng, width):
    table, rows, index = rng.random((7, width)), rng.random((len(WILD), width)), np.array(WILD)
    take, put, put_add = (
        Lookup(name, FLOAT64, 7, len(WILD), width) for name in ("take", "put", "put_add")
    )
    assert np.isin(run(take, rows, table, index)[0], table).all()
    assert np.isin(run(put, table, index, rows)[0], [*table, *rows]).all()
    assert run(put_add, table, index, rows)[0].sum() == pytest.approx(table.sum() + rows.sum())


@pytest.mark.parametrize("size", [1, 9, 300])
@pytest.mark.parametrize("density", [0, 0.5, 1])
def test_nonzero_keeps_to_its_room_whatever_the_count(rng, size, density):
    task, mask = Nonzero(size, (size + 1) // 2), rng.random(size) < density
    expected = np.flatnonzero(mask)[: task.count]
    found, _ = run(task, np.zeros(task.count, INT64), mask)
    assert_same(found[: len(expected)], expected, task)


def _write_rows(x, index):
    x[index] = x[index] * 2
    return x.sum()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, index: x[index],
        lambda x, index: x[index, index],
        lambda x, index: x[index[1]] * 2,
        fastad.grad(lambda x, index: (x[:, index] ** 2).sum()),
        _write_rows,
    ],
    ids=["rows", "elements", "one row", "gradient", "write"],
)
@pytest.mark.parametrize("at_end", [False, True])
def test_a_wild_index_in_replay_raises_and_writes_nothing(rng, function, at_end):
    compiled, x = fastad.compile(function, strict=True), fenced_copy(rng.random((7, 7)), at_end)
    for index in [0, 1, 2], [6, -7, -1]:
        compiled(x, np.array(index))
    assert compiled.recordings == 1
    before = x.copy()
    for wild in set(WILD) - {-1}:
        with pytest.raises(IndexError, match="out of bounds"):
            compiled(x, fenced_copy(np.array([0, wild, 2]), at_end))
    assert_same(x, before, "the argument")


@pytest.mark.parametrize("seed", range(5))
def test_whole_programs_stay_in_bounds_and_give_the_same_bits_anywhere(seed):
    program = generate(seed)
    step = program.differentiated(fastad, program.forward(fastad))
    compiled, outcomes = fastad.compile(step, strict=True), []
    for at_end in False, False, True:
        tensors = []
        for argument in program.arguments:
            array = argument.draws[0]
            tensor = fastad.from_numpy(fenced_copy(array, at_end) if array.size else array)
            tensors.append(tensor.requires_grad_(argument.requires_grad))
        outcomes.append([result.numpy().tobytes() for result in compiled(*tensors)[0]])
    assert outcomes[1] == outcomes[2], program
    assert compiled.recordings == 1
