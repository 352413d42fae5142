"""The GPU's matrix products, epilogues and convolutions, against NumPy.

Sums of small whole numbers are exact in any order. In the simulator, every operand lies next to a
page that faults.
"""

from functools import partial

import numpy as np
import pytest
from fences import fenced
from numpy.testing import assert_allclose, assert_array_equal

import fastad
from fastad.graph.primitives.convolution import ROLES, Sliding, convolve, correlate, spread
from fastad.graph.program import Opcode
from fastad.graph.statements import Buffer, Region, Step, contiguous_strides
from fastad.graph.tasks import Loop, Product, Result, Routine, Term
from fastad.kernels.cuda import generate
from fastad.kernels.cuda.array import DeviceArray
from fastad.kernels.cuda.gpu import gpu
from fastad.kernels.cuda.language.compiler import is_simulated
from fastad.kernels.cuda.language.source import ABSOLUTE
from fastad.kernels.cuda.loading import Loaded
from fastad.kernels.cuda.products import convolution
from fastad.kernels.cuda.products.choice import TILES, as_contraction, plan_in_parts, plan_product
from fastad.kernels.cuda.products.direct import direct_launch
from fastad.kernels.cuda.products.epilogue import SUM, Fused, fuse_epilogues
from fastad.kernels.cuda.products.tiled import Tile, tiled_launch

F32, F64 = np.dtype("f4"), np.dtype("f8")
SMALL_TILE = Tile(16, 16, 8, 4, 2)  # of one warp, which is quick to simulate
TILED = partial(tiled_launch, tile=SMALL_TILE)

# The strides of a batch of matrices with these rows and columns.
LAYOUTS = {
    "rows": lambda rows, columns: (rows * columns, columns, 1),
    "columns": lambda rows, columns: (rows * columns, 1, rows),
    "reversed": lambda rows, columns: (-2 * rows * columns, -2 * columns, -2),
    "shared": lambda rows, columns: (0, 0, 1),
}


def whole_numbers(shape, dtype, strides=None, seed=0):
    strides = contiguous_strides(shape) if strides is None else strides
    array = fenced(shape, strides, np.dtype(dtype), at_end=seed % 2 == 0)
    array[...] = np.random.default_rng(seed).integers(-4, 5, shape)
    return array


def run(plan, *operands):
    """On arrays from `whole_numbers`, which it changes in place."""
    scratch = whole_numbers((max(plan.scratch_bytes, 1),), "i1")
    arrays = [*operands, scratch]
    if is_simulated():
        addresses = [array.ctypes.data for array in arrays]
    else:
        spans = list(map(spanned_bytes, arrays))
        copies = list(map(DeviceArray.from_host, spans))
        offsets = [a.ctypes.data - span.ctypes.data for a, span in zip(arrays, spans, strict=True)]
        addresses = [copy.address + offset for copy, offset in zip(copies, offsets, strict=True)]
    loaded = Loaded(plan)
    gpu().launch(loaded.bound(0, [(ABSOLUTE, each) for each in addresses[:-1]], addresses[-1]))
    if not is_simulated():
        for span, copy in zip(spans, copies, strict=True):
            span[...] = copy.to_host()


def spanned_bytes(array):
    low, high = (each - array.base.ctypes.data for each in np.lib.array_utils.byte_bounds(array))
    return array.base[low:high]


def check_product(planner, batch, m, n, k, layouts, dtype=F32, accumulates=False):
    strides = LAYOUTS[layouts[0]](m, k), LAYOUTS[layouts[1]](k, n)
    task = Product(np.dtype(dtype), (batch,), m, n, k, *strides, accumulates)
    left = whole_numbers((batch, m, k), dtype, strides[0], seed=2)
    right = whole_numbers((batch, k, n), dtype, strides[1], seed=4 + (batch > 1))
    out = whole_numbers((batch, m, n), dtype)
    expected = left @ right + out * accumulates
    run(planner(task), out, left, right)
    assert_array_equal(out, expected, strict=True)


def forced(launch, parts=1):
    return lambda task: plan_in_parts(as_contraction(task), parts, launch)


@pytest.mark.parametrize("tile", TILES, ids=str)
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_every_tile_at_ragged_edges(tile, layout):
    dtype = F32 if layout == "rows" or tile == TILES[0] else F64
    sizes = tile.rows - 3, tile.columns - 1, tile.depth + 3
    check_product(forced(partial(tiled_launch, tile=tile)), 1, *sizes, (layout, layout), dtype)


@pytest.mark.parametrize(
    ("sizes", "layouts", "dtype", "parts"),
    [
        ((1, 32, 32, 24), ("rows", "columns"), "f4", 1),
        ((2, 17, 19, 25), ("reversed", "shared"), "f8", 1),
        ((2, 3, 17, 1), ("shared", "reversed"), "i8", 1),
        ((2, 5, 3, 35), ("columns", "rows"), "f4", 4),
        ((1, 9, 7, 60), ("rows", "rows"), "i1", 2),
    ],
    ids=str,
)
def test_several_blocks_and_parts(sizes, layouts, dtype, parts):
    check_product(forced(TILED, parts), *sizes, layouts, dtype, accumulates=True)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("k", "slices", "parts"), [(1, 1, 1), (37, 1, 1), (71, 4, 1), (50, 2, 3)])
def test_direct_kernel(layout, k, slices, parts):
    planner = forced(partial(direct_launch, slices=slices), parts)
    check_product(planner, 2, 3, 6, k, (layout, layout), accumulates=k > 40)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "i4", "i2", "i1", "u1"])
@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (3, 5, 1, 9), (1, 13, 11, 20)], ids=str)
def test_tiny_products_need_no_barrier(sizes, dtype):
    def planner(task):
        (launch,) = (plan := plan_product(task)).launches
        assert "syncthreads" not in launch.source
        return plan

    check_product(planner, *sizes, ("rows", "columns"), dtype)


def test_a_long_sum_is_split_between_launches():
    def planner(task):
        plan = plan_product(task)
        assert len(plan.launches) == 2
        return plan

    check_product(planner, 1, 1, 2, 5003, ("rows", "rows"))


@pytest.mark.parametrize(
    "launch", [TILED, partial(direct_launch, slices=2)], ids=["tile", "direct"]
)
@pytest.mark.parametrize("parts", [1, 2])
def test_epilogue_with_several_results(launch, parts):
    """Its loop cuts the rows in two, and stores a mask and a transposed activation."""
    terms = [(SUM, F32, ()), ("load", F32, (0,)), ("add", F32, (0, 1)), ("tanh", F32, (2,))]
    terms += [("gt", np.dtype(bool), (0, 1))]
    strides = (0, 7, 1), (3, 1, 6), (21, 7, 1)
    results = Result(3, 1, None), Result(4, 2, None)
    loop = Loop((2, 3, 7), strides, tuple(Term(*term) for term in terms), results)
    task = Fused(Product(F32, (), 6, 7, 11, (11, 1), (7, 1)), loop)
    left, right, bias = (whole_numbers(shape, F32) for shape in ((6, 11), (11, 7), (3, 7)))
    activation, mask = whole_numbers((7, 6), F32), whole_numbers((6, 7), bool)
    run(forced(launch, parts)(task), left, right, bias, activation, mask)
    assert_allclose(activation.T, np.tanh(left @ right + np.tile(bias, (2, 1))), rtol=1e-6)
    assert_array_equal(mask, left @ right > np.tile(bias, (2, 1)))


def overwrites_a_factor(a, b, c):
    left = a.exp()
    z = left @ b
    left[:, :3] = z
    return left


def overwrites_the_product(a, b, c):
    z = a @ b
    z[:] = z * 2 + c
    return z


# Functions of a 4 x 5, a 5 x 3 and a 4 x 3 matrix, and how many of their products take an epilogue.
PROGRAMS = {
    "bias and activation": (lambda a, b, c: (a @ b + c[0]).tanh(), 1),
    "the product is a result too": (lambda a, b, c: (z := a @ b, z.exp()), 1),
    "the product is read again": (lambda a, b, c: ((z := a @ b).exp(), z.mT @ c), 1),
    "the product is read between": (lambda a, b, c: ((z := a @ b).mT @ c, z.exp()), 1),
    "the loop needs its sum": (lambda a, b, c: (z := a @ b) / z.sum(), 0),
    "a sum of products": (lambda a, b, c: (a @ b + a.exp() @ b.flip(0) + c).relu(), 1),
    "two products": (lambda a, b, c: (a @ b) * (a.exp() @ b), 1),
    "transposed": (lambda a, b, c: (a @ b).mT.exp() * c.mT, 1),
    "flattened": (lambda a, b, c: (a @ b).reshape(12) + c.reshape(12), 1),
    "cut across its rows": (lambda a, b, c: (a @ b).reshape(3, 4) + a[:, 0], 0),
    "with its own transpose": (lambda a, b, c: (z := a @ a.mT) - 2 * z.mT, 0),
    "a slice": (lambda a, b, c: (a @ b)[1:].exp(), 0),
    "broadcast": (lambda a, b, c: (a @ b)[:, :, None] * a[0], 0),
    "batched": (lambda a, b, c: a.reshape(2, 2, 5) @ fastad.stack([b, -b]) > c[:2], 1),
    "reduced": (lambda a, b, c: (a @ b).exp().sum(0), 0),
    "overwrites a factor": (overwrites_a_factor, 0),
    "overwrites the product": (overwrites_the_product, 1),
}


@pytest.mark.parametrize(("function", "count"), PROGRAMS.values(), ids=PROGRAMS)
def test_epilogues_of_programs(function, count, monkeypatch):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape) for shape in ((4, 5), (5, 3), (4, 3))]
    compiled, tasks, plan = fastad.compile(function, strict=True), [], generate.plan
    monkeypatch.setattr(generate, "plan", lambda task: tasks.append(task) or plan(task))
    for scale in 1, 0.5:
        results = compiled(*(fastad.tensor(scale * each, device="cuda") for each in arrays))
    expected = function(*(fastad.tensor(scale * each) for each in arrays))
    if isinstance(expected, fastad.Tensor):
        results, expected = [results], [expected]
    for result, wanted in zip(results, expected, strict=True):
        assert_allclose(result.cpu().numpy(), wanted.numpy(), rtol=1e-12)
    assert compiled.recordings == 1
    assert len({task for task in tasks if isinstance(task, Fused)}) == count


@pytest.mark.parametrize(
    ("overwritten", "order"),
    [
        ("", ["copy", "fused"]),
        ("left", ["fused", "copy"]),
        ("bias", ["copy", "fused"]),
        ("left bias", ["product", "copy", "copy", "loop"]),
        ("product", ["product", "copy", "loop"]),
    ],
)
def test_an_epilogue_is_not_moved_past_a_write(overwritten, order):
    names = "product left right bias result other"
    at = {name: Region.whole(Buffer(F32, 4), (2, 2)) for name in names.split()}
    terms = Term("load", F32, (0,)), Term("load", F32, (1,)), Term("add", F32, (0, 1))
    product = Product(F32, (), 2, 2, 2, (2, 1), (2, 1))
    loop = Loop((4,), ((1,),) * 3, terms, (Result(2, 2, None),))
    steps = [
        Step(Opcode.CALL, [at["product"], at["left"], at["right"]], product, []),
        *(
            Step(Opcode.COPY, [at[n], at["right"]], None, [])
            for n in overwritten.split() or ["other"]
        ),
        Step(Opcode.CALL, [at["product"], at["bias"], at["result"]], loop, []),
    ]
    kinds = [
        type(step.task).__name__.lower() if step.task else "copy" for step in fuse_epilogues(steps)
    ]
    assert kinds == order


# Groups, samples, channels and filters, and for each axis its size, taps, stride and dilation.
CONVOLUTIONS = {
    "plain": (1, 2, 2, 3, [(4, 3, 1, 1), (5, 2, 1, 1)]),
    "groups and uneven phases": (2, 1, 2, 3, [(7, 3, 2, 1)]),
    "pixels that no window sees": (1, 1, 2, 2, [(6, 2, 3, 1), (8, 3, 2, 2)]),
    "dilated beyond the stride": (1, 2, 1, 2, [(13, 3, 2, 3)]),
    "a common factor": (1, 1, 1, 2, [(21, 4, 6, 4)]),
    "one of everything": (1, 1, 1, 1, [(1, 1, 1, 1)]),
    "three axes": (1, 1, 1, 2, [(3, 2, 1, 2), (4, 2, 2, 1), (3, 2, 1, 1)]),
}


@pytest.mark.parametrize("primitive", [convolve, spread, correlate], ids=str)
@pytest.mark.parametrize("case", CONVOLUTIONS.values(), ids=CONVOLUTIONS)
@pytest.mark.parametrize("tiled", [False, True], ids=["chosen", "tiled"])
def test_convolution(primitive, case, tiled, monkeypatch):
    groups, samples, channels, count, axes = case
    axes = tuple(Sliding(*axis) for axis in axes)
    patch = channels * int(np.prod([axis.taps for axis in axes]))
    by_role = [
        (groups, samples, *(axis.size for axis in axes), channels),
        (groups, count, patch) if primitive is spread else (groups, patch, count),
        (groups, samples, *(axis.positions for axis in axes), count),
    ]
    shapes = tuple(by_role[ROLES[primitive.name].index(operand)] for operand in range(3))
    out, first, second = (whole_numbers(shape, F32, seed=2 * i) for i, shape in enumerate(shapes))
    first.flat[first.size // 2] = np.inf  # which must reach only the sums that it belongs to
    second[second == 0] = 1
    if tiled:
        chosen, parts = convolution.plan_contraction, 2 if len(axes) == 1 else 1
        monkeypatch.setattr(
            convolution,
            "plan_contraction",
            lambda task: plan_in_parts(task, parts, TILED) if task.k else chosen(task),
        )
    task = Routine(primitive.name, axes, shapes, (F32,) * 3)
    run(convolution.plan_convolution(task), out, first, second)
    with np.errstate(invalid="ignore"):
        assert_array_equal(out, primitive.compute(first, second, axes))
