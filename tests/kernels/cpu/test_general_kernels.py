"""A kernel for many sizes gives the bits of the kernel for each, beside pages that fault."""

import math

import numpy as np
import pytest
from fences import call
from kernel_checks import fenced_copy

from fastad.common.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT64
from fastad.graph.primitives.convolution import ROLES, Sliding
from fastad.graph.primitives.scans import Walk
from fastad.graph.primitives.solving import Triangle
from fastad.graph.statements import contiguous_strides
from fastad.graph.tasks import Blocks, Lookup, Loop, Nonzero, Product, Result, Routine, Term
from fastad.kernels.cpu import target
from fastad.kernels.cpu.general import generalised
from fastad.kernels.cpu.loading import load_kernel
from fastad.kernels.cpu.sizes import Free, renumbered

pytestmark = pytest.mark.usefixtures("vector_bits")


@pytest.fixture
def rng():
    return np.random.default_rng(target.host().vector_bits)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def size(rng, *limits):
    return int(rng.integers(2, pick(rng, *limits)))


def strides_in(rng, shape):
    """Contiguous as a rule, or else in another order of axes, with gaps or reversed."""
    order = pick(rng, *[np.arange(len(shape))] * 2, rng.permutation(len(shape)))
    step = pick(rng, 1, 1, 1, 1, 2, -1)
    strides = contiguous_strides([shape[axis] for axis in order])
    return tuple(step * strides[place] for place in np.argsort(order))


def check(rng, task, *operands):
    """Each operand is its shape and dtype and maybe its strides, or else its contents."""
    share = pick(rng, 1, 0.6)
    marked = renumbered(task, lambda number: Free(number) if rng.random() < share else number)
    form, numbers = generalised(marked, target.host())
    contents = [
        (each, None)
        if isinstance(each, np.ndarray)
        else ((3 * rng.standard_normal(each[0])).astype(each[1]), (*each, None)[2])
        for each in operands
    ]
    parts = 3 if getattr(task, "parallel", False) or getattr(task, "blocks", None) else 1
    outcomes = []
    for kernel, at_end, count in (task, True, 1), (form, True, 1), (form, False, parts):
        placed = [fenced_copy(array, at_end, strides) for array, strides in contents]
        table = fenced_copy(np.array(numbers or [0]), True)
        call(load_kernel(kernel), *placed, table, parts=count)
        # With the gaps between their elements, which must stay as they are.
        outcomes.append([span_of(array).tobytes() for array in placed])
    assert outcomes[0] == outcomes[1] == outcomes[2], (task, form)


def span_of(array):
    low, high = np.lib.array_utils.byte_bounds(array)
    memory = array.base
    return memory[low - memory.ctypes.data : high - memory.ctypes.data]


def random_loop(rng):
    limits = pick(rng, [(40, 300)], [(6, 20, 150)] * 2, [(4, 12), (4, 12), (8, 80)])
    shape = tuple(rng.permutation([size(rng, *each) for each in limits]).tolist())
    dtype, rank = pick(rng, FLOAT32, FLOAT64), len(shape)
    repeated = tuple(stride * pick(rng, 0, 1, 1) for stride in strides_in(rng, shape))
    operands = [(shape, dtype, strides_in(rng, shape)), (shape, dtype, repeated)]
    terms = [Term("load", dtype, (0,)), Term("load", dtype, (1,)), Term("mul", dtype, (0, 1))]
    terms += [Term(pick(rng, "neg", "tanh"), dtype, (2,)), Term("gt", BOOL, (0, 1))]
    terms += [Term("cast", each, (3,)) for each in (FLOAT64, FLOAT16, INT64)]
    cut = pick(rng, None, None, int(np.argmax(shape)))
    count = 2 if cut is not None and (rank > 1 or shape[cut] >= 128) else 1
    results, apart = [], [0, 0]
    for _ in range(pick(rng, 1, 1, 2)):
        term, combine = pick(rng, *[(3, "add")] * 3, (3, "maximum"), (4, "maximum"), (7, "add"))
        term = 5 if (term, dtype) == (3, FLOAT32) and rng.random() < 0.4 else term
        kept = [pick(rng, 1, extent) for extent in shape]
        if tuple(kept) == shape:
            term, combine = pick(rng, 3, 3, 4, 6), None
        strides = tuple(s * (k > 1) for s, k in zip(contiguous_strides(kept), kept, strict=True))
        apart.append(math.prod(kept) if count > 1 and kept[cut] == 1 else 0)
        results.append(Result(term, len(operands), combine))
        operands.append(((count, *kept), terms[term].dtype, (apart[-1], *strides)))
    strides = tuple(each[2][-rank:] for each in operands)
    blocks = Blocks(cut, count, tuple(apart)) if count > 1 else None
    terms = terms[: max(3, *(result.term for result in results)) + 1]
    return Loop(shape, strides, tuple(terms), tuple(results), blocks), *operands


def random_product(rng):
    m, n, k = size(rng, 8, 40, 150), size(rng, 8, 40, 150), size(rng, 5, 70, 1100)
    batch, dtype = pick(rng, (), (), (size(rng, 5),)), pick(rng, FLOAT32, FLOAT64)
    sides = [(shape, dtype, strides_in(rng, shape)) for shape in [(*batch, m, k), (*batch, k, n)]]
    flags = pick(rng, False, True), pick(rng, False, True)
    task = Product(dtype, batch, m, n, k, sides[0][2], sides[1][2], *flags)
    return task, ((*batch, m, n), dtype), *sides


def random_lookup(rng):
    rows, count, width, tables = size(rng, 9), size(rng, 9), pick(rng, 1, size(rng, 70)), 2
    name, dtype = pick(rng, "take", "put", "put_add", "nonzero"), pick(rng, FLOAT16, FLOAT32, INT64)
    if name == "nonzero":
        return Nonzero(rows * 9, count), ((count,), INT64), rng.random(rows * 9) < 0.5
    dtype = FLOAT64 if name == "put_add" else dtype
    table, moved = (((tables, each, width), dtype) for each in (rows, count))
    index = rng.integers(-2, rows + 2, count)
    operands = (moved, table, index) if name == "take" else (table, index, moved)
    return Lookup(name, dtype, rows, count, width, tables), *operands


def routine(name, param, *operands, parallel=False):
    kinds = [each if isinstance(each, tuple) else (each.shape, each.dtype) for each in operands]
    return Routine(name, param, *zip(*kinds, strict=True), parallel), *operands


def random_scan(rng):
    shape, dtype = (size(rng, 5), size(rng, 9, 400), size(rng, 4, 90)), pick(rng, FLOAT32, FLOAT64)
    name, walk = pick(rng, "cumsum", "recurrence", "argsort"), Walk(1, pick(rng, False, True))
    if name == "argsort":
        return routine(name, walk[1], (shape[:2], INT64), (shape[:2], dtype))
    links = [rng.random((shape[0], shape[1] - 1, shape[2])).astype(dtype)] * (name == "recurrence")
    return routine(name, walk, (shape, dtype), *links, (shape, dtype))


def random_rows(rng):
    shape, dtype = (size(rng, 30), size(rng, 30)), pick(rng, FLOAT32, FLOAT64)
    terms = pick(rng, shape, (shape[0], 1))
    return routine("cumprod", Walk(-1, pick(rng, False, True)), (shape, dtype), (terms, dtype))


def random_selection(rng):
    x = rng.integers(pick(rng, 5, 10**6), size=(size(rng, 4), 3 + size(rng, 90, 9000))) / 7
    ranks = rng.integers(x.shape[1], size=(len(x), size(rng, 4)))
    ranked = routine("ranked", None, (ranks.shape, INT64), x, ranks)
    return pick(rng, ranked, routine("leading", (3, True), ((len(x), 3), INT64), x))


def random_rotations(rng):
    count = size(rng, 50)
    name, width = pick(rng, ("eigh_by_rotations", 12), ("svd_by_rotations", 21))
    return routine(name, False, ((count, width), FLOAT64), ((count, 3, 3), FLOAT64))


def random_solve(rng):
    batch, n, width = size(rng, 4), size(rng, 6, 30), pick(rng, 1, size(rng, 30))
    a, side = rng.random((batch, n, n)) + n * np.eye(n), ((batch, n, width), FLOAT64)
    factors = np.concatenate([a, rng.integers(n, size=(batch, 1, n))], 1)
    return pick(
        rng,
        routine("cholesky", None, (a.shape, FLOAT64), a),
        routine("lu", None, (factors.shape, FLOAT64), a),
        routine("solve_triangular", Triangle(*map(bool, rng.integers(2, size=2))), side, a, side),
        routine("solve", pick(rng, False, True), side, a, factors, side),
        routine("determinant", pick(rng, "value", "log"), ((batch,), FLOAT64), a, factors),
    )


def random_convolution(rng):
    name, samples, rank = pick(rng, *ROLES), size(rng, 5, 40), pick(rng, 1, 2)
    axes = tuple(
        Sliding(2 + size(rng, 6, 60 // rank**2), 3, pick(rng, 1, 2), 1) for _ in range(rank)
    )
    channels, outputs, taps = size(rng, 4, 20), size(rng, 4, 40), [3] * rank
    filters = (outputs, *taps, channels) if name == "spread" else (*taps, channels, outputs)
    image = samples, *(axis.size for axis in axes), channels
    responses = samples, *(axis.positions for axis in axes), outputs
    shapes = dict(zip(ROLES[name], (image, filters, responses), strict=True))
    operands = ((shapes[position], FLOAT32) for position in range(3))
    return routine(name, axes, *operands, parallel=pick(rng, False, True))


@pytest.mark.parametrize(
    ("make", "count"),
    [
        (random_loop, 40),
        (random_product, 10),
        (random_lookup, 8),
        (random_scan, 6),
        (random_solve, 8),
        (random_rows, 4),
        (random_selection, 3),
        (random_rotations, 2),
        (random_convolution, 6),
    ],
)
def test_the_same_bits_as_the_kernel_for_one_size(rng, make, count):
    for _ in range(count):
        check(rng, *make(rng))
